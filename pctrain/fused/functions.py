"""The sweeps of a training step, as autograd functions.

Batch norm needs a layer's statistics before the next can start, so there is one sweep a layer in each direction.
A sweep returns plain sums beside its rows. Turning those into a scale and a shift is left to ordinary tensor
code, and so autograd derives batch norm's backward pass by itself.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pctrain.fused import kernels
from pctrain.fused.precision import as_array, as_tensor, empty
from pctrain.fused.rows import Rows, Sums
from pctrain.fused.sources import Gathered, source_of


@dataclass(frozen=True)
class Activation:
    """`relu(values * scale + shift) - centre`, written in the precision of the matrix products."""

    affine: np.ndarray
    centre: np.ndarray
    dtype: torch.dtype

    def __call__(self, values: np.ndarray) -> np.ndarray:
        out = empty(len(values), values.shape[1], self.dtype)
        kernels.activate(values, self.affine, self.centre, out)
        return out


def multiply(tile: np.ndarray, matrix: Tensor) -> np.ndarray:
    return as_array(torch.mm(as_tensor(tile), matrix))


def new_pool(rows: Rows, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Room for `kernels.pool`: each group's best values, and the rows that have them."""
    return empty(rows.groups, width), np.empty((rows.groups, width), np.int32)


class GatheredMoments(torch.autograd.Function):
    """The (2, width) sums of the first layer's rows and of their squares."""

    @staticmethod
    def forward(ctx: Any, rows: Rows, per_point: Tensor, per_group: Tensor) -> Tensor:
        ctx.rows = rows
        ctx.save_for_backward(per_point, per_group)
        source = Gathered(rows, per_point, per_group)

        def work(tile: slice) -> Sums:
            return [as_tensor(kernels.moments(source.read(tile), rows.repeats[tile]))]

        return rows.sweep(work, source.width)[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_moments: Tensor) -> tuple[Tensor | None, ...]:
        rows, grad_sums = ctx.rows, as_array(grad_moments)
        source = Gathered(rows, *ctx.saved_tensors)
        gradients = source.new_gradients()

        def work(tile: slice) -> Sums:
            values = source.read(tile)
            grad = empty(*values.shape)
            kernels.moments_backward(grad_sums, values, rows.repeats[tile], None, grad)
            source.add_gradient(tile, grad, gradients)
            return []

        rows.sweep(work, source.width)
        return None, *map(as_tensor, gradients)


class HiddenLayer(torch.autograd.Function):
    """Activate a source's rows and multiply them by `weight`. Returns the (R, width) product and its moments.

    `affine` is the tensor that `activation` was made from, so that it gets its gradient.
    """

    @staticmethod
    def forward(
        ctx: Any, rows: Rows, activation: Activation, affine: Tensor, weight: Tensor, *tensors: Tensor
    ) -> tuple[Tensor, Tensor]:
        source, transposed = source_of(rows, *tensors), weight.detach().T.to(activation.dtype).contiguous()
        products = empty(len(rows), len(weight), activation.dtype)

        def work(tile: slice) -> Sums:
            torch.mm(as_tensor(activation(source.read(tile))), transposed, out=as_tensor(products[tile]))
            return [as_tensor(kernels.moments(products[tile], rows.repeats[tile]))]

        (moments,) = rows.sweep(work, max(weight.shape))
        output = as_tensor(products)
        ctx.rows, ctx.activation = rows, activation
        ctx.save_for_backward(output, weight, *tensors)
        return output, moments

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor, grad_moments: Tensor) -> tuple[Tensor | None, ...]:
        rows, activation, (output, weight, *tensors) = ctx.rows, ctx.activation, ctx.saved_tensors
        source, weight = source_of(rows, *tensors), weight.detach().to(activation.dtype)
        products, grad_products, grad_sums = as_array(output), as_array(grad_output), as_array(grad_moments)
        gradients = source.new_gradients()

        def work(tile: slice) -> Sums:
            values = source.read(tile)
            grad = empty(len(values), len(weight), activation.dtype)
            kernels.moments_backward(grad_sums, products[tile], rows.repeats[tile], grad_products[tile], grad)
            grad_weight = torch.mm(as_tensor(grad).T, as_tensor(activation(values)))
            grad_affine = source.activate_backward(
                tile, multiply(grad, weight), values, activation.affine, gradients
            )
            return grad_affine, grad_weight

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
        source, transposed = source_of(rows, *tensors), weight.detach().T.to(activation.dtype).contiguous()
        best, winner = new_pool(rows, len(weight))

        def work(tile: slice) -> Sums:
            inputs = activation(source.read(tile))
            weighed = empty(len(inputs), source.width, activation.dtype)
            total = kernels.weigh(inputs, rows.repeats[tile], weighed)
            gram = torch.mm(as_tensor(weighed).T, as_tensor(inputs))
            kernels.pool(multiply(inputs, transposed), tile.start, rows.group, direction, best, winner)
            return as_tensor(total), gram

        total, gram = rows.sweep(work, max(weight.shape))
        ctx.rows, ctx.activation, ctx.winner = rows, activation, winner
        ctx.save_for_backward(weight, *tensors)
        return as_tensor(best), total, gram

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, grad_pooled: Tensor, grad_total: Tensor, grad_gram: Tensor
    ) -> tuple[Tensor | None, ...]:
        rows, activation, winner, (weight, *tensors) = ctx.rows, ctx.activation, ctx.winner, ctx.saved_tensors
        source, symmetric = source_of(rows, *tensors), (grad_gram + grad_gram.T).to(activation.dtype)
        grad_best, offset, weight = as_array(grad_pooled), as_array(grad_total), as_array(weight)
        gradients = source.new_gradients()

        def work(tile: slice) -> Sums:
            values = source.read(tile)
            inputs, grad = activation(values), empty(*values.shape)
            kernels.spread(multiply(inputs, symmetric), offset, rows.repeats[tile], grad)
            groups = slice(rows.group[tile.start], rows.group[tile.stop - 1] + 1)
            grad_weight = kernels.pool_backward(
                grad_best[groups], winner[groups], tile.start, inputs, weight, grad
            )
            grad_affine = source.activate_backward(tile, grad, values, activation.affine, gradients)
            return grad_affine, as_tensor(grad_weight)

        return None, None, None, *rows.sweep(work, source.width), *map(as_tensor, gradients)
