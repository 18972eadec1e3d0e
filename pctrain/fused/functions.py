"""The sweeps of a training step, as autograd functions.

Batch norm needs a layer's statistics before the next can start, so there is one sweep a layer in each direction.
A sweep returns plain sums beside its rows. Turning those into a scale and a shift is left to ordinary tensor
code, and so autograd derives batch norm's backward pass by itself.

A function's last arguments, `tensors`, are those of `Rows.source`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pctrain.fused import kernels
from pctrain.fused.kernels import Source
from pctrain.fused.linear import LEAST_BATCH, linear
from pctrain.fused.precision import as_array, as_tensor, empty
from pctrain.fused.rows import Rows, Sums

Gradients = tuple[Tensor | None, ...]


@dataclass(frozen=True)
class Activation:
    """`relu(rows * scale + shift) - centre`, written in the precision of the matrix products."""

    affine: np.ndarray
    centre: np.ndarray
    dtype: torch.dtype

    def __call__(self, source: Source, tile: slice) -> np.ndarray:
        out = empty(tile.stop - tile.start, self.affine.shape[1], self.dtype)
        kernels.activate(source, self.affine, self.centre, tile.start, out)
        return out

    def backward(self, grad: np.ndarray, source: Source, tile: slice, gradients: list[np.ndarray]) -> Tensor:
        """Hand the tile's gradient on to `gradients`, and return that of the scale and the shift."""
        return as_tensor(kernels.activate_backward(grad, source, self.affine, tile.start, *gradients))


def multiply(tile: np.ndarray, matrix: Tensor) -> np.ndarray:
    rows = as_tensor(tile)
    if rows.dtype == torch.float32 and len(rows) % LEAST_BATCH == 0:
        return as_array(linear(rows.unflatten(0, (LEAST_BATCH, -1)), matrix.T).flatten(0, 1))
    return as_array(torch.mm(rows, matrix))


def new_pool(rows: Rows, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Room for `kernels.pool`: each group's best values, and the rows that have them."""
    return empty(rows.groups, width), np.empty((rows.groups, width), np.int32)


def _gram(tile: Tensor) -> Tensor:
    """`tile.T @ tile`. Its symmetry spares a quarter, but in bfloat16 such narrow products lose more than that."""
    if tile.dtype == torch.bfloat16:
        return torch.mm(tile.T, tile)
    left, right = tile.chunk(2, 1)
    top = torch.mm(left.T, tile)
    return torch.cat([top, torch.cat([top.chunk(2, 1)[1].T, torch.mm(right.T, right)], 1)])


def _new_gradients(values: Tensor, anchors: Tensor | None = None) -> list[np.ndarray]:
    if anchors is None:
        return [empty(len(values), values.shape[1], values.dtype)]
    return [as_array(tensor.new_zeros(tensor.shape)) for tensor in (values, anchors)]


class GatheredMoments(torch.autograd.Function):
    """The (2, width) sums of the first layer's rows and of their squares."""

    @staticmethod
    def forward(ctx: Any, rows: Rows, *tensors: Tensor) -> Tensor:
        ctx.rows, source = rows, rows.source(*tensors)
        ctx.save_for_backward(*tensors)
        return rows.sweep(lambda tile: [as_tensor(kernels.moments(source, rows.repeats, tile.start, tile.stop))])[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_moments: Tensor) -> Gradients:
        rows, tensors, grad_sums = ctx.rows, ctx.saved_tensors, as_array(grad_moments)
        source, gradients = rows.source(*tensors), _new_gradients(*tensors)

        def work(tile: slice) -> Sums:
            kernels.gathered_moments_backward(grad_sums, source, rows.repeats, tile.start, tile.stop, *gradients)
            return []

        rows.sweep(work)
        return None, *map(as_tensor, gradients)


class HiddenLayer(torch.autograd.Function):
    """Activate a source's rows and multiply them by `weight`. Returns the (R, width) product and its moments.

    `affine` is the tensor that `activation` was made from, so that it gets its gradient.
    """

    @staticmethod
    def forward(
        ctx: Any, rows: Rows, activation: Activation, affine: Tensor, weight: Tensor, *tensors: Tensor
    ) -> tuple[Tensor, Tensor]:
        source, transposed = rows.source(*tensors), weight.detach().T.to(activation.dtype).contiguous()
        output = as_tensor(empty(len(rows), len(weight), activation.dtype))
        products = rows.source(output)

        def work(tile: slice) -> Sums:
            torch.mm(as_tensor(activation(source, tile)), transposed, out=as_tensor(products.values[tile]))
            return [as_tensor(kernels.moments(products, rows.repeats, tile.start, tile.stop))]

        (moments,) = rows.sweep(work, max(weight.shape))
        ctx.rows, ctx.activation = rows, activation
        ctx.save_for_backward(output, weight, *tensors)
        return output, moments

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor, grad_moments: Tensor) -> Gradients:
        rows, activation, (output, weight, *tensors) = ctx.rows, ctx.activation, ctx.saved_tensors
        source, gradients = rows.source(*tensors), _new_gradients(*tensors)
        products, grad_products, grad_sums = as_array(output), as_array(grad_output), as_array(grad_moments)
        weight = weight.detach().to(activation.dtype)

        def work(tile: slice) -> Sums:
            grad = empty(tile.stop - tile.start, len(weight), activation.dtype)
            kernels.stored_moments_backward(grad_sums, products, rows.repeats, tile.start, grad_products, grad)
            grad_weight = torch.mm(as_tensor(grad).T, as_tensor(activation(source, tile)))
            return activation.backward(multiply(grad, weight), source, tile, gradients), grad_weight

        return None, None, *rows.sweep(work, max(weight.shape)), *map(as_tensor, gradients)


