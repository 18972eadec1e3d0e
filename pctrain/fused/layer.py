"""A shared MLP and its max-pool, from the first layer's hoisted terms to the pooled features.

Both functions take `terms`, the (B * N, width) and (B * S, width) tensors whose differences are the first layer's
rows; the weights of the later layers; and every layer's batch norm. They return (B * S, last width).

Batch norm and ReLU are monotone in each channel, so the last layer pools first, for the maximum or the minimum
as the sign of the scale says, and normalizes only what is left.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pcprep.kernels.intrinsics import LANES
from pctrain.fused import kernels
from pctrain.fused.functions import Activation, GatheredMoments, HiddenLayer, PooledLayer, multiply, new_pool
from pctrain.fused.kernels import Source
from pctrain.fused.linear import LEAST_BATCH, linear
from pctrain.fused.precision import as_array, as_tensor
from pctrain.fused.rows import Rows, Sums

SAMPLE_ROWS = 251

Norm = Any  # A BatchNorm1d, whose annotations allow for statistics that these always have.


def train(rows: Rows, terms: Sequence[Tensor], weights: Sequence[Tensor], norms: Sequence[Norm]) -> Tensor:
    """Normalize with the batch's statistics, and update the running ones.

    Batch norm ignores a constant added to a channel. So every layer's rows are kept roughly centred, `offset`
    below their true values, and neither bfloat16 nor a sum of squares loses a small variance beside a large mean.
    """
    per_point, per_group = map(_pad, terms)
    offset = _sample(rows.source(per_point, per_group)).mean(0)
    tensors: tuple[Tensor, ...] = (per_point, per_group + offset)
    moments = GatheredMoments.apply(rows, *tensors)
    for depth, (weight, norm) in enumerate(zip(map(_pad_matrix, weights), norms, strict=False), 1):
        affine = _batch_affine(norm, moments, rows.padded_count, offset)
        with torch.no_grad():
            centre = _normalize(_sample(rows.source(*tensors)), affine).mean(0)
            offset = weight @ centre
        activation = Activation(as_array(affine), as_array(centre[None]), rows.dtype)
        if depth < len(weights):
            products, moments = HiddenLayer.apply(rows, activation, affine, weight, *tensors)
            tensors = (products,)
    pooled, total, gram = PooledLayer.apply(rows, activation, _direction(norms[-1]), affine, weight, *tensors)
    spread = linear(weight.unflatten(0, (LEAST_BATCH, -1)), gram).flatten(0, 1)  # weight @ gram, which is symmetric
    moments = torch.stack([weight @ total[0], (spread * weight).sum(1)])
    affine = _batch_affine(norms[-1], moments, rows.padded_count, offset)
    return _normalize(pooled, affine)[:, : norms[-1].num_features]


def infer(rows: Rows, terms: Sequence[Tensor], weights: Sequence[Tensor], norms: Sequence[Norm]) -> Tensor:
    """Fold the running statistics into a scale and a shift, and take each tile through all layers at once."""
    first, direction = rows.source(*map(_pad, terms)), _direction(norms[-1])
    *affines, last = [_affine(norm, norm.running_mean, norm.running_var) for norm in norms]
    activations = [
        Activation(as_array(affine), as_array(torch.zeros_like(affine[:1])), rows.dtype) for affine in affines
    ]
    matrices = [_pad_matrix(weight.detach()).T.to(rows.dtype).contiguous() for weight in weights]
    best, winner = new_pool(rows, direction.shape[1])

    def work(tile: slice) -> Sums:
        products = multiply(activations[0](first, tile), matrices[0])
        for activation, matrix in zip(activations[1:], matrices[1:], strict=True):
            products = multiply(activation(rows.source(as_tensor(products)), slice(0, len(products))), matrix)
        kernels.pool(products, rows.group, tile.start, direction, best, winner)
        return []

    rows.sweep(work, max(norm.num_features for norm in norms))
    return _normalize(as_tensor(best), last)[:, : norms[-1].num_features]


def _batch_affine(norm: Norm, moments: Tensor, count: int, offset: Tensor) -> Tensor:
    """The affine map for rows with these sums, which lie `offset` below the values that `norm` keeps track of."""
    mean, mean_square = moments[:, : norm.num_features] / count
    variance = (mean_square - mean * mean).clamp_min(0)
    with torch.no_grad():
        norm.num_batches_tracked += 1
        momentum = 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
        norm.running_mean.lerp_(mean + offset[: norm.num_features], momentum)
        norm.running_var.lerp_(variance * (count / (count - 1)), momentum)
    return _affine(norm, mean, variance)


def _affine(norm: Norm, mean: Tensor, variance: Tensor) -> Tensor:
    """(2, width): the scale above the shift."""
    scale = norm.weight * torch.rsqrt(variance + norm.eps)
    return _pad(torch.stack([scale, norm.bias - mean * scale]))


def _normalize(values: Tensor, affine: Tensor) -> Tensor:
    return torch.addcmul(affine[kernels.SHIFT], values, affine[kernels.SCALE]).relu_()


def _direction(norm: Norm) -> np.ndarray:
    return as_array(_pad(norm.weight.sign()[None]))


def _sample(source: Source) -> Tensor:
    """A few rows from all over the batch, in float32: enough to tell roughly where each channel's mean lies."""
    chosen = np.linspace(0, len(source.point) - 1, SAMPLE_ROWS).astype(np.int64)
    return as_tensor(source.values[source.point[chosen]]) - as_tensor(source.anchors[source.group[chosen]])


def _pad(tensor: Tensor) -> Tensor:
    """Add channels of zeros, up to the whole vectors that the kernels work on."""
    missing = -tensor.shape[1] % LANES
    return functional.pad(tensor, (0, missing)) if missing else tensor


def _pad_matrix(weight: Tensor) -> Tensor:
    return _pad(_pad(weight.T).T)
