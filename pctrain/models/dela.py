"""DeLA (Chen et al., "Decoupled Local Aggregation for Point Cloud Learning", 2023), with no product for a neighbor.

Each level first writes its local geometry into its points' features. After that, neighbors meet only in edge maxima.
Features are flat rows, (B * S, C), as batch norm takes them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product, zip_longest

import torch
from torch import Tensor, nn
from torch.nn import functional

from pctrain.models.architecture import Inputs
from pctrain.models.layers import dense, farthest_rows
from pctrain.ops import edge_max, knn
from pctrain.ops.interpolate import interpolate

DIRECTIONS = 32
LATER_PATCH = 16
"""How many points of the level below describe a center of a later level."""
LATER_GEOMETRY_WIDTH = 32


@dataclass(frozen=True)
class Size:
    """The dimensions of a network. The first three have one entry for each level.

    Attributes:
        centers: A level's points, which are the first so many of a farthest point sample.
        depths: Its residual edge maxima, an even number. An MLP follows every second one.
        neighbors: How many of a level's points meet in an edge maximum.
        expansion: An MLP's hidden width over the level's.
        pooled: The width at which the classifier takes its maximum over the cloud.
        head: The widths of the classifier's hidden layers, the last of which has `dropout`.
        drop_path: The chance that a cloud skips a residual branch of the last level, in training. Earlier levels
            have their share of it.
        patches: The sizes of the neighborhoods of input points that describe a center of the first level.
        is_boxed: Whether its geometry is a `BoxedGeometry`.
    """

    centers: Sequence[int]
    widths: Sequence[int]
    depths: Sequence[int]
    neighbors: int
    expansion: int
    pooled: int = 0
    head: Sequence[int] = ()
    dropout: float = 0.0
    drop_path: float = 0.0
    patches: Sequence[int] = (10, 32)
    is_boxed: bool = False


SIZES = {
    "small": Size((160, 64), (64, 128), (2, 2), 8, 1, 256, (256,), dropout=0.3, patches=(8, 24, 64)),
    "medium": Size((256, 64), (96, 160), (2, 2), 10, 1, 384, (256,), dropout=0.4, drop_path=0.1),
    "large": Size((1024, 256, 64), (96, 192, 384), (4, 4, 4), 20, 2, 2048, (512, 256), dropout=0.5, drop_path=0.15),
}
SEGMENTER_SIZES = {
    "small": Size((384, 96, 24), (64, 128, 192), (2, 2, 2), 8, 1, is_boxed=True),
    "medium": Size((768, 192, 48), (96, 160, 256), (2, 2, 2), 12, 1, drop_path=0.1, is_boxed=True),
    "large": Size((2048, 512, 192, 64), (96, 192, 320, 512), (4, 4, 4, 4), 20, 2, drop_path=0.15, is_boxed=True),
}


class Geometry(nn.Module):
    """Describes a center by its own channels, its height, and the extents of its patches in fixed directions.

    An extent, `max over j of d . (p_j - c)`, is an edge maximum of the projected points. Each further channel, such
    as a color, gets two directions of its own, up and down.
    """

    derived_channels = 1
    """How many channels `describe` adds to the extents and the center's own."""
    directions: Tensor

    def __init__(self, inputs: Inputs, patches: Sequence[int], hidden: int, width: int) -> None:
        super().__init__()
        features = torch.eye(inputs.channels - 3)
        self.register_buffer("directions", torch.block_diag(self.unit_vectors().T, torch.cat([features, -features], 1)))
        self.patches = patches
        channels = self.directions.shape[1] * len(patches) + inputs.channels + self.derived_channels
        self.mlp = nn.Sequential(nn.BatchNorm1d(channels), dense(channels, hidden), _normed_linear(hidden, width))

    def forward(self, cloud: Tensor, centers: Tensor, neighbors: Tensor) -> Tensor:
        """(B, N, channels), (B, S, channels) and (B, S, K) indices, nearest first -> (B * S, width)."""
        with torch.autocast(cloud.device.type, enabled=False):  # bfloat16 would lose a small patch's extent.
            per_point, per_center = cloud @ self.directions, centers @ self.directions
        extents = [edge_max(per_point, per_center, neighbors[..., :size]) for size in self.patches]
        return self.mlp(torch.cat(self.describe(cloud, centers, extents), 2).flatten(0, 1))

    def describe(self, cloud: Tensor, centers: Tensor, extents: list[Tensor]) -> list[Tensor]:
        """Return the parts of the MLP's input, each (B, S, channels)."""
        return [*extents, centers, centers[..., 2:3] - cloud[..., 2:3].amin(1, keepdim=True)]

    def input_columns(self, channels: Sequence[object]) -> dict[str, list[object]]:
        """Label the columns of the layers that take what `describe` gives, for pretrained/transfer.py."""
        directions = [*range(DIRECTIONS), *product(("up", "down"), channels[3:])]
        columns = [*product(self.patches, directions), *channels, *range(self.derived_channels)]
        return {"mlp.0": columns, "mlp.1.0": columns}

    @staticmethod
    def unit_vectors() -> Tensor:
        """Return (DIRECTIONS, 3), spread evenly over the sphere as a Fibonacci lattice."""
        steps = torch.arange(DIRECTIONS) + 0.5
        z, angle = 1 - 2 * steps / DIRECTIONS, steps * math.pi * (3 - math.sqrt(5))
        radius = (1 - z * z).sqrt()
        return torch.stack([radius * angle.cos(), radius * angle.sin(), z], 1)


