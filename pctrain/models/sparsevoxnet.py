"""A voxel classifier whose time and memory follow the occupied cells, not the grid."""

import math
from itertools import pairwise

from torch import Tensor, nn

from pctrain.data.voxels import SparseVoxels
from pctrain.models.sparse_conv import Sites, SparseConv

COARSEST_GRID = 4


class Halving(nn.Module):
    """A submanifold convolution, then one with stride 2."""

    def __init__(self, channels: int, width: int, next_width: int) -> None:
        super().__init__()
        self.same, self.same_norm = SparseConv(channels, width), nn.BatchNorm1d(width)
        self.strided, self.strided_norm = SparseConv(width, next_width), nn.BatchNorm1d(next_width)

    def forward(self, sites: Sites, features: Tensor) -> tuple[Sites, Tensor]:
        features = self.same_norm(self.same(features, sites.neighbors())).relu_()
        coarse, taps = sites.halved()
        return coarse, self.strided_norm(self.strided(features, taps)).relu_()


class SparseVoxNet(nn.Module):
    """Halve the grid until it is a few cells wide, 32 channels wider each time; max-pool; a linear layer."""

    def __init__(self, num_classes: int, grid: int = 32, channels: int = 1) -> None:
        super().__init__()
        halvings = max(1, math.ceil(math.log2(grid / COARSEST_GRID)))
        widths = [32 * (level + 1) for level in range(halvings + 1)]
        self.levels = nn.ModuleList(
            Halving(width if level else channels, width, wider) for level, (width, wider) in enumerate(pairwise(widths))
        )
        self.head = nn.Linear(widths[-1], num_classes)

    def forward(self, voxels: SparseVoxels | Tensor) -> Tensor:
        """`SparseVoxels`, or a dense (B, G, G, G) -> logits. A cell's channels are its value and its attributes."""
        return self.head(self.embed(voxels))

    def embed(self, voxels: SparseVoxels | Tensor) -> Tensor:
        if isinstance(voxels, Tensor):
            voxels = SparseVoxels.from_dense(voxels)
        sites, features = Sites.of(voxels)
        features = features.to(self.head.weight.dtype)
        for level in self.levels:
            sites, features = level(sites, features)
        shape = sites.cells()[0, :, None].expand_as(features)
        return features.new_zeros(voxels.size, features.shape[1]).scatter_reduce(0, shape, features, "amax")
