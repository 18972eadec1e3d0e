"""The layouts that hold many shapes in each HDF5 file.

Their rows are compressed in blocks, and so cannot be read at random. Each row is repacked, once, as a `.npy`
member of a zip.
"""

import io
import json
import math
import re
from collections import Counter
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import TYPE_CHECKING
from zipfile import ZipFile

import numpy as np
from numpy.lib.recfunctions import unstructured_to_structured

from pcprep.errors import InputError
from pcprep.progress import some_of
from pcprep.sources.layouts import LISTED_SPLITS, SPLITS, Entry, Layout, Tree, choose_subset, folder_of, refuse_subset
from pcprep.sources.limits import require_modest_tables

if TYPE_CHECKING:
    import h5py

Repack = Callable[[ZipFile], Layout]

MODELNET_HDF5, SCANOBJECTNN = TABLE_NAMES = ("modelnet40_ply_hdf5_2048", "ScanObjectNN")

# The order of ScanObjectNN's labels, which is not alphabetical.
SCANOBJECTNN_CLASSES = [
    *("bag", "bin", "box", "cabinet", "chair", "desk", "display", "door"),
    *("shelf", "table", "bed", "pillow", "sink", "sofa", "toilet"),
]
_SCANOBJECTNN_FILE = re.compile(r"(?P<folder>(.*/)?)training_(?P<variant>objectdataset\w*)\.h5")
_SCANOBJECTNN_HARDEST = "objectdataset_augmentedrot_scale75"


def modelnet_hdf5(tree: Tree, subset: str | None) -> Repack | None:
    """`ply_data_<split><n>.h5`, with lists of the files in each split and of the shape in each row."""
    train_list = tree.find("train_files.txt")
    if train_list is None or folder_of(train_list) + "shape_names.txt" not in tree.files:
        return None
    refuse_subset(subset)
    top = folder_of(train_list)

    def repack(archive: ZipFile) -> Layout:
        classes, tables = tree.lines(f"{top}shape_names.txt"), []
        for split in SPLITS:
            if split not in LISTED_SPLITS and f"{top}{split}_files.txt" not in tree.files:
                continue
            # The lists give a path of their authors' own.
            tables += [(top + line.rpartition("/")[2], split) for line in tree.lines(f"{top}{split}_files.txt")]
        entries = _repack_tables(tree, tables, classes, archive)
        return Layout(MODELNET_HDF5, classes, entries, up="y", in_fps_order=True)

    return repack


def scanobjectnn(tree: Tree, subset: str | None) -> Repack | None:
    """`<division>/{training,test}_<variant>.h5`. Each pair of files is a subset."""
    matches = [match for match in map(_SCANOBJECTNN_FILE.fullmatch, tree.files) if match]
    if not matches:
        return None
    several = len({match["folder"] for match in matches}) > 1
    choices = {f"{PurePosixPath(match['folder']).name}/" * several + match["variant"]: match for match in matches}
    chosen = choices[choose_subset(subset, choices, "main_split/" * several + _SCANOBJECTNN_HARDEST)]

    def repack(archive: ZipFile) -> Layout:
        prefixes = {"train": "training", "test": "test"}
        tables = [(f"{chosen['folder']}{prefix}_{chosen['variant']}.h5", split) for split, prefix in prefixes.items()]
        entries = _repack_tables(tree, tables, SCANOBJECTNN_CLASSES, archive)
        return Layout(SCANOBJECTNN, SCANOBJECTNN_CLASSES, entries, up="y")

    return repack


def _row_names(tree: Tree, table: str) -> list[str] | None:
    """The rows of `ply_data_train0.h5` are named in `ply_data_train_0_id2file.json`, if that is there."""
    listed = re.sub(r"(\d*)\.h5$", r"_\1_id2file.json", table)
    if listed not in tree.files or listed == table:
        return None
    text = tree.read(listed)
    try:
        return [path.rpartition("/")[2].removesuffix(".ply") for path in json.loads(text)]
    except (ValueError, TypeError, AttributeError):
        raise InputError(f"{listed} is not a JSON list of file names") from None


def _repack_tables(tree: Tree, tables: list[tuple[str, str]], classes: list[str], archive: ZipFile) -> list[Entry]:
    """Write the rows of each table, given with its split. The limits hold for all of them together."""
    import h5py

    if repeated := [table for table, count in Counter(table for table, _ in tables).items() if count > 1]:
        raise InputError(f"its lists name the same table more than once: {some_of(repeated)}")
    entries: list[Entry] = []
    packed = unpacked = 0
    for table, split in tables:
        image = tree.read(table)
        try:
            with h5py.File(io.BytesIO(image), "r") as file:
                arrays = [file[name] for name in ("label", "data", "normal") if name != "normal" or name in file]
                packed, unpacked = packed + len(image), unpacked + sum(map(_declared_bytes, arrays))
                rows = len(entries) + max(arrays[0].size, len(arrays[1]))
                require_modest_tables(table, rows, unpacked, packed)
                labels, *columns = (array[...] for array in arrays)
            clouds = np.concatenate(columns, axis=2)
        except InputError:
            raise
        except (OSError, KeyError, ValueError, TypeError, AttributeError) as error:
            raise InputError(f"{table} is not an HDF5 file with `data` (n, N, 3) and `label`: {error}") from None
        named = _entries(table, split, len(clouds), labels.reshape(-1).tolist(), _row_names(tree, table), classes)
        has_normals = [array.shape[2] for array in columns] == [3, 3]
        for entry, cloud in zip(named, clouds, strict=True):
            with archive.open(entry.file, "w") as member:
                np.save(member, _with_named_normals(cloud) if has_normals else cloud)
        entries += named
    return entries


def _declared_bytes(array: "h5py.Dataset") -> int:
    """The memory that reading an array takes. HDF5 inflates a whole chunk, which may be larger than its array."""
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{array.name} holds {array.dtype}, not numbers")
    if array.is_virtual or array.external:
        raise TypeError(f"{array.name} is stored in another file")
    return max(math.prod(array.shape), math.prod(array.chunks or ())) * array.dtype.itemsize


def _entries(
    table: str, split: str, count: int, labels: list[int], ids: list[str] | None, classes: list[str]
) -> list[Entry]:
    stem = table.rpartition("/")[2].removesuffix(".h5")
    ids = ids or [f"{stem}_{row:05}" for row in range(count)]
    if not count == len(labels) == len(ids):
        raise InputError(f"{table} has {count} shapes, with {len(labels)} labels and {len(ids)} names")
    for row, label in enumerate(labels):
        if label not in range(len(classes)):
            raise InputError(f"row {row} of {table} has the label {label}, but there are {len(classes)} classes")
    return [Entry(ids[row], split, int(label), f"{stem}.h5/{row}.npy") for row, label in enumerate(labels)]


def _with_named_normals(cloud: np.ndarray) -> np.ndarray:
    """An (N, 6) cloud as records with the fields x to nz, unless its last columns can only be read as normals.

    Unit vectors that point every way need no names, and without them a clean table keeps its digest.
    """
    normals = cloud[:, 3:]
    with np.errstate(all="ignore"):
        is_plain = (np.abs(np.einsum("ij,ij->i", normals, normals) - 1) < 1e-3).all() and (normals < -0.1).any()
    return cloud if is_plain else unstructured_to_structured(cloud, names=["x", "y", "z", "nx", "ny", "nz"])


TABLE_LAYOUTS: tuple[Callable[[Tree, str | None], Repack | None], ...] = (modelnet_hdf5, scanobjectnn)
