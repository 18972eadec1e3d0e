"""The sweeps of the grouped maximum, as operators: all that a device must supply, and how autograd joins them.

An edge is a pair of a center and one of its neighbors, and a layer has one row for each edge. A sweep is one pass
over those rows. Batch norm needs a layer's statistics before the next layer can start, so training takes one sweep
a layer in each direction. A sweep returns plain sums, which `grouping.py` turns into a scale and a shift.

The operators share these arguments. Floats are float32 unless stated, and widths are multiples of `WIDTH_MULTIPLE`.

    edges    [point, group, repeats, bounds], from `list_edges`.
    terms    A layer's rows before batch norm. The first layer's are [per_point (B * N, C), per_center (B * S, C)],
             and row r is `per_point[point[r]] - per_center[group[r]]`. A later layer's are [rows (E, C)], in `dtype`.
    affine   (2, C), batch norm's scale and shift. The activations are `A = relu(rows * scale + shift) - mean`.
    mean     (C,), a constant that keeps `A` roughly centered. It has no gradient.
    weight   (width, C).
    sign     (width,). A channel pools to its maximum for 1, its minimum for -1, and its group's first row for 0.
    dtype    That of the matrix products: float32 or bfloat16.

Every sum over rows counts row r `repeats[r]` times. `X_backward` takes the gradients of the results of `X` first, and
returns those of `affine` and `weight`, if it takes them, and then those of `terms`.
"""

import os
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from pcprep.simd import LANES
from pcprep.toolkit import backend_for
from pctrain.ops.library import implements, operator

DEVICES = ("cpu", "cuda") if os.environ.get("PCTRAIN_FUSE_ON_CUDA") == "1" else ("cpu",)
"""The types of device whose kernels are used. CUDA's have yet to run on a GPU, and so must be asked for.

`list_edges` and `first_moments` run on any device.
"""
WIDTH_MULTIPLE = LANES
SAMPLE_ROWS = 251

type Tensors = Sequence[Tensor]
_LAYER = "Tensor[] edges, Tensor[] terms, Tensor affine, Tensor mean, Tensor weight, ScalarType dtype"
_EDGE_TENSORS = 4


def serve(values: Tensor) -> bool:
    """Whether all the sweeps can run where `values` are.

    A GPU needs Triton, and the bfloat16 of compute capability 8. Its backward sweeps add atomically, in any order,
    which `torch.use_deterministic_algorithms` rules out.
    """
    if values.device.type not in DEVICES:
        return False
    return values.is_cpu or (
        not torch.are_deterministic_algorithms_enabled()
        # A tracer cannot launch the check of Triton, and the compiler needs Triton itself.
        and (torch.compiler.is_compiling() or backend_for(values) == "triton")
        and torch.cuda.get_device_properties(values.device).major >= 8
    )


@operator("(Tensor neighbors, SymInt points) -> (Tensor, Tensor, Tensor, Tensor, Tensor)")
def list_edges(neighbors: Tensor, points: int) -> tuple[Tensor, ...]:
    """List the edges of (B, S, K) indices into clouds of `points` points, group by group.

    A ball that is not full is padded with its first point. Those copies may be left out, and counted in `repeats`.
    Shapes never depend on the data: there are E = B * S * K rows. Those from `bounds[-1]` on are unused. They hold
    zeros here and in every result, and a caller may cut them off.

    Returns:
        point: (E,) int32, each row's neighbor among the batch's B * N points.
        group: (E,) int32, each row's center among the batch's B * S centers.
        repeats: (E,) float32, the number of edges that each row stands for.
        bounds: (B + 1,) int64 offsets, which cut the used rows into spans of whole clouds. A span may be empty.
        sample: (SAMPLE_ROWS,) int64, rows at even steps through the used ones.
    """
    point, group, repeats = (
        neighbors.new_empty(neighbors.numel(), dtype=dtype) for dtype in (torch.int32, torch.int32, torch.float32)
    )
    return point, group, repeats, neighbors.new_empty(neighbors.shape[0] + 1), neighbors.new_empty(SAMPLE_ROWS)


@operator("(Tensor[] edges, Tensor[] terms, ScalarType dtype) -> Tensor")
def first_moments(edges: Tensors, terms: Tensors, dtype: torch.dtype) -> Tensor:
    """The first layer's moments, (2, C): the sums of its rows and of their squares."""
    return terms[0].new_empty((2, terms[0].shape[1]), dtype=torch.promote_types(terms[0].dtype, torch.float32))


@operator("(Tensor grad_moments, Tensor[] edges, Tensor[] terms, ScalarType dtype) -> Tensor[]")
def first_moments_backward(grad_moments: Tensor, edges: Tensors, terms: Tensors, dtype: torch.dtype) -> Tensors:
    return _empty_like(*terms)


