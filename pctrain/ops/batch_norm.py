"""Batch norm and a ReLU as one operator, for layers that keep a row for every point.

Such layers are limited by memory. In training, the CPU's kernels pass over the rows twice in each direction, and work
in float32 on rows of bfloat16 too.
"""

from typing import Any, NoReturn

import torch
from torch import Tensor

from pctrain.ops.affine import Norm, rectify, track
from pctrain.ops.cloud_pool import has_kernel
from pctrain.ops.library import operator

_ARGUMENTS = "Tensor rows, Tensor weight, Tensor bias, float eps, float slope"


def norm_and_rectify(rows: Tensor, norm: Norm, slope: float = 0.0) -> Tensor:
    """Return `relu(norm(rows))` for (B, N, C) rows, leaky if `slope` is above 0.

    A `BatchNorm1d` in training mode has its running statistics updated.
    """
    count = rows.shape[0] * rows.shape[1]
    if not (norm.training and has_kernel(rows) and norm.weight.dtype == torch.float32 and count > 1):
        return plain_norm_and_rectify(rows, norm, slope)
    activations, statistics = rectified_norm(rows.flatten(0, 1), norm.weight, norm.bias, norm.eps, slope)
    mean, variance = statistics.detach()
    track(norm, mean, variance, count)
    return activations.view_as(rows)


def plain_norm_and_rectify(rows: Tensor, norm: Norm, slope: float = 0.0) -> Tensor:
    """`norm_and_rectify` in plain torch: the reference, and the form for inference and for other devices."""
    return rectify(norm(rows.flatten(0, 1)), slope).view_as(rows)


@operator(f"({_ARGUMENTS}) -> (Tensor, Tensor)")
def rectified_norm(rows: Tensor, weight: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    """Return the activations of (R, C) rows, and their (2, C) mean and variance, which have no gradient."""
    return rows.new_empty(rows.shape), weight.new_empty(2, rows.shape[1])


@operator(f"(Tensor grad, Tensor statistics, {_ARGUMENTS}) -> (Tensor, Tensor, Tensor)")
def rectified_norm_backward(
    grad: Tensor, statistics: Tensor, rows: Tensor, weight: Tensor, *others: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of `rows`, `weight` and `bias`."""
    return rows.new_empty(rows.shape), weight.new_empty(weight.shape), weight.new_empty(weight.shape)


def _save(ctx: Any, inputs: tuple, output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.eps, ctx.slope = inputs
    ctx.save_for_backward(output[1], *tensors)


def _backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple:
    return *rectified_norm_backward(grad, *ctx.saved_tensors, ctx.eps, ctx.slope), None, None


def _refuse_second_derivative(ctx: Any, *grads: Tensor) -> NoReturn:
    raise NotImplementedError("the fused batch norm has no second derivative; it has one in float64")


torch.library.register_autograd(rectified_norm, _backward, setup_context=_save)
torch.library.register_autograd(rectified_norm_backward, _refuse_second_derivative)
