"""The layout of modelnet40_ply_hdf5_2048, which the training code of PointNet, DGCNN and their heirs reads."""

import io
import json
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

import h5py
import numpy as np

from pcprep.errors import InputError
from pcprep.export.target import creating
from pcprep.items import Arrays
from pcprep.output import Output
from pcprep.progress import counted, file_stem, progress_bar

SHAPES_PER_FILE = 2048
# The original's lists give this folder, and loaders either open their lines as they are or cut it off.
LISTED_FOLDER = "data/modelnet40_ply_hdf5_2048"
_THEIR_NAMES = {"points": "data", "normals": "normal"}


def export_dataset(output: Output, npoint: int, target: Path) -> str:
    """Write the first `npoint` points of every shape, with Y up, and tell what was written."""
    manifest = output.manifest
    if broken := [name for name in manifest.classes if len(name.strip().splitlines()) != 1]:
        raise InputError(f"the class {broken[0]!r} cannot be one line of shape_names.txt. Rename its folder")
    with creating(target) as folder:
        folder.mkdir()
        _write_lines(folder / "shape_names.txt", manifest.classes)
        for split in dict.fromkeys(("train", "test", *manifest.splits)):  # Loaders expect the first two lists.
            files = list(_write_split(output, split, npoint, folder))
            _write_lines(folder / f"{split}_files.txt", (f"{LISTED_FOLDER}/{name}" for name in files))
    sizes = ", ".join(f"{sum(len(one.ids) for one in shards):,} {split}" for split, shards in manifest.shards.items())
    each = counted(npoint, "point") + (" with normals" if "normals" in output.schema else "")
    return f"{target}: {counted(len(output), 'shape')} ({sizes}) of {each} from {output.name}; Y is up"


def _write_split(output: Output, split: str, npoint: int, folder: Path) -> Iterator[str]:
    """Write each table with its list of ids, and yield its name."""
    classes, shards = output.manifest.classes, output.manifest.shards.get(split, [])
    names = [
        f"{classes[label]}/{file_stem(name)}.ply"
        for shard in shards
        for name, label in zip(shard.ids, shard.labels, strict=True)
    ]
    for number, pieces in groupby(_pieces(output, split, npoint), key=lambda piece: piece[0]):
        listed = names[number * SHAPES_PER_FILE :][:SHAPES_PER_FILE]
        (folder / f"ply_data_{split}_{number}_id2file.json").write_text(json.dumps(listed), "ascii")
        table = folder / f"ply_data_{split}{number}.h5"
        _write_table(table, len(listed), (rows for _, rows in pieces))
        yield table.name


def _pieces(output: Output, split: str, npoint: int) -> Iterator[tuple[int, Arrays]]:
    """The rows of one shard at a time, cut where a table ends, each with the number of its table."""
    manifest, done = output.manifest, 0
    label_type = np.uint8 if len(manifest.classes) <= 256 else np.int32
    shards = manifest.shards.get(split, [])
    with progress_bar(split, len(shards), "shard") as bar:
        for shard in shards:
            items = output.read(shard, [name for name in _THEIR_NAMES if name in output.schema])
            arrays = {_THEIR_NAMES[name]: _y_up(items.padded(name, npoint)) for name in items.schema}
            arrays["label"] = np.array(shard.labels, label_type)[:, None]
            start = 0
            while start < len(shard.ids):
                number, filled = divmod(done + start, SHAPES_PER_FILE)
                end = start + SHAPES_PER_FILE - filled
                yield number, {name: array[start:end] for name, array in arrays.items()}
                start = end
            done += len(shard.ids)
            bar.update()


def _y_up(vectors: np.ndarray) -> np.ndarray:
    """`(x, z, -y)`, which `kernels.frame.z_up` turns back."""
    turned = vectors.copy()
    turned[..., 1] = vectors[..., 2]
    np.subtract(0, vectors[..., 1], out=turned[..., 2])
    return turned


def _write_table(path: Path, length: int, pieces: Iterator[Arrays]) -> None:
    """HDF5 only lays the file out, in memory, since it may crash on a full disk. Rows go straight to their place."""
    offsets: dict[str, int] = {}
    for rows in pieces:
        offsets = offsets or _lay_out(path, length, rows)
        with path.open("r+b") as file:
            for name, array in rows.items():
                file.seek(offsets[name])
                offsets[name] += file.write(array.data)


def _lay_out(path: Path, length: int, rows: Arrays) -> dict[str, int]:
    """Make a contiguous dataset of `length` rows like each array, and return where in the file each one starts."""
    offsets = {}
    # One block holds all metadata. A second would lie behind the rows, and the skeleton would grow to their size.
    with h5py.File(skeleton := io.BytesIO(), "w", meta_block_size=8192) as file:
        for name, array in rows.items():
            at_once = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            at_once.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            dataset = file.create_dataset(name, (length, *array.shape[1:]), array.dtype, dcpl=at_once)
            offsets[name] = dataset.id.get_offset()
    path.write_bytes(skeleton.getvalue())
    return offsets


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8", errors="surrogateescape", newline="\n")
