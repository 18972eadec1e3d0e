"""ShapeNetPart in its three forms: text with normals and labels, `.pts` with `.seg`, and HDF5 tables."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import count

from pcprep.errors import InputError
from pcprep.parameters import Reading
from pcprep.progress import counted
from pcprep.sources.files import folder_of
from pcprep.sources.layouts.base import SPLITS, Contents, Entry, Layout
from pcprep.sources.tree import Tree

# Each category's parts in the order of their labels, which run from 0 to 49 down this table. The archives name none.
PARTS = {
    "02691156": "body wing tail engine",
    "02773838": "handle body",
    "02954340": "panel peak",
    "02958343": "roof hood wheel body",
    "03001627": "back seat leg arm",
    "03261776": "cup headband microphone",
    "03467517": "head neck body",
    "03624134": "blade handle",
    "03636649": "base shade mount tube",
    "03642806": "keyboard screen",
    "03790512": "tank seat wheel handle light body",
    "03797390": "handle body",
    "03948459": "barrel handle trigger",
    "04099429": "body fin nose",
    "04225987": "wheel deck bearing",
    "04379243": "top leg drawer",
}
_CATEGORIES = "synsetoffset2category.txt"
_LIST = "train_test_split/shuffled_{}_file_list.json"


class ShapeNetPart(Layout):
    name = "shapenetpart"
    up = "y"

    def recognises(self, tree: Tree) -> bool:
        categories = tree.find(_CATEGORIES)
        return bool(categories and any(folder_of(categories) + _LIST.format(one) in tree.files for one in SPLITS))

    def read(self, tree: Tree, reading: Reading) -> Contents:
        if not (categories := tree.find(_CATEGORIES)):
            raise InputError(f"{_CATEGORIES} is missing")
        return _listed_files(tree, folder_of(categories), _categories(tree, categories))


def _categories(tree: Tree, path: str) -> dict[str, str]:
    """Return the name of each synset, in the file's order."""
    rows = [line.rsplit(maxsplit=1) for line in tree.lines(path)]
    if any(len(row) != 2 for row in rows) or any(len(set(column)) < len(rows) for column in zip(*rows, strict=True)):
        raise InputError(f"{path} must have a line for each category, with its name and then its folder")
    return {synset: name for name, synset in rows}


def _published_parts(names: dict[str, str]) -> dict[str, dict[str, int]]:
    """Return each category's parts with their numbers, or nothing for other people's data in the same form."""
    numbers = count()
    published = {synset: {part: next(numbers) for part in parts.split()} for synset, parts in PARTS.items()}
    return {name: published[synset] for synset, name in names.items()} if names.keys() <= PARTS.keys() else {}


def _listed_files(tree: Tree, top: str, names: dict[str, str]) -> Contents:
    """Return the shapes that the lists name. A model that is in several counts for the last of train, val and test."""
    listed = {split: list(_listed(tree, top, split, names)) for split in SPLITS}
    split_of = {model: split for split, shapes in listed.items() for _, model in shapes}
    kept = dict.fromkeys(shape for split, shapes in listed.items() for shape in shapes if split_of[shape[1]] == split)
    uses, label_of = Counter(model for _, model in kept), {synset: label for label, synset in enumerate(names)}
    has_normals = any(f"{top}{synset}/{model}.txt" in tree.files for synset, model in kept)
    entries, segs = [], {}
    for synset, model in kept:
        file = f"{top}{synset}/{model}.txt" if has_normals else f"{top}{synset}/points/{model}.pts"
        if not has_normals:
            segs[file] = f"{top}{synset}/points_label/{model}.seg"
        for path in (file, segs.get(file, file)):
            if path not in tree.files:
                raise InputError(f"{top}{_LIST.format(split_of[model])} lists {model}, but {path} is missing")
        name = model if uses[model] == 1 else f"{synset}/{model}"  # Two models are both a chair and a table.
        entries.append(Entry(name, split_of[model], label_of[synset], file))
    repeats = sum(len(set(shapes)) for shapes in listed.values()) - len(kept)
    note = f"{counted(repeats, 'shape')} in more than one list: each is kept for testing, or else for validation"
    return Contents(
        list(names.values()),
        entries,
        pattern=f"shapenetpart{' with normals' * has_normals}",
        notes=(note,) if repeats else (),
        columns="x,y,z,nx,ny,nz,segment" if has_normals else None,
        segs=segs,
        parts=_published_parts(names),
    )


def _listed(tree: Tree, top: str, split: str, names: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the synset and the model of each entry in a split's list."""
    if (path := top + _LIST.format(split)) not in tree.files and split == "val":
        return
    text = tree.read(path)
    try:
        shapes = [(synset, model) for *_, synset, model in (entry.split("/") for entry in json.loads(text))]
    except (ValueError, TypeError, AttributeError):
        raise InputError(f"{path} is not a JSON list of entries like shape_data/<synset>/<id>") from None
    for synset, model in shapes:
        if synset not in names:
            raise InputError(f"{path} lists {synset}/{model}, but {synset!r} is not in {_CATEGORIES}")
        yield synset, model
