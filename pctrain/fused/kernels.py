"""Everything between the matrix products, as single passes over one tile of rows.

Arrays are (rows, width), in float32 or bfloat16, and the width is a multiple of LANES. A tile begins at row
`start`. Arrays that describe rows, such as `repeats`, cover the whole batch.
"""

from typing import Any, NamedTuple

import numpy as np

from pcprep.kernels.intrinsics import LANES, inlined, splat, where
from pcprep.kernels.jit import kernel
from pctrain.fused.precision import get, put

Array = np.ndarray
SCALE, SHIFT = 0, 1
"""The rows of an `affine` array."""


class Source(NamedTuple):
    """A layer's rows before batch norm: row r is `values[point[r]] - anchors[group[r]]`.

    So the first layer's rows never exist in memory. Rows that are stored are the case with nothing to subtract.
    """

    values: Array
    anchors: Array
    point: Array
    group: Array


@inlined
def _add(array: Array, row: int, channel: int, vector: Any) -> None:
    put(array, row, channel, get(array, row, channel) + vector)


@kernel
def moments(source: Source, repeats: Array, start: int, stop: int) -> Array:
    """(2, width): the sum of the rows, and of their squares."""
    values, anchors, points, groups = source
    sums = np.zeros((2, values.shape[1]), np.float32)
    for row in range(start, stop):
        point, group, repeat = points[row], groups[row], splat(repeats[row])
        for channel in range(0, values.shape[1], LANES):
            value = get(values, point, channel) - get(anchors, group, channel)
            _add(sums, 0, channel, repeat * value)
            _add(sums, 1, channel, repeat * value * value)
    return sums


@inlined
def _through_moments(grad_sums: Array, channel: int, value: Any, repeat: Any) -> Any:
    return repeat * (get(grad_sums, 0, channel) + (value + value) * get(grad_sums, 1, channel))


@kernel
def gathered_moments_backward(
    grad_sums: Array,
    source: Source,
    repeats: Array,
    start: int,
    stop: int,
    grad_values: Array,
    grad_anchors: Array,
) -> None:
    """Add what reaches the first layer's terms through `moments` to their gradients."""
    values, anchors, points, groups = source
    for row in range(start, stop):
        point, group, repeat = points[row], groups[row], splat(repeats[row])
        for channel in range(0, values.shape[1], LANES):
            value = get(values, point, channel) - get(anchors, group, channel)
            grad = _through_moments(grad_sums, channel, value, repeat)
            _add(grad_values, point, channel, grad)
            put(grad_anchors, group, channel, get(grad_anchors, group, channel) - grad)


@kernel
def stored_moments_backward(
    grad_sums: Array, values: Array, repeats: Array, start: int, grad: Array, out: Array
) -> None:
    """The whole gradient of a tile of stored rows: `grad`, plus what reaches them through `moments`."""
    for row in range(start, start + len(out)):
        repeat = splat(repeats[row])
        for channel in range(0, out.shape[1], LANES):
            more = _through_moments(grad_sums, channel, get(values, row, channel), repeat)
            put(out, row - start, channel, get(grad, row, channel) + more)


@kernel
def activate(source: Source, affine: Array, centre: Array, start: int, out: Array) -> None:
    """`relu(rows * scale + shift) - centre`."""
    values, anchors, points, groups = source
    zero = splat(np.float32(0))
    for row in range(start, start + len(out)):
        point, group = points[row], groups[row]
        for channel in range(0, out.shape[1], LANES):
            value = get(values, point, channel) - get(anchors, group, channel)
            normalized = value * get(affine, SCALE, channel) + get(affine, SHIFT, channel)
            put(out, row - start, channel, max(zero, normalized) - get(centre, 0, channel))


@kernel
def activate_backward(
    grad: Array,
    source: Source,
    affine: Array,
    start: int,
    grad_values: Array,
    grad_anchors: Array | None = None,
) -> Array:
    """Pass a tile's gradient on to its source, and return that of `affine`.

    Stored rows have no `grad_anchors`, and get their gradient once. The first layer's terms collect theirs.
    """
    values, anchors, points, groups = source
    grad_affine, zero = np.zeros_like(affine), splat(np.float32(0))
    for row in range(start, start + len(grad)):
        point, group = points[row], groups[row]
        for channel in range(0, grad.shape[1], LANES):
            value, scale = (
                get(values, point, channel) - get(anchors, group, channel),
                get(affine, SCALE, channel),
            )
            is_active = zero < value * scale + get(affine, SHIFT, channel)
            passed = where(is_active, get(grad, row - start, channel), zero)
            _add(grad_affine, SCALE, channel, passed * value)
            _add(grad_affine, SHIFT, channel, passed)
            if grad_anchors is None:
                put(grad_values, point, channel, passed * scale)
            else:
                _add(grad_values, point, channel, passed * scale)
                put(grad_anchors, group, channel, get(grad_anchors, group, channel) - passed * scale)
    return grad_affine


@kernel
def weigh(tile: Array, repeats: Array, start: int) -> Array:
    """Return the (1, width) sum of the rows, and scale them so that `tile.T @ tile` counts the repeats too."""
    total = np.zeros((1, tile.shape[1]), np.float32)
    for row in range(len(tile)):
        repeat = repeats[start + row]
        for channel in range(0, tile.shape[1], LANES):
            _add(total, 0, channel, splat(repeat) * get(tile, row, channel))
            if repeat != 1:
                put(tile, row, channel, splat(np.sqrt(repeat)) * get(tile, row, channel))
    return total


@kernel
def weigh_backward(product: Array, offset: Array, repeats: Array, start: int, out: Array) -> None:
    """`repeats * (product + offset)`."""
    for row in range(len(out)):
        repeat = splat(repeats[start + row])
        for channel in range(0, out.shape[1], LANES):
            put(out, row, channel, repeat * (get(product, row, channel) + get(offset, 0, channel)))


@kernel
def pool(tile: Array, groups: Array, start: int, direction: Array, best: Array, winner: Array) -> None:
    """Update each group's extreme value, and the first row that has it. A group may begin in an earlier tile.

    A channel's `direction` is positive for the maximum, negative for the minimum, and zero for the first row.
    """
    first, stop, zero = start, start + len(tile), splat(np.float32(0))
    while first < stop:
        group, end = groups[first], first
        while end < stop and groups[end] == group:
            end += 1
        for channel in range(0, tile.shape[1], LANES):
            held, holder = get(tile, first - start, channel), splat(np.int32(first))
            if first > 0 and groups[first - 1] == group:
                held, holder = get(best, group, channel), get(winner, group, channel)
            for row in range(first, end):
                value = get(tile, row - start, channel)
                wins = zero < (value - held) * get(direction, 0, channel)
                held, holder = where(wins, value, held), where(wins, splat(np.int32(row)), holder)
            put(best, group, channel, held)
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
                    _add(grad_weight, output, channel, grad * get(tile, row, channel))
                    _add(grad_tile, row, channel, grad * get(weight, output, channel))
    return grad_weight
