"""The steps between the matrix products of the grouped maximum, as single passes over one tile of rows.

Arrays are (rows, width), in float32 or bfloat16, and the width is a multiple of LANES. A tile begins at row
`start`. Arrays that describe rows, such as `repeats`, cover the whole batch.

Most kernels go group by group, and within a group take LANES channels down all its rows. So what belongs to a
channel or to a group, running sums above all, stays in registers.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import uintp

from pcprep.simd import LANES, inlined, kernel, multiply_add, splat, where
from pctrain.ops.cpu.precision import get, put

Array = np.ndarray
SCALE, SHIFT = 0, 1  # The rows of an `affine` array.
_BLOCK_ROWS = 32  # So many rows stay in the L1 cache while a kernel goes through their channels.


class Terms(NamedTuple):
    """A layer's rows before batch norm: row r is `values[point[r]] - anchors[group[r]]`.

    So the first layer's rows never exist in memory. Rows that are stored are the case with nothing to subtract.
    """

    values: Array
    anchors: Array
    point: Array
    group: Array


@inlined
def add(array: Array, row: int, channel: int, vector: Any) -> None:
    """Add `vector` to what `get` reads there."""
    put(array, row, channel, get(array, row, channel) + vector)


@inlined
def _end_of_block(groups: Array, first: int, stop: int) -> int:
    """The end of the block that begins at row `first`: up to `_BLOCK_ROWS` rows of one group, before `stop`."""
    end, stop = first + 1, min(stop, first + _BLOCK_ROWS)
    while end < stop and groups[uintp(end)] == groups[uintp(first)]:
        end += 1
    return end


@kernel
def moments(terms: Terms, repeats: Array, start: int, stop: int) -> Array:
    """(2, width): the sum of the rows, and of their squares."""
    values, anchors, points, groups = terms
    sums, first = np.zeros((2, values.shape[1]), np.float32), start
    while first < stop:
        end = _end_of_block(groups, first, stop)
        for channel in range(0, values.shape[1], LANES):
            anchor = get(anchors, groups[first], channel)
            total = squares = splat(np.float32(0))
            for row in range(uintp(first), uintp(end)):
                value = get(values, points[row], channel) - anchor
                counted = splat(repeats[row]) * value
                total, squares = total + counted, squares + counted * value
            add(sums, 0, channel, total)
            add(sums, 1, channel, squares)
        first = end
    return sums


@kernel
def gathered_moments_backward(
    grad_sums: Array,
    terms: Terms,
    repeats: Array,
    start: int,
    stop: int,
    grad_values: Array,
    grad_anchors: Array,
) -> None:
    """Add what reaches the first layer's terms through `moments` to their gradients."""
    values, anchors, points, groups = terms
    first = start
    while first < stop:
        group, end = groups[first], _end_of_block(groups, first, stop)
        for channel in range(0, values.shape[1], LANES):
            # A row's gradient is a line in its point's term. Two vectors describe it, and leave registers free.
            slope = get(grad_sums, 1, channel) + get(grad_sums, 1, channel)
            intercept = get(grad_sums, 0, channel) - slope * get(anchors, group, channel)
            total = splat(np.float32(0))
            for row in range(uintp(first), uintp(end)):
                point = points[row]
                grad = splat(repeats[row]) * multiply_add(get(values, point, channel), slope, intercept)
                add(grad_values, point, channel, grad)
                total = total + grad
            put(grad_anchors, group, channel, get(grad_anchors, group, channel) - total)
        first = end


@kernel
def stored_moments_backward(
    grad_sums: Array, values: Array, repeats: Array, start: int, grad: Array, out: Array
) -> None:
    """The whole gradient of a tile of stored rows: `grad`, plus what reaches them through `moments`."""
    for row in range(start, start + len(out)):
        repeat = splat(repeats[row])
        for channel in range(0, out.shape[1], LANES):
            value = get(values, row, channel)
            more = repeat * (get(grad_sums, 0, channel) + (value + value) * get(grad_sums, 1, channel))
            put(out, row - start, channel, get(grad, row, channel) + more)


@kernel
def activate(terms: Terms, affine: Array, mean: Array, start: int, out: Array) -> None:
    """`relu(rows * scale + shift) - mean`."""
    values, anchors, points, groups = terms
    zero = splat(np.float32(0))
    for row in range(start, start + len(out)):
        point, group = points[row], groups[row]
        for channel in range(0, out.shape[1], LANES):
            value = get(values, point, channel) - get(anchors, group, channel)
            normalized = value * get(affine, SCALE, channel) + get(affine, SHIFT, channel)
            put(out, row - start, channel, max(zero, normalized) - get(mean, 0, channel))


