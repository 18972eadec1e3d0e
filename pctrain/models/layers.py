"""Small pieces that the point models share."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pctrain.models.pooled_mlp import PooledMLP
from pctrain.ops import ball_query, farthest_point_sample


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
