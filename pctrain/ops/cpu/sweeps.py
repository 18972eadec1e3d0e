"""The CPU's kernels for the operators of `pctrain.ops.sweeps`, which says what each one takes and returns.

Each takes a tile of rows through all of its steps while the tile is in cache. The matrix products are in
`products.py`, and everything between them is in `kernels.py`.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pctrain.ops import sweeps
from pctrain.ops.cpu import kernels
from pctrain.ops.cpu.edges import Edges, Sums
from pctrain.ops.cpu.kernels import Terms
from pctrain.ops.cpu.precision import as_array, as_tensor, empty
from pctrain.ops.cpu.products import Multiplier, gram, sum_of_outer_products
from pctrain.ops.library import implements
from pctrain.ops.sweeps import Tensors

_MOMENTS_WIDTH = 64  # The first layer's rows are never stored, so their tiles need not follow their width.


@dataclass(frozen=True)
class _Activations:
    """A layer's `relu(rows * scale + shift) - mean`, made a tile at a time in the dtype of the products."""

    terms: Terms
    affine: np.ndarray
    mean: np.ndarray
    dtype: torch.dtype

    @classmethod
    def of(cls, edges: Edges, terms: Tensors, affine: Tensor, mean: Tensor, dtype: torch.dtype) -> "_Activations":
        return cls(edges.terms(*map(as_array, terms)), as_array(affine), as_array(mean)[None], dtype)

    def __getitem__(self, tile: slice) -> np.ndarray:
        out = empty(tile.stop - tile.start, self.affine.shape[1], self.dtype)
        kernels.activate(self.terms, self.affine, self.mean, tile.start, out)
        return out

    def backward(self, grad: np.ndarray, tile: slice, grad_terms: list[np.ndarray]) -> Tensor:
        """Pass the tile's gradient on to `grad_terms`, and return that of the scale and the shift."""
        return as_tensor(kernels.activate_backward(grad, self.terms, self.affine, tile.start, *grad_terms))


@implements(sweeps.list_edges, "cpu")
def _list_edges(neighbors: Tensor, points: int) -> tuple[Tensor, ...]:
    edges = Edges.from_neighbors(neighbors, points)
    sample = np.linspace(0, edges.used - 1, sweeps.SAMPLE_ROWS).astype(np.int64)
    return tuple(map(as_tensor, (edges.point, edges.group, edges.repeats, edges.bounds, sample)))


@implements(sweeps.first_moments, "cpu")
def _first_moments(edge_tensors: Tensors, terms: Tensors, dtype: torch.dtype) -> Tensor:
    edges = Edges.from_tensors(edge_tensors)
    rows = edges.terms(*map(as_array, terms))

    def work(tile: slice) -> Sums:
        return [as_tensor(kernels.moments(rows, edges.repeats, tile.start, tile.stop))]

    return edges.sweep(work, _MOMENTS_WIDTH, dtype)[0]


@implements(sweeps.first_moments_backward, "cpu")
def _first_moments_backward(grad_moments: Tensor, edge_tensors: Tensors, terms: Tensors, dtype: torch.dtype) -> Tensors:
    edges = Edges.from_tensors(edge_tensors)
    rows, grad_sums, grad_terms = edges.terms(*map(as_array, terms)), as_array(grad_moments), _new_grads(edges, terms)

    def work(tile: slice) -> Sums:
        kernels.gathered_moments_backward(grad_sums, rows, edges.repeats, tile.start, tile.stop, *grad_terms)
        return []

    edges.sweep(work, _MOMENTS_WIDTH, dtype)
    return [*map(as_tensor, grad_terms)]