@kernel
def activate_backward(
    grad: Array,
    terms: Terms,
    affine: Array,
    start: int,
    grad_values: Array,
    grad_anchors: Array | None = None,
) -> Array:
    """Pass a tile's gradient on to its terms, and return that of `affine`.

    Stored rows have no `grad_anchors`, and get their gradient once. The first layer's terms have theirs summed.
    """
    values, anchors, points, groups = terms
    grad_affine, zero = np.zeros_like(affine), splat(np.float32(0))
    first, stop = start, start + len(grad)
    while first < stop:
        group, end = groups[first], _end_of_block(groups, first, stop)
        for channel in range(0, grad.shape[1], LANES):
            scale, shift = get(affine, SCALE, channel), get(affine, SHIFT, channel)
            anchor, grad_scale, grad_shift = get(anchors, group, channel), zero, zero
            for row in range(uintp(first), uintp(end)):
                value = get(values, points[row], channel) - anchor
                passed = where(zero < value * scale + shift, get(grad, row - uintp(start), channel), zero)
                grad_scale, grad_shift = grad_scale + passed * value, grad_shift + passed
                if grad_anchors is None:
                    put(grad_values, points[row], channel, passed * scale)
                else:
                    add(grad_values, points[row], channel, passed * scale)
            add(grad_affine, SCALE, channel, grad_scale)
            add(grad_affine, SHIFT, channel, grad_shift)
            if grad_anchors is not None:
                add(grad_anchors, group, channel, zero - grad_shift * scale)
        first = end
    return grad_affine


@kernel
def weigh_rows(tile: Array, repeats: Array, start: int) -> Array:
    """Return the (1, width) sum of the rows, and scale them so that `tile.T @ tile` counts the repeats too."""
    total = np.zeros((1, tile.shape[1]), np.float32)
    for row in range(len(tile)):
        repeat = repeats[start + row]
        for channel in range(0, tile.shape[1], LANES):
            add(total, 0, channel, splat(repeat) * get(tile, row, channel))
            if repeat != 1:
                put(tile, row, channel, splat(np.sqrt(repeat)) * get(tile, row, channel))
    return total


@kernel
def weigh_rows_backward(product: Array, offset: Array, repeats: Array, start: int, out: Array) -> None:
    """`repeats * (product + offset)`."""
    for row in range(len(out)):
        repeat = splat(repeats[start + row])
        for channel in range(0, out.shape[1], LANES):
            put(out, row, channel, repeat * (get(product, row, channel) + get(offset, 0, channel)))


@kernel
def pool(tile: Array, groups: Array, start: int, signs: Array, best: Array, winner: Array) -> None:
    """Update each group's extreme value, and the first row that has it. A group may begin in an earlier tile.

    A channel's sign is 1 for the maximum, -1 for the minimum, and 0 for the first row.

    Comparisons would drop a NaN, so a group with a row that is not finite is made NaN. The rows are products, and an
    input that is not finite reaches all their channels, so it is enough to look at the first few.
    """
    first, stop = start, start + len(tile)
    while first < stop:
        group, end = groups[first], _end_of_block(groups, first, stop)
        zero_or_nan = splat(np.float32(0))
        for row in range(first, end):
            value = get(tile, row - start, 0)
            zero_or_nan = zero_or_nan + (value - value)
        for channel in range(0, tile.shape[1], LANES):
            held, holder = get(tile, first - start, channel), splat(np.int32(first))
            if first > 0 and groups[first - 1] == group:
                held, holder = get(best, group, channel), get(winner, group, channel)
            sign = get(signs, 0, channel)
            highest = held * sign
            for row in range(first, end):
                value = get(tile, row - start, channel)
                wins, highest = highest < value * sign, max(value * sign, highest)
                held, holder = where(wins, value, held), where(wins, splat(np.int32(row)), holder)
            put(best, group, channel, held - zero_or_nan)
            put(winner, group, channel, holder)
        first = end


@kernel
def pool_backward(
    grad_best: Array, winner: Array, groups: Array, start: int, tile: Array, weight: Array, grad_tile: Array
) -> Array:
    """Backward through the pool and `tile @ weight.T`, in which only the winning rows take part.

    Adds to `grad_tile`, and returns the gradient of `weight`.
    """
    grad_weight = np.zeros_like(weight)
    for group in range(groups[start], groups[start + len(tile) - 1] + 1):
        for output in range(len(weight)):
            row = winner[group, output] - start
            if grad_best[group, output] != 0 and 0 <= row < len(tile):
                grad = splat(grad_best[group, output])
                for channel in range(0, tile.shape[1], LANES):
                    add(grad_weight, output, channel, grad * get(tile, row, channel))
                    add(grad_tile, row, channel, grad * get(weight, output, channel))
    return grad_weight
