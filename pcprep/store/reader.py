"""Reading one split of an output."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache
from itertools import accumulate, count, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from pcprep.advice import command
from pcprep.errors import DamagedError, InputError, PcprepError
from pcprep.fields import LABEL, POINTS, SCALE, Schema
from pcprep.items import Arrays, Items, Notes, merged_notes
from pcprep.progress import counted
from pcprep.store.manifest import Manifest, Shard, as_read, bytes_of, find_manifest, load_manifest
from pcprep.store.places import Location, Place, place_of
from pcprep.store.shards import read_items
from pcprep.store.sparse import Selection, dense_voxels

# Indexing keeps this much of the shards that it has read, since a checksum covers a whole array.
_KEPT_BYTES = 512 << 20
_THREADS = 4  # For a whole split. They are a plain pool, since joblib takes longer to import than most splits to read.


def open_shards(path: Location, split: str = "train") -> "Shards":
    """Open one split of an output, such as `cache/modelnet40/fps-1024` or `s3://bucket/fps-1024`."""
    output = place_of(path)
    return Shards(output, load_manifest(output), split)


class Shards:
    """The shapes of one split, or of several such as `train+val`, by index. Also a dataset for torch's `DataLoader`.

    It holds no open file, and stays with the version of the output that it was opened on. If that version is
    replaced, a read gives the old data or an error, never the new data.

    Attributes:
        ids: The id of each shape.
        labels: (n,) int64 indices into `classes`.
        shard_sizes: The number of shapes in each shard, in order.
        shard_index, row_index: (n,) the shard of each shape, and its row there.
        schema: What the arrays are.
        digest: The digest of the whole output, with all its splits.
    """

    def __init__(self, path: Place, manifest: Manifest, split: str) -> None:
        if not set(joined := split.split("+")) <= set(manifest.splits):
            raise InputError(f"{path} has no split {split!r}; it has {', '.join(manifest.splits)}")
        self.path, self.manifest, self.split = path, manifest, split
        self.classes, self.digest, self.schema = manifest.classes, manifest.digest, manifest.schema
        self._shards = [shard for name in dict.fromkeys(joined) for shard in manifest.shards[name]]
        self.ids = [name for shard in self._shards for name in shard.ids]
        self._schemas: dict[tuple[str, ...], Schema] = {}  # Of each list of names that has been read.
        self.labels = np.array([label for shard in self._shards for label in shard.labels], np.int64)
        self.shard_sizes = [len(shard.ids) for shard in self._shards]
        self.shard_index = np.arange(len(self._shards), dtype=np.int32).repeat(self.shard_sizes)
        self.row_index = np.concatenate([np.arange(size, dtype=np.int32) for size in self.shard_sizes])

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"<Shards {self.path}, {self.split}: {counted(len(self), 'shape')} with {', '.join(self.schema)}>"

    @cached_property
    def owners(self) -> list[str]:
        """The id in the source of the shape that each comes from, which differs where a stage has cut shapes up."""
        return [owner for shard in self._shards for owner in shard.owners]

    @cached_property
    def origins(self) -> list[str]:
        """A fingerprint of each owner's file, or nothing if the manifest has none."""
        return [origin for shard in self._shards for origin in shard.origins]

    @property
    def nbytes(self) -> int:
        """The size of the split's arrays, as `read_shard` gives them."""
        return sum(map(self._bytes_of, self._shards))

    @property
    def address(self) -> str:
        """Where the output is, from any working directory. A secret in an address is left out."""
        return str(self.path.resolve())

    @property
    def notes(self) -> Notes:
        """What the stage counted in this split."""
        return merged_notes(shard.notes for shard in self._shards)

    def stored_bytes(self, names: Iterable[str]) -> np.ndarray:
        """Return the size of some arrays in each shard, as (shards,) int64."""
        names = list(names)
        return np.array([bytes_of(shard.arrays[name] for name in names) for shard in self._shards], np.int64)

    def fetched_bytes(self, names: Iterable[str]) -> int:
        """Return the most that reading some arrays of one shard asks of an object store, or 0 on a disk."""
        if isinstance(self.path, Path):
            return 0
        if self.manifest.format == "hdf5":  # One file, with the arrays that are not wanted too.
            return max(bytes_of(shard.arrays.values()) for shard in self._shards)
        return int(self.stored_bytes(names).max())

    def require(self, names: Iterable[str]) -> None:
        """Raise if one of `names` is no field of the output."""
        names = list(names)
        if self.schema.grid and SCALE.name not in self.schema and SCALE.name in names:
            output, stage = self.path.resolve(), self.manifest.stage
            settings = self.manifest.recipe[stage] | {"points": self.manifest.recipe["resample"]["points"]}
            raise InputError(
                f"{self.path} was made without its shapes' sizes. Make it again with:\n"
                f"  {command(output.parent, 'clean', output.name)}\n  {command(output.parent, stage, **settings)}"
            )
        self.schema.require(names, str(self.path))

    def read_items(self, index: int, names: Iterable[str] | None = None) -> Items:
        """Return one shard's arrays, or those named, without padding. Each is checked against its checksum."""
        return self._read_items(index, tuple(names or self.schema))

    def _read_items(self, index: int, names: tuple[str, ...], room: Arrays | None = None) -> Items:
        shard = self._shards[index]
        if names not in self._schemas:
            self.require(names)
            self._schemas[names] = self.schema.only(names)
        try:
            return read_items(self.manifest.place_of(shard, self.path), shard, self._schemas[names], room)
        except DamagedError:
            now = find_manifest(self.path)
            if now and shard.file not in {one.file for one in now.all_shards}:
                raise PcprepError(f"{self.path} was rebuilt while it was being read. Open it again") from None
            raise

    def read_shard(self, index: int, names: Iterable[str] | None = None) -> Arrays:
        """Return the same with each per-point array as (n, npoint, ...), in which a short cloud is repeated."""
        return self.read_items(index, names).batched()

    def unpadded(self, index: int) -> Arrays:
        """Return `self[index]` for one cloud, with its `count` points and no padding."""
        items, row = self._kept_items(int(self.shard_index[index])), int(self.row_index[index])
        cloud = items.shape(row)
        arrays = {one.name: items.arrays[one.name][row, ...] for one in self.schema.per("item")}
        return {name: array.copy() for name, array in ({POINTS.name: cloud.points} | cloud.attributes | arrays).items()}

    def __getitem__(self, indices: Any) -> Arrays:
        """Arrays by name, with the shape of `indices` (a number, a slice, a list or a mask) in front.

        Points come as `points` (P, 3) and their attributes, with `count`, `center`, `scale` and `label`.
        Voxels come as `label` and dense `voxels`: (G, G, G), or (R, G, G, G) with rotations. So does each
        per-cell field, with its own axis last.
        """
        shards, rows = self.shard_index[indices], self.row_index[indices]
        if shards.ndim == 0:
            return self._one(self._kept_arrays(int(shards)), int(rows))
        if isinstance(indices, slice) and indices.indices(len(self)) == (0, len(self), 1) and self.schema.grid is None:
            return self._all_clouds()
        # Keeping the shards of a whole split would only double the memory that it takes.
        read = self.read_shard if shards.size >= len(self) else self._kept_arrays
        result: Arrays = {}
        for shard, places, wanted in _by_shard(shards.ravel(), rows.ravel()):
            for name, array in self._rows(read(shard), wanted).items():
                if name not in result:
                    result[name] = np.empty((shards.size, *array.shape[1:]), array.dtype)
                result[name][places] = array
        return {name: array.reshape(shards.shape + array.shape[1:]) for name, array in result.items()}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_kept_arrays", "_kept_items")}

    @cached_property
    def _kept_arrays(self) -> Callable[[int], Arrays]:
        return lru_cache(max(1, _KEPT_BYTES // max(map(self._bytes_of, self._shards))))(self.read_shard)

    @cached_property
    def _kept_items(self) -> Callable[[int], Items]:
        return lru_cache(max(1, _KEPT_BYTES // int(self.stored_bytes(self.schema).max())))(self.read_items)

    def _all_clouds(self) -> Arrays:
        """Return `self[:]`. Shards are read on a few threads, straight into the result where they need no padding."""
        result = {
            name: np.empty((len(self), *[self.schema.npoint or 0] * (one.per == "point"), *one.row_shape), one.dtype)
            for name, one in self.schema.fields.items()
        }

        def fill(index: int, span: tuple[int, int]) -> None:
            room = {name: array[slice(*span)] for name, array in result.items()}
            for name, array in self._read_items(index, tuple(room), room).batched().items():
                room[name][...] = array  # NumPy copies nothing if these are the same memory.

        with ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1)) as pool:
            list(pool.map(fill, count(), pairwise(accumulate(self.shard_sizes, initial=0))))
        return result

    def _one(self, arrays: Arrays, row: int) -> Arrays:
        """Return a copy of one shape of a shard."""
        if self.schema.grid is not None:
            arrays, row = self._rows(arrays, slice(row, row + 1)), 0
        return {name: array[row, ...].copy() for name, array in arrays.items()}

    def _rows(self, arrays: Arrays, rows: Selection) -> Arrays:
        if self.schema.grid is None:
            return {name: array[rows] for name, array in arrays.items()}
        grids = {"voxels": dense_voxels(arrays, rows, self.schema.grid)}
        grids |= {one.name: dense_voxels(arrays, rows, self.schema.grid, one.name) for one in self.schema.attributes}
        grids = {name: views[:, 0] if views.shape[1] == 1 else views for name, views in grids.items()}
        return grids | {LABEL.name: arrays[LABEL.name][rows]}

    def _bytes_of(self, shard: Shard) -> int:
        return bytes_of(as_read(shard.arrays[name]) for name in self.schema)


def _by_shard(shards: np.ndarray, rows: np.ndarray) -> Iterator[tuple[int, Selection, Selection]]:
    """Each shard that is asked for, once, with the places of its shapes in the request and in itself."""
    if not len(shards):
        yield 0, shards, rows
        return
    order = np.argsort(shards, kind="stable")
    places, shards, rows = order.tolist(), shards[order], rows[order].tolist()
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(shards)) + 1).tolist(), len(order)]):
        yield int(shards[start]), _as_index(places[start:stop]), _as_index(rows[start:stop])


def _as_index(numbers: list[int]) -> Selection:
    """A slice if they are consecutive, which spares a copy."""
    span = range(numbers[0], numbers[-1] + 1)
    return slice(span.start, span.stop) if len(span) == len(numbers) and numbers == list(span) else np.array(numbers)