class BoxedGeometry(Geometry):
    """Also gives a center's distance from the other five faces of the cloud's box, near which many parts lie."""

    derived_channels = 6

    def describe(self, cloud: Tensor, centers: Tensor, extents: list[Tensor]) -> list[Tensor]:
        low, high = cloud[..., :3].mT.contiguous().aminmax(dim=2)  # Along the last axis, it runs in vectors.
        others = [centers[..., :2] - low[:, None, :2], high[:, None] - centers[..., :3]]
        return [*super().describe(cloud, centers, extents), *others]


class Block(nn.Module):
    """Two residual edge maxima and a residual MLP. Each branch ends in a batch norm whose scale starts at zero."""

    def __init__(self, width: int, expansion: int, drop_path: float) -> None:
        super().__init__()
        self.drop_path, hidden = drop_path, width * expansion
        self.linears = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(2))
        self.norms = nn.ModuleList(_zeroed_norm(width) for _ in range(2))
        self.mlp = nn.Sequential(
            nn.Linear(width, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, width, bias=False), _zeroed_norm(width)
        )

    def forward(self, features: Tensor, neighbors: Tensor) -> Tensor:
        """(B * S, width) and (B, S, K) indices -> (B * S, width)."""
        clouds = neighbors.shape[:2]
        for linear, norm in zip(self.linears, self.norms, strict=True):
            rows = linear(features).unflatten(0, clouds)
            features = features + self._dropped(norm(edge_max(rows, rows, neighbors).flatten(0, 1)), clouds)
        return features + self._dropped(self.mlp(features), clouds)

    def _dropped(self, branch: Tensor, clouds: Sequence[int]) -> Tensor:
        if not (self.training and self.drop_path):
            return branch
        kept = functional.dropout(branch.new_ones(clouds[0], 1, 1), self.drop_path)
        return (branch.unflatten(0, clouds) * kept).flatten(0, 1)


