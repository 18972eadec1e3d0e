"""Batch norm as a scale and a shift, for fused layers that have its statistics as plain sums.

This is ordinary tensor code, so autograd derives batch norm's backward pass by itself. An `affine` is (2, C): the
scale and the shift. `moments` are (2, C) or wider: the sum of the rows, and that of their squares.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

type Norm = Any  # A BatchNorm1d, whose annotations allow for missing statistics, which these always have.


def batch_affine(norm: Norm, moments: Tensor, count: int, offset: Tensor) -> Tensor:
    """The affine map for `count` rows with these moments. The running statistics take them in, `offset` higher."""
    mean, variance = mean_and_variance(moments[:, : norm.num_features], count)
    track(norm, mean.detach() + offset[: norm.num_features], variance.detach(), count)
    return affine_for(norm, mean, variance)


def track(norm: Norm, mean: Tensor, variance: Tensor, count: int) -> None:
    """Update the running statistics by those of a batch of `count` rows."""
    norm.num_batches_tracked.add_(1)
    momentum = 1 / norm.num_batches_tracked if norm.momentum is None else norm.momentum
    norm.running_mean.lerp_(mean, momentum)
    norm.running_var.lerp_(variance * (count / (count - 1)), momentum)


def running_affine(norm: Norm) -> Tensor:
    """The affine map for the running statistics."""
    return affine_for(norm, norm.running_mean, norm.running_var)


def affine_for(norm: Norm, mean: Tensor, variance: Tensor) -> Tensor:
    scale = norm.weight * torch.rsqrt(variance + norm.eps)
    return torch.stack([scale, norm.bias - mean * scale])


def mean_and_variance(moments: Tensor, count: int) -> tuple[Tensor, Tensor]:
    mean, mean_square = moments / count
    return mean, (mean_square - mean * mean).clamp_min(0)


def activate(rows: Tensor, affine: Tensor, slope: float = 0.0) -> Tensor:
    """`relu(rows * scale + shift)`, leaky if `slope` is above 0."""
    return rectify(torch.addcmul(affine[1], rows, affine[0]), slope)


def rectify(rows: Tensor, slope: float) -> Tensor:
    """ReLU in place, leaky if `slope` is above 0."""
    return functional.leaky_relu_(rows, slope) if slope else rows.relu_()
