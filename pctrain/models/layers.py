"""Small pieces that the point models share."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from pctrain.models.pooled_mlp import PooledMLP
from pctrain.ops import ball_query, farthest_point_sample
from pctrain.ops.batch_norm import norm_and_rectify
from pctrain.ops.dropout import dropout
from pctrain.ops.interpolate import interpolate
from pctrain.ops.linear import linear


@dataclass(frozen=True)
class Ball:
    """One scale of grouping: up to `nsample` points within `radius`, and the widths of their MLP."""

    radius: float
    nsample: int
    widths: Sequence[int]


class SetAbstraction(nn.Module):
    """One level of PointNet++: describe each center by its balls, one for each scale."""

    def __init__(self, channels: int, *balls: Ball) -> None:
        super().__init__()
        self.balls = balls
        self.mlps = nn.ModuleList(PooledMLP(channels, ball.widths) for ball in balls)
        self.out_channels = 3 + sum(ball.widths[-1] for ball in balls)

    def forward(self, cloud: Tensor, centers: Tensor) -> Tensor:
        """(B, N, channels) and (B, S, 3) -> (B, S, out_channels). Both clouds begin with their coordinates."""
        points, described = cloud[..., :3], [centers]
        for ball, mlp in zip(self.balls, self.mlps, strict=True):
            neighbors = ball_query(points, centers, ball.radius, ball.nsample)
            described.append(mlp(cloud, centers, neighbors))
        return torch.cat(described, 2)


class PointLinear(nn.Linear):
    """A linear layer for each point, by the CPU's faster product. (B, N, in_features) -> (B, N, out_features)."""

    def forward(self, rows: Tensor) -> Tensor:
        return linear(rows, self.weight, self.bias)


class Broadcast(nn.Linear):
    """`W [shared, own]`, for features that a cloud's points share and those that each has of its own.

    The shared ones are multiplied once a cloud, and never copied to its points.
    """

    def __init__(self, shared: int, own: int, width: int) -> None:
        super().__init__(shared + own, width, bias=False)

    def forward(self, shared: Tensor, own: Tensor) -> Tensor:  # type: ignore[override]
        """(B, shared) and (B, N, own) -> (B, N, width)."""
        of_shared, of_own = self.weight.split([shared.shape[1], own.shape[2]], 1)
        return linear(own, of_own) + (shared @ of_shared.T)[:, None]


class Propagation(nn.Linear):
    """Feature propagation with its first linear layer: `W [interpolate(features), shared, own]` for each point.

    Interpolation is linear, and its weights sum to one. So the centers' features are multiplied before it, on fewer
    rows, and the term of those that a cloud's points share, such as its category, is added to them there.
    """

    def __init__(self, channels: int, own: int, width: int, shared: int = 0) -> None:
        super().__init__(channels + shared + own, width, bias=False)
        self.parts = [channels, shared, own]

    def forward(  # type: ignore[override]
        self, features: Tensor, centers: Tensor, own: Tensor, points: Tensor, shared: Tensor | None = None
    ) -> Tensor:
        """(B, S, channels) at (B, S, 3), (B, N, own) at (B, N, 3), and (B, shared) -> (B, N, width)."""
        of_features, of_shared, of_own = self.weight.split(self.parts, 1)
        per_center = linear(features, of_features)
        if shared is not None:
            per_center = per_center + (shared @ of_shared.T)[:, None]
        return interpolate(per_center, centers, points) + linear(own, of_own)


class PointMLP(nn.Module):
    """What follows a layer's product, for each point: batch norm and ReLU, and then a whole layer for each later width.

    (B, N, widths[0]) -> (B, N, widths[-1]). The ReLU is leaky if `slope` is above 0.
    """

    def __init__(self, widths: Sequence[int], slope: float = 0.0) -> None:
        super().__init__()
        self.slope = slope
        self.linears = nn.ModuleList(PointLinear(*pair, bias=False) for pair in pairwise(widths))
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for width in widths)

    def forward(self, rows: Tensor) -> Tensor:
        first, *later = self.norms
        rows = norm_and_rectify(rows, first, self.slope)
        for layer, norm in zip(self.linears, later, strict=True):
            rows = norm_and_rectify(layer(rows), norm, self.slope)
        return rows


class PointDropout(nn.Dropout):
    """Dropout on (B, N, C), which on a CPU draws one random number and stores no mask."""

    def forward(self, rows: Tensor) -> Tensor:
        return dropout(rows, self.p) if self.training else rows


def farthest_rows(cloud: Tensor, count: int) -> Tensor:
    """(B, N, channels) -> (B, min(count, N), channels), in the order picked: a later level takes a prefix of them."""
    picks = farthest_point_sample(cloud[..., :3], min(count, cloud.shape[1]))
    return cloud.gather(1, picks[..., None].expand(-1, -1, cloud.shape[2]))


def farthest_centers(cloud: Tensor, count: int) -> Tensor:
    """Return the coordinates of `farthest_rows`."""
    return farthest_rows(cloud[..., :3], count)


def dense(channels: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(channels, width, bias=False), nn.BatchNorm1d(width), nn.ReLU(inplace=True))


def head(channels: int, outputs: int, dropout: tuple[float, float] = (0.4, 0.4)) -> nn.Sequential:
    """(B, channels) -> 512 -> 256 -> (B, outputs)."""
    return nn.Sequential(
        dense(channels, 512),
        nn.Dropout(dropout[0]),
        dense(512, 256),
        nn.Dropout(dropout[1]),
        nn.Linear(256, outputs),
    )
