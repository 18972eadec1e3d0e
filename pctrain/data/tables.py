"""Some items, held on one device, from which batches are taken by row.

A table is made empty and filled a shard at a time, so that loading needs no second copy of the data.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pcprep import Field, Items, Schema, cells_of_runs
from pctrain.data.voxels import SparseVoxels

type Batch = dict[str, Any]


class Table:
    """The fields of `schema` that are per item or per point, with each cloud cut or padded to its `npoint`."""

    def __init__(self, schema: Schema, items: int) -> None:
        self.schema, self.device, self.filled = schema, torch.device("cpu"), 0
        self.columns = {one.name: _empty(one, items) for one in schema.per("item") if one.name != "lengths"}
        self.columns |= {one.name: _empty(one, items, schema.npoint or 0) for one in schema.per("point")}

    def clear(self) -> None:
        self.filled = 0

    def add(self, items: Items, rows: np.ndarray) -> None:
        """Append these rows of `items`."""
        self._add(items, _stretches(rows))
        self.filled += len(rows)

    def _add(self, items: Items, stretches: list[slice]) -> None:
        npoint = self.schema.npoint or 0
        for name, column in self.columns.items():
            stored = items.padded(name, npoint) if self.schema[name].per == "point" else items.arrays[name]
            _copy(np.minimum(stored, npoint) if name == "count" else stored, stretches, column.numpy()[self.filled :])

    def to(self, device: torch.device) -> Self:
        self.device, self.columns = device, {name: _moved(column, device) for name, column in self.columns.items()}
        return self

    def take(self, rows: np.ndarray, views: np.ndarray) -> Batch:
        if self.device.type == "cpu":  # Torch would wake its threads for a copy that is over before they start.
            taken = {name: torch.from_numpy(column.numpy().take(rows, 0)) for name, column in self.columns.items()}
        else:
            index = send(torch.from_numpy(rows), self.device)
            taken = {name: column.index_select(0, index) for name, column in self.columns.items()}
        return self._with_long_classes(taken)

    def _with_long_classes(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return `tensors` with the classes as int64, which torch's losses take."""
        return {name: one.long() if self.schema[name].kind == "class" else one for name, one in tensors.items()}


class VoxelTable(Table):
    """Also keeps the occupied cells, or a solid's runs of them, and works their coordinates out a batch at a time.

    `entries` counts those, and may be more than will be added: memory that is never written costs nothing.
    """

    def __init__(self, schema: Schema, items: int, entries: int) -> None:
        super().__init__(schema, items)
        self.lengths = np.empty((items, views_of(schema)), np.int32)  # On the host, which sizes each batch.
        self.ends = np.empty((items, views_of(schema)), np.int64)
        self.entries, self.used = {one.name: _empty(one, entries) for one in schema.per("cell")}, 0

    def clear(self) -> None:
        self.filled = self.used = 0

    def _add(self, items: Items, stretches: list[slice]) -> None:
        lengths = np.concatenate([items.arrays["lengths"][stretch] for stretch in stretches])
        room = slice(self.filled, self.filled + len(lengths))
        self.lengths[room], self.ends[room] = lengths, self.used + lengths.cumsum().reshape(lengths.shape)
        starts = [0, *items.arrays["lengths"].sum(1).cumsum().tolist()]
        spans = [slice(starts[stretch.start], starts[stretch.stop]) for stretch in stretches]
        for name, column in self.entries.items():
            _copy(items.arrays[name], spans, column.numpy()[self.used :])
        self.used += int(lengths.sum())
        super()._add(items, stretches)

    def to(self, device: torch.device) -> Self:
        if "runs" in self.entries:  # Expanded on a device, they would make the host wait for each batch's size.
            return self
        self.entries = {name: _moved(column[: self.used], device) for name, column in self.entries.items()}
        return super().to(device)

    def take(self, rows: np.ndarray, views: np.ndarray) -> Batch:
        lengths, ends, grid = self.lengths[rows, views], self.ends[rows, views], self.schema.grid or 0
        spans = [slice(start, end) for start, end in zip((ends - lengths).tolist(), ends.tolist(), strict=True)]
        # The same steps in either library. On the CPU, NumPy divides integers in vectors and torch does not.
        library: Any = np if self.device.type == "cpu" else torch
        stored: dict[str, Any] = {name: one.numpy() if library is np else one for name, one in self.entries.items()}
        parts = {name: [column[span] for span in spans] for name, column in stored.items()}
        if "runs" in parts:
            lengths, runs = np.array([one[:, 1].sum() for one in parts["runs"]]), np.concatenate(parts.pop("runs"))
            parts = {name: [np.concatenate(part).repeat(runs[:, 1], axis=0)] for name, part in parts.items()}
            parts["cells"] = [cells_of_runs(runs)]
        cells = library.empty((4, int(lengths.sum())), dtype=library.int32, device=parts["cells"][0].device)
        spare, x, y, z = cells
        library.concatenate(parts.pop("cells"), out=z)  # (x * grid + y) * grid + z
        for whole, quotient in ((z, y), (y, x)):
            library.floor_divide(whole, grid, out=quotient)
            whole -= library.multiply(quotient, grid, out=spare)
        shape = np.arange(len(rows), dtype=np.int32).repeat(lengths)
        cells[0] = shape if library is np else send(torch.from_numpy(shape), self.device)
        joined = {name: torch.as_tensor(library.concatenate(part)) for name, part in parts.items()}
        values = joined.pop("values") if "values" in joined else library.ones_like(z, dtype=library.float32)
        attributes = self._with_long_classes(joined)
        voxels = SparseVoxels(torch.as_tensor(cells), torch.as_tensor(values), len(rows), grid, attributes)
        return {"voxels": voxels} | super().take(rows, views)


