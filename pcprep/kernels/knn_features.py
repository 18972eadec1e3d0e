"""kNN among features on the CPU: all products with a few queries at a time, and a selection while those are in cache.

Half a squared distance is `|p|^2 / 2 + |q|^2 / 2 - p.q`. Every pair goes through the same operations, so equal rows
tie exactly, which a BLAS does not promise.
"""

import numpy as np
from numba import uintp

from pcprep.kernels.intrinsics import LANES, borrowing, inlined, largest, load, multiply_add, splat, store
from pcprep.kernels.jit import kernel
from pcprep.kernels.shortlist import append_within, cutoff, keep_nearest, whole_vectors, write_nearest

_QUERIES = 24  # At a time. A multiple of 3.


@kernel
def find_neighbors(clouds: np.ndarray, counts: np.ndarray, queries: np.ndarray, neighbors: np.ndarray) -> None:
    """Fill neighbors (B, S, k) for clouds (B, N, C), counts (B,) and queries (B, S, C)."""
    _, size, width = clouds.shape
    k, room = neighbors.shape[2], size + 3 * LANES
    labels, found, order = np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room, np.int32)
    for point in range(room):
        labels[point] = point
    distances, block = np.empty(room, np.float32), np.zeros((_QUERIES, width + 1), np.float32)
    for cloud in range(len(clouds)):
        planes = _as_planes(clouds[cloud, : counts[cloud]])
        table = np.empty((_QUERIES, len(planes), LANES), np.float32)
        for first in range(0, queries.shape[1], _QUERIES):
            some = queries[cloud, first : first + _QUERIES]
            _fill_table(planes, some, block, table)
            for query in range(len(some)):
                row, length = table[query], 0
                reach = _bound_nearest(row, k, distances)
                for part in range(len(row)):
                    length = append_within(distances, found, length, load(row, part), load(labels, part), reach)
                length = keep_nearest(distances, found, length, k, whole_vectors(k), reach)
                write_nearest(distances, found, length, order, neighbors[cloud, first + query])


@inlined
def _as_planes(points: np.ndarray) -> np.ndarray:
    """(N, C) -> (parts, C + 1, LANES): each channel, and then `|p|^2 / 2`. Padding is NaN, which is near nothing."""
    size, width = points.shape
    planes = np.empty(((size + LANES - 1) // LANES, width + 1, LANES), np.float32)
    for part in range(len(planes)):
        plane, squares = planes[part], splat(np.float32(0))
        for lane in range(LANES):
            point = part * LANES + lane
            for channel in range(width):
                plane[channel, lane] = points[uintp(point), channel] if point < size else np.nan
        for channel in range(width):
            squares = multiply_add(load(plane, channel), load(plane, channel), squares)
        store(plane, width, squares * splat(np.float32(0.5)))
    return planes


@borrowing
def _fill_table(planes: np.ndarray, queries: np.ndarray, block: np.ndarray, table: np.ndarray) -> None:
    """Fill table (_QUERIES, parts, LANES) with half the squared distances. `block` takes `-q`, and then `|q|^2 / 2`."""
    parts, width, zero = len(planes), queries.shape[1], splat(np.float32(0))
    for query in range(len(queries)):
        squares = np.float32(0)
        for channel in range(width):
            block[query, channel] = -queries[query, channel]
            squares += queries[query, channel] * queries[query, channel]
        block[query, width] = squares / 2
    for part in range(parts):
        norms = part * (width + 1) + width
        for query in range(0, len(queries), 3):  # Their sums fill 12 of AVX2's 16 registers.
            i, j, k = uintp(query), uintp(query + 1), uintp(query + 2)
            a = b = c = load(planes, norms)
            for channel in range(width):
                values = load(planes, norms - width + channel)
                a = multiply_add(splat(block[i, channel]), values, a)
                b = multiply_add(splat(block[j, channel]), values, b)
                c = multiply_add(splat(block[k, channel]), values, c)
            store(table, query * parts + part, max(zero, a + splat(block[i, width])))
            store(table, (query + 1) * parts + part, max(zero, b + splat(block[j, width])))
            store(table, (query + 2) * parts + part, max(zero, c + splat(block[k, width])))


@borrowing
def _bound_nearest(row: np.ndarray, k: int, minima: np.ndarray) -> np.float32:
    """A distance that takes in `k` of `row` (parts, LANES), and few more.

    The points are dealt into at least `2 k` groups. Whatever takes in `k` groups' nearest takes in `k` points.
    """
    vectors, high = min((2 * k + LANES - 1) // LANES, len(row)), splat(np.float32(0))
    for vector in range(vectors):
        least = splat(np.float32(np.inf))
        for part in range(vector, len(row), vectors):
            least = min(load(row, part), least)
        store(minima, vector, least)
        high = max(least, high)
    return cutoff(minima, vectors, k, k + k // 4, largest(high), vectors * LANES)
