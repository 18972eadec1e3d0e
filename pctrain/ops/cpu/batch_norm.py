"""The CPU's kernels for `rectified_norm`. In each direction, one pass sums over the rows and a second writes them.

Each block of rows has float32 sums of its own, which are then added in float64. So the result is the same on any
number of threads.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from pcprep.simd import LANES, inlined, kernel, multiply_add, splat, where
from pctrain.ops import batch_norm as declared
from pctrain.ops.cpu.kernels import add
from pctrain.ops.cpu.precision import as_array, as_tensor, empty, get, put
from pctrain.ops.cpu.threads import split_on_threads
from pctrain.ops.library import implements

Array = np.ndarray
MEAN, SCALE, BIAS, LEAK = range(4)  # The rows of a `norm` array.
_BLOCK_ROWS = 256
_SAMPLE_ROWS = 64
_SECONDS_A_VALUE = 2e-10


@implements(declared.rectified_norm, "cpu")
def _rectified_norm(rows: Tensor, weight: Tensor, bias: Tensor, eps: float, slope: float) -> tuple[Tensor, Tensor]:
    values, out = as_array(rows), empty(len(rows), rows.shape[1], rows.dtype)
    # Lowered by a rough mean, the rows' squares keep a small variance beside a large mean.
    offset = as_array(rows[:: len(rows) // _SAMPLE_ROWS | 1].float().mean(0, keepdim=True))
    mean, mean_square = _sum_blocks(_moments, [values], offset) / len(rows)
    statistics = np.array([offset[0] + mean, np.maximum(mean_square - mean * mean, 0)], np.float32)
    norm = _norm_array(statistics, weight, bias, eps, slope)
    split_on_threads(lambda part: _activate(values[part], out[part], norm), len(rows), out.size * _SECONDS_A_VALUE)
    return as_tensor(out), as_tensor(statistics)


@implements(declared.rectified_norm_backward, "cpu")
def _rectified_norm_backward(
    grad: Tensor, statistics: Tensor, rows: Tensor, weight: Tensor, bias: Tensor, eps: float, slope: float
) -> tuple[Tensor, Tensor, Tensor]:
    grads, values, out = as_array(grad), as_array(rows), empty(len(rows), rows.shape[1], rows.dtype)
    norm, variance = _norm_array(as_array(statistics), weight, bias, eps, slope), as_array(statistics)[1] + eps
    grad_bias, grad_scale = _sum_blocks(_gradient_sums, [grads, values], norm)
    # What reaches a row through the mean and the variance is a line in that row: its intercept and its slope.
    line = (-norm[SCALE] / len(rows) * np.array([grad_bias, grad_scale / variance])).astype(np.float32)
    seconds = out.size * _SECONDS_A_VALUE
    split_on_threads(lambda part: _spread(grads[part], values[part], out[part], norm, line), len(rows), seconds)
    return as_tensor(out), as_tensor(grad_scale / np.sqrt(variance)).float(), as_tensor(grad_bias).float()


def _norm_array(statistics: Array, weight: Tensor, bias: Tensor, eps: float, slope: float) -> Array:
    mean, variance = statistics
    scale = as_array(weight) / np.sqrt(variance + eps)
    return np.array([mean, scale, as_array(bias), np.full_like(mean, slope)], np.float32)


def _sum_blocks(summing: Callable[..., None], arrays: list[Array], constants: Array) -> Array:
    """Return the (2, C) float64 total of what a kernel sums for each block of the arrays' rows."""
    count, width = arrays[0].shape
    sums = np.zeros((-(-count // _BLOCK_ROWS), 2, width), np.float32)

    def work(blocks: slice) -> None:
        rows = slice(blocks.start * _BLOCK_ROWS, blocks.stop * _BLOCK_ROWS)
        summing(*(array[rows] for array in arrays), constants, sums[blocks])

    split_on_threads(work, len(sums), count * width * _SECONDS_A_VALUE)
    return sums.sum(0, np.float64)


@inlined
def _normalize(rows: Array, row: int, channel: int, norm: Array) -> tuple[Any, Any, Any]:
    """Return a vector less its mean, its value after batch norm, and the factor that the ReLU gives it."""
    centered = get(rows, row, channel) - get(norm, MEAN, channel)
    normalized = multiply_add(centered, get(norm, SCALE, channel), get(norm, BIAS, channel))
    gate = where(splat(np.float32(0)) < normalized, splat(np.float32(1)), get(norm, LEAK, channel))
    return centered, normalized, gate


@kernel
def _moments(rows: Array, offset: Array, sums: Array) -> None:
    for block in range(len(sums)):
        totals = sums[block]
        for row in range(block * _BLOCK_ROWS, min((block + 1) * _BLOCK_ROWS, len(rows))):
            for channel in range(0, rows.shape[1], LANES):
                value = get(rows, row, channel) - get(offset, 0, channel)
                add(totals, 0, channel, value)
                add(totals, 1, channel, value * value)


@kernel
def _activate(rows: Array, out: Array, norm: Array) -> None:
    for row in range(len(rows)):
        for channel in range(0, rows.shape[1], LANES):
            _, normalized, gate = _normalize(rows, row, channel, norm)
            put(out, row, channel, gate * normalized)


@kernel
def _gradient_sums(grad: Array, rows: Array, norm: Array, sums: Array) -> None:
    for block in range(len(sums)):
        totals = sums[block]
        for row in range(block * _BLOCK_ROWS, min((block + 1) * _BLOCK_ROWS, len(rows))):
            for channel in range(0, rows.shape[1], LANES):
                centered, _, gate = _normalize(rows, row, channel, norm)
                passed = gate * get(grad, row, channel)
                add(totals, 0, channel, passed)
                add(totals, 1, channel, passed * centered)


@kernel
def _spread(grad: Array, rows: Array, out: Array, norm: Array, line: Array) -> None:
    for row in range(len(rows)):
        for channel in range(0, rows.shape[1], LANES):
            centered, _, gate = _normalize(rows, row, channel, norm)
            of_statistics = multiply_add(centered, get(line, 1, channel), get(line, 0, channel))
            passed = gate * get(grad, row, channel)
            put(out, row, channel, multiply_add(passed, get(norm, SCALE, channel), of_statistics))
