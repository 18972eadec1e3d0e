"""The grouped maximum: a shared MLP on every edge from a center to a neighbor, then each center's maximum.

This file has the definition, and the algebra of the fused form. That is ordinary tensor code between the operators
of `sweeps.py`, so it serves any device, and autograd derives batch norm's backward pass by itself.

Batch norm and ReLU are monotone in each channel. So the fused form pools the last layer first, for the maximum or
the minimum as the sign of the scale says, and normalizes only what is left. A single layer then has no product on
its edges: it is an edge maximum, and a sweep for its statistics.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from pcprep import InputError
from pctrain.ops import sweeps
from pctrain.ops.affine import Norm, activate, batch_affine, rectify, running_affine
from pctrain.ops.edge_pool import edge_extreme
from pctrain.ops.linear import matmul
from pctrain.ops.sweeps import Tensors

type Norms = Sequence[Norm]


def grouped_max(
    per_point: Tensor, per_center: Tensor, neighbors: Tensor, weights: Tensors, norms: Norms, slope: float = 0.0
) -> Tensor:
    """Take each edge through the layers, and return each center's maximum. A NaN in a group comes through.

    An edge from center `s` to point `n` starts as `per_point[n] - per_center[s]`. Batch norm and ReLU follow, and
    then a product, batch norm and ReLU for each weight. The products follow autocast.

    Args:
        per_point: (B, N, C).
        per_center: (B, S, C).
        neighbors: (B, S, K) int64 indices into N.
        weights: The (out, in) matrices of the layers after the first.
        norms: Every layer's `BatchNorm1d`. Those in training mode have their running statistics updated.
        slope: Makes each ReLU a leaky one, with this slope below zero. Only a single layer is then fused.

    Returns:
        (B, S, the last width).
    """
    if not slope >= 0:
        raise InputError(f"slope must be 0 or more, not {slope}")
    if not _can_fuse([per_point, per_center, *weights], neighbors, norms, slope):
        return plain_grouped_max(per_point, per_center, neighbors, weights, norms, slope)
    if not weights:
        return _single_layer(per_point, per_center, neighbors, norms[0], slope)
    device = per_point.device.type
    is_bfloat16 = torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device) == torch.bfloat16
    dtype = torch.bfloat16 if is_bfloat16 else torch.float32
    fused = _with_batch_statistics if norms[0].training else _with_running_statistics
    with torch.autocast(device, enabled=False):
        weights = [_pad(_pad(weight.T).T) for weight in weights]
        pooled = fused(_pad(per_point), _pad(per_center), neighbors, weights, norms, dtype)
    return pooled[..., : norms[-1].num_features]


def plain_grouped_max(
    per_point: Tensor, per_center: Tensor, neighbors: Tensor, weights: Tensors, norms: Norms, slope: float = 0.0
) -> Tensor:
    """`grouped_max` in plain torch: the reference, and the form for all that is not fused."""
    rows = sweeps.gather_rows(per_point, per_center, neighbors).flatten(0, 2)  # (B * S * K, C)
    rows = rectify(norms[0](rows), slope)
    for weight, norm in zip(weights, norms[1:], strict=True):
        rows = rectify(norm(functional.linear(rows, weight)), slope)
    return rows.unflatten(0, neighbors.shape).max(2).values


def _can_fuse(inputs: Tensors, neighbors: Tensor, norms: Norms, slope: float) -> bool:
    """Whether a fused form applies. For several layers, frozen statistics have no backward sweep."""
    if len(norms) == 1:
        return norms[0].weight.dtype == torch.float32 and neighbors.numel() > 1
    per_point, training = inputs[0], [norm.training for norm in norms]
    return (
        sweeps.serve(per_point)
        and per_point.dtype == torch.float32
        and slope == 0
        and neighbors.numel() > 1
        and (all(training) or not (any(training) or _needs_gradient(inputs, norms)))
    )


def _needs_gradient(inputs: Tensors, norms: Norms) -> bool:
    parameters = [one for norm in norms for one in (norm.weight, norm.bias)]
    return torch.is_grad_enabled() and any(one.requires_grad for one in [*inputs, *parameters] if one is not None)


def _single_layer(per_point: Tensor, per_center: Tensor, neighbors: Tensor, norm: Norm, slope: float) -> Tensor:
    """One layer, on any device: pool the differences, and normalize their extremes. It is worked in float32."""
    dtype = torch.promote_types(per_point.dtype, per_center.dtype)
    per_point, per_center = per_point.float(), per_center.float()
    pooled, _ = edge_extreme(per_point, per_center, neighbors, norm.weight.detach().sign())
    if norm.training:
        edges, _, terms, offset = _first_layer(_pad(per_point), _pad(per_center), neighbors)
        scale, shift = batch_affine(norm, sweeps.first_moments(edges, terms, torch.float32), neighbors.numel(), offset)
        affine = torch.stack([scale, shift - offset[: norm.num_features] * scale])  # The pooled rows were not lowered.
    else:
        affine = running_affine(norm)
    return activate(pooled, affine, slope).to(dtype)


def _with_batch_statistics(
    per_point: Tensor, per_center: Tensor, neighbors: Tensor, weights: Tensors, norms: Norms, dtype: torch.dtype
) -> Tensor:
    """Normalize by the batch's statistics, with one sweep a layer, and update the running ones.

    Batch norm ignores a constant added to a channel. So every layer's rows are kept roughly centered, `offset`
    below their true values, and neither bfloat16 nor a sum of squares loses a small variance beside a large mean.
    """
    (clouds, centers, _), count = neighbors.shape, neighbors.numel()
    edges, sample, terms, offset = _first_layer(per_point, per_center, neighbors)
    moments = sweeps.first_moments(edges, terms, dtype)
    for depth, weight in enumerate(weights):
        affine = _pad(batch_affine(norms[depth], moments, count, offset))
        mean = activate(_rows_at(sample, edges, terms), affine.detach()).mean(0)
        offset = weight.detach() @ mean
        layer = edges, terms, affine, mean, weight, dtype
        if depth < len(weights) - 1:
            rows, moments = sweeps.hidden_layer(*layer)
            terms = [rows]
    pooled, total, gram, _ = sweeps.pooled_layer(*layer, _sign(norms[-1]), clouds * centers)
    # The sum of (A w)^2 over the rows is w' (A' A) w.
    spread = matmul(weight, gram.T)
    moments = torch.stack([weight @ total, (spread * weight).sum(1)])
    return activate(pooled, _pad(batch_affine(norms[-1], moments, count, offset))).unflatten(0, (clouds, centers))


def _with_running_statistics(
    per_point: Tensor, per_center: Tensor, neighbors: Tensor, weights: Tensors, norms: Norms, dtype: torch.dtype
) -> Tensor:
    """Fold the running statistics into a scale and a shift, so that one sweep serves all layers."""
    *affines, last = [_pad(running_affine(norm)) for norm in norms]
    pooled = sweeps.frozen_layers(per_point, per_center, neighbors, affines, weights, _sign(norms[-1]), dtype)
    return activate(pooled, last)


def _first_layer(per_point: Tensor, per_center: Tensor, neighbors: Tensor) -> tuple[Tensors, Tensor, Tensors, Tensor]:
    """Return the `edges`, a sample of their rows, and the `terms`, whose rows are lowered by the last, `offset`."""
    edges, sample = _list_edges(neighbors, per_point.shape[1])
    terms = [per_point.flatten(0, 1), per_center.flatten(0, 1)]
    offset = _rows_at(sample, edges, terms).mean(0)
    return edges, sample, [terms[0], terms[1] + offset], offset


def _list_edges(neighbors: Tensor, points: int) -> tuple[Tensors, Tensor]:
    """The `edges` of the sweeps, and the indices of a sample of their rows."""
    *per_row, bounds, sample = sweeps.list_edges(neighbors, points)
    # Cutting off the unused rows saves memory. A compiler needs fixed shapes, and a GPU would have to be waited for.
    if neighbors.is_cpu and not torch.compiler.is_compiling():
        per_row = [tensor[: int(bounds[-1])] for tensor in per_row]
    return [*per_row, bounds], sample


def _rows_at(sample: Tensor, edges: Tensors, terms: Tensors) -> Tensor:
    """The rows with these indices, in float32 and with no gradient."""
    if len(terms) == 1:
        return terms[0].detach().index_select(0, sample).float()
    point, group = (indices.index_select(0, sample) for indices in edges[:2])
    return terms[0].detach().index_select(0, point) - terms[1].detach().index_select(0, group)


def _sign(norm: Norm) -> Tensor:
    return _pad(norm.weight.detach().sign())


def _pad(tensor: Tensor) -> Tensor:
    """Add channels of zeros, up to a width that the sweeps take."""
    missing = -tensor.shape[-1] % sweeps.WIDTH_MULTIPLE
    return functional.pad(tensor, (0, missing)) if missing else tensor
