"""The matrix products of a tile of rows, whose widths are multiples of LANES.

On AMD's CPUs with AVX-512, those in float32 are made by a small kernel of our own. It is 1.5 times as fast as oneDNN's
convolution, and over twice as fast as MKL. In bfloat16, oneDNN's product is as fast as such a kernel.
"""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from numba import uintp
from torch import Tensor

from pcprep.simd import LANES, inlined, kernel, multiply_add, splat
from pctrain.ops import linear as declared
from pctrain.ops.cpu.precision import as_array, as_tensor, empty, get, put
from pctrain.ops.cpu.threads import map_on_threads
from pctrain.ops.library import implements

Array = np.ndarray
_BLOCK_ROWS = 8  # Of the result. Their sums take 16 of AVX-512's 32 registers.
_BLOCK_TERMS = 64  # A sum over a tile's rows takes so many at a time, which stay in cache for all of the result.
_TILE_ROWS = 1024


class Multiplier:
    """Multiplies tiles by one (channels, width) matrix, which it lays out once."""

    def __init__(self, matrix: Tensor, dtype: torch.dtype) -> None:
        self.matrix = matrix.detach().to(dtype)

    @cached_property
    def _contiguous(self) -> Tensor:
        return self.matrix.contiguous()

    def __call__(self, tile: Array, out: Array | None = None) -> Array:
        """Return `tile @ matrix`, in `out` if that is given."""
        if _suits_kernel(tile):
            out = empty(len(tile), self.matrix.shape[1]) if out is None else out
            _multiply(tile, self._contiguous.numpy(), out, tile.shape[1], False)
            return out
        if out is not None:
            return as_array(torch.mm(as_tensor(tile), self._contiguous, out=as_tensor(out)))
        # In float32 this is mostly a convolution, which wants a transposed weight as it lies.
        return as_array(declared.matmul(as_tensor(tile), self.matrix if tile.dtype == np.float32 else self._contiguous))


def sum_of_outer_products(left: Array, right: Array) -> Tensor:
    """Return `left.T @ right`."""
    if not _suits_kernel(left):
        return torch.mm(as_tensor(left).T, as_tensor(right))
    out = empty(left.shape[1], right.shape[1])
    _multiply(left.T, right, out, _BLOCK_TERMS, left is right)
    return as_tensor(out)


def gram(tile: Array) -> Tensor:
    """Return `tile.T @ tile`. Symmetry spares work, but in bfloat16 the narrower products lose more than that."""
    if _suits_kernel(tile) or tile.dtype != np.float32:
        return sum_of_outer_products(tile, tile)
    rows = as_tensor(tile)
    left, right = rows.chunk(2, 1)
    top = torch.mm(left.T, rows)
    return torch.cat([top, torch.cat([top.chunk(2, 1)[1].T, torch.mm(right.T, right)], 1)])


@implements(declared.row_product, "cpu")
def _row_product(rows: Tensor, matrix: Tensor) -> Tensor:
    values, out, multiply = as_array(rows), empty(len(rows), matrix.shape[1]), Multiplier(matrix, torch.float32)
    list(map_on_threads(lambda tile: multiply(values[tile], out[tile]), _tiles(len(rows))))
    return as_tensor(out)


@implements(declared.transposed_product, "cpu")
def _transposed_product(left: Tensor, right: Tensor) -> Tensor:
    total, lefts, rights = left.new_zeros(left.shape[1], right.shape[1]), as_array(left), as_array(right)
    for part in map_on_threads(lambda tile: sum_of_outer_products(lefts[tile], rights[tile]), _tiles(len(left))):
        total += part
    return total


def _tiles(rows: int) -> list[slice]:
    return [slice(start, start + _TILE_ROWS) for start in range(0, rows, _TILE_ROWS)]


def _suits_kernel(tile: Array) -> bool:
    return declared.IS_AMD_WITH_AVX512 and tile.dtype == np.float32 and len(tile) % _BLOCK_ROWS == 0


@inlined
def _get_four(out: Array, row: int, channel: int) -> tuple[Any, ...]:
    return get(out, row, channel), get(out, row + 1, channel), get(out, row + 2, channel), get(out, row + 3, channel)


@inlined
def _put_four(out: Array, row: int, channel: int, sums: tuple[Any, ...]) -> None:
    put(out, row, channel, sums[0])
    put(out, row + 1, channel, sums[1])
    put(out, row + 2, channel, sums[2])
    put(out, row + 3, channel, sums[3])


@inlined
def _add_four(sums: tuple[Any, ...], left: Array, row: int, term: int, vector: Any) -> tuple[Any, ...]:
    return (
        multiply_add(splat(left[uintp(row), term]), vector, sums[0]),
        multiply_add(splat(left[uintp(row + 1), term]), vector, sums[1]),
        multiply_add(splat(left[uintp(row + 2), term]), vector, sums[2]),
        multiply_add(splat(left[uintp(row + 3), term]), vector, sums[3]),
    )


@kernel
def _multiply(left: Array, right: Array, out: Array, terms: int, is_symmetric: bool) -> None:
    """Fill `out` with `left @ right`, adding so many `terms` at a time. `left` may be a transposed view.

    If the result is symmetric, the blocks below its diagonal are copied.
    """
    zero = splat(np.float32(0))
    for first in range(0, len(right), terms):
        for row in range(0, len(left), _BLOCK_ROWS):
            for channel in range(row // LANES * LANES if is_symmetric else 0, right.shape[1], LANES):
                top = bottom = zero, zero, zero, zero
                if first:
                    top, bottom = _get_four(out, row, channel), _get_four(out, row + 4, channel)
                for term in range(uintp(first), uintp(min(first + terms, len(right)))):
                    vector = get(right, term, channel)
                    top, bottom = (
                        _add_four(top, left, row, term, vector),
                        _add_four(bottom, left, row + 4, term, vector),
                    )
                _put_four(out, row, channel, top)
                _put_four(out, row + 4, channel, bottom)
    for row in range(len(out) if is_symmetric else 0):
        for channel in range(row // LANES * LANES):
            out[row, channel] = out[channel, row]
