"""A shortlist of neighbours: cutting it down to the nearest, and sorting them, with few branches.

A shortlist is two flat arrays, of squared float32 `distances` and of int32 labels (`found`), and a `length`. Both
need room for `LANES` more, as they are read and written in whole vectors.
"""

from typing import Any

import numpy as np
from numba import uintp

from pcprep.kernels.intrinsics import (
    LANES,
    borrowing,
    count_true_lanes,
    largest,
    load,
    smallest,
    splat,
    store,
    store_from,
    store_true_lanes,
    where,
)

_MOST_RANKED = 16 * LANES  # Ranking takes quadratic time, so a longer list is sorted.


@borrowing
def append_within(
    distances: np.ndarray, found: np.ndarray, length: int, row: Any, labels: Any, limit: np.float32
) -> int:
    """Append the lanes of the vectors `row` and `labels` where `row <= limit`, and return the new length."""
    inside = row <= splat(limit)
    store_true_lanes(distances, length, inside, row)
    store_true_lanes(found, length, inside, labels)
    return length + count_true_lanes(inside)


@borrowing
def whole_vectors(k: int) -> int:
    """The length that a shortlist for `k` neighbours is cut to: a little more than `k`, in whole vectors."""
    return (k + k // 8 + LANES - 1) // LANES * LANES


@borrowing
def keep_nearest(
    distances: np.ndarray, found: np.ndarray, length: int, least: int, most: int, reach: np.float32
) -> int:
    """Keep from `least` to `most` of the nearest, and any that tie with the last. Returns the new length.

    No distance may exceed `reach`.
    """
    if length <= most:
        return length
    rows = _close_rows(distances, length)
    limit = cutoff(distances, rows, least, most, reach, length)
    length = 0
    for row in range(rows):
        length = append_within(distances, found, length, load(distances, row), load(found, row), limit)
    return length


@borrowing
def farthest(distances: np.ndarray, length: int) -> np.float32:
    return _last_within(distances, _close_rows(distances, length), np.float32(np.inf))


@borrowing
def write_nearest(
    distances: np.ndarray, found: np.ndarray, length: int, order: np.ndarray, nearest: np.ndarray
) -> np.float32:
    """Fill `nearest` with labels by distance and then by label, and pad it with the first. Returns the last distance.

    `order` is int32 scratch of the shortlist's size.
    """
    if length == 0:
        distances[0], found[0], length = 0, 0, 1
    if length <= _MOST_RANKED:
        order_by_rank(distances.view(np.int32), found, length, order)  # Non-negative floats order like their bits.
    else:
        _order_by_sorting(distances, found, length, order)
    taken = min(length, len(nearest))
    for slot in range(taken):
        nearest[slot] = found[uintp(order[slot])]
    for slot in range(taken, len(nearest)):
        nearest[slot] = nearest[0]
    return distances[uintp(order[uintp(taken - 1)])]


@borrowing
def order_by_rank(keys: np.ndarray, found: np.ndarray, length: int, order: np.ndarray) -> None:
    """Fill `order` with the entries by their int32 keys, and then by their distinct labels. It needs a spare vector.

    An entry's place is the number of entries that come before it, which a vector counts for 32 at once. For integers,
    `a < b or (a == b and tie)` is `a < b + tie`.
    """
    zero, one = splat(np.int32(0)), splat(np.int32(1))
    spare = (length + LANES - 1) // LANES  # A row of `order` that is past its end.
    for row in range(spare):
        these, labels, ranks = load(keys, row), load(found, row), zero
        for other in range(length):
            bound = these + where(splat(found[other]) < labels, one, zero)
            ranks = ranks + where(splat(keys[other]) < bound, one, zero)
        store(order, spare, ranks)
        for lane in range(min(LANES, length - row * LANES)):
            order[uintp(order[uintp(spare * LANES + lane)])] = row * LANES + lane


@borrowing
def _order_by_sorting(distances: np.ndarray, found: np.ndarray, length: int, order: np.ndarray) -> None:
    """Shell's sort, since numba takes seconds to compile NumPy's."""
    for entry in range(length):
        order[entry] = entry
    gap = length
    while gap > 1:
        gap = max(gap * 5 // 11, 1) | 1
        for end in range(gap, length):
            entry, place = order[end], end
            while place >= gap and _precedes(distances, found, entry, order[place - gap]):
                order[place] = order[place - gap]
                place -= gap
            order[place] = entry


@borrowing
def _precedes(distances: np.ndarray, found: np.ndarray, a: int, b: int) -> bool:
    return distances[a] < distances[b] or (distances[a] == distances[b] and found[a] < found[b])


@borrowing
def _close_rows(distances: np.ndarray, length: int) -> int:
    """Fill up the last vector with NaN, which is within no limit, and return the number of vectors."""
    store_from(distances, length, splat(np.float32(np.nan)))
    return (length + LANES - 1) // LANES


@borrowing
def cutoff(distances: np.ndarray, rows: int, least: int, most: int, high: np.float32, up_to_high: int) -> np.float32:
    """A limit that takes in from `least` to `most` of the distances in `rows` vectors, or more only by ties.

    `up_to_high` of them, and so enough, are at most `high`. On a surface the count grows in step with the squared
    distance, so interpolating takes few probes. Each moves a bound onto a real distance, so ties cannot stall it.
    """
    low, below_low, aim = np.float32(0), 0, (least + most) // 2
    while up_to_high > most and low < high:
        probe = low + (high - low) * (np.float32(aim - below_low) / np.float32(up_to_high - below_low))
        probe = probe if probe < high else low
        count = _count_within(distances, rows, probe)
        if count < least:
            low, below_low = _next_above(distances, rows, probe), count
        else:
            high, up_to_high = (probe if count <= most else _last_within(distances, rows, probe)), count
    return high


@borrowing
def _count_within(distances: np.ndarray, rows: int, limit: np.float32) -> int:
    count = 0
    for row in range(rows):
        count += count_true_lanes(load(distances, row) <= splat(limit))
    return count


@borrowing
def _last_within(distances: np.ndarray, rows: int, limit: np.float32) -> np.float32:
    last = nothing = splat(np.float32(0))
    for row in range(rows):
        values = load(distances, row)
        last = max(where(values <= splat(limit), values, nothing), last)
    return largest(last)


@borrowing
def _next_above(distances: np.ndarray, rows: int, limit: np.float32) -> np.float32:
    following = nothing = splat(np.float32(np.inf))
    for row in range(rows):
        values = load(distances, row)
        following = min(where(splat(limit) < values, values, nothing), following)
    return smallest(following)