class Level(nn.Module):
    """Gives features to fewer points: their geometry, plus a linear map of what they and their patches held below."""

    def __init__(self, inputs: Inputs, size: Size, number: int, geometry: type[Geometry]) -> None:
        super().__init__()
        width, drop_path = size.widths[number], size.drop_path * (number + 1) / len(size.widths)
        patches, hidden = ((LATER_PATCH,), LATER_GEOMETRY_WIDTH) if number else (size.patches, width)
        self.neighbors, self.patch = size.neighbors, max(patches)
        self.geometry = geometry(inputs, patches, hidden, width)
        self.down = _normed_linear(2 * size.widths[number - 1], width) if number else None
        self.blocks = nn.ModuleList(Block(width, size.expansion, drop_path) for _ in range(size.depths[number] // 2))

    def forward(self, cloud: Tensor, centers: Tensor, below: Tensor | None, shared: Tensor | None) -> Tensor:
        """Return the centers' features, (B, S, width).

        Args:
            cloud: (B, N, channels), the input or the centers of the level below.
            centers: (B, S, channels).
            below: (B, N, its width), the features of the level below, whose first S points the centers then are.
            shared: (B, width), added to the features of all of a cloud's centers.
        """
        positions = centers[..., :3]
        patches = knn(cloud[..., :3], positions, min(self.patch, cloud.shape[1]))
        features = self.geometry(cloud, centers, patches)
        if shared is not None:
            features = (features.unflatten(0, centers.shape[:2]) + shared[:, None]).flatten(0, 1)
        if self.down and below is not None:
            own = below[:, : centers.shape[1]]
            features = features + self.down(torch.cat([edge_max(below, own, patches), own], 2).flatten(0, 1))
        neighbors = knn(positions, positions, min(self.neighbors, centers.shape[1]))
        for block in self.blocks:
            features = block(features, neighbors)
        return features.unflatten(0, centers.shape[:2])


class Backbone(nn.Module):
    """The levels, each on a prefix of one farthest point sample."""

    def __init__(self, inputs: Inputs, size: Size, geometry: type[Geometry] = Geometry) -> None:
        super().__init__()
        self.size, geometry = size, BoxedGeometry if size.is_boxed else geometry
        self.levels = nn.ModuleList(Level(inputs, size, number, geometry) for number in range(len(size.widths)))

    def pyramid(self, cloud: Tensor, shared: Sequence[Tensor] = ()) -> list[tuple[Tensor, Tensor]]:
        """Return each level's centers, (B, S, channels), and their features, (B, S, width), the finest first.

        `shared` may have a (B, width) term for each level.
        """
        ordered, features, found = farthest_rows(cloud, self.size.centers[0]), None, []
        for level, count, term in zip_longest(self.levels, self.size.centers, shared):
            centers = ordered[:, :count]  # A prefix of a farthest point sample is one too.
            cloud, features = centers, level(cloud, centers, features, term)
            found.append((centers, features))
        return found


class DeLA(Backbone):
    """A wide layer with its maximum over the last level's points, and a head. (B, N, channels) -> logits."""

    def __init__(self, num_classes: int, inputs: Inputs, size: Size, geometry: type[Geometry] = Geometry) -> None:
        super().__init__(inputs, size, geometry)
        width = size.widths[-1]
        self.wide = nn.Sequential(nn.BatchNorm1d(width), nn.ReLU(inplace=True), nn.Linear(width, size.pooled, False))
        self.pooled = nn.Sequential(nn.BatchNorm1d(size.pooled), nn.ReLU(inplace=True))
        hidden = [dense(*pair) for pair in pairwise([size.pooled, *size.head])]
        self.head = nn.Sequential(*hidden, nn.Dropout(size.dropout), nn.Linear(size.head[-1], num_classes))

    def forward(self, cloud: Tensor) -> Tensor:
        return self.head(self.embed(cloud))

    def embed(self, cloud: Tensor) -> Tensor:
        _, features = self.pyramid(cloud)[-1]
        return self.pooled(_on_rows(self.wide, features).max(1).values)


class DeLASegmenter(Backbone):
    """Adds each level's features to the level below, and interpolates the first level's logits to all points.

    (B, N, channels) and (B, categories) -> (B, N, num_classes). Every product is made before its interpolation.
    """

    head_layers = ("told", "context", "projections", "mlps", "labeler")

    def __init__(self, num_classes: int, inputs: Inputs, size: Size) -> None:
        super().__init__(inputs, size)
        first, last = size.widths[0], size.widths[-1]
        spread = 0.0 if inputs.backbone == "classify" else 0.5  # A classifier's levels have learned without it.
        self.told = nn.Parameter(spread * torch.randn(inputs.categories, sum(size.widths)))  # A term for each level.
        self.context = nn.Linear(last + inputs.categories, last + first)
        self.projections = nn.ModuleList(nn.Linear(above, width, False) for width, above in pairwise(size.widths))
        self.mlps = nn.ModuleList(
            nn.Sequential(nn.BatchNorm1d(width), nn.ReLU(inplace=True), dense(width, width)) for width in size.widths
        )
        self.labeler = nn.Linear(first, num_classes)

    def forward(self, cloud: Tensor, categories: Tensor) -> Tensor:
        levels = self.pyramid(cloud, (categories @ self.told).split(list(self.size.widths), 1))
        positions, terms = [centers[..., :3] for centers, _ in levels], [features for _, features in levels]
        # The whole shape and its category reach the first level directly, and the others through the last.
        context = self.context(torch.cat([terms[-1].max(1).values, categories], 1))[:, None]
        to_last, to_first = context.split([terms[-1].shape[2], terms[0].shape[2]], 2)
        terms[0], features = terms[0] + to_first, _on_rows(self.mlps[-1], terms[-1] + to_last)
        for number in reversed(range(len(self.projections))):
            above = interpolate(self.projections[number](features), positions[number + 1], positions[number])
            features = _on_rows(self.mlps[number], terms[number] + above)
        return interpolate(self.labeler(features), positions[0], cloud[..., :3])


def _on_rows(module: nn.Module, features: Tensor) -> Tensor:
    """Apply a module of flat rows to (B, S, C)."""
    return module(features.flatten(0, 1)).unflatten(0, features.shape[:2])


def _normed_linear(channels: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(channels, width, bias=False), nn.BatchNorm1d(width))


def _zeroed_norm(width: int) -> nn.BatchNorm1d:
    norm = nn.BatchNorm1d(width)
    nn.init.zeros_(norm.weight)
    return norm
