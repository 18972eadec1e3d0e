"""Our operators in ordinary tensor code, for inference alone, in the forms that onnxruntime runs fastest.

A result that only a backward pass reads, such as the index of a maximum, is None.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from pcprep import traceable
from pctrain import ops
from pctrain.ops.cloud_pool import cloud_sums
from pctrain.ops.edge_pool import edge_extreme
from pctrain.ops.interpolate import weighted_sum
from pctrain.ops.sweeps import Tensors, frozen_layers


class PlainOperators(TorchFunctionMode):
    """Replaces each of our operators, while it is entered.

    Args:
        is_ordered: Whether every cloud that FPS gets is in farthest point order already, so that it picks its first.
    """

    def __init__(self, is_ordered: bool = False) -> None:
        super().__init__()
        self.forms = _FORMS | {ops.farthest_point_sample: _first_points} if is_ordered else _FORMS

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return self.forms.get(function, function)(*args, **kwargs or {})


class FpsInputs(TorchFunctionMode):
    """Collects the `clouds` that FPS gets, while it is entered."""

    def __init__(self) -> None:
        super().__init__()
        self.clouds: list[Tensor] = []

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if function is ops.farthest_point_sample:
            self.clouds.append(args[0])
        return function(*args, **kwargs or {})


def _batched(search: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Return a search of one cloud as one that takes a batch too."""

    def on_each(points: Tensor, *others: Any) -> Tensor:
        if points.ndim == 2:
            return search(points, *others)
        columns = [one.unbind() if torch.is_tensor(one) else [one] * len(points) for one in (points, *others)]
        return torch.stack(list(map(search, *columns)))

    return on_each


def _first_points(points: Tensor, npoint: int) -> Tensor:
    return torch.arange(npoint).expand(len(points), npoint)


def _edge_extreme(per_point: Tensor, per_center: Tensor, neighbors: Tensor, sign: Tensor | None) -> tuple[Tensor, None]:
    """Return `edge_extreme`, but 0 for a maximum whose `sign` is 0: batch norm's scale is 0 there too."""
    largest = _pooled(_members(per_point if sign is None else per_point * sign, neighbors)).view_as(per_center)
    return (largest if sign is None else largest * sign) - per_center, None


def _frozen_layers(
    per_point: Tensor,
    per_center: Tensor,
    neighbors: Tensor,
    affines: Tensors,
    weights: Tensors,
    sign: Tensor,
    dtype: torch.dtype,
) -> Tensor:
    """Return `frozen_layers`, with each batch norm folded into the product before it, and `sign` into the last."""
    (scale, shift), *later = affines
    centers = (shift - per_center * scale).flatten(0, 1)[:, None]
    members = _members(per_point * scale, neighbors) + centers
    rows = members.flatten(0, 1).relu()
    for weight, (scale, shift) in zip(weights, later, strict=False):
        rows = functional.linear(rows, weight * scale[:, None], shift).relu()
    rows = functional.linear(rows, weights[-1] * sign[:, None]).unflatten(0, members.shape[:2])
    return _pooled(rows).unflatten(0, neighbors.shape[:2]) * sign


def _cloud_sums(rows: Tensor, offset: Tensor, affine: Tensor, slope: float) -> tuple[Tensor, None]:
    """Return `cloud_sums`, less the last two sums, which only training needs."""
    values, sign = rows - offset, affine[0].sign()
    is_open = (values * affine[0] + affine[1] > 0).float()
    total, open_total, opened = (_pooled(term, torch.sum) for term in (values, is_open * values, is_open))
    gated, gates = slope * total + (1 - slope) * open_total, slope * rows.shape[1] + (1 - slope) * opened
    return torch.stack([_pooled(values * sign) * sign, gated, gates]), None


def _weighted_sum(values: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    return (functional.embedding(rows, values) * weights[:, :, None]).sum(1)


def _members(per_point: Tensor, neighbors: Tensor) -> Tensor:
    """(B, N, C) and (B, S, K) -> (B * S, K, C)."""
    clouds, points, _ = per_point.shape
    rows = neighbors if clouds == 1 else neighbors + points * torch.arange(clouds)[:, None, None]
    return functional.embedding(rows.flatten(0, 1), per_point.flatten(0, 1))


def _pooled(groups: Tensor, reduce: Callable[[Tensor, int], Tensor] = torch.amax) -> Tensor:
    """(G, K, C) -> (G, C). A single group is first cut into several, which onnxruntime reduces ten times as fast."""
    if len(groups) == 1 and (parts := math.gcd(groups.shape[1], 8)) > 1:
        groups = reduce(groups.reshape(parts, -1, groups.shape[2]), 1)[None]
    return reduce(groups, 1)


_FORMS: dict[Any, Callable[..., Any]] = {
    ops.farthest_point_sample: _batched(traceable.farthest_point_sample),
    ops.ball_query: _batched(traceable.ball_query),
    ops.knn: _batched(traceable.knn),
    edge_extreme: _edge_extreme,
    frozen_layers: _frozen_layers,
    cloud_sums: _cloud_sums,
    weighted_sum: _weighted_sum,
}
