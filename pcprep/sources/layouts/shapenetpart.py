"""ShapeNetPart in its three forms: text with normals and labels, `.pts` with `.seg`, and HDF5 tables."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator

from pcprep.errors import InputError
from pcprep.lazy import np
from pcprep.parameters import Reading
from pcprep.progress import counted
from pcprep.sources.files import folder_of
from pcprep.sources.layouts.base import SPLITS, Contents, Entry, Layout, numbered_parts
from pcprep.sources.layouts.folders import has_class_folders
from pcprep.sources.layouts.hdf5 import rows_of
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
_TABLE_CATEGORIES = "all_object_categories.txt"
_TABLE_LIST = "{}_hdf5_file_list.txt"
_SKETCH_POINTS = 32
_SHARED_POINTS = 8  # Two draws of 2,048 points from one shape of under 3,000 share about 20 of their sketches.

log = logging.getLogger(__name__)


class ShapeNetPart(Layout):
    name = "shapenetpart"
    up = "y"
    group_by = "none"  # Its ids are hashes.

    def recognises(self, tree: Tree) -> bool:
        if categories := tree.find(_CATEGORIES):
            return folder_of(categories) + _LIST.format("train") in tree.files
        return bool(tree.find(_TABLE_LIST.format("train")) and not has_class_folders(tree))

    def read(self, tree: Tree, reading: Reading) -> Contents:
        if categories := tree.find(_CATEGORIES):
            return _listed_files(tree, folder_of(categories), _categories(tree, categories))
        if not (listed := tree.find(_TABLE_LIST.format("train"))):
            raise InputError(f"it has neither {_CATEGORIES} nor {_TABLE_LIST.format('train')}")
        return _listed_tables(tree, top := folder_of(listed), _categories(tree, top + _TABLE_CATEGORIES))


def _categories(tree: Tree, path: str) -> dict[str, str]:
    """Return the name of each synset, in the file's order."""
    rows = [line.rsplit(maxsplit=1) for line in tree.lines(path)]
    if any(len(row) != 2 for row in rows) or any(len(set(column)) < len(rows) for column in zip(*rows, strict=True)):
        raise InputError(f"{path} must have a line for each category, with its name and then its folder")
    return {synset: name for name, synset in rows}


def _published_parts(names: dict[str, str]) -> dict[str, dict[str, int]]:
    """Return each category's parts with their numbers, or nothing for other people's data in the same form."""
    published = numbered_parts(PARTS)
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
    return Contents(
        list(names.values()),
        entries,
        pattern=f"shapenetpart{' with normals' * has_normals}",
        notes=(_overlap(repeats),) if repeats else (),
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


def _listed_tables(tree: Tree, top: str, names: dict[str, str]) -> Contents:
    lists = {split: top + _TABLE_LIST.format(split) for split in reversed(SPLITS)}
    tables = [
        (top + line.rpartition("/")[2], split)
        for split, path in lists.items()
        if path in tree.files or split != "val"
        for line in tree.lines(path)
    ]
    rows = rows_of(tree, tables, len(names), unused=(), renamed={"pid": "segment"})
    pattern, parts = "shapenetpart in HDF5", _published_parts(names)
    return Contents(list(names.values()), repacked=_without_repeats(rows), pattern=pattern, parts=parts)


def _without_repeats(rows: Iterator[tuple[Entry, bytes]]) -> Iterator[tuple[Entry, bytes]]:
    """Leave out each row that is the shape of a row in an earlier split.

    Rows have no ids, and a shape may have been drawn anew for each list. So it is known by the points that it shares.
    """
    holders, repeats = defaultdict[int, list[Entry]](list), 0
    for entry, content in rows:
        sketch = _sketch(content)
        shared = Counter(other for point in sketch for other in holders.get(point, ()) if other.split != entry.split)
        if shared and max(shared.values()) >= min(_SHARED_POINTS, len(sketch)):
            repeats += 1
            continue
        for point in sketch if entry.split != "train" else ():
            holders[point].append(entry)
        yield entry, content
    if repeats:
        log.warning("%s", _overlap(repeats))


def _sketch(content: bytes) -> list[int]:
    """Return the least hashes of a row's distinct points. Clouds that share most points share most of these."""
    from pcprep.formats.npy import parse_table_row

    x, y, z = parse_table_row(content, wanted=()).points.astype(np.float32).view(np.uint32).T.astype(np.uint64)
    hashes = np.sort(x * 0x9E3779B97F4A7C15 + y * 0xBF58476D1CE4E5B9 + z * 0x94D049BB133111EB)
    return list(dict.fromkeys(hashes[:_SKETCH_POINTS].tolist()))


def _overlap(repeats: int) -> str:
    return f"{counted(repeats, 'shape')} in more than one list: each is kept for testing, or else for validation"