def empty_table(schema: Schema, items: int, entries: int) -> Table:
    return VoxelTable(schema, items, entries) if schema.grid else Table(schema, items)


def table_bytes(schema: Schema, items: int, entries: int) -> int:
    """Return the size of `empty_table`."""
    each = row_bytes(schema.per("item")) + (schema.npoint or 0) * row_bytes(schema.per("point"))
    ends = 8 * views_of(schema) if schema.grid else 0
    return items * (each + ends) + entries * row_bytes(schema.per("cell"))


def row_bytes(fields: Iterable[Field]) -> int:
    return sum(np.dtype(one.dtype).itemsize * math.prod(one.row_shape) for one in fields)


def views_of(schema: Schema) -> int:
    """Return how many rotations of each shape are stored."""
    return schema["lengths"].width or 1 if schema.grid else 1


def send(value: Any, device: torch.device) -> Any:
    """Copy a batch's entry without waiting for the work that the device has queued, which takes pinned memory."""
    if isinstance(value, SparseVoxels):
        attributes = {name: send(one, device) for name, one in value.attributes.items()}
        return replace(value, cells=send(value.cells, device), values=send(value.values, device), attributes=attributes)
    if device.type == "cuda" and value.is_cpu:
        return value.pin_memory().to(device, non_blocking=True)
    return _moved(value, device)


def _moved(tensor: Tensor, device: torch.device) -> Tensor:
    """Return `tensor` on a device. Apple's has no float64."""
    return (tensor.float() if tensor.dtype == torch.float64 and device.type == "mps" else tensor).to(device)


def _empty(field: Field, *rows: int) -> Tensor:
    """Return room for a field. NumPy asks the system for huge pages, which are faster to fill than torch's."""
    dtype = "int32" if field.name in ("cells", "runs") else field.dtype  # Torch cannot compute with their uint32.
    return torch.from_numpy(np.empty((*rows, *field.row_shape), dtype))


def _stretches(rows: np.ndarray) -> list[slice]:
    """Return the stretches of consecutive numbers. Slices are copied straight, where an index makes a temporary."""
    numbers = rows.tolist()  # A shard has so few that NumPy's calls would take longer than a loop.
    gaps = [place for place, (one, following) in enumerate(pairwise(numbers), 1) if following != one + 1]
    return [slice(numbers[start], numbers[stop - 1] + 1) for start, stop in pairwise([0, *gaps, len(numbers)])]


def _copy(source: np.ndarray, spans: list[slice], room: np.ndarray) -> None:
    """Copy some spans of `source` to the start of `room`, one after another."""
    for span in spans:
        room[: span.stop - span.start] = source[span]
        room = room[span.stop - span.start :]
