"""What all layouts share, and the one that lists its files: modelnet40_normal_resampled."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pcprep.errors import InputError, ShapeError
from pcprep.parameters import Up
from pcprep.sources.files import File, read_file

SPLITS = ("train", "val", "test")
LISTED_SPLITS = ("train", "test")  # All that the published distributions have.
INDEX = "pcprep-arrays.json"  # In the zip that `from_arrays` writes.


class Entry(NamedTuple):
    """One shape."""

    id: str
    split: str
    label: int
    file: str


@dataclass(frozen=True)
class Layout:
    name: str
    classes: list[str]
    entries: list[Entry]
    up: Up = "z"
    in_fps_order: bool = False
    has_splits: bool = True


@dataclass(frozen=True)
class Tree:
    """The files of a folder or a zip, for a layout to look through."""

    container: Path
    files: dict[str, File]

    def find(self, *names: str) -> str | None:
        """The path of the shallowest file that has one of these names."""
        found = [path for path in self.files if path.rpartition("/")[2] in names]
        return min(found, key=lambda path: path.count("/"), default=None)

    def read(self, path: str) -> bytes:
        if path not in self.files:
            raise InputError(f"{path} is missing")
        try:
            return read_file(self.container, self.files[path])
        except ShapeError as error:
            raise InputError(f"{path}: {error}") from None

    def lines(self, path: str) -> list[str]:
        """The lines of a list, stripped, without the blank ones."""
        text = self.read(path).decode("utf-8-sig", errors="replace")
        return [line.strip() for line in text.splitlines() if line.strip()]


def folder_of(path: str) -> str:
    """The start of a path, up to and with its last slash."""
    return path[: path.rfind("/") + 1]


def stem_of(path: str) -> str:
    return path.rpartition("/")[2].rpartition(".")[0]


def suffix_of(path: str) -> str:
    """In lower case, without the dot."""
    return path.rpartition(".")[2].lower()


def choose_subset(subset: str | None, choices: Collection[str], default: str) -> str:
    if subset is None and len(choices) == 1:
        return next(iter(choices))
    if (subset or default) not in choices:
        raise InputError(f"it has no subset {subset or default!r}. Choose with --subset: {', '.join(choices)}")
    return subset or default


def refuse_subset(subset: str | None) -> None:
    if subset is not None:
        raise InputError(f"its layout has no subsets, so {subset!r} cannot be chosen")


def normal_resampled(tree: Tree, subset: str | None) -> Layout | None:
    """`<class>/<class>_NNNN.txt`, with lists of the ids in each split."""
    lists = {name: path for name in ("modelnet40", "modelnet10") if (path := tree.find(f"{name}_train.txt"))}
    if not lists:
        return None
    subset = choose_subset(subset, lists, "modelnet40")
    top = folder_of(lists[subset])
    names = f"{top}{subset}_shape_names.txt"
    classes = tree.lines(names if names in tree.files or subset != "modelnet40" else f"{top}shape_names.txt")
    entries = []
    for split in LISTED_SPLITS:
        for name in tree.lines(listed := f"{top}{subset}_{split}.txt"):
            kind = name.rpartition("_")[0]
            file = f"{top}{kind}/{name}.txt"
            if kind not in classes:
                raise InputError(f"{listed} lists {name}, but {kind!r} is not among the class names")
            if file not in tree.files:
                raise InputError(f"{listed} lists {name}, but {file} is missing")
            entries.append(Entry(name, split, classes.index(kind), file))
    return Layout("modelnet40_normal_resampled", classes, entries, up="y", in_fps_order=True)


def arrays(tree: Tree) -> Layout | None:
    """The zip that `from_arrays` writes."""
    if INDEX not in tree.files:
        return None
    index = json.loads(tree.read(INDEX))
    return Layout("arrays", index["classes"], list(map(Entry._make, index["entries"])), has_splits=index["has_splits"])
