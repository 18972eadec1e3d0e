"""The search for exact nearest neighbours in a tree of boxes, on which kNN and normal estimation are built.

It keeps no heap. It guesses a radius, takes the distances to all points of the leaves within it, 32 at a time, and
puts those within it on a shortlist. The nearest are always among them, whatever the guess and the tree's layout.
"""

from typing import Any

import numpy as np
from numba import uintp

from pcprep.kernels.box_tree import build_tree, distance_to_boxes
from pcprep.kernels.intrinsics import (
    LANES,
    append_true_lanes,
    borrowing,
    inlined,
    load,
    load_xyz,
    splat,
    squared_distance,
)
from pcprep.kernels.jit import kernel
from pcprep.kernels.shortlist import append_within, farthest, keep_nearest

_LEAST_REACH = np.float32(1e-30)
_GROWTH = np.float32(2)
_LANE_NUMBERS = np.arange(LANES, dtype=np.int32)


@kernel
def search_tree(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`build_tree`, with NaN, which is near nothing, for the copies that fill up the last leaf."""
    low, high, index = build_tree(points)
    for lane in range((len(points) - 1) % LANES + 1, LANES):
        low[-1, 0, lane] = np.nan
    return low, high, index


@borrowing
def point_at(low: np.ndarray, place: int) -> Any:
    """The coordinates of the tree's point at the place `leaf * LANES + lane`."""
    leaf, lane = uintp(place) // uintp(LANES), uintp(place) % uintp(LANES)
    return low[leaf, 0, lane], low[leaf, 1, lane], low[leaf, 2, lane]


@inlined
def empty_scratch(low: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`found, visits, distances` for a search. Only the pages that a search needs are ever touched."""
    nodes = len(low) + 2 * LANES
    return np.empty(nodes * LANES, np.int32), np.empty(nodes, np.int32), np.empty(nodes * LANES, np.float32)


@borrowing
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
    """List in `found` the places of the `wanted` nearest points and of any that tie with the last, in no order.

    The arguments are those of `list_nearest`. Returns how many were found, and the farthest's squared distance.
    """
    length, reach = list_nearest(low, high, None, point, wanted, reach, found, visits, distances)
    length = keep_nearest(distances, found, length, wanted, wanted, reach)
    return length, farthest(distances, length)


@borrowing
def list_nearest(
    low: np.ndarray,
    high: np.ndarray,
    labels: np.ndarray | None,
    point: Any,
    wanted: int,
    reach: np.float32,
    found: np.ndarray,
    visits: np.ndarray,
    distances: np.ndarray,
) -> tuple[int, np.float32]:
    """Fill the shortlist `distances, found` with all points of a ball about `point` that holds `wanted` or more.

    Args:
        labels: (nodes * LANES,) int32, what to put in `found` for each of the tree's points. By default, its place.
        point: In every lane.
        reach: A guess at the ball's squared radius. A little too much is best.

    Returns:
        The shortlist's length, which is under `wanted` only if distances are NaN, and the squared radius.
    """
    reach = reach if reach > _LEAST_REACH else _LEAST_REACH
    while True:
        first, end = _list_leaves(low, high, point, reach, visits)
        length = 0
        for visit in range(first, end):
            leaf = visits[uintp(visit)]
            row = squared_distance(load_xyz(low, leaf), point)
            names = load(_LANE_NUMBERS, 0) + splat(np.int32(leaf * LANES)) if labels is None else load(labels, leaf)
            length = append_within(distances, found, length, row, names, reach)
        if length >= wanted or reach == np.inf:
            return length, reach
        reach *= _GROWTH


@borrowing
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
