"""The layer that every point model is made of: group, shared MLP, max-pool."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcprep.errors import InputError
from pctrain.fused import layer as fused
from pctrain.fused.linear import linear
from pctrain.fused.rows import Rows


class PooledMLP(nn.Module):
    """Linear, batch norm and ReLU for each width, applied to every member of a group; then the group's maximum.

    The first layer is linear, so `W [p - c, f] = W [p, f] - W [c, 0]`: it runs once for each point and once for
    each centre, always in float32. The rest follow autocast. The CPU has a fused kernel for them, and the plain
    form serves every other case. Both are the same function of the same parameters and statistics.
    """

    def __init__(self, channels: int, widths: Sequence[int]) -> None:
        """`channels` counts a member's inputs, its three coordinates included."""
        super().__init__()
        self.linears = nn.ModuleList(nn.Linear(*pair, bias=False) for pair in pairwise([channels, *widths]))
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for width in widths)

    def forward(self, inputs: Tensor, centres: Tensor | None = None, neighbours: Tensor | None = None) -> Tensor:
        """Pool the ball around each centre or, with no centres, the whole cloud.

        Args:
            inputs: (B, N, channels). With centres, the first three channels are coordinates.
            centres: (B, S, 3). A member's coordinates are taken relative to its centre.
            neighbours: (B, S, K) int64 indices into N, as `pcprep.ball_query` gives them.

        Returns:
            (B, S, widths[-1]), or (B, widths[-1]) for whole clouds.
        """
        if centres is not None:
            if neighbours is None or centres.shape != (*neighbours.shape[:2], 3) or len(centres) != len(inputs):
                raise InputError("centres must be (B, S, 3), and come with neighbours of (B, S, K)")
            return self._pool(*self._hoist(inputs, centres), neighbours)
        clouds, points, _ = inputs.shape
        with torch.autocast(inputs.device.type, enabled=False):
            per_point = linear(inputs.to(self._weights[0].dtype), self._weights[0])
        everyone = torch.arange(points, device=inputs.device).expand(clouds, 1, points)
        return self._pool(per_point, torch.zeros_like(per_point[:, :1]), everyone)[:, 0]

    @property
    def _weights(self) -> list[Tensor]:
        return [layer.get_parameter("weight") for layer in self.linears]

    def _hoist(self, inputs: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
        """The first layer's term for each point, (B, N, width), and for each centre, (B, S, width)."""
        weight = self._weights[0]
        # Only differences of coordinates matter. A cloud far from the origin would lose them to rounding.
        origin = centres.detach().mean(1, keepdim=True)
        inputs = inputs - functional.pad(origin, (0, inputs.shape[2] - 3))
        with torch.autocast(inputs.device.type, enabled=False):
            return linear(inputs, weight), linear(centres - origin, weight[:, :3])

    def _pool(self, per_point: Tensor, per_group: Tensor, neighbours: Tensor) -> Tensor:
        form = self._fused if self._can_fuse(per_point, neighbours) else self._plain
        return form(per_point, per_group, neighbours)

    def _can_fuse(self, per_point: Tensor, neighbours: Tensor) -> bool:
        """A single layer has no product to fuse. Gradients through frozen statistics are left to autograd."""
        learning = [norm.training for norm in self.norms]
        return (
            per_point.device.type == "cpu"
            and per_point.dtype == torch.float32
            and len(self.linears) > 1
            and neighbours.numel() > 1
            and (all(learning) or not (any(learning) or torch.is_grad_enabled()))
        )

    def _plain(self, per_point: Tensor, per_group: Tensor, neighbours: Tensor) -> Tensor:
        clouds, points, width = per_point.shape
        first_point = torch.arange(0, clouds * points, points, device=neighbours.device).view(-1, 1, 1)
        members = per_point.flatten(0, 1).index_select(0, (neighbours + first_point).flatten())
        rows = members.view(*neighbours.shape, width) - per_group[:, :, None]  # (B, S, K, width)
        rows = self.norms[0](rows.flatten(0, 2)).relu_()  # (B * S * K, width)
        for layer, norm in zip(self.linears[1:], self.norms[1:], strict=True):
            rows = norm(layer(rows)).relu_()
        return rows.unflatten(0, neighbours.shape).max(2).values

    def _fused(self, per_point: Tensor, per_group: Tensor, neighbours: Tensor) -> Tensor:
        is_bfloat16 = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
        run = fused.train if self.norms[0].training else fused.infer
        rows = Rows(neighbours, per_point.shape[1], torch.bfloat16 if is_bfloat16 else torch.float32)
        with torch.autocast("cpu", enabled=False):
            pooled = run(rows, (per_point.flatten(0, 1), per_group.flatten(0, 1)), self._weights[1:], list(self.norms))
        return pooled.unflatten(0, neighbours.shape[:2])
