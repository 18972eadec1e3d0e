"""Ball query on the CPU: a vector scan in index order, which stops when the ball is full.

In a large cloud, a ball that is slow to fill asks a tree of boxes which rows of points are worth scanning.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import uintp

from pcprep.kernels.box_tree import build_tree, list_within_reach, uniform_reach
from pcprep.kernels.intrinsics import (
    LANES,
    append_true_lanes,
    inlined,
    load,
    load_xyz,
    smallest,
    splat,
    splat_xyz,
    squared_distance,
)
from pcprep.kernels.jit import kernel


def choose_kernel(size: int, balls: int, nsample: int) -> Callable[..., None]:
    """A kernel that fills neighbors (B, S, nsample) for clouds (B, N, 3), counts, centers (B, S, 3) and radius**2.

    Building the tree costs about as much as a hundred whole scans.
    """
    return search_clouds if balls >= 128 and size >= 256 * nsample else scan_clouds


@kernel
def scan_clouds(
    clouds: np.ndarray, counts: np.ndarray, centers: np.ndarray, neighbors: np.ndarray, limit: np.float32
) -> None:
    nsample = neighbors.shape[2]
    found = np.empty(nsample + 2 * LANES, np.int32)
    for cloud in range(len(clouds)):
        rows = _as_rows(clouds[cloud, : counts[cloud]])
        for ball in range(centers.shape[1]):
            center = splat_xyz(centers[cloud], ball)
            length = _scan(rows, range(len(rows)), center, limit, found, nsample)
            _pad(neighbors[cloud, ball], found, length, rows, center)


@kernel
def search_clouds(
    clouds: np.ndarray, counts: np.ndarray, centers: np.ndarray, neighbors: np.ndarray, limit: np.float32
) -> None:
    nsample = neighbors.shape[2]
    found = np.empty(nsample + 2 * LANES, np.int32)
    for cloud in range(len(clouds)):
        rows = _as_rows(clouds[cloud, : counts[cloud]])
        low, high, index = build_tree(clouds[cloud, : counts[cloud]])
        reach = uniform_reach(low, high, limit)
        scratch = np.empty(len(low) + 2 * LANES, np.int32)
        marks = np.zeros(len(rows) + LANES, np.int8)
        # A ball of h points costs the scan count * nsample / h, and the tree h. Give up where these meet.
        patience = min(int(math.sqrt(counts[cloud] * nsample)) // LANES, len(rows))
        for ball in range(centers.shape[1]):
            center = splat_xyz(centers[cloud], ball)
            length = _scan(rows, range(patience), center, limit, found, nsample)
            if length < nsample:
                branches, listed = list_within_reach(low, high, reach, center, scratch)
                for leaf in scratch[branches:listed]:
                    inside = squared_distance(load_xyz(low, leaf), center) <= splat(limit)
                    for hit in range(append_true_lanes(found, 0, inside, leaf * LANES)):
                        marks[uintp(index[uintp(found[hit])] // LANES)] = 1
                length = _scan(rows, _take_marked(marks, scratch), center, limit, found, nsample)
            _pad(neighbors[cloud, ball], found, length, rows, center)


@inlined
def _as_rows(points: np.ndarray) -> np.ndarray:
    """(N, 3) -> (rows, 3, LANES), padded with NaN, which is in no ball."""
    rows = np.empty(((len(points) + LANES - 1) // LANES, 3, LANES), np.float32)
    for point in range(len(rows) * LANES):
        for axis in range(3):
            rows[point // LANES, axis, point % LANES] = points[point, axis] if point < len(points) else np.nan
    return rows


@inlined
def _scan(rows: np.ndarray, chosen: Any, center: Any, limit: np.float32, found: np.ndarray, enough: int) -> int:
    """List in `found` the ball's points in the `chosen` rows, until there are `enough`. Returns how many."""
    length = 0
    for row in chosen:
        inside = squared_distance(load_xyz(rows, row), center) <= splat(limit)
        length = append_true_lanes(found, length, inside, row * LANES)
        if length >= enough:
            break
    return length


@inlined
def _take_marked(marks: np.ndarray, scratch: np.ndarray) -> np.ndarray:
    """The places of the marks, in order, as a view of `scratch`. The marks are cleared."""
    length = 0
    for row in range(len(marks) // LANES):
        length = append_true_lanes(scratch, length, splat(np.int8(0)) < load(marks, row), row * LANES)
    for place in scratch[:length]:
        marks[place] = 0
    return scratch[:length]


@inlined
def _pad(ball: np.ndarray, found: np.ndarray, length: int, rows: np.ndarray, center: Any) -> None:
    """Fill `ball` with `found[:length]`, and then with the first of those, or else with the nearest point."""
    first = found[0] if length else _nearest(rows, center, found)
    for slot in range(len(ball)):
        ball[slot] = found[slot] if slot < length else first


@inlined
def _nearest(rows: np.ndarray, center: Any, scratch: np.ndarray) -> int:
    """The lowest index among the points that are nearest to `center`."""
    distances = splat(np.float32(np.inf))
    for row in range(len(rows)):
        distances = min(squared_distance(load_xyz(rows, row), center), distances)
    return scratch[0] if _scan(rows, range(len(rows)), center, smallest(distances), scratch, 1) else 0
