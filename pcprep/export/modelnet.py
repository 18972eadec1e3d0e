"""The layout of modelnet40_ply_hdf5_2048, which the training code of PointNet, DGCNN and their heirs reads."""

import io
import json
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from pcprep.errors import InputError
from pcprep.export.classes import as_in_source
from pcprep.export.summary import with_fields
from pcprep.fields import Field
from pcprep.items import Arrays
from pcprep.output import Output
from pcprep.progress import counted, file_stem, progress_bar
from pcprep.store.target import creating

SHAPES_PER_FILE = 2048
# The original's lists give this folder, and loaders either open their lines as they are or cut it off.
LISTED_FOLDER = "data/modelnet40_ply_hdf5_2048"
# Any other field keeps its own name.
_THEIR_NAMES = {"points": "data", "normals": "normal", "data": "data_", "normal": "normal_"}


def export_dataset(output: Output, npoint: int, target: Path) -> str:
    """Write the first `npoint` points of every shape, with Y up, and return a line that says so."""
    manifest = output.manifest
    if broken := [name for name in manifest.classes if len(name.strip().splitlines()) != 1]:
        raise InputError(f"the class {broken[0]!r} cannot be one line of shape_names.txt. Rename its folder")
    with creating(target) as folder:
        folder.mkdir()
        _write_lines(folder / "shape_names.txt", manifest.classes)
        for field in output.schema.per("point"):
            if field.classes and not field.is_numbered:
                (folder / f"{field.name}_names.json").write_text(json.dumps(field.classes), "ascii")
        for split in dict.fromkeys(("train", "test", *manifest.splits)):  # Loaders expect the first two lists.
            files = list(_write_split(output, split, npoint, folder))
            _write_lines(folder / f"{split}_files.txt", (f"{LISTED_FOLDER}/{name}" for name in files))
    sizes = ", ".join(f"{sum(len(one.ids) for one in shards):,} {split}" for split, shards in manifest.shards.items())
    each = counted(npoint, "point") + with_fields(output.schema)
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
    """Yield the rows of one shard at a time, cut where a table ends, each with the number of its table."""
    manifest, done = output.manifest, 0
    label_type = np.uint8 if len(manifest.classes) <= 256 else np.int32
    shards, fields = manifest.shards.get(split, []), output.schema.per("point")
    with progress_bar(split, len(shards), "shard") as bar:
        for shard in shards:
            items = output.read(shard, [field.name for field in fields])
            arrays = {
                _THEIR_NAMES.get(field.name, field.name): _exported(field, items.padded(field.name, npoint))
                for field in fields
            }
            arrays["label"] = np.array(shard.labels, label_type)[:, None]
            start = 0
            while start < len(shard.ids):
                number, filled = divmod(done + start, SHAPES_PER_FILE)
                end = start + SHAPES_PER_FILE - filled
                yield number, {name: array[start:end] for name, array in arrays.items()}
                start = end
            done += len(shard.ids)
            bar.update()


def _exported(field: Field, array: np.ndarray) -> np.ndarray:
    return _y_up(array) if field.is_vector else as_in_source(field, array)


def _y_up(vectors: np.ndarray) -> np.ndarray:
    """Return `(x, z, -y)`, which `kernels.frame.z_up` turns back."""
    turned = vectors.copy()
    turned[..., 1] = vectors[..., 2]
    np.subtract(0, vectors[..., 1], out=turned[..., 2])
    return turned


def _write_table(path: Path, length: int, pieces: Iterator[Arrays]) -> None:
    """Write a contiguous dataset of `length` rows for each array, one piece at a time."""
    import h5py

    with _DeferredErrors(path, "w+") as stream:
        with h5py.File(stream, "w") as file:
            start = 0
            for rows in pieces:
                for name, array in rows.items():
                    dataset = file.require_dataset(name, (length, *array.shape[1:]), array.dtype)
                    dataset[start : start + len(array)] = array
                start += len(array)
                stream.raise_error()
        stream.raise_error()


class _DeferredErrors(io.FileIO):
    """A file that keeps a failed write's error for later. HDF5 may crash in closing a file on a full disk."""

    error: OSError | None = None

    def write(self, content: Any) -> int:
        rest = memoryview(content)
        while rest and not self.error:
            rest = rest[self._attempt(super().write, rest) :]
        return len(content)

    def truncate(self, size: int | None = None) -> int:
        return self._attempt(super().truncate, size)

    def raise_error(self) -> None:
        if self.error:
            raise self.error

    def _attempt(self, call: Callable[[Any], int], argument: Any) -> int:
        try:
            return call(argument)
        except OSError as error:
            self.error = self.error or error.with_traceback(None)  # A traceback would hold HDF5's own buffer.
            return 0


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8", errors="surrogateescape", newline="\n")
