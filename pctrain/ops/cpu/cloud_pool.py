"""The CPU's kernels for `cloud_sums`. Each reads the rows once, a few at a time, and a thread takes whole clouds."""

import numpy as np
from torch import Tensor

from pcprep.simd import LANES, kernel, splat, where
from pctrain.ops import cloud_pool as declared
from pctrain.ops.cloud_pool import EXTREME, GATED, GATES, SQUARES, TOTAL
from pctrain.ops.cpu.kernels import SCALE, SHIFT, add
from pctrain.ops.cpu.precision import as_array, as_tensor, empty, get, put
from pctrain.ops.cpu.threads import split_on_threads
from pctrain.ops.library import implements

Array = np.ndarray
_BLOCK_ROWS = 8  # Rows of 1,024 floats all fall in one set of the L1 cache, which has 8 ways.
_SECONDS_A_VALUE = 4e-10


@implements(declared.cloud_sums, "cpu")
def _cloud_sums(rows: Tensor, offset: Tensor, affine: Tensor, slope: float) -> tuple[Tensor, Tensor]:
    if not declared.has_kernel(rows):
        return declared.plain_cloud_sums(rows, offset, affine, slope)
    clouds, _, width = rows.shape
    sums, winner = np.zeros((clouds, 5, width), np.float32), np.zeros((clouds, width), np.int32)
    values, constants = as_array(rows), (as_array(offset)[None], as_array(affine), np.float32(slope))
    seconds = rows.numel() * _SECONDS_A_VALUE
    split_on_threads(lambda part: _sum(values[part], sums[part], winner[part], *constants), clouds, seconds)
    return as_tensor(sums.transpose(1, 0, 2).copy()), as_tensor(winner)


@implements(declared.cloud_sums_backward, "cpu")
def _cloud_sums_backward(
    grad_sums: Tensor, winner: Tensor, rows: Tensor, offset: Tensor, affine: Tensor, slope: float
) -> Tensor:
    if not declared.has_kernel(rows):
        return declared.plain_cloud_sums_backward(grad_sums, winner, rows, offset, affine, slope)
    clouds, points, width = rows.shape
    grad_rows = empty(clouds * points, width, rows.dtype).reshape(rows.shape)
    grads, winners, values = map(as_array, (grad_sums.transpose(0, 1), winner, rows))
    constants = as_array(offset)[None], as_array(affine), np.float32(slope)

    def work(part: slice) -> None:
        _spread(grads[part], winners[part], values[part], grad_rows[part], *constants)

    split_on_threads(work, clouds, rows.numel() * _SECONDS_A_VALUE)
    return as_tensor(grad_rows)


@kernel
def _sum(rows: Array, sums: Array, winner: Array, offset: Array, affine: Array, slope: np.float32) -> None:
    """Fill `sums` (B, 5, C) and `winner` (B, C), which start at zero."""
    clouds, points, width = rows.shape
    zero, one, leak = splat(np.float32(0)), splat(np.float32(1)), splat(slope)
    peaks = np.empty((1, width), np.float32)
    for cloud in range(clouds):
        values, out = rows[cloud], sums[cloud]
        peaks[:] = -np.inf
        for first in range(0, points, _BLOCK_ROWS):
            for channel in range(0, width, LANES):
                center, scale, shift = get(offset, 0, channel), get(affine, SCALE, channel), get(affine, SHIFT, channel)
                peak, holder, extreme = get(peaks, 0, channel), get(winner, cloud, channel), get(out, EXTREME, channel)
                gated = gates = total = squares = zero
                for point in range(first, min(first + _BLOCK_ROWS, points)):
                    value = get(values, point, channel) - center
                    normalized = value * scale + shift
                    gate = where(zero < normalized, one, leak)
                    gated, gates = gated + gate * value, gates + gate
                    total, squares = total + value, squares + value * value
                    wins, peak = peak < normalized, max(normalized, peak)
                    holder, extreme = where(wins, splat(np.int32(point)), holder), where(wins, value, extreme)
                put(peaks, 0, channel, peak)
                put(winner, cloud, channel, holder)
                put(out, EXTREME, channel, extreme)
                add(out, GATED, channel, gated)
                add(out, GATES, channel, gates)
                add(out, TOTAL, channel, total)
                add(out, SQUARES, channel, squares)
        for channel in range(0, width, LANES):  # Comparisons drop a NaN, but the total keeps it.
            add(out, EXTREME, channel, zero * get(out, TOTAL, channel))


@kernel
def _spread(
    grad_sums: Array, winner: Array, rows: Array, grad_rows: Array, offset: Array, affine: Array, slope: np.float32
) -> None:
    """Fill `grad_rows` (B, N, C) from `grad_sums` (B, 5, C)."""
    clouds, points, width = rows.shape
    zero, one, leak = splat(np.float32(0)), splat(np.float32(1)), splat(slope)
    for cloud in range(clouds):
        values, grads, out = rows[cloud], grad_sums[cloud], grad_rows[cloud]
        for point in range(points):
            for channel in range(0, width, LANES):
                value = get(values, point, channel) - get(offset, 0, channel)
                gate = where(zero < value * get(affine, SCALE, channel) + get(affine, SHIFT, channel), one, leak)
                won = where(get(winner, cloud, channel) == splat(np.int32(point)), get(grads, EXTREME, channel), zero)
                of_moments = get(grads, TOTAL, channel) + (value + value) * get(grads, SQUARES, channel)
                put(out, point, channel, gate * get(grads, GATED, channel) + of_moments + won)
