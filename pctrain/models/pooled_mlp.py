"""The layer that PointNet and PointNet++ are made of: group, shared MLP, max-pool."""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcprep import InputError
from pctrain.ops import grouped_max
from pctrain.ops.linear import linear


class PooledMLP(nn.Module):
    """Linear, batch norm and ReLU for each width, applied to every member of a group; then the group's maximum.

    The first layer is linear, so `W [p - c, f] = W [p, f] - W [c, 0]`: it runs once for each point and once for
    each center, and ignores autocast. The rest is `pctrain.ops.grouped_max`.
    """

    def __init__(self, channels: int, widths: Sequence[int]) -> None:
        """`channels` counts a member's inputs, its three coordinates included."""
        super().__init__()
        self.linears = nn.ModuleList(nn.Linear(*pair, bias=False) for pair in pairwise([channels, *widths]))
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for width in widths)

    @property
    def weights(self) -> list[Tensor]:
        return [cast(Tensor, layer.weight) for layer in self.linears]

    def forward(self, inputs: Tensor, centres: Tensor | None = None, neighbours: Tensor | None = None) -> Tensor:
        """Pool the ball around each center or, with no centers, the whole cloud.

        Args:
            inputs: (B, N, channels). With centers, the first three channels are coordinates.
            centres: (B, S, 3). A member's coordinates are taken relative to its center.
            neighbours: (B, S, K) int64 indices into N, as `pctrain.ops.ball_query` gives them.

        Returns:
            (B, S, widths[-1]), or (B, widths[-1]) for whole clouds.
        """
        first, *later = self.weights
        if centres is None:
            return grouped_max(*whole_cloud_terms(inputs, first), later, list(self.norms))[:, 0]
        if neighbours is None or centres.shape != (*neighbours.shape[:2], 3) or centres.shape[0] != inputs.shape[0]:
            raise InputError("centers must be (B, S, 3), and come with neighbors of (B, S, K)")
        return grouped_max(*_ball_terms(inputs, centres, first), neighbours, later, list(self.norms))


def _ball_terms(inputs: Tensor, centers: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The first layer's term for each point, (B, N, width), and for each center, (B, S, width)."""
    # Only differences of coordinates matter. A cloud far from the origin would lose them to rounding.
    origin = centers.detach().mean(1, keepdim=True)
    inputs = inputs - functional.pad(origin, (0, inputs.shape[2] - 3))
    with torch.autocast(inputs.device.type, enabled=False):
        return linear(inputs, weight), linear(centers - origin, weight[:, :3])


def whole_cloud_terms(inputs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The first layer's terms and the neighbors, for one group of all points whose center is the origin."""
    clouds, points, _ = inputs.shape
    with torch.autocast(inputs.device.type, enabled=False):
        per_point = linear(inputs.type_as(weight), weight)
    neighbors = torch.arange(points, device=inputs.device).expand(clouds, 1, points)
    return per_point, torch.zeros_like(per_point[:, :1]), neighbors
