"""Reading one split of an output."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from pcprep.errors import InputError, PcprepError
from pcprep.store.manifest import DamagedError, Manifest, Shard, bytes_of, find_manifest, load_manifest
from pcprep.store.places import Location, Place, place_of
from pcprep.store.shards import Arrays, read_shard
from pcprep.store.sparse import Rows, dense_voxels

# Indexing keeps this much of the shards that it has read, since a checksum covers a whole array.
_KEPT_BYTES = 512 << 20


def open_shards(path: Location, split: str = "train") -> "Shards":
    """Open one split of an output, such as `cache/modelnet40/fps-1024` or `s3://bucket/fps-1024`."""
    output = place_of(path)
    return Shards(output, load_manifest(output), split)


class Shards:
    """The shapes of one split, by index. Also a dataset for `torch.utils.data.DataLoader`, with workers.

    It holds no open file, and stays with the version of the output that it was opened on. If that version is
    replaced, a read gives the old data or an error, never the new data.

    Attributes:
        ids: The id of each shape.
        origins: A fingerprint of each shape's file. It is empty for an output of format 1.
        labels: (n,) int64 indices into `classes`.
        shard_sizes: The number of shapes in each shard, in order.
        homes, rows_at_home: (n,) the shard of each shape, and its row there.
        digest: The digest of the whole output, with all its splits.
    """

    def __init__(self, path: Place, manifest: Manifest, split: str) -> None:
        if split not in manifest.splits:
            raise InputError(f"{path} has no split {split!r}; it has {', '.join(manifest.splits)}")
        self.path, self.manifest, self.split = path, manifest, split
        self.classes, self.digest = manifest.classes, manifest.digest
        self._shards = manifest.shards[split]
        self._names = manifest.array_names
        self.ids = [name for shard in self._shards for name in shard.ids]
        self.origins = [origin for shard in self._shards for origin in shard.origins]
        self.labels = np.array([label for shard in self._shards for label in shard.labels], np.int64)
        self.shard_sizes = [len(shard.ids) for shard in self._shards]
        self.homes = np.arange(len(self._shards), dtype=np.int32).repeat(self.shard_sizes)
        self.rows_at_home = np.concatenate([np.arange(size, dtype=np.int32) for size in self.shard_sizes])

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def nbytes(self) -> int:
        """The size of the split's arrays, as `read_shard` gives them."""
        return sum(map(self._bytes_of, self._shards))

    @property
    def address(self) -> str:
        """Where the output is, from any working directory. A secret in an address is left out."""
        return str(self.path.resolve())

    def read_shard(self, index: int, names: Iterable[str] | None = None) -> Arrays:
        """The arrays of one shard, or those named, as they are stored and checked against their checksums."""
        shard = self._shards[index]
        specs = {name: shard.arrays[name] for name in names or self._names}
        try:
            return read_shard(self.manifest.place_of(shard, self.path), specs)
        except DamagedError:
            now = find_manifest(self.path)
            if now and (now.key, now.format) != (self.manifest.key, self.manifest.format):
                raise PcprepError(f"{self.path} was rebuilt while it was being read. Open it again") from None
            raise

    def __getitem__(self, indices: Any) -> Arrays:
        """Arrays by name, with the shape of `indices` (a number, a slice, a list or a mask) in front.

        Points come as `points` and, if there are any, `normals` (P, 3), with `count`, `center`, `scale` and
        `label`. Voxels come as `label` and dense `voxels`: (G, G, G), or (R, G, G, G) with rotations.
        """
        homes, rows = self.homes[indices], self.rows_at_home[indices]
        if homes.ndim == 0:
            return {name: array[0, ...].copy() for name, array in self._rows(int(homes), slice(rows, rows + 1)).items()}
        result: Arrays = {}
        for home, places, wanted in _by_home(homes.ravel(), rows.ravel()):
            for name, array in self._rows(home, wanted).items():
                if name not in result:
                    result[name] = np.empty((homes.size, *array.shape[1:]), array.dtype)
                result[name][places] = array
        return {name: array.reshape(homes.shape + array.shape[1:]) for name, array in result.items()}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_read_kept"}

    @cached_property
    def _read_kept(self) -> Callable[[int], Arrays]:
        return lru_cache(max(1, _KEPT_BYTES // max(map(self._bytes_of, self._shards))))(self.read_shard)

    def _rows(self, shard: int, rows: Rows) -> Arrays:
        arrays = self._read_kept(shard)
        if "lengths" not in arrays:
            return {name: array[rows] for name, array in arrays.items()}
        voxels = dense_voxels(arrays, rows, self.manifest.parameters["grid"])
        return {"voxels": voxels[:, 0] if voxels.shape[1] == 1 else voxels, "label": arrays["label"][rows]}

    def _bytes_of(self, shard: Shard) -> int:
        return bytes_of(shard.arrays[name] for name in self._names)


def _by_home(homes: np.ndarray, rows: np.ndarray) -> Iterator[tuple[int, Rows, Rows]]:
    """Each shard that is asked for, once, with the places of its shapes in the request and in itself."""
    if not len(homes):
        yield 0, homes, rows
        return
    order = np.argsort(homes, kind="stable")
    places, homes, rows = order.tolist(), homes[order], rows[order].tolist()
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(homes)) + 1).tolist(), len(order)]):
        yield int(homes[start]), _as_index(places[start:stop]), _as_index(rows[start:stop])


def _as_index(numbers: list[int]) -> Rows:
    """A slice if they are consecutive, which spares a copy."""
    span = range(numbers[0], numbers[-1] + 1)
    return slice(span.start, span.stop) if len(span) == len(numbers) and numbers == list(span) else np.array(numbers)
