"""The rows of a grouped layer, one for each pair of a centre and a neighbour, and the sweep over them."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch

from pcprep.errors import InputError
from pcprep.kernels.jit import kernel
from pctrain.fused.kernels import Source
from pctrain.fused.precision import as_array
from pctrain.fused.workers import map_on_cores

TILE_BYTES = 1 << 20
"""Of a tile's widest array: enough to hide the cost of a call, few enough to stay in cache."""
MIN_ROWS = 512
"""With fewer rows than this, a matrix product spends its time on loading the weights."""
ROW_MULTIPLE = 256
"""oneDNN compiles a product for each new size. Filling clouds up to a multiple leaves it few sizes."""

Sums = Sequence[torch.Tensor]


class Rows:
    """The distinct (centre, neighbour) pairs of a batch, in order.

    A ball that is not full is padded with its first point. Those copies are never computed: the first row
    stands for them all, and counts `repeats` times in every statistic.

    Attributes:
        point: (R,) int32, each row's neighbour among the batch's B * N points.
        group: (R,) int32, each row's centre among the batch's B * S centres.
        repeats: (R,) float32.
        groups: B * S.
        padded_count: B * S * K, the number of rows that batch norm averages over.
    """

    def __init__(self, neighbours: torch.Tensor, points_per_cloud: int, dtype: torch.dtype) -> None:
        """`neighbours` is (B, S, K) int64, and `dtype` is that of the matrix products."""
        lowest, highest = map(int, neighbours.aminmax())
        if lowest < 0 or highest >= points_per_cloud:  # The kernels check no index.
            raise InputError(f"neighbours run from {lowest} to {highest}, but a cloud has {points_per_cloud} points")
        self.point, self.group, self.repeats, starts = _distinct(as_array(neighbours), points_per_cloud, ROW_MULTIPLE)
        self.dtype = dtype
        self.groups = neighbours.shape[0] * neighbours.shape[1]
        self.padded_count = neighbours.numel()
        # A thread takes whole clouds, so no two threads ever write to the same point or centre.
        clouds_per_share = -(-MIN_ROWS // neighbours[0].numel())
        self._shares = list(pairwise([*starts[:-1:clouds_per_share].tolist(), len(self)]))

    def __len__(self) -> int:
        return len(self.point)

    def source(self, values: torch.Tensor, anchors: torch.Tensor | None = None) -> Source:
        """The first layer's rows, from its terms for each point and each centre; or a later layer's (R, width)."""
        if anchors is not None:
            return Source(as_array(values), as_array(anchors), self.point, self.group)
        return Source(as_array(values), np.zeros((1, values.shape[1]), np.float32), *self._in_order)

    @cached_property
    def _in_order(self) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(len(self), dtype=np.int32), np.zeros(len(self), np.int32)

    def sweep(self, work: Callable[[slice], Sums], width: int = 64) -> Sums:
        """Call `work` on every tile of rows that are at most `width` wide, and add up what it returns.

        Tiles and the order of the additions depend on the data alone, not on which thread comes first.
        """
        tile_rows = max(TILE_BYTES // (width * self.dtype.itemsize) // ROW_MULTIPLE * ROW_MULTIPLE, MIN_ROWS)

        def sweep_share(share: tuple[int, int]) -> Sums:
            start, stop = share
            tiles = (slice(row, min(row + tile_rows, stop)) for row in range(start, stop, tile_rows))
            return _add_up(map(work, tiles))

        return _add_up(map_on_cores(sweep_share, self._shares))


def _add_up(parts: Iterable[Sums]) -> Sums:
    parts = iter(parts)
    totals = [term.float() for term in next(parts)]
    for part in parts:
        for total, term in zip(totals, part, strict=True):
            total += term
    return totals


@kernel
def _distinct(neighbours: np.ndarray, points_per_cloud: int, multiple: int) -> tuple[np.ndarray, ...]:
    """The arrays of `Rows`, and the (B + 1,) first row of each cloud."""
    clouds, centres, size = neighbours.shape
    point = np.empty(neighbours.size, np.int32)
    group = np.empty(neighbours.size, np.int32)
    repeats = np.empty(neighbours.size, np.float32)
    starts = np.zeros(clouds + 1, np.int64)
    row = 0
    for cloud in range(clouds):
        for centre in range(centres):
            ball = neighbours[cloud, centre]
            filled = size
            while filled > 1 and ball[filled - 1] == ball[0]:
                filled -= 1
            for slot in range(filled):
                point[row + slot] = cloud * points_per_cloud + ball[slot]
                group[row + slot] = cloud * centres + centre
                repeats[row + slot] = 1
            repeats[row] += size - filled
            row += filled
        while (row - starts[cloud]) % multiple and row - starts[cloud] < centres * size:
            point[row], group[row], repeats[row] = point[row - 1], group[row - 1], 0  # A row that counts for nothing.
            row += 1
        starts[cloud + 1] = row
    return point[:row], group[:row], repeats[:row], starts
