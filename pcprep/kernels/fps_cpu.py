"""Exact farthest point sampling on the CPU, which visits only the boxes that a pick can change."""

import numpy as np
from numba import uintp

from pcprep.kernels.box_tree import build_tree, list_within_reach, uniform_reach
from pcprep.kernels.intrinsics import (
    LANES,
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
    # For a point, the squared distance to the nearest pick. For a node, that of its farthest point, whose
    # index is kept in `index`. A pick changes nothing in a box that is farther from it than that.
    distance = uniform_reach(low, high, np.float32(np.inf))
    visits = np.empty(len(low) + LANES, np.int32)

    picks[0] = start
    for done in range(1, len(picks)):
        pick = splat_xyz(points, uintp(picks[done - 1]))
        branches, listed = list_within_reach(low, high, distance, pick, visits)
        # Backwards, so that children are brought up to date before their parents, and the root last.
        for visit in range(listed - 1, -1, -1):
            node = visits[uintp(visit)]
            distances = load(distance, node)
            if visit >= branches:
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
def _pick_in_index_order(picks: np.ndarray, done: int, count: int) -> None:
    """Finish `picks` once every point coincides with a pick, so that all that is left is a tie."""
    taken = np.zeros(count, np.int32)
    for earlier in range(done):
        taken[picks[earlier]] = 1
    for point in range(count):
        if done < len(picks) and not taken[point]:
            picks[done] = point
            done += 1
