"""The shapes of some shards, held on one device, from which batches are taken by row."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcprep.store.shards import Arrays
from pctrain.data.voxels import SparseVoxels

Batch = dict[str, Any]


@dataclass(frozen=True)
class Form:
    """What to take of the stored arrays: the first `npoint` points, perhaps with normals, or a grid's voxels."""

    npoint: int | None = None
    normals: bool = False
    grid: int | None = None

    def table(self, shards: Iterable[Arrays], device: torch.device) -> "PointTable | VoxelTable":
        if self.grid is None:
            return PointTable(shards, self, device)
        return VoxelTable(shards, self.grid, device)


class PointTable:
    views = 1

    def __init__(self, shards: Iterable[Arrays], form: Form, device: torch.device) -> None:
        self.device = device
        names = ("points", "normals") if form.normals else ("points",)
        columns = _join(
            {name: np.ascontiguousarray(shard[name][:, : form.npoint]) for name in names}
            | {"count": np.minimum(shard["count"], shard["points"][:, : form.npoint].shape[1])}
            for shard in shards
        )
        self.columns = {name: column.to(device) for name, column in columns.items()}

    def take(self, rows: np.ndarray, views: np.ndarray | int = 0) -> Batch:
        index = send(torch.from_numpy(rows), self.device)
        return {name: column.index_select(0, index) for name, column in self.columns.items()}


class VoxelTable:
    """Keeps only the occupied cells, and works their coordinates out a batch at a time."""

    def __init__(self, shards: Iterable[Arrays], grid: int, device: torch.device) -> None:
        self.grid, self.device = grid, device
        columns = _join(
            {name: shard[name] for name in ("lengths", "values") if name in shard}
            | {"cells": shard["cells"].view(np.int32)}
            for shard in shards
        )
        self.lengths = columns.pop("lengths").numpy()  # (shapes, views). On the host, which sizes each batch.
        self.ends = self.lengths.cumsum().reshape(self.lengths.shape)
        self.views = self.lengths.shape[1]
        self.columns = {name: column.to(device) for name, column in columns.items()}

    def take(self, rows: np.ndarray, views: np.ndarray | int = 0) -> Batch:
        lengths, ends = self.lengths[rows, views], self.ends[rows, views]
        spans = [slice(start, end) for start, end in zip((ends - lengths).tolist(), ends.tolist(), strict=True)]
        taken = {name: torch.cat([column[span] for span in spans]) for name, column in self.columns.items()}
        shape = send(torch.from_numpy(np.arange(len(rows), dtype=np.int32).repeat(lengths)), self.device)
        index = taken["cells"]  # (x * grid + y) * grid + z
        line = index.div(self.grid, rounding_mode="trunc")
        x = line.div(self.grid, rounding_mode="trunc")
        cells = torch.stack([shape, x, line - x * self.grid, index - line * self.grid])
        values = taken["values"] if "values" in taken else torch.ones_like(index, dtype=torch.float32)
        return {"voxels": SparseVoxels(cells, values, len(rows), self.grid)}


def send(value: Any, device: torch.device) -> Any:
    """Copy a batch's entry without waiting for the work that the device has queued, which takes pinned memory."""
    if isinstance(value, SparseVoxels):
        return replace(value, cells=send(value.cells, device), values=send(value.values, device))
    if device.type == "cuda" and value.is_cpu:
        return value.pin_memory().to(device, non_blocking=True)
    return value.to(device)


def _join(parts: Iterable[Arrays]) -> dict[str, Tensor]:
    parts = list(parts)
    return {name: torch.from_numpy(np.concatenate([part.pop(name) for part in parts])) for name in list(parts[0])}