@operator(f"({_LAYER}) -> (Tensor, Tensor)")
def hidden_layer(
    edges: Tensors, terms: Tensors, affine: Tensor, mean: Tensor, weight: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The next layer's rows `A @ weight.T`, (E, width) in `dtype`, and their (2, width) moments."""
    return weight.new_empty((edges[0].shape[0], weight.shape[0]), dtype=dtype), weight.new_empty(2, weight.shape[0])


@operator(f"(Tensor grad_rows, Tensor grad_moments, Tensor rows, {_LAYER}) -> Tensor[]")
def hidden_layer_backward(grad_rows: Tensor, grad_moments: Tensor, rows: Tensor, *layer: Any) -> Tensors:
    return _layer_gradient_shapes(*layer)


@operator(f"({_LAYER}, Tensor sign, SymInt groups) -> (Tensor, Tensor, Tensor, Tensor)")
def pooled_layer(
    edges: Tensors,
    terms: Tensors,
    affine: Tensor,
    mean: Tensor,
    weight: Tensor,
    dtype: torch.dtype,
    sign: Tensor,
    groups: int,
) -> tuple[Tensor, ...]:
    """Pool the last layer's wide product, `A @ weight.T`, without storing it.

    The sum of `A` and its Gram matrix give the product's statistics. So the backward pass has one narrow product,
    `A @ grad(A.T @ A)`, where the textbook form has two wide ones; the rest concerns the winning rows alone.

    Returns:
        pooled: (groups, width), each group's extreme, or NaN if any of its rows of `A` is not finite.
        total: (C,), the sum of `A`.
        gram: (C, C), `A.T @ A`.
        winner: (groups, width) int32, the first row that has the extreme.
    """
    width, channels = weight.shape
    pooled, winner = weight.new_empty(groups, width), weight.new_empty((groups, width), dtype=torch.int32)
    return pooled, weight.new_empty(channels), weight.new_empty(channels, channels), winner


@operator(f"(Tensor grad_pooled, Tensor grad_total, Tensor grad_gram, Tensor winner, {_LAYER}) -> Tensor[]")
def pooled_layer_backward(
    grad_pooled: Tensor, grad_total: Tensor, grad_gram: Tensor, winner: Tensor, *layer: Any
) -> Tensors:
    return _layer_gradient_shapes(*layer)


@operator(
    "(Tensor per_point, Tensor per_center, Tensor neighbors, Tensor[] affines, Tensor[] weights, Tensor sign,"
    " ScalarType dtype) -> Tensor"
)
def frozen_layers(
    per_point: Tensor,
    per_center: Tensor,
    neighbors: Tensor,
    affines: Tensors,
    weights: Tensors,
    sign: Tensor,
    dtype: torch.dtype,
) -> Tensor:
    """All layers and the pool in one sweep, for known statistics. (B, N, C) and (B, S, C) -> (B, S, width)."""
    return per_point.new_empty(*neighbors.shape[:2], weights[-1].shape[0])


def gather_rows(per_point: Tensor, per_center: Tensor, neighbors: Tensor) -> Tensor:
    """The first layer's rows in plain torch: (B, N, C), (B, S, C) and (B, S, K) -> (B, S, K, C)."""
    clouds, points, width = per_point.shape
    first_point = torch.arange(clouds, device=neighbors.device).view(-1, 1, 1) * points
    members = per_point.flatten(0, 1).index_select(0, (neighbors + first_point).flatten())
    return members.view(*neighbors.shape, width) - per_center[:, :, None]


def plain_list_edges(neighbors: Tensor, points: int) -> tuple[Tensor, ...]:
    """`list_edges` in plain torch. Every edge has its row, since leaving some out would make the host wait."""
    (clouds, centers, size), rows = neighbors.shape, neighbors.numel()
    cloud = torch.arange(clouds + 1, device=neighbors.device)
    point = (neighbors + cloud[:-1, None, None] * points).flatten().int()
    group = torch.arange(rows, dtype=torch.int32, device=neighbors.device) // size
    sample = torch.arange(SAMPLE_ROWS, device=neighbors.device) * (rows - 1) // (SAMPLE_ROWS - 1)
    return point, group, torch.ones_like(point, dtype=torch.float32), cloud * (centers * size), sample


def plain_first_moments(edges: Tensors, terms: Tensors, dtype: torch.dtype) -> Tensor:
    rows = _first_rows(edges, terms)
    counted = rows * edges[2][:, None]
    return torch.stack([counted.sum(0), (counted * rows).sum(0)])


def plain_first_moments_backward(grad_moments: Tensor, edges: Tensors, terms: Tensors, dtype: torch.dtype) -> Tensors:
    point, group, repeats, _ = edges
    grad_rows = torch.addcmul(grad_moments[0], _first_rows(edges, terms), 2 * grad_moments[1]) * repeats[:, None]
    grad_points = grad_rows.new_zeros(terms[0].shape).index_add_(0, point, grad_rows)
    grad_centers = grad_rows.new_zeros(terms[1].shape).index_add_(0, group, grad_rows, alpha=-1)
    return [grad_points.to(terms[0].dtype), grad_centers.to(terms[1].dtype)]


def _first_rows(edges: Tensors, terms: Tensors) -> Tensor:
    """The first layer's rows, (E, C), in float32 or wider."""
    per_point, per_center = (term.to(torch.promote_types(term.dtype, torch.float32)) for term in terms)
    return per_point.index_select(0, edges[0]) - per_center.index_select(0, edges[1])


def plain_frozen_layers(
    per_point: Tensor,
    per_center: Tensor,
    neighbors: Tensor,
    affines: Tensors,
    weights: Tensors,
    sign: Tensor,
    dtype: torch.dtype,
) -> Tensor:
    """`frozen_layers` in plain torch, by which a program exported with it has gradients and runs on any device."""
    rows = gather_rows(per_point, per_center, neighbors)
    for (scale, shift), weight in zip(affines, weights, strict=True):
        rows = ((rows * scale + shift).relu().to(dtype) @ weight.T.to(dtype)).float()
    return rows.gather(2, (rows * sign).argmax(2, keepdim=True)).squeeze(2)


def _empty_like(*tensors: Tensor) -> Tensors:
    return [tensor.new_empty(tensor.shape) for tensor in tensors]


def _layer_gradient_shapes(
    edges: Tensors, terms: Tensors, affine: Tensor, mean: Tensor, weight: Tensor, dtype: torch.dtype
) -> Tensors:
    return _empty_like(affine, weight, *terms)


def _save_first(ctx: Any, inputs: tuple, output: Tensor) -> None:
    edges, terms, ctx.dtype = inputs
    ctx.save_for_backward(*edges, *terms)


def _first_backward(ctx: Any, grad_moments: Tensor) -> tuple:
    lists = ctx.saved_tensors
    grad_terms = first_moments_backward(grad_moments, lists[:_EDGE_TENSORS], lists[_EDGE_TENSORS:], ctx.dtype)
    return [None] * _EDGE_TENSORS, grad_terms, None


def _save_layer(ctx: Any, inputs: tuple, result: Tensor) -> None:
    """Save a layer's arguments, and the one result that its backward sweep needs."""
    edges, terms, affine, mean, weight, ctx.dtype = inputs[:6]
    ctx.save_for_backward(result, affine, mean, weight, *edges, *terms)


def _layer_backward(ctx: Any, sweep: Any, *grads: Tensor) -> tuple:
    result, affine, mean, weight, *lists = ctx.saved_tensors
    layer = lists[:_EDGE_TENSORS], lists[_EDGE_TENSORS:], affine, mean, weight, ctx.dtype
    grad_affine, grad_weight, *grad_terms = sweep(*grads, result, *layer)
    return [None] * _EDGE_TENSORS, grad_terms, grad_affine, None, grad_weight, None


def _save_frozen(ctx: Any, inputs: tuple, output: Tensor) -> None:
    per_point, per_center, neighbors, affines, weights, sign, ctx.dtype = inputs
    ctx.save_for_backward(per_point, per_center, neighbors, sign, *affines, *weights)


def _frozen_backward(ctx: Any, grad: Tensor) -> tuple:
    per_point, per_center, neighbors, sign, *lists = ctx.saved_tensors

    def forward(per_point: Tensor, per_center: Tensor, affines: Tensors, weights: Tensors) -> Tensor:
        return plain_frozen_layers(per_point, per_center, neighbors, affines, weights, sign, ctx.dtype)

    depth = len(lists) // 2
    grads = torch.func.vjp(forward, per_point, per_center, lists[:depth], lists[depth:])[1](grad)
    return *grads[:2], None, *grads[2:], None, None


def _refuse_second_derivative(ctx: Any, *grads: Any) -> NoReturn:
    raise NotImplementedError("the fused grouped maximum has no second derivative; it has one in float64")


implements(list_edges)(plain_list_edges)
implements(first_moments)(plain_first_moments)
implements(first_moments_backward)(plain_first_moments_backward)
implements(frozen_layers)(plain_frozen_layers)
torch.library.register_autograd(frozen_layers, _frozen_backward, setup_context=_save_frozen)
torch.library.register_autograd(first_moments, _first_backward, setup_context=_save_first)
torch.library.register_autograd(
    hidden_layer,
    lambda ctx, *grads: _layer_backward(ctx, hidden_layer_backward, *grads),
    setup_context=lambda ctx, inputs, output: _save_layer(ctx, inputs, output[0]),
)
torch.library.register_autograd(
    pooled_layer,
    lambda ctx, *grads: (*_layer_backward(ctx, pooled_layer_backward, *grads[:3]), None, None),
    setup_context=lambda ctx, inputs, output: _save_layer(ctx, inputs, output[3]),
)
for _sweep in first_moments_backward, hidden_layer_backward, pooled_layer_backward:
    torch.library.register_autograd(_sweep, _refuse_second_derivative)
