"""3x3x3 convolutions that touch only occupied cells, in plain torch operations for any device."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from pctrain.data.voxels import SparseVoxels

TAPS = 27

Pairs = list[tuple[Tensor, Tensor]]
"""For each tap, in the order of a dense kernel's [x, y, z]: the input rows, and the output rows that they feed."""


@dataclass(frozen=True)
class Sites:
    """The occupied cells of a batch, as sorted keys.

    A key packs the shape's place and x, y and z, in fields with room for one more cell on either side. So a
    neighbour's key is a fixed step away, and no step wraps into another row or shape.
    """

    keys: Tensor
    grid: int

    @classmethod
    def of(cls, voxels: SparseVoxels) -> tuple["Sites", Tensor]:
        """The sites, and their (M, 1) values."""
        is_kept = voxels.values != 0
        cells = voxels.cells[:, is_kept].long()
        keys, order = _pack(cells[0], cells[1:], voxels.grid).sort()
        return cls(keys, voxels.grid), voxels.values[is_kept][order, None]

    def cells(self) -> Tensor:
        """(4, M): the shape's place, x, y and z."""
        side = self.grid + 2
        x, y, z = (self.keys // side**power % side - 1 for power in (2, 1, 0))
        return torch.stack([self.keys // side**3, x, y, z])

    def neighbours(self) -> Pairs:
        """For a submanifold convolution, whose outputs are these same sites."""
        return self._around(self.keys)

    def halved(self) -> tuple["Sites", Pairs]:
        """For stride 2 and padding 1. A coarse cell is occupied if one of its eight fine cells is."""
        cells, grid = self.cells(), math.ceil(self.grid / 2)
        coarse = Sites(_pack(cells[0], cells[1:] // 2, grid).unique(), grid)
        cells = coarse.cells()
        return coarse, self._around(_pack(cells[0], cells[1:] * 2, self.grid))

    def _around(self, centres: Tensor) -> Pairs:
        side, pairs = self.grid + 2, []
        keys = torch.cat([self.keys, self.keys.new_full((1,), -1)])  # So that a search may end past the last.
        for dx, dy in product((-1, 0, 1), repeat=2):
            middle = centres + (dx * side + dy) * side
            place = torch.searchsorted(self.keys, middle - 1)
            for dz in (
                -1,
                0,
                1,
            ):  # Neighbours along z are adjacent in the keys, so one search serves all three.
                is_found = keys.index_select(0, place) == middle + dz
                outputs = is_found.nonzero()[:, 0]
                pairs.append((place.index_select(0, outputs), outputs))
                place = place + is_found
        return pairs


def _pack(shape: Tensor, coordinates: Tensor, grid: int) -> Tensor:
    side, (x, y, z) = grid + 2, coordinates + 1
    return ((shape * side + x) * side + y) * side + z


class SparseConv(nn.Module):
    """`conv3d` with padding 1 and no bias, at the output cells that `pairs` feeds. It runs in float32."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        bound = (TAPS * channels) ** -0.5
        self.weight = nn.Parameter(torch.empty(TAPS, channels, width).uniform_(-bound, bound))

    def forward(self, features: Tensor, pairs: Pairs, outputs: int) -> Tensor:
        """(M, channels) -> (outputs, width)."""
        with torch.autocast(features.device.type, enabled=False):
            if features.shape[1] > 1:
                return _Convolve.apply(features, self.weight, pairs, outputs)
            patches = features.new_zeros(TAPS, outputs)  # With one channel, these are smaller than the output.
            for tap, (sources, targets) in enumerate(pairs):
                patches[tap, targets] = features[sources, 0]
            return patches.T @ self.weight[:, 0]


class _Convolve(torch.autograd.Function):
    """Gather, multiply and scatter for each tap. Autograd would keep every gathered copy; this keeps none."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, pairs: Pairs, outputs: int) -> Tensor:
        ctx.pairs = pairs
        ctx.save_for_backward(features, weight)
        result = features.new_zeros(outputs, weight.shape[2])
        for matrix, (sources, targets) in zip(weight, pairs, strict=True):
            result.index_add_(0, targets, features.index_select(0, sources) @ matrix)
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        features, weight = ctx.saved_tensors
        grad_features, grad_weight = torch.zeros_like(features), torch.empty_like(weight)
        for tap, (sources, targets) in enumerate(ctx.pairs):
            arriving = grad.index_select(0, targets)
            grad_weight[tap] = features.index_select(0, sources).T @ arriving
            grad_features.index_add_(0, sources, arriving @ weight[tap].T)
        return grad_features, grad_weight, None, None
