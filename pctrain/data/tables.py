"""Some shapes, held on one device, from which batches are taken by row.

A table is made empty and filled a shard at a time, so that loading needs no second copy of the data.
"""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pcprep import Schema
from pcprep.items import Arrays
from pcprep.store.sparse import cells_of_runs
from pctrain.data.voxels import SparseVoxels

Batch = dict[str, Any]


@dataclass(frozen=True)
class Form:
    """What to take of the stored arrays: the first `npoint` points, perhaps with normals, or a grid's voxels."""

    npoint: int | None = None
    normals: bool = False
    grid: int | None = None

    @classmethod
    def of(cls, schema: Schema) -> Self:
        return cls(schema.npoint, "normals" in schema, schema.grid)

    @property
    def names(self) -> tuple[str, ...]:
        """The arrays that are needed. Only density has `values`, and solids have `runs` in place of `cells`."""
        if self.grid:
            return ("cells", "lengths", "values", "runs")
        return ("points", "count", "normals") if self.normals else ("points", "count")

    def table(self, shards: list[Arrays], device: torch.device) -> "Table":
        """A table of all the shapes in some arrays."""
        first, sizes = shards[0], [len(shard[self.names[1]]) for shard in shards]
        table: Table
        if self.grid:
            entries = sum(int(shard["lengths"].sum()) for shard in shards)
            table = VoxelTable(sum(sizes), first["lengths"].shape[1], entries, self.grid, first)
        else:
            table = PointTable(sum(sizes), first["points"][:, : self.npoint].shape[1], self.normals)
        for shard, size in zip(shards, sizes, strict=True):
            table.add(shard, np.arange(size))
        return table.to(device)


class PointTable:
    views = 1

    def __init__(self, shapes: int, npoint: int, normals: bool) -> None:
        self.npoint, self.device, self.filled = npoint, torch.device("cpu"), 0
        names = ("points", "normals") if normals else ("points",)
        self.columns = {name: _empty((shapes, npoint, 3), np.float32) for name in names}
        self.columns["count"] = _empty((shapes,), np.int32)

    def clear(self) -> None:
        self.filled = 0

    def add(self, shard: Arrays, rows: np.ndarray) -> None:
        for run in _runs(rows):
            room = slice(self.filled, self.filled + run.stop - run.start)
            for name, column in self.columns.items():
                stored = shard[name][run]
                column.numpy()[room] = stored.clip(max=self.npoint) if name == "count" else stored[:, : self.npoint]
            self.filled = room.stop

    def to(self, device: torch.device) -> Self:
        self.device, self.columns = device, {name: column.to(device) for name, column in self.columns.items()}
        return self

    def take(self, rows: np.ndarray, views: np.ndarray | int = 0) -> Batch:
        if self.device.type == "cpu":  # Torch would wake its threads for a copy that is over before they start.
            return {name: torch.from_numpy(column.numpy().take(rows, 0)) for name, column in self.columns.items()}
        index = send(torch.from_numpy(rows), self.device)
        return {name: column.index_select(0, index) for name, column in self.columns.items()}


class VoxelTable:
    """Keeps only the occupied cells, or a solid's runs of them, and works their coordinates out a batch at a time.

    `entries` counts those, and may be more than will be added: memory that is never written costs nothing.
    `names` are the arrays that are stored.
    """

    def __init__(self, shapes: int, views: int, entries: int, grid: int, names: Container[str]) -> None:
        self.views, self.grid, self.device = views, grid, torch.device("cpu")
        self.lengths = np.empty((shapes, views), np.int32)  # On the host, which sizes each batch.
        self.ends = np.empty((shapes, views), np.int64)
        name, shape = ("runs", (entries, 2)) if "runs" in names else ("cells", (entries,))
        self.columns = {name: _empty(shape, np.int32)}
        if "values" in names:
            self.columns["values"] = _empty(shape, np.float32)
        self.filled = self.used = 0

    def clear(self) -> None:
        self.filled = self.used = 0

    def add(self, shard: Arrays, rows: np.ndarray) -> None:
        lengths, room = shard["lengths"][rows], slice(self.filled, self.filled + len(rows))
        self.lengths[room], self.ends[room] = lengths, self.used + lengths.cumsum().reshape(lengths.shape)
        self.filled = room.stop
        starts = [0, *shard["lengths"].sum(1).cumsum().tolist()]
        for run in _runs(rows):
            first, last = starts[run.start], starts[run.stop]
            for name, column in self.columns.items():
                column.numpy()[self.used : self.used + last - first] = shard[name][first:last]
            self.used += last - first

    def to(self, device: torch.device) -> Self:
        if "runs" not in self.columns:  # Expanded on a device, they would make the host wait for each batch's size.
            self.device = device
        self.columns = {name: column[: self.used].to(self.device) for name, column in self.columns.items()}
        return self

    def take(self, rows: np.ndarray, views: np.ndarray | int = 0) -> Batch:
        lengths, ends = self.lengths[rows, views], self.ends[rows, views]
        spans = [slice(start, end) for start, end in zip((ends - lengths).tolist(), ends.tolist(), strict=True)]
        # The same steps in either library. On the CPU, NumPy divides integers in vectors and torch does not.
        library: Any = np if self.device.type == "cpu" else torch
        columns: dict[str, Any] = {name: one.numpy() if library is np else one for name, one in self.columns.items()}
        if "runs" in columns:
            runs = [columns["runs"][span] for span in spans]
            columns, spans = {"cells": cells_of_runs(np.concatenate(runs))}, [slice(None)]
            lengths = np.array([one[:, 1].sum() for one in runs])
        cells = library.empty((4, int(lengths.sum())), dtype=library.int32, device=columns["cells"].device)
        spare, x, y, z = cells
        library.concatenate([columns["cells"][span] for span in spans], out=z)  # (x * grid + y) * grid + z
        for whole, quotient in ((z, y), (y, x)):
            library.floor_divide(whole, self.grid, out=quotient)
            whole -= library.multiply(quotient, self.grid, out=spare)
        shape = np.arange(len(rows), dtype=np.int32).repeat(lengths)
        cells[0] = shape if library is np else send(torch.from_numpy(shape), self.device)
        if "values" in columns:
            values = library.concatenate([columns["values"][span] for span in spans])
        else:
            values = library.ones_like(z, dtype=library.float32)
        return {"voxels": SparseVoxels(torch.as_tensor(cells), torch.as_tensor(values), len(rows), self.grid)}


Table = PointTable | VoxelTable


def send(value: Any, device: torch.device) -> Any:
    """Copy a batch's entry without waiting for the work that the device has queued, which takes pinned memory."""
    if isinstance(value, SparseVoxels):
        return replace(value, cells=send(value.cells, device), values=send(value.values, device))
    if device.type == "cuda" and value.is_cpu:
        return value.pin_memory().to(device, non_blocking=True)
    return value.to(device)


def _empty(shape: tuple[int, ...], dtype: type[np.generic]) -> Tensor:
    """NumPy asks the system for huge pages, which makes filling a large table faster than one of torch's."""
    return torch.from_numpy(np.empty(shape, dtype))


def _runs(rows: np.ndarray) -> list[slice]:
    """The stretches of consecutive numbers. Slices are copied straight, where an index would make a temporary."""
    gaps = np.flatnonzero(np.diff(rows) != 1)
    firsts, lasts = [int(rows[0]), *rows[gaps + 1].tolist()], [*rows[gaps].tolist(), int(rows[-1])]
    return [slice(first, last + 1) for first, last in zip(firsts, lasts, strict=True)]
