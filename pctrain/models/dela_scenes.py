"""DeLA for scenes: a U-Net of edge maxima on a pyramid of grids.

Nothing is pooled over the whole cloud, and no coordinate is an input, so a point's logits depend only on what is near
it. Most points are at the first level, which is narrow and shallow. Features are flat rows, (S, C), of all clouds.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from pctrain.models.architecture import SCENE_UNIT, Inputs
from pctrain.models.pyramid import SHAPE_WIDTH, Grid, pyramid
from pctrain.ops import edge_max

GEOMETRY_WIDTH = 32


@dataclass(frozen=True)
class Size:
    """The dimensions of a network, with one entry for each level.

    Attributes:
        sides: Those of the level's cells, in cells of the data.
        depths: Its residual edge maxima on the way down.
    """

    sides: Sequence[int]
    widths: Sequence[int]
    depths: Sequence[int]
    neighbors: int


SIZES = {
    "small": Size((1, 3, 6, 12, 24), (32, 64, 64, 96, 96), (1, 2, 2, 2, 2), 12),
    "medium": Size((1, 3, 6, 12, 24), (64, 96, 128, 160, 192), (1, 2, 2, 4, 2), 12),
    "large": Size((1, 2, 4, 8, 16), (64, 128, 192, 256, 384), (2, 4, 4, 4, 4), 16),
}


class Edge(nn.Module):
    """A residual edge maximum."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer = _layer(width, width)

    def forward(self, features: Tensor, neighbors: Tensor) -> Tensor:
        rows = self.layer(features)[None]
        return features + edge_max(rows, rows, neighbors[None]).squeeze(0)


class Level(nn.Module):
    """Gives each point features: from its neighborhood's shape, from its neighbors, and from the level `below`.

    The first level has no level below, and takes the points' own `channels` instead.
    """

    def __init__(self, channels: int, below: int, width: int, depth: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(SHAPE_WIDTH, affine=False)
        self.first = nn.Linear(SHAPE_WIDTH + channels, GEOMETRY_WIDTH, bias=False)
        self.second = _layer(GEOMETRY_WIDTH, width)
        self.down = _layer(below, width) if below else None
        self.edges = nn.ModuleList(Edge(width) for _ in range(depth))
        self.mlp = nn.Sequential(_layer(width, width), _layer(width, width)) if below else None

    def forward(self, below: Tensor, grid: Grid[Tensor]) -> Tensor:
        """(N, C), the rows of the level below or else the points' channels -> (S, width)."""
        shapes = self.norm(grid.shapes)
        features = self.second(self.first(shapes if self.down else torch.cat([shapes, below], 1)))
        if self.down:
            zeros = below.new_zeros(1, len(shapes), below.shape[1])
            features = features + self.down(edge_max(below[None], zeros, grid.children[None]).squeeze(0))
        for edge in self.edges:
            features = edge(features, grid.neighbors)
        return features + self.mlp(features) if self.mlp else features


class SceneDeLA(nn.Module):
    """(B, N, channels) -> (B, N, num_classes), for any N. On the way up, a point takes in its cell's features."""

    is_local = True
    head_layers = ("labeler",)

    def __init__(self, num_classes: int, inputs: Inputs, size: Size) -> None:
        super().__init__()
        self.size, widths = size, size.widths
        self.levels = nn.ModuleList(
            Level(0 if below else inputs.channels - 3, below, width, depth)
            for below, width, depth in zip([0, *widths], widths, size.depths, strict=False)
        )
        self.ups = nn.ModuleList(_layer(above, width) for width, above in pairwise(widths))
        self.mlps = nn.ModuleList(_layer(width, width) for width in widths[:-1])
        self.blend = Edge(widths[1])  # Blurs the borders of the coarser cells.
        self.labeler = _layer(widths[0], num_classes, bias=True)

    def input_columns(self, channels: Sequence[Hashable]) -> dict[str, list[Hashable]]:
        """Label the columns of the layer that reads the features, so that a run with others can start from this."""
        return {"levels.0.first": [*range(SHAPE_WIDTH), *channels[3:]]}

    def forward(self, cloud: Tensor) -> Tensor:
        points = (cloud[..., :3].detach().float() * SCENE_UNIT).cpu().numpy()
        grids = [
            Grid(*(torch.from_numpy(array).to(cloud.device) for array in grid))
            for grid in pyramid(points, self.size.sides, self.size.neighbors)
        ]
        features, skips = cloud[..., 3:].flatten(0, 1), []
        for level, grid in zip(self.levels, grids, strict=True):
            skips.append(features := level(features, grid))
        for number in reversed(range(len(self.ups))):
            features = skips[number] + self.ups[number](features).index_select(0, grids[number + 1].parents)
            features = self.mlps[number](self.blend(features, grids[1].neighbors) if number == 1 else features)
        return self.labeler(features).unflatten(0, cloud.shape[:2])


def _layer(channels: int, width: int, *, bias: bool = False) -> nn.Sequential:
    """Return batch norm, ReLU and a product. So the sum that residual branches add to is never normalized itself."""
    return nn.Sequential(nn.BatchNorm1d(channels), nn.ReLU(inplace=True), nn.Linear(channels, width, bias))
