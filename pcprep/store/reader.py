"""Reading one split of an output."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from pcprep.errors import DamagedError, InputError, PcprepError
from pcprep.fields import LABEL
from pcprep.items import Arrays, Items
from pcprep.progress import counted
from pcprep.store.manifest import Manifest, Shard, as_read, bytes_of, find_manifest, load_manifest
from pcprep.store.places import Location, Place, place_of
from pcprep.store.shards import read_items
from pcprep.store.sparse import Selection, dense_voxels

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
        owners: The id in the source of the shape that each comes from, which differs where a stage has cut shapes up.
        origins: A fingerprint of each owner's file, or nothing if the manifest has none.
        labels: (n,) int64 indices into `classes`.
        shard_sizes: The number of shapes in each shard, in order.
        shard_index, row_index: (n,) the shard of each shape, and its row there.
        schema: What the arrays are.
        digest: The digest of the whole output, with all its splits.
    """

    def __init__(self, path: Place, manifest: Manifest, split: str) -> None:
        if split not in manifest.splits:
            raise InputError(f"{path} has no split {split!r}; it has {', '.join(manifest.splits)}")
        self.path, self.manifest, self.split = path, manifest, split
        self.classes, self.digest, self.schema = manifest.classes, manifest.digest, manifest.schema
        self._shards = manifest.shards[split]
        self.ids = [name for shard in self._shards for name in shard.ids]
        self.owners = [owner for shard in self._shards for owner in shard.owners]
        self.origins = [origin for shard in self._shards for origin in shard.origins]
        self.labels = np.array([label for shard in self._shards for label in shard.labels], np.int64)
        self.shard_sizes = [len(shard.ids) for shard in self._shards]
        self.shard_index = np.arange(len(self._shards), dtype=np.int32).repeat(self.shard_sizes)
        self.row_index = np.concatenate([np.arange(size, dtype=np.int32) for size in self.shard_sizes])

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"<Shards {self.path}, {self.split}: {counted(len(self), 'shape')} with {', '.join(self.schema)}>"

    @property
    def nbytes(self) -> int:
        """The size of the split's arrays, as `read_shard` gives them."""
        return sum(map(self._bytes_of, self._shards))

    @property
    def address(self) -> str:
        """Where the output is, from any working directory. A secret in an address is left out."""
        return str(self.path.resolve())

    def read_items(self, index: int, names: Iterable[str] | None = None) -> Items:
        """One shard's arrays, or those named, without padding. Each is checked against its checksum."""
        shard = self._shards[index]
        try:
            return read_items(self.manifest.place_of(shard, self.path), shard, self.schema.only(names or self.schema))
        except DamagedError:
            now = find_manifest(self.path)
            if now and shard.file not in {one.file for one in now.all_shards}:
                raise PcprepError(f"{self.path} was rebuilt while it was being read. Open it again") from None
            raise

    def read_shard(self, index: int, names: Iterable[str] | None = None) -> Arrays:
        """The same with each per-point array as (n, npoint, ...), in which a short cloud is repeated."""
        return self.read_items(index, names).batched()

    def __getitem__(self, indices: Any) -> Arrays:
        """Arrays by name, with the shape of `indices` (a number, a slice, a list or a mask) in front.

        Points come as `points` (P, 3) and their attributes, with `count`, `center`, `scale` and `label`.
        Voxels come as `label` and dense `voxels`: (G, G, G), or (R, G, G, G) with rotations.
        """
        shards, rows = self.shard_index[indices], self.row_index[indices]
        if shards.ndim == 0:
            return {
                name: array[0, ...].copy() for name, array in self._rows(int(shards), slice(rows, rows + 1)).items()
            }
        result: Arrays = {}
        for shard, places, wanted in _by_shard(shards.ravel(), rows.ravel()):
            for name, array in self._rows(shard, wanted).items():
                if name not in result:
                    result[name] = np.empty((shards.size, *array.shape[1:]), array.dtype)
                result[name][places] = array
        return {name: array.reshape(shards.shape + array.shape[1:]) for name, array in result.items()}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_read_kept"}

    @cached_property
    def _read_kept(self) -> Callable[[int], Arrays]:
        return lru_cache(max(1, _KEPT_BYTES // max(map(self._bytes_of, self._shards))))(self.read_shard)

    def _rows(self, shard: int, rows: Selection) -> Arrays:
        arrays = self._read_kept(shard)
        if self.schema.grid is None:
            return {name: array[rows] for name, array in arrays.items()}
        voxels = dense_voxels(arrays, rows, self.schema.grid)
        return {"voxels": voxels[:, 0] if voxels.shape[1] == 1 else voxels, LABEL.name: arrays[LABEL.name][rows]}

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
