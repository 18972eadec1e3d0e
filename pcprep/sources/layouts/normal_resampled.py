"""PointNet++'s copy of ModelNet: `<class>/<class>_NNNN.txt`, with lists of the ids in each split."""

from pcprep.errors import InputError
from pcprep.parameters import Reading
from pcprep.sources.files import folder_of
from pcprep.sources.layouts.base import Contents, Entry, Layout, choose_subset
from pcprep.sources.tree import Tree


class NormalResampled(Layout):
    name = "modelnet40_normal_resampled"
    up = "y"
    has_subsets = True

    def recognises(self, tree: Tree) -> bool:
        return bool(_training_lists(tree))

    def read(self, tree: Tree, reading: Reading) -> Contents:
        if not (lists := _training_lists(tree)):
            raise InputError("modelnet40_train.txt is missing")
        subset = choose_subset(reading.subset, lists, "modelnet40")
        top = folder_of(lists[subset])
        names = f"{top}{subset}_shape_names.txt"
        classes = tree.lines(names if names in tree.files or subset != "modelnet40" else f"{top}shape_names.txt")
        entries = []
        for split in ("train", "test"):
            for name in tree.lines(listed := f"{top}{subset}_{split}.txt"):
                kind = name.rpartition("_")[0]
                file = f"{top}{kind}/{name}.txt"
                if kind not in classes:
                    raise InputError(f"{listed} lists {name}, but {kind!r} is not among the class names")
                if file not in tree.files:
                    raise InputError(f"{listed} lists {name}, but {file} is missing")
                entries.append(Entry(name, split, classes.index(kind), file))
        return Contents(classes, entries)


def _training_lists(tree: Tree) -> dict[str, str]:
    """The path of each subset's list of training shapes."""
    return {name: path for name in ("modelnet40", "modelnet10") if (path := tree.find(f"{name}_train.txt"))}
