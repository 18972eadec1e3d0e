"""3x3x3 convolutions that touch only occupied cells: by numba kernels on the CPU, and in plain torch elsewhere."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from pcprep.simd import LANES
from pctrain.data.voxels import SparseVoxels
from pctrain.ops.cpu import sparse

TAPS = 27


@dataclass(frozen=True)
class Taps:
    """Which input row each tap feeds to each output row.

    Attributes:
        table: (27, outputs) int32, with taps in the order of a dense kernel's [x, y, z], and `inputs` for none.
    """

    table: Tensor
    inputs: int
    is_submanifold: bool

    def inverse(self) -> Tensor:
        """The table that carries gradients back: (27, inputs), with `outputs` for none."""
        if self.is_submanifold:
            return self.table.flip(0)
        outputs = self.table.shape[1]
        rows = torch.arange(outputs, dtype=torch.int32, device=self.table.device).expand(TAPS, -1)
        return self.table.new_full((TAPS, self.inputs + 1), outputs).scatter_(1, self.table.long(), rows)[:, :-1]


@dataclass(frozen=True)
class Sites:
    """The occupied cells of a batch, as sorted keys.

    A key packs the shape's place and x, y and z, in fields with room for one more cell on either side. So a
    neighbor's key is a fixed step away, and no step wraps into another row or shape.
    """

    keys: Tensor
    grid: int

    @classmethod
    def of(cls, voxels: SparseVoxels) -> tuple["Sites", Tensor]:
        """Return the sites, and their (M, channels) values and attributes."""
        is_kept = voxels.values != 0
        cells = voxels.cells[:, is_kept].long()
        keys, order = _pack(cells[0], cells[1:], voxels.grid).sort()
        channels = torch.column_stack([voxels.values, *voxels.attributes.values()])
        return cls(keys, voxels.grid), channels[is_kept][order]

    def cells(self) -> Tensor:
        """(4, M): the shape's place, x, y and z."""
        side = self.grid + 2
        x, y, z = (self.keys // side**power % side - 1 for power in (2, 1, 0))
        return torch.stack([self.keys // side**3, x, y, z])

    def neighbors(self) -> Taps:
        """The taps of a submanifold convolution, whose outputs are these same sites."""
        return Taps(self._around(self.keys), len(self.keys), is_submanifold=True)

    def halved(self) -> tuple["Sites", Taps]:
        """The sites and taps of stride 2 and padding 1. A coarse cell is occupied if one of its eight fine cells is."""
        cells, grid = self.cells(), math.ceil(self.grid / 2)
        coarse = Sites(_pack(cells[0], cells[1:] // 2, grid).unique(), grid)
        cells = coarse.cells()
        return coarse, Taps(self._around(_pack(cells[0], cells[1:] * 2, self.grid)), len(self.keys), False)

    def _around(self, centers: Tensor) -> Tensor:
        """The table of the 27 cells around each key. Cells along z have adjacent keys, so one search serves three."""
        side = self.grid + 2
        steps = [(dx * side + dy) * side - 1 for dx, dy in product((-1, 0, 1), repeat=2)]
        return (sparse.find_taps if centers.is_cpu else _find_taps)(self.keys, centers, steps)


def _pack(shape: Tensor, coordinates: Tensor, grid: int) -> Tensor:
    side, (x, y, z) = grid + 2, coordinates + 1
    return ((shape * side + x) * side + y) * side + z


class SparseConv(nn.Module):
    """`conv3d` with padding 1 and no bias, at the output cells of `taps`. It ignores autocast."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        bound = (TAPS * channels) ** -0.5
        self.weight = nn.Parameter(torch.empty(TAPS, channels, width).uniform_(-bound, bound))

    def forward(self, features: Tensor, taps: Taps) -> Tensor:
        """(inputs, channels) -> (outputs, width)."""
        with torch.autocast(features.device.type, enabled=False):
            return _Convolve.apply(features, self.weight, taps)


class _Convolve(torch.autograd.Function):
    """The convolution and its gradients. Plain autograd would keep a gathered copy of the features for each tap."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, taps: Taps) -> Tensor:
        ctx.taps = taps
        ctx.save_for_backward(features, weight)
        return _convolve(features, weight, taps.table)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        features, weight = ctx.saved_tensors
        grad_features = _convolve(grad, weight.mT, ctx.taps.inverse()) if ctx.needs_input_grad[0] else None
        return grad_features, _correlate(features, grad, ctx.taps.table), None


def _find_taps(keys: Tensor, centers: Tensor, steps: list[int]) -> Tensor:
    """`sparse.find_taps` in plain torch. It never makes the host wait for the device."""
    # CUDA stages a host tensor at once. MPS would read it later, when it may have been freed.
    first = centers + torch.tensor(steps).to(keys.device, non_blocking=keys.is_cuda)[:, None]  # (9, outputs)
    place, lines = torch.searchsorted(keys, first), []
    padded = functional.pad(keys, (0, 1), value=-1)  # So that a search may end past the last.
    for dz in range(3):
        is_found = padded[place] == first + dz
        lines.append(place.where(is_found, len(keys)).int())
        place = place + is_found
    return torch.stack(lines, 1).flatten(0, 1)


def _convolve(features: Tensor, weight: Tensor, table: Tensor) -> Tensor:
    if _has_kernel(weight):
        return sparse.convolve(features, weight, table)
    result = features.new_zeros(table.shape[1], weight.shape[2])
    for rows, matrix in zip(_gathered(features, table), weight, strict=True):
        result.addmm_(rows, matrix)
    return result


def _correlate(features: Tensor, grad: Tensor, table: Tensor) -> Tensor:
    if _has_kernel(grad):
        return sparse.correlate(features, grad, table)
    return torch.stack([rows.T @ grad for rows in _gathered(features, table)])


def _gathered(features: Tensor, table: Tensor) -> Iterator[Tensor]:
    """For each tap, the row that it feeds to each output, or zeros."""
    padded = functional.pad(features, (0, 0, 0, 1))
    return (padded.index_select(0, line) for line in table)


def _has_kernel(wide: Tensor) -> bool:
    return wide.is_cpu and wide.dtype == torch.float32 and wide.shape[-1] % LANES == 0
