"""The edges of a batch on the CPU: listing them, and sweeping over their rows in tiles on all threads."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from pcprep import InputError
from pcprep.simd import kernel
from pctrain.ops.cpu.kernels import Terms
from pctrain.ops.cpu.precision import as_array, empty
from pctrain.ops.cpu.threads import map_on_threads

TILE_BYTES = 1 << 20
"""The size of a tile's widest array: enough to hide the cost of a call, and little enough to stay in cache."""
MIN_ROWS = 512
"""With fewer rows than this, a matrix product spends its time on loading the weights."""
ROW_MULTIPLE = 256
"""A cloud's rows are padded to a multiple of this, since oneDNN compiles a product for each new size."""

type Sums = Sequence[Tensor]


class Edges:
    """The arrays that `sweeps.list_edges` describes."""

    def __init__(self, point: np.ndarray, group: np.ndarray, repeats: np.ndarray, bounds: np.ndarray) -> None:
        self.point, self.group, self.repeats, self.bounds = point, group, repeats, bounds
        self.used = int(bounds[-1])

    @classmethod
    def from_neighbors(cls, neighbors: Tensor, points: int) -> "Edges":
        lowest, highest = map(int, neighbors.aminmax())
        if lowest < 0 or highest >= points:  # The kernels check no index.
            raise InputError(f"neighbors run from {lowest} to {highest}, but a cloud has {points} points")
        return cls(*_list_distinct(as_array(neighbors), points, ROW_MULTIPLE, MIN_ROWS))

    @classmethod
    def from_tensors(cls, edges: Sequence[Tensor]) -> "Edges":
        return cls(*map(as_array, edges))

    def terms(self, values: np.ndarray, anchors: np.ndarray | None = None) -> Terms:
        """The first layer's rows, from its terms for each point and each center; or a later layer's stored rows."""
        if anchors is not None:
            return Terms(values, anchors, self.point, self.group)
        return Terms(values, np.zeros((1, values.shape[1]), np.float32), *self._stored_indices)

    @cached_property
    def _stored_indices(self) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(self.used, dtype=np.int32), np.zeros(self.used, np.int32)

    def new_rows(self, width: int, dtype: torch.dtype) -> np.ndarray:
        """An (E, width) array whose unused rows are zero, and whose others are for a sweep to write."""
        rows = empty(len(self.point), width, dtype)
        rows[self.used :] = 0
        return rows

    def sweep(self, work: Callable[[slice], Sums], width: int, dtype: torch.dtype) -> Sums:
        """Call `work` on every tile of rows, sized for this width and dtype, and sum what it returns in float32.

        A thread takes a span of whole clouds, so no two write to the same point or center. Tiles and the order of
        the additions depend on the data alone, not on which thread comes first.
        """
        tile_rows = max(TILE_BYTES // (width * dtype.itemsize) // ROW_MULTIPLE * ROW_MULTIPLE, MIN_ROWS)

        def sweep_span(span: tuple[int, int]) -> Sums:
            start, stop = span
            return _sum(work(slice(row, min(row + tile_rows, stop))) for row in range(start, stop, tile_rows))

        spans = [(start, stop) for start, stop in pairwise(self.bounds.tolist()) if start < stop]
        with torch.autocast("cpu", enabled=False):  # This thread may do the work itself.
            return _sum(map_on_threads(sweep_span, spans))


def _sum(parts: Iterable[Sums]) -> Sums:
    parts = iter(parts)
    totals = [term.float() for term in next(parts)]
    for part in parts:
        for total, term in zip(totals, part, strict=True):
            total += term
    return totals


@kernel
def _list_distinct(neighbors: np.ndarray, points: int, multiple: int, min_span: int) -> tuple[np.ndarray, ...]:
    """The arrays of `Edges`. A ball's padding is left out, and counted in the `repeats` of its first row."""
    clouds, centers, size = neighbors.shape
    point = np.empty(neighbors.size, np.int32)
    group = np.empty(neighbors.size, np.int32)
    repeats = np.empty(neighbors.size, np.float32)
    bounds = np.empty(clouds + 1, np.int64)
    clouds_per_span = -(-min_span // (centers * size))
    row = 0
    for cloud in range(clouds):
        first = row
        bounds[cloud] = bounds[cloud - 1] if cloud % clouds_per_span else first
        for center in range(centers):
            ball = neighbors[cloud, center]
            filled = size
            while filled > 1 and ball[filled - 1] == ball[0]:
                filled -= 1
            for slot in range(filled):
                point[row + slot] = cloud * points + ball[slot]
                group[row + slot] = cloud * centers + center
                repeats[row + slot] = 1
            repeats[row] += size - filled
            row += filled
        while (row - first) % multiple and row - first < centers * size:
            point[row], group[row], repeats[row] = point[row - 1], group[row - 1], 0  # A copy, with no weight.
            row += 1
    bounds[clouds] = row
    point[row:], group[row:], repeats[row:] = 0, 0, 0
    return point, group, repeats, bounds
