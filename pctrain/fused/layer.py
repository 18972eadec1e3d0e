"""A shared MLP and its max-pool, from the first layer's hoisted terms to the pooled features.

Both functions take `per_point` (B * N, width) and `per_group` (B * S, width), whose differences are the first
layer's rows; the weights of the later layers; and every layer's batch norm. They return (B * S, last width).

Batch norm and ReLU are monotone in each channel, so the last layer pools first, for the maximum or the minimum
as the sign of the scale says, and normalizes only what is left.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from pctrain.fused import kernels
from pctrain.fused.functions import Activation, GatheredMoments, HiddenLayer, PooledLayer, multiply, new_pool
from pctrain.fused.precision import as_array, as_tensor
from pctrain.fused.rows import Rows, Sums
from pctrain.fused.sources import Gathered, sample

Norms = Sequence[nn.BatchNorm1d]


def train(
    rows: Rows, per_point: Tensor, per_group: Tensor, weights: Sequence[Tensor], norms: Norms, dtype: torch.dtype
) -> Tensor:
    """Normalize with the batch's statistics, and update the running ones.

    Batch norm ignores a constant added to a channel. So every layer's rows are kept roughly centred, `offset`
    below their true values, and neither bfloat16 nor a sum of squares loses a small variance beside a large mean.
    """
    offset = sample(rows, per_point, per_group).mean(0)
    tensors: tuple[Tensor, ...] = (per_point, per_group + offset)
    moments = GatheredMoments.apply(rows, *tensors)
    for depth, (weight, norm) in enumerate(zip(weights, norms, strict=False), 1):
        affine = _batch_affine(norm, moments, rows.padded_count, offset)
        with torch.no_grad():
            centre = _normalize(sample(rows, *tensors), affine).mean(0)
            offset = weight @ centre
        activation = Activation(as_array(affine), as_array(centre), dtype)
        if depth < len(weights):
            products, moments = HiddenLayer.apply(rows, activation, affine, weight, *tensors)
            tensors = (products,)
    pooled, total, gram = PooledLayer.apply(rows, activation, _direction(norms[-1]), affine, weight, *tensors)
    moments = torch.stack([weight @ total, (weight @ gram * weight).sum(1)])
    return _normalize(pooled, _batch_affine(norms[-1], moments, rows.padded_count, offset))


def infer(
    rows: Rows, per_point: Tensor, per_group: Tensor, weights: Sequence[Tensor], norms: Norms, dtype: torch.dtype
) -> Tensor:
    """Fold the running statistics into a scale and a shift, and take each tile through all layers at once."""
    source, direction = Gathered(rows, per_point, per_group), _direction(norms[-1])
    *affines, last = [_affine(norm, norm.running_mean, norm.running_var) for norm in norms]
    layers = [
        (Activation(as_array(affine), np.zeros(weight.shape[1], np.float32), dtype), weight.detach().T.to(dtype))
        for affine, weight in zip(affines, weights, strict=True)
    ]
    best, winner = new_pool(rows, len(direction))

    def work(tile: slice) -> Sums:
        values = source.read(tile)
        for activation, transposed in layers:
            values = multiply(activation(values), transposed)
        kernels.pool(values, tile.start, rows.group, direction, best, winner)
        return []

    rows.sweep(work, max(norm.num_features for norm in norms))
    return _normalize(as_tensor(best), last)


def _batch_affine(norm: nn.BatchNorm1d, moments: Tensor, count: int, offset: Tensor) -> Tensor:
    """The affine map for rows with these sums, which lie `offset` below the values that `norm` keeps track of."""
    mean, mean_square = moments / count
    variance = (mean_square - mean * mean).clamp_min(0)
    with torch.no_grad():
        norm.num_batches_tracked += 1
        momentum = 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
        norm.running_mean.lerp_(mean + offset, momentum)
        norm.running_var.lerp_(variance * (count / (count - 1)), momentum)
    return _affine(norm, mean, variance)


def _affine(norm: nn.BatchNorm1d, mean: Tensor, variance: Tensor) -> Tensor:
    """(2, width): the scale above the shift."""
    scale = norm.weight * torch.rsqrt(variance + norm.eps)
    return torch.stack([scale, norm.bias - mean * scale])


def _normalize(values: Tensor, affine: Tensor) -> Tensor:
    return torch.addcmul(affine[1], values, affine[0]).relu_()


def _direction(norm: nn.BatchNorm1d) -> np.ndarray:
    return as_array(norm.weight.sign())
