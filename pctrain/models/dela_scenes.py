"""DeLA for scenes: a U-Net of edge maxima on a pyramid of grids.

Nothing is pooled over the whole cloud, and no coordinate is an input, so a point's logits depend only on what is near
it. Most points are at the first level, which is narrow and shallow. Features are (1, S, C): all clouds' rows in one.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from pcprep.simd import LANES
from pctrain.models.architecture import SCENE_UNIT, Inputs
from pctrain.models.layers import PointLinear
from pctrain.models.pyramid import SHAPE_WIDTH, pyramid
from pctrain.ops import edge_max
from pctrain.ops.batch_norm import norm_and_rectify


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


class Layer(nn.Module):
    """Batch norm, ReLU and a product. The sum that residual branches add to is never normalized itself."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.norm, self.linear = nn.BatchNorm1d(channels), PointLinear(channels, width, bias=False)

    def forward(self, rows: Tensor) -> Tensor:
        return self.linear(norm_and_rectify(rows, self.norm))


class Edge(nn.Module):
    """A residual edge maximum."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer = Layer(width, width)

    def forward(self, features: Tensor, neighbors: Tensor) -> Tensor:
        rows = self.layer(features)
        return features + edge_max(rows, rows, neighbors)


class Level(nn.Module):
    """Gives each point features: from its neighborhood's shape and its neighbors', and from the level `below`.

    The first level has no level below, and takes the points' own `channels` instead.
    """

    def __init__(self, channels: int, below: int, width: int, depth: int) -> None:
        super().__init__()
        self.padding = -(SHAPE_WIDTH + channels) % LANES  # The CPU's fast product takes whole vectors.
        self.norm = nn.BatchNorm1d(SHAPE_WIDTH, affine=False)
        self.first = PointLinear(SHAPE_WIDTH + channels + self.padding, LANES, bias=False)
        self.second = Layer(LANES, width)
        self.down = Layer(below, width) if below else None
        self.edges = nn.ModuleList(Edge(width) for _ in range(depth))
        self.mlp = nn.Sequential(Layer(width, width), Layer(width, width)) if below else None

    def forward(self, shapes: Tensor, neighbors: Tensor, below: Tensor, children: Tensor) -> Tensor:
        """(S, SHAPE_WIDTH), (1, S, K) indices, (1, N, C) and (1, S, K) indices into those -> (1, S, width)."""
        own = [self.norm(shapes), *([] if self.down else [below[0]]), shapes.new_zeros(len(shapes), self.padding)]
        features = self.second(self.first(torch.cat(own, 1)[None]))
        if self.down:
            features = features + self.down(edge_max(below, below.new_zeros(1, len(shapes), below.shape[2]), children))
        for edge in self.edges:
            features = edge(features, neighbors)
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
        self.ups = nn.ModuleList(Layer(above, width) for width, above in pairwise(widths))
        self.mlps = nn.ModuleList(Layer(width, width) for width in widths[:-1])
        self.blend = Edge(widths[1])  # Blurs the borders of the coarser cells.
        self.norm, self.labeler = nn.BatchNorm1d(widths[0]), nn.Linear(widths[0], num_classes)

    def input_columns(self, channels: Sequence[Hashable]) -> dict[str, list[Hashable]]:
        """Label the columns of the layer that reads the features, so that a run with others can start from this."""
        labels = [*range(SHAPE_WIDTH), *channels[3:]]
        return {"levels.0.first": [*labels, *range(-1, -1 - -len(labels) % LANES, -1)]}

    def forward(self, cloud: Tensor) -> Tensor:
        points = (cloud[..., :3].detach().float() * SCENE_UNIT).cpu().numpy()
        grids = [
            [torch.from_numpy(array).to(cloud.device) for array in grid]
            for grid in pyramid(points, self.size.sides, self.size.neighbors)
        ]
        features, skips = cloud[..., 3:].flatten(0, 1)[None], []
        for level, (shapes, neighbors, _, children) in zip(self.levels, grids, strict=True):
            skips.append(features := level(shapes, neighbors[None], features, children[None]))
        for number in reversed(range(len(self.ups))):
            (_, neighbors, _, _), (_, _, parents, _) = grids[number : number + 2]
            features = skips[number] + self.ups[number](features)[0].index_select(0, parents)
            features = self.mlps[number](self.blend(features, neighbors[None]) if number == 1 else features)
        return self.labeler(norm_and_rectify(features, self.norm)).view(*cloud.shape[:2], -1)
