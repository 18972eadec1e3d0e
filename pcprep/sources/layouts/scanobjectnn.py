"""ScanObjectNN: `<division>/{training,test}_<variant>.h5`. Each pair of tables is a subset."""

import re
from pathlib import PurePosixPath

from pcprep.errors import InputError
from pcprep.parameters import Reading
from pcprep.sources.layouts.base import Contents, Layout, choose_subset
from pcprep.sources.layouts.folders import has_class_folders
from pcprep.sources.layouts.hdf5 import rows_of
from pcprep.sources.tree import Tree

# The order of its labels, which is not alphabetical.
CLASSES = [
    *("bag", "bin", "box", "cabinet", "chair", "desk", "display", "door"),
    *("shelf", "table", "bed", "pillow", "sink", "sofa", "toilet"),
]
_TRAINING_TABLE = re.compile(r"(?P<folder>(.*/)?)training_(?P<variant>objectdataset\w*)\.h5")
_HARDEST = "objectdataset_augmentedrot_scale75"


class ScanObjectNN(Layout):
    name = "ScanObjectNN"
    up = "y"
    has_subsets = True

    def recognises(self, tree: Tree) -> bool:
        return bool(_training_tables(tree)) and not has_class_folders(tree)

    def read(self, tree: Tree, reading: Reading) -> Contents:
        if not (matches := _training_tables(tree)):
            raise InputError("it has no training_objectdataset*.h5")
        several = len({match["folder"] for match in matches}) > 1
        choices = {f"{PurePosixPath(match['folder']).name}/" * several + match["variant"]: match for match in matches}
        chosen = choices[choose_subset(reading.subset, choices, "main_split/" * several + _HARDEST)]
        prefixes = {"train": "training", "test": "test"}
        tables = [(f"{chosen['folder']}{prefix}_{chosen['variant']}.h5", split) for split, prefix in prefixes.items()]
        return Contents(CLASSES, repacked=rows_of(tree, tables, len(CLASSES)))


def _training_tables(tree: Tree) -> list[re.Match[str]]:
    return [match for path in tree.files if ".h5" in path and (match := _TRAINING_TABLE.fullmatch(path))]