@implements(sweeps.hidden_layer, "cpu")
def _hidden_layer(
    edge_tensors: Tensors, terms: Tensors, affine: Tensor, mean: Tensor, weight: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    edges = Edges.from_tensors(edge_tensors)
    inputs, multiply = _Activations.of(edges, terms, affine, mean, dtype), Multiplier(weight.T, dtype)
    rows = edges.terms(edges.new_rows(len(weight), dtype))

    def work(tile: slice) -> Sums:
        multiply(inputs[tile], out=rows.values[tile])
        return [as_tensor(kernels.moments(rows, edges.repeats, tile.start, tile.stop))]

    (moments,) = edges.sweep(work, max(weight.shape), dtype)
    return as_tensor(rows.values), moments


@implements(sweeps.hidden_layer_backward, "cpu")
def _hidden_layer_backward(
    grad_rows: Tensor,
    grad_moments: Tensor,
    rows: Tensor,
    edge_tensors: Tensors,
    terms: Tensors,
    affine: Tensor,
    mean: Tensor,
    weight: Tensor,
    dtype: torch.dtype,
) -> Tensors:
    edges = Edges.from_tensors(edge_tensors)
    inputs, grad_terms = _Activations.of(edges, terms, affine, mean, dtype), _new_grads(edges, terms)
    values, grad_values, grad_sums = map(as_array, (rows, grad_rows, grad_moments))
    multiply = Multiplier(weight, dtype)

    def work(tile: slice) -> Sums:
        grad = empty(tile.stop - tile.start, len(weight), dtype)
        kernels.stored_moments_backward(grad_sums, values, edges.repeats, tile.start, grad_values, grad)
        grad_weight = sum_of_outer_products(grad, inputs[tile])
        return inputs.backward(multiply(grad), tile, grad_terms), grad_weight

    return [*edges.sweep(work, max(weight.shape), dtype), *map(as_tensor, grad_terms)]


@implements(sweeps.pooled_layer, "cpu")
def _pooled_layer(
    edge_tensors: Tensors,
    terms: Tensors,
    affine: Tensor,
    mean: Tensor,
    weight: Tensor,
    dtype: torch.dtype,
    sign: Tensor,
    groups: int,
) -> tuple[Tensor, ...]:
    edges = Edges.from_tensors(edge_tensors)
    inputs, multiply = _Activations.of(edges, terms, affine, mean, dtype), Multiplier(weight.T, dtype)
    signs, pooled, winner = _new_pool(sign, groups)

    def work(tile: slice) -> Sums:
        rows = inputs[tile]
        kernels.pool(multiply(rows), edges.group, tile.start, signs, pooled, winner)
        total = kernels.weigh_rows(rows, edges.repeats, tile.start)
        return as_tensor(total[0]), gram(rows)

    sums = edges.sweep(work, max(weight.shape), dtype)
    return as_tensor(pooled), *sums, as_tensor(winner)


@implements(sweeps.pooled_layer_backward, "cpu")
def _pooled_layer_backward(
    grad_pooled: Tensor,
    grad_total: Tensor,
    grad_gram: Tensor,
    winner: Tensor,
    edge_tensors: Tensors,
    terms: Tensors,
    affine: Tensor,
    mean: Tensor,
    weight: Tensor,
    dtype: torch.dtype,
) -> Tensors:
    edges = Edges.from_tensors(edge_tensors)
    inputs, grad_terms = _Activations.of(edges, terms, affine, mean, dtype), _new_grads(edges, terms)
    multiply = Multiplier(grad_gram + grad_gram.T, dtype)
    grad_best, offset, winners, matrix = map(as_array, (grad_pooled, grad_total[None], winner, weight))

    def work(tile: slice) -> Sums:
        rows = inputs[tile]
        grad = empty(*rows.shape)
        kernels.weigh_rows_backward(multiply(rows), offset, edges.repeats, tile.start, grad)
        grad_weight = kernels.pool_backward(grad_best, winners, edges.group, tile.start, rows, matrix, grad)
        return inputs.backward(grad, tile, grad_terms), as_tensor(grad_weight)

    return [*edges.sweep(work, weight.shape[1], dtype), *map(as_tensor, grad_terms)]


@implements(sweeps.frozen_layers, "cpu")
def _frozen_layers(
    per_point: Tensor,
    per_center: Tensor,
    neighbors: Tensor,
    affines: Tensors,
    weights: Tensors,
    sign: Tensor,
    dtype: torch.dtype,
) -> Tensor:
    edges, (clouds, centers, _) = Edges.from_neighbors(neighbors, per_point.shape[1]), neighbors.shape
    first = edges.terms(*(as_array(term.flatten(0, 1)) for term in (per_point, per_center)))
    layers = [
        (as_array(affine), np.zeros((1, affine.shape[1]), np.float32), Multiplier(weight.T, dtype))
        for affine, weight in zip(affines, weights, strict=True)
    ]
    signs, pooled, winner = _new_pool(sign, clouds * centers)

    def work(tile: slice) -> Sums:
        terms, part = first, tile
        for affine, mean, multiply in layers:
            rows = multiply(_Activations(terms, affine, mean, dtype)[part])
            terms, part = edges.terms(rows), slice(0, len(rows))
        kernels.pool(rows, edges.group, tile.start, signs, pooled, winner)
        return []

    edges.sweep(work, max(max(weight.shape) for weight in weights), dtype)
    return as_tensor(pooled.reshape(clouds, centers, -1))


def _new_pool(sign: Tensor, groups: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The last arguments of `kernels.pool`: the signs, and room for each group's extremes and winning rows."""
    return as_array(sign)[None], empty(groups, len(sign)), np.empty((groups, len(sign)), np.int32)


def _new_grads(edges: Edges, terms: Tensors) -> list[np.ndarray]:
    """Room for the gradients of `terms`. Stored rows have theirs written once, and the first layer's are summed."""
    if len(terms) == 1:
        return [edges.new_rows(terms[0].shape[1], terms[0].dtype)]
    return [as_array(term.new_zeros(term.shape)) for term in terms]
