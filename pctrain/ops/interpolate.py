"""Inverse-distance interpolation, as in PointNet++'s feature propagation.

Its weighted sum is an operator, so that the CPU needs no (S, k, C) temporary. Torch's `embedding_bag` is the same
sum, but its backward pass sorts, which is slow on a CPU and has made the host wait for a GPU.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pcprep import InputError
from pctrain.ops.library import implements, operator
from pctrain.ops.neighbors import knn


def interpolate(features: Tensor, points: Tensor, queries: Tensor, k: int = 3) -> Tensor:
    """The mean of the features of each query's `k` nearest points, weighted by `1 / distance**2`.

    A query that lies on a point gets exactly its features, or the mean of those that share the position. There is
    no epsilon, so the result does not depend on the unit of length. The gradient goes to `features` alone.

    Args:
        features: (N, C) or (B, N, C) floats, a row for each point.
        points: (N, 3) or (B, N, 3), on the same device. They are not checked for NaN, as that would wait for a GPU.
        queries: (S, 3) or (B, S, 3).
        k: One or more. A cloud of fewer points is used whole.

    Returns:
        (S, C) or (B, S, C), of the dtype of `features`.

    Example:
        >>> points, query = torch.tensor([[0.0, 0, 0], [3, 0, 0]]), torch.tensor([[1.0, 0, 0]])
        >>> interpolate(torch.tensor([[0.0], [10.0]]), points, query)
        tensor([[2.]])
    """
    _check(features, points, queries)
    if points.ndim == 2:
        return interpolate(features[None], points[None], queries[None], k)[0]
    batch, size, width = features.shape
    points, queries = points.detach(), queries.detach()
    neighbors = knn(points, queries, min(k, size))  # (B, S, k)
    rows = neighbors + size * torch.arange(batch, device=points.device)[:, None, None]  # Into all B * N points.
    weights = _inverse_square_weights(points.flatten(0, 1), queries.flatten(0, 1), rows.flatten(0, 1))
    weights = weights.to(torch.promote_types(features.dtype, torch.float32))
    mixed = weighted_sum(features.flatten(0, 1), rows.flatten(0, 1), weights)
    return mixed.view(batch, queries.shape[1], width)


def _check(features: Tensor, points: Tensor, queries: Tensor) -> None:
    for name, value in ("features", features), ("points", points), ("queries", queries):
        if not isinstance(value, Tensor):
            raise InputError(f"{name} must be a tensor, not {type(value).__name__}")
    if points.ndim not in (2, 3) or points.shape[-1] != 3 or features.shape[:-1] != points.shape[:-1]:
        shapes = f"{tuple(features.shape)} and {tuple(points.shape)}"
        raise InputError(f"features and points must be (N, C) and (N, 3), or (B, N, C) and (B, N, 3), not {shapes}")
    if not features.is_floating_point():
        raise InputError(f"features must be floats, not {features.dtype}; for labels, take the nearest with pcprep.knn")
    if features.device != points.device:
        raise InputError(f"features is on {features.device} but points is on {points.device}; they must be alike")


def _inverse_square_weights(points: Tensor, queries: Tensor, rows: Tensor) -> Tensor:
    """(N, 3), (S, 3) and (S, k) -> (S, k) that sum to one. Taken relative to the nearest's, none is infinite."""
    dtype = torch.promote_types(torch.promote_types(points.dtype, queries.dtype), torch.float32)
    if not points.is_floating_point() and not points.is_mps:
        dtype = torch.float64  # Which holds a scanner's 32-bit integers.
    # With the queries last, every operation runs along a long axis.
    nearby = points.to(dtype).index_select(0, rows.T.flatten()).view(*rows.T.shape, 3)  # (k, S, 3)
    x, y, z = (nearby - queries.to(dtype)).square().unbind(2)
    distances = x + y + z
    least = distances.amin(0)
    weights = torch.where(distances == least, 1, least / distances)
    return (weights / weights.sum(0)).T.contiguous()


@operator("(Tensor values, Tensor rows, Tensor weights) -> Tensor")
def weighted_sum(values: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """(N, C), (S, k) and (S, k) -> (S, C): `sum(weights[s, j] * values[rows[s, j]] for j in range(k))`.

    The sum is made in the dtype of `weights`, float32 or wider, and returned in that of `values`.
    """
    return values.new_empty((rows.shape[0], values.shape[1]))


@operator("(Tensor values, Tensor rows, Tensor weights, SymInt size) -> Tensor")
def weighted_scatter(values: Tensor, rows: Tensor, weights: Tensor, size: int) -> Tensor:
    """(S, C), (S, k) and (S, k) -> (size, C), the transpose of `weighted_sum`. Each is the other's backward pass."""
    return values.new_empty((size, values.shape[1]))


def plain_weighted_sum(values: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    if values.shape[1] == 0:  # Which `embedding_bag` refuses.
        return values.new_empty((len(rows), 0))
    terms = values.detach().to(weights.dtype).contiguous()
    return functional.embedding_bag(rows, terms, mode="sum", per_sample_weights=weights).to(values.dtype)


def plain_weighted_scatter(values: Tensor, rows: Tensor, weights: Tensor, size: int) -> Tensor:
    sums = weights.new_zeros((size, values.shape[1]))
    for some_rows, some_weights in zip(rows.T, weights.T, strict=True):
        sums.index_add_(0, some_rows, values * some_weights[:, None])
    return sums.to(values.dtype)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.size = inputs[0].shape[0]
    ctx.save_for_backward(*inputs[1:3])


def _sum_backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
    return weighted_scatter(grad, *ctx.saved_tensors, ctx.size), None, None


def _scatter_backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
    return weighted_sum(grad, *ctx.saved_tensors), None, None, None


implements(weighted_sum)(plain_weighted_sum)
implements(weighted_scatter)(plain_weighted_scatter)
torch.library.register_autograd(weighted_sum, _sum_backward, setup_context=_save)
torch.library.register_autograd(weighted_scatter, _scatter_backward, setup_context=_save)
