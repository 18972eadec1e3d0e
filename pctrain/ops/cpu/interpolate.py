"""The CPU's kernels for interpolation. They read float32 or bfloat16, and sum in float32."""

import numpy as np
import torch
from torch import Tensor

from pcprep.simd import LANES, kernel, multiply_add, splat
from pctrain.ops import interpolate as declared
from pctrain.ops.cpu.precision import as_array, as_tensor, empty, get, put
from pctrain.ops.cpu.threads import split_on_threads
from pctrain.ops.library import implements

Array = np.ndarray
_SECONDS_A_TERM = 1e-10


@implements(declared.weighted_sum, "cpu")
def _weighted_sum(values: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    if values.dtype not in (torch.float32, torch.bfloat16) or values.shape[1] < LANES:
        return declared.plain_weighted_sum(values, rows, weights)
    terms, indices, factors = map(as_array, (values, rows, weights.float()))
    out, seconds = empty(len(rows), values.shape[1], values.dtype), rows.numel() * values.shape[1] * _SECONDS_A_TERM
    split_on_threads(lambda part: _gather(terms, indices[part], factors[part], out[part]), len(rows), seconds)
    return as_tensor(out)


@implements(declared.weighted_scatter, "cpu")
def _weighted_scatter(values: Tensor, rows: Tensor, weights: Tensor, size: int) -> Tensor:
    sums = values.new_zeros((size, values.shape[1]), dtype=torch.promote_types(values.dtype, torch.float32))
    in_vectors = values.dtype in (torch.float32, torch.bfloat16) and values.shape[1] >= LANES
    scatter, terms = (_scatter_vectors, values) if in_vectors else (_scatter, values.to(sums.dtype))
    scatter(*map(as_array, (terms, rows, weights.to(sums.dtype), sums)))
    return sums.to(values.dtype)


@kernel
def _gather(values: Array, rows: Array, weights: Array, out: Array) -> None:
    width = values.shape[1]
    for query in range(len(rows)):
        for start in range(0, width, LANES):
            channel = min(start, width - LANES)  # The last vector overlaps the one before it.
            total = splat(np.float32(0))
            for slot in range(rows.shape[1]):
                total = multiply_add(splat(weights[query, slot]), get(values, rows[query, slot], channel), total)
            put(out, query, channel, total)


@kernel
def _scatter_vectors(values: Array, rows: Array, weights: Array, sums: Array) -> None:
    last = values.shape[1] - LANES
    for query in range(len(rows)):
        for slot in range(rows.shape[1]):
            row, weight = rows[query, slot], splat(weights[query, slot])
            # The last vector may overlap the one before it, so it is read before that is written.
            end = multiply_add(weight, get(values, query, last), get(sums, row, last))
            for channel in range(0, last, LANES):
                put(sums, row, channel, multiply_add(weight, get(values, query, channel), get(sums, row, channel)))
            put(sums, row, last, end)


@kernel
def _scatter(values: Array, rows: Array, weights: Array, sums: Array) -> None:
    for query in range(len(rows)):
        for slot in range(rows.shape[1]):
            source, target, weight = values[query], sums[rows[query, slot]], weights[query, slot]
            for channel in range(len(target)):
                target[channel] += weight * source[channel]
