"""Sparse convolution on the CPU: rows are multiplied where they lie, and never gathered or scattered.

A `table` is (27, outputs) int32: the input row that each tap feeds to each output, or the number of inputs
where there is none. Widths are multiples of LANES.
"""

from functools import reduce
from itertools import pairwise

import numpy as np
import torch
from numba import uintp
from torch import Tensor

from pcprep.simd import LANES, inlined, kernel, load, multiply_add, splat, store
from pctrain.ops.cpu.precision import as_array
from pctrain.ops.cpu.threads import map_on_threads

Array = np.ndarray

_TILE = 192  # Outputs that go through all taps together. Their rows and their neighbors' stay in cache.
_ROWS = 3  # Sums that advance together. With AVX2 they fill twelve of the sixteen registers.


def find_taps(keys: Tensor, centers: Tensor, steps: list[int]) -> Tensor:
    """The table of the three consecutive keys from each `center + step`. `keys` and `centers` are sorted."""
    table = np.empty((len(steps), 3, len(centers)), np.int32)
    list(
        map_on_threads(
            lambda line: _match_keys(keys.numpy(), centers.numpy(), steps[line], table[line]), range(len(steps))
        )
    )
    return torch.from_numpy(table).flatten(0, 1)


def convolve(features: Tensor, weight: Tensor, table: Tensor) -> Tensor:
    """(inputs, channels) and (27, channels, width) -> (outputs, width)."""
    result = features.new_empty(table.shape[1], weight.shape[2])
    strips = weight.unflatten(2, (-1, LANES)).transpose(1, 2)  # (27, width / LANES, channels, LANES)
    arrays = as_array(features), as_array(strips), as_array(table), as_array(result)
    list(map_on_threads(lambda span: _convolve(*arrays, *span), _spans(len(result))))
    return result


def correlate(features: Tensor, grad: Tensor, table: Tensor) -> Tensor:
    """(inputs, channels) and (outputs, width) -> (27, channels, width), the gradient of the weights."""
    arrays = as_array(features), as_array(grad), as_array(table)
    strips = reduce(np.add, map_on_threads(lambda span: _correlate(*arrays, *span), _spans(len(grad))))
    return torch.from_numpy(strips).transpose(1, 2).flatten(2)


def _spans(outputs: int) -> list[tuple[int, int]]:
    threads = min(torch.get_num_threads(), outputs // _TILE + 1)
    return list(pairwise(outputs * thread // threads for thread in range(threads + 1)))


@kernel
def _match_keys(keys: Array, centers: Array, step: int, lines: Array) -> None:
    """Fill three lines of a table, by one merge of the two sorted arrays."""
    count, place = len(keys), 0
    for output in range(len(centers)):
        first = centers[output] + step
        while place < count and keys[uintp(place)] < first:
            place += 1
        row = place
        for tap in range(3):
            is_found = (row < count) & (keys[uintp(min(row, count - 1))] == first + tap)
            lines[tap, output] = row if is_found else count
            row += is_found


@kernel
def _convolve(features: Array, strips: Array, table: Array, result: Array, start: int, stop: int) -> None:
    taps, blocks, channels, _ = strips.shape
    sources, targets = np.empty(_TILE + 1, np.uint32), np.empty(_TILE + 1, np.uint32)
    for tile in range(start, stop, _TILE):
        end = min(tile + _TILE, stop)
        for row in range(tile * blocks, end * blocks):
            store(result, row, splat(np.float32(0)))
        for tap in range(taps):
            pairs = _list_pairs(table[tap], tile, end, len(features), sources, targets)
            for block in range(blocks):
                for pair in range(0, pairs, _ROWS):
                    i, j, k = _three_from(pair, pairs)
                    x, y, z = sources[i], sources[j], sources[k]
                    rows = targets[i] * blocks + block, targets[j] * blocks + block, targets[k] * blocks + block
                    a, b, c = load(result, rows[0]), load(result, rows[1]), load(result, rows[2])
                    for channel in range(channels):
                        weights = load(strips, (tap * blocks + block) * channels + channel)
                        a = multiply_add(splat(features[x, channel]), weights, a)
                        b = multiply_add(splat(features[y, channel]), weights, b)
                        c = multiply_add(splat(features[z, channel]), weights, c)
                    _store_three(result, rows, (a, b, c))


@kernel
def _correlate(features: Array, grad: Array, table: Array, start: int, stop: int) -> Array:
    taps, blocks, channels = len(table), grad.shape[1] // LANES, features.shape[1]
    strips = np.zeros((taps, blocks, channels, LANES), np.float32)
    sources, targets = np.empty(_TILE + 1, np.uint32), np.empty(_TILE + 1, np.uint32)
    for tile in range(start, stop, _TILE):
        for tap in range(taps):
            pairs = _list_pairs(table[tap], tile, min(tile + _TILE, stop), len(features), sources, targets)
            for block in range(blocks):
                first = (tap * blocks + block) * channels
                for channel in range(0, channels, _ROWS):
                    i, j, k = _three_from(channel, channels)
                    rows = first + np.intp(i), first + np.intp(j), first + np.intp(k)
                    a, b, c = load(strips, rows[0]), load(strips, rows[1]), load(strips, rows[2])
                    for pair in range(pairs):
                        source, arriving = sources[pair], load(grad, targets[pair] * blocks + block)
                        a = multiply_add(splat(features[source, i]), arriving, a)
                        b = multiply_add(splat(features[source, j]), arriving, b)
                        c = multiply_add(splat(features[source, k]), arriving, c)
                    _store_three(strips, rows, (a, b, c))
    return strips


@inlined
def _list_pairs(line: Array, start: int, stop: int, absent: int, sources: Array, targets: Array) -> int:
    """List one tap's input and output rows, and return their count. Absent ones are overwritten, to save a branch."""
    pairs = 0
    for output in range(start, stop):
        source = line[uintp(output)]
        sources[uintp(pairs)], targets[uintp(pairs)] = source, output
        pairs += source != absent
    return pairs


@inlined
def _three_from(first: int, count: int) -> tuple:
    """Three indices from `first` on, clamped below `count`. A repeated one only computes and stores a sum twice."""
    return uintp(first), uintp(min(first + 1, count - 1)), uintp(min(first + 2, count - 1))


@inlined
def _store_three(array: Array, rows: tuple[int, int, int], sums: tuple) -> None:
    store(array, rows[0], sums[0])
    store(array, rows[1], sums[1])
    store(array, rows[2], sums[2])
