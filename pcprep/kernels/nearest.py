"""Exact nearest neighbours in a tree of boxes, with no heap.

A search guesses a radius, takes the distances to all points of the leaves within it, 32 at a time, and then
finds the k-th smallest by counting. What it finds owes nothing to the guess or to the layout of the tree.
"""

from typing import Any

import numpy as np
from numba import uintp

from pcprep.kernels.box_tree import build_tree, distance_to_boxes
from pcprep.kernels.intrinsics import (
    LANES,
    append_true_lanes,
    count_true_lanes,
    inlined,
    largest,
    load,
    load_xyz,
    smallest,
    splat,
    squared_distance,
    store,
    where,
)

_LEAST_REACH = np.float32(1e-30)
_GROWTH = np.float32(2)


def search_tree(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`build_tree`, with NaN, which is near nothing, for the copies that fill up the last leaf."""
    low, high, index = build_tree(points)
    low[-1, :, (len(points) - 1) % LANES + 1 :] = np.nan
    return low, high, index


@inlined
def empty_scratch(low: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`found, visits, distances` for `find_nearest`. Only the pages that a search needs are ever touched."""
    nodes = len(low) + 2 * LANES
    return np.empty(nodes * LANES, np.int32), np.empty(nodes, np.int32), np.empty((nodes, LANES), np.float32)


@inlined
def find_nearest(
    low: np.ndarray,
    high: np.ndarray,
    point: Any,
    wanted: int,
    reach: np.float32,
    found: np.ndarray,
    visits: np.ndarray,
    distances: np.ndarray,
) -> tuple[int, np.float32]:
    """List in `found`, as `leaf * LANES + lane`, the `wanted` nearest points and any that tie with the last.

    Args:
        point: One of the tree's, in every lane. The tree must hold `wanted` points, at finite distances.
        reach: A guess at the squared distance that takes them in. A little too much is best.

    Returns:
        How many were found, and the squared distance of the farthest.
    """
    reach = max(reach, _LEAST_REACH)
    while True:
        first, end = _list_leaves(low, high, point, reach, visits)
        for row in range(end - first):
            store(distances, row, squared_distance(load_xyz(low, visits[uintp(first + row)]), point))
        within = _count_within(distances, end - first, reach)
        if within >= wanted:
            break
        reach *= _GROWTH
    limit = _select(distances, end - first, wanted, reach, within)
    length = 0
    for row in range(end - first):
        inside = load(distances, row) <= splat(limit)
        length = append_true_lanes(found, length, inside, visits[uintp(first + row)] * LANES)
    return length, limit


@inlined
def _list_leaves(
    low: np.ndarray, high: np.ndarray, point: Any, reach: np.float32, visits: np.ndarray
) -> tuple[int, int]:
    """The span of `visits` that holds the leaves whose boxes are within `reach` (squared) of `point`."""
    visits[0] = 0
    first, end = 0, 1
    while first < end and visits[uintp(first)] < len(high):
        node = visits[uintp(first)]
        gap = distance_to_boxes(point, load_xyz(low, node), load_xyz(high, node))
        end = append_true_lanes(visits, end, gap <= splat(reach), LANES * node + 1)
        first += 1
    while visits[uintp(end - 1)] >= len(low):  # The copies that fill up the last branch.
        end -= 1
    return first, end


@inlined
def _select(distances: np.ndarray, rows: int, rank: int, high: np.float32, up_to_high: int) -> np.float32:
    """The `rank`-th smallest distance, given that `up_to_high` of them, and so enough, are at most `high`.

    On a surface the count grows in step with the squared distance, so interpolating takes about three probes.
    Each moves a bound onto a distance that occurs, so ties cannot stall it.
    """
    low, below_low = np.float32(0), 0
    while up_to_high > rank and low < high:
        probe = low + (high - low) * (np.float32(rank - below_low) / np.float32(up_to_high - below_low))
        probe = probe if probe < high else low
        count = _count_within(distances, rows, probe)
        if count < rank:
            low, below_low = _next_above(distances, rows, probe), count
        else:
            high, up_to_high = (probe if count == rank else _last_within(distances, rows, probe)), count
    return _last_within(distances, rows, high)


@inlined
def _count_within(distances: np.ndarray, rows: int, limit: np.float32) -> int:
    count = 0
    for row in range(rows):
        count += count_true_lanes(load(distances, row) <= splat(limit))
    return count


@inlined
def _last_within(distances: np.ndarray, rows: int, limit: np.float32) -> np.float32:
    last = nothing = splat(np.float32(0))
    for row in range(rows):
        values = load(distances, row)
        last = max(where(values <= splat(limit), values, nothing), last)
    return largest(last)


@inlined
def _next_above(distances: np.ndarray, rows: int, limit: np.float32) -> np.float32:
    following = nothing = splat(np.float32(np.inf))
    for row in range(rows):
        values = load(distances, row)
        following = min(where(splat(limit) < values, values, nothing), following)
    return smallest(following)
