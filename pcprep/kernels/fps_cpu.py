"""Exact farthest point sampling on the CPU, which visits only the boxes that a pick can change."""

from typing import Any

import numpy as np
from numba import uintp

from pcprep.kernels.box_tree import build_tree
from pcprep.kernels.intrinsics import (
    LANES,
    append_true_lanes,
    inlined,
    largest,
    load,
    load_xyz,
    smallest,
    splat,
    splat_xyz,
    squared_distance,
    store,
    where,
)
from pcprep.kernels.jit import kernel

_NO_POINT = np.int32(np.iinfo(np.int32).max)


@kernel
def sample_clouds(clouds: np.ndarray, counts: np.ndarray, picks: np.ndarray, start: int) -> None:
    """Write the first `min(counts[b], npoint)` of `picks[b]`, for clouds (B, N, 3) and picks (B, npoint)."""
    for cloud in range(len(clouds)):
        count = counts[cloud]
        _sample_cloud(clouds[cloud, :count], picks[cloud, :count], start)


@inlined
def _sample_cloud(points: np.ndarray, picks: np.ndarray, start: int) -> None:
    low, high, index = build_tree(points)
    nodes, branches = len(low), len(high)
    # For a point, the squared distance to the nearest pick. For a node, that of its farthest point, whose
    # index is kept in `index`. Places with no node behind them stay at zero, and so are never visited.
    distance = np.empty(nodes * LANES, np.float32)
    for place in range(len(distance)):
        distance[place] = 0 if nodes - 1 <= place < branches * LANES else np.inf
    visits = np.zeros(nodes + LANES, np.int32)

    picks[0] = start
    for done in range(1, len(picks)):
        pick = splat_xyz(points, uintp(picks[done - 1]))

        # Down from the root, breadth first, which lists every branch before any leaf.
        opened, listed = 0, 1
        while opened < listed and visits[opened] < branches:
            node = visits[opened]
            gap = _distance_to_boxes(pick, load_xyz(low, node), load_xyz(high, node))
            listed = append_true_lanes(visits, listed, gap < load(distance, node), LANES * node + 1)
            opened += 1

        # And back up, children before their parents.
        for visit in range(listed - 1, -1, -1):
            node = visits[uintp(visit)]
            distances = load(distance, node)
            if visit >= opened:
                distances = min(squared_distance(load_xyz(low, node), pick), distances)
                store(distance, node, distances)
            farthest = largest(distances)
            winner = smallest(where(distances == splat(farthest), load(index, node), splat(_NO_POINT)))
            if visit:
                distance[uintp(node - 1)], index[uintp(node - 1)] = farthest, winner

        if farthest == 0:
            _pick_in_index_order(picks, done, len(points))
            return
        picks[done] = winner


@inlined
def _distance_to_boxes(point: Any, low: Any, high: Any) -> Any:
    """To each box's nearest spot. Rounding is monotone, so no point in a box comes out nearer than this."""
    x = min(max(point[0], low[0]), high[0])
    y = min(max(point[1], low[1]), high[1])
    z = min(max(point[2], low[2]), high[2])
    return squared_distance((x, y, z), point)


@inlined
def _pick_in_index_order(picks: np.ndarray, done: int, count: int) -> None:
    """Finish `picks` once every point coincides with a pick, so that all that is left is a tie."""
    taken = np.zeros(count, np.int32)
    for earlier in range(done):
        taken[picks[earlier]] = 1
    for point in range(count):
        if done < len(picks) and not taken[point]:
            picks[done] = point
            done += 1
