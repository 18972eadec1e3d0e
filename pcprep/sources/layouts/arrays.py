"""The zip that `from_arrays` writes: a NumPy file for each shape, and an index of them."""

import msgspec

from pcprep.errors import InputError
from pcprep.parameters import Reading
from pcprep.sources.layouts.base import SPLITS, Contents, Entry, Layout
from pcprep.sources.tree import Tree

INDEX = "pcprep-arrays.json"


class Index(msgspec.Struct):
    classes: list[str]
    entries: list[Entry]
    has_splits: bool


class Arrays(Layout):
    name = "arrays"

    def recognises(self, tree: Tree) -> bool:
        return INDEX in tree.files

    def read(self, tree: Tree, reading: Reading) -> Contents:
        try:
            index = msgspec.json.decode(tree.read(INDEX), type=Index)
        except msgspec.DecodeError as error:
            raise InputError(f"{INDEX} is damaged ({error})") from None
        for name, split, label, file in index.entries:
            if file not in tree.files or split not in SPLITS or not 0 <= label < len(index.classes):
                raise InputError(f"{INDEX} gives {name} a file, a split or a class that is not there")
        return Contents(index.classes, index.entries, index.has_splits)
