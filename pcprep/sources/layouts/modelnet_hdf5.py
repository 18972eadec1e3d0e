"""PointNet's copy of ModelNet: `ply_data_<split><n>.h5`, with lists of the tables in each split."""

from pcprep.errors import InputError
from pcprep.parameters import Reading
from pcprep.sources.files import folder_of
from pcprep.sources.layouts.base import SPLITS, Contents, Layout
from pcprep.sources.layouts.folders import has_class_folders
from pcprep.sources.layouts.hdf5 import rows_of
from pcprep.sources.tree import Tree


class ModelNetHdf5(Layout):
    name = "modelnet40_ply_hdf5_2048"
    up = "y"

    def recognises(self, tree: Tree) -> bool:
        """Tables that lie beside class folders are taken for their export."""
        listed = tree.find("train_files.txt")
        return bool(listed and f"{folder_of(listed)}shape_names.txt" in tree.files and not has_class_folders(tree))

    def read(self, tree: Tree, reading: Reading) -> Contents:
        if not (training_list := tree.find("train_files.txt")):
            raise InputError("train_files.txt is missing")
        top = folder_of(training_list)
        classes, tables = tree.lines(f"{top}shape_names.txt"), []
        for split in SPLITS:
            if (listed := f"{top}{split}_files.txt") in tree.files or split != "val":
                # The lists give a path on their authors' machine.
                tables += [(top + line.rpartition("/")[2], split) for line in tree.lines(listed)]
        return Contents(classes, repacked=rows_of(tree, tables, len(classes), unused=["faceId"]))
