"""The layouts that hold many shapes in each HDF5 file.

Their rows are compressed in blocks, and so cannot be read at random. Each row is repacked, once, as a `.npy`
member of a zip.
"""

import io
import json
import re
from collections.abc import Callable
from pathlib import PurePosixPath
from zipfile import ZipFile

import numpy as np

from pcprep.errors import InputError
from pcprep.sources.layouts import LISTED_SPLITS, SPLITS, Entry, Layout, Tree, choose_subset, folder_of, refuse_subset

Repack = Callable[[ZipFile], Layout]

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
        classes, entries = tree.lines(f"{top}shape_names.txt"), []
        for split in SPLITS:
            if split not in LISTED_SPLITS and f"{top}{split}_files.txt" not in tree.files:
                continue
            for line in tree.lines(f"{top}{split}_files.txt"):
                table = top + line.rpartition("/")[2]  # The lists give a path of their authors' own.
                entries += _repack_table(tree, table, split, classes, _row_names(tree, table), archive)
        return Layout("modelnet40_ply_hdf5_2048", classes, entries, up="y", in_fps_order=True)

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
        entries = []
        for split, prefix in (("train", "training"), ("test", "test")):
            table = f"{chosen['folder']}{prefix}_{chosen['variant']}.h5"
            entries += _repack_table(tree, table, split, SCANOBJECTNN_CLASSES, None, archive)
        return Layout("ScanObjectNN", SCANOBJECTNN_CLASSES, entries, up="y")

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


def _repack_table(
    tree: Tree, table: str, split: str, classes: list[str], ids: list[str] | None, archive: ZipFile
) -> list[Entry]:
    clouds, labels = _read_table(tree, table)
    stem = table.rpartition("/")[2].removesuffix(".h5")
    ids = ids or [f"{stem}_{row:05}" for row in range(len(clouds))]
    if not len(clouds) == len(labels) == len(ids):
        raise InputError(f"{table} has {len(clouds)} shapes, with {len(labels)} labels and {len(ids)} names")
    entries = []
    for row, (name, label, cloud) in enumerate(zip(ids, labels, clouds, strict=True)):
        if label not in range(len(classes)):
            raise InputError(f"row {row} of {table} has the label {label}, but there are {len(classes)} classes")
        entries.append(Entry(name, split, int(label), f"{stem}.h5/{row}.npy"))
        with archive.open(entries[-1].file, "w") as member:
            np.save(member, cloud)
    return entries


def _read_table(tree: Tree, table: str) -> tuple[np.ndarray, list[int]]:
    """(n, N, 3) points, or (n, N, 6) with their normals, and n labels."""
    import h5py

    image = io.BytesIO(tree.read(table))
    try:
        with h5py.File(image, "r") as file:
            columns = [file[name][...] for name in ("data", "normal") if name == "data" or name in file]
            return np.concatenate(columns, axis=2), file["label"][...].reshape(-1).tolist()
    except (OSError, KeyError, ValueError) as error:
        raise InputError(f"{table} is not an HDF5 file with `data` (n, N, 3) and `label`: {error}") from None


TABLE_LAYOUTS: tuple[Callable[[Tree, str | None], Repack | None], ...] = (modelnet_hdf5, scanobjectnn)