class PooledLayer(torch.autograd.Function):
    """The last layer, whose wide product is pooled while in cache and never stored.

    With `A` for the activated rows, returns each group's extreme of `A @ weight.T`, the sum of `A`, and `A.T @ A`.
    The last two give the product's statistics. So the backward pass has one narrow product, `A @ grad(A.T @ A)`,
    where the textbook form has two wide ones; the rest of the gradient concerns the winning rows alone.
    """

    @staticmethod
    def forward(
        ctx: Any,
        rows: Rows,
        activation: Activation,
        direction: np.ndarray,
        affine: Tensor,
        weight: Tensor,
        *tensors: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        source, transposed = rows.source(*tensors), weight.detach().T.to(activation.dtype).contiguous()
        best, winner = new_pool(rows, len(weight))

        def work(tile: slice) -> Sums:
            inputs = activation(source, tile)
            kernels.pool(multiply(inputs, transposed), rows.group, tile.start, direction, best, winner)
            total = kernels.weigh(inputs, rows.repeats, tile.start)
            return as_tensor(total), _gram(as_tensor(inputs))

        total, gram = rows.sweep(work, max(weight.shape))
        ctx.rows, ctx.activation, ctx.winner = rows, activation, winner
        ctx.save_for_backward(weight, *tensors)
        return as_tensor(best), total, gram

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_pooled: Tensor, grad_total: Tensor, grad_gram: Tensor) -> Gradients:
        rows, activation, winner, (weight, *tensors) = ctx.rows, ctx.activation, ctx.winner, ctx.saved_tensors
        source, gradients = rows.source(*tensors), _new_gradients(*tensors)
        symmetric = (grad_gram + grad_gram.T).to(activation.dtype)
        grad_best, offset, weight = as_array(grad_pooled), as_array(grad_total), as_array(weight)

        def work(tile: slice) -> Sums:
            inputs = activation(source, tile)
            grad = empty(*inputs.shape)
            kernels.weigh_backward(multiply(inputs, symmetric), offset, rows.repeats, tile.start, grad)
            grad_weight = kernels.pool_backward(grad_best, winner, rows.group, tile.start, inputs, weight, grad)
            return activation.backward(grad, source, tile, gradients), as_tensor(grad_weight)

        return None, None, None, *rows.sweep(work, weight.shape[1]), *map(as_tensor, gradients)
