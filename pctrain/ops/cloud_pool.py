"""Batch norm, a leaky ReLU, and each cloud's maximum and mean, without storing the activations.

A leaky ReLU multiplies by a gate, which is 1 or its slope, and has no gradient. So with `z = y * scale + shift`, the
activations sum to `scale * sum(gate * y) + shift * sum(gate)`, and their maximum is that of one row. A pass over the
rows `y` gives those sums and batch norm's, and all that follows is on (B, C) tensors.
"""

from typing import Any, NoReturn

import torch
from torch import Tensor

from pcprep.simd import LANES
from pctrain.ops.affine import Norm, activate, affine_for, batch_affine, mean_and_variance, rectify, running_affine
from pctrain.ops.library import implements, operator

EXTREME, GATED, GATES, TOTAL, SQUARES = range(5)
"""The parts of `cloud_sums`."""
_SAMPLE_POINTS = 16
_ARGUMENTS = "Tensor rows, Tensor offset, Tensor affine, float slope"


def max_and_mean(rows: Tensor, norm: Norm, slope: float) -> Tensor:
    """Return each cloud's maximum of `leaky_relu(norm(rows), slope)`, and then its mean: (B, N, C) -> (B, 2 C).

    A `BatchNorm1d` in training mode has its running statistics updated. A NaN in a cloud comes through.
    """
    clouds, points, width = rows.shape
    if not has_kernel(rows) or norm.weight.dtype != torch.float32 or (norm.training and clouds * points < 2):
        return plain_max_and_mean(rows, norm, slope)
    if norm.training:
        # Lowered by a rough mean, the rows' squares keep a small variance beside a large mean.
        offset = rows.detach()[:, :_SAMPLE_POINTS].float().mean((0, 1))
        # The gates need the statistics first. The second pass sums those again, so that one pass serves backward.
        moments = cloud_sums(rows.detach(), offset, offset.new_zeros(2, width), slope)[0][TOTAL:].sum(1)
        gates = affine_for(norm, *mean_and_variance(moments, clouds * points)).detach()
        sums, _ = cloud_sums(rows, offset, gates, slope)
        affine = batch_affine(norm, sums[TOTAL:].sum(1), clouds * points, offset)
    else:
        affine = running_affine(norm)
        sums, _ = cloud_sums(rows, affine.new_zeros(width), affine.detach(), slope)
    mean = (sums[GATED] * affine[0] + sums[GATES] * affine[1]) / points
    return torch.cat([activate(sums[EXTREME], affine, slope), mean], 1).to(rows.dtype)


def plain_max_and_mean(rows: Tensor, norm: Norm, slope: float) -> Tensor:
    """`max_and_mean` in plain torch: the reference, and the form for rows that have no kernel."""
    activations = rectify(norm(rows.flatten(0, 1)), slope).view_as(rows)
    return torch.cat([activations.max(1).values, activations.mean(1)], 1)


def has_kernel(rows: Tensor) -> bool:
    return rows.is_cpu and rows.dtype in (torch.float32, torch.bfloat16) and rows.shape[2] % LANES == 0


@operator(f"({_ARGUMENTS}) -> (Tensor, Tensor)")
def cloud_sums(rows: Tensor, offset: Tensor, affine: Tensor, slope: float) -> tuple[Tensor, Tensor]:
    """Sum over each cloud of `y = rows - offset`. Of (B, N, C), (C,) and (2, C), only `rows` has a gradient.

    Returns:
        sums: (5, B, C) float32. The `y` whose `z` is highest, or NaN if any `y` is not finite; and the sums of
            `gate * y`, `gate`, `y` and `y * y`.
        winner: (B, C) int32, the first point whose `z` is highest.
    """
    clouds, _, width = rows.shape
    return offset.new_empty(5, clouds, width), offset.new_empty((clouds, width), dtype=torch.int32)


@operator(f"(Tensor grad_sums, Tensor winner, {_ARGUMENTS}) -> Tensor")
def cloud_sums_backward(grad_sums: Tensor, winner: Tensor, rows: Tensor, *others: Any) -> Tensor:
    return rows.new_empty(rows.shape)


def plain_cloud_sums(rows: Tensor, offset: Tensor, affine: Tensor, slope: float) -> tuple[Tensor, Tensor]:
    """`cloud_sums` in plain torch, by which a program exported with it runs on any device."""
    values = rows - offset
    normalized = values * affine[0] + affine[1]
    gates, winner = torch.where(normalized > 0, 1.0, slope), normalized.argmax(1, keepdim=True)
    sums = [term.sum(1) for term in (gates * values, gates, values, values * values)]
    return torch.stack([values.gather(1, winner)[:, 0] + 0 * sums[2], *sums]), winner[:, 0].int()


def plain_cloud_sums_backward(
    grad_sums: Tensor, winner: Tensor, rows: Tensor, offset: Tensor, affine: Tensor, slope: float
) -> Tensor:
    values, grads = rows - offset, grad_sums[:, :, None]
    gates = torch.where(values * affine[0] + affine[1] > 0, 1.0, slope)
    grad_rows = gates * grads[GATED] + grads[TOTAL] + 2 * values * grads[SQUARES]
    return grad_rows.scatter_add_(1, winner[:, None].long(), grads[EXTREME]).to(rows.dtype)


def _save(ctx: Any, inputs: tuple, output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.slope = inputs
    ctx.save_for_backward(output[1], *tensors)


def _backward(ctx: Any, grad_sums: Tensor, _: Tensor) -> tuple:
    return cloud_sums_backward(grad_sums, *ctx.saved_tensors, ctx.slope), None, None, None


def _refuse_second_derivative(ctx: Any, grad: Tensor) -> NoReturn:
    raise NotImplementedError("the fused maximum and mean have no second derivative; they have one in float64")


implements(cloud_sums)(plain_cloud_sums)
implements(cloud_sums_backward)(plain_cloud_sums_backward)
torch.library.register_autograd(cloud_sums, _backward, setup_context=_save)
torch.library.register_autograd(cloud_sums_backward, _refuse_second_derivative)
