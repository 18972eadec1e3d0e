"""Exact farthest point sampling on the CPU, in rounds of many picks.

One pick at a time, a CPU mostly waits: each step needs the last one's result. But distances only fall, so while any of
the few dozen farthest points keeps its distance, the next pick is among them. A round therefore

1. shortlists the farthest points, in order;
2. picks down that list, passing over those that a pick has come nearer to;
3. brings the cloud's distances up to date, for all those picks at once, in only the boxes that they can change.

`distance` has an entry for each child of each node of the box tree. For a point, it is the squared distance to the
nearest pick. For a box, it is that of its farthest point. It holds the floats' bits as int32, which order as the floats
do. LLVM would make a float minimum and its store into a masked store, which the next load has to wait for.

A counter goes through `np.intp` where numba would otherwise compile its callees once more, for its literal value.
"""

from typing import Any

import numpy as np
from numba import uintp

from pcprep.kernels.box_tree import build_tree, distance_to_boxes, empty_lines
from pcprep.kernels.intrinsics import (
    LANES,
    append_true_lanes,
    borrowing,
    count_true_lanes,
    float_bits,
    inlined,
    largest,
    load,
    load_xyz,
    splat,
    splat_xyz,
    squared_distance,
    store,
    store_from,
    store_true_lanes,
    where,
)
from pcprep.kernels.jit import kernel
from pcprep.kernels.shortlist import order_by_rank

_USUAL_LENGTH = 40  # Of a shortlist. Longer ones make fewer rounds, but ranking takes quadratic time.
_LONGEST = 4 * LANES
_ROOM = _LONGEST + 2 * LANES
_QUEUED_LEAVES = 1024
_NO_POINT = np.int32(np.iinfo(np.int32).max)
_INFINITE, _NEGATIVE = np.array([np.inf, -1], np.float32).view(np.int32)
_LANE_NUMBERS = np.arange(LANES, dtype=np.int32)


@kernel
def sample_clouds(clouds: np.ndarray, counts: np.ndarray, orders: np.ndarray, start: int) -> None:
    """Write the first `min(counts[b], npoint)` of `orders[b]`, for clouds (B, N, 3) and orders (B, npoint)."""
    scratch, leaves = np.empty((6, _ROOM), np.int32), np.empty((2, _QUEUED_LEAVES + LANES), np.int32)
    shortlist, now, rows = scratch[4], scratch[5], np.empty((_ROOM // LANES, 3, LANES), np.float32)
    for cloud in range(len(clouds)):
        points, picks = clouds[cloud, : counts[cloud]], orders[cloud, : counts[cloud]]
        low, high, index = build_tree(points)
        distance, nodes = _before_any_pick(len(low), len(high), len(points)), np.empty(len(low) + LANES, np.int32)
        branches = np.empty((2, _ROOM * len(high) + LANES), np.int32)

        picks[0], applied, done = start, 0, int(np.intp(1))
        depth = (1 << 28) / len(points)  # How far below the farthest point a shortlist reaches, in float32 steps.
        while done < len(picks):
            _apply_picks(points, picks[applied:done], low, high, distance, branches, leaves)
            farthest = largest(load(distance, 0))
            if farthest <= 0:
                _pick_in_index_order(picks, done, len(points))
                break
            least = np.int32(max(farthest - int(depth), 1))
            length = _list_farthest(distance, index, len(high), least, nodes, shortlist, scratch)
            applied, done = done, _pick_from(points, distance, index, shortlist[:length], rows, now, picks, done)
            aim = min(2 + done // 2, _USUAL_LENGTH)  # At first the farthest points lie together, so few can be picked.
            depth = min(max(depth * 3 * aim / (2 * aim + length), 1.0), 2.0**24)


@inlined
def _before_any_pick(nodes: int, branches: int, count: int) -> np.ndarray:
    """Return `distance`: infinite, but negative for the copies that fill up the last branch and the last leaf."""
    distance = empty_lines(nodes * LANES, np.int32)
    for place in range(len(distance)):
        is_copy = nodes - 1 <= place < branches * LANES or place >= branches * LANES + count
        distance[place] = _NEGATIVE if is_copy else _INFINITE
    return distance


@borrowing
def _list_farthest(
    distance: np.ndarray,
    index: np.ndarray,
    branches: int,
    least: np.int32,
    nodes: np.ndarray,
    shortlist: np.ndarray,
    scratch: np.ndarray,
) -> int:
    """Fill `shortlist` with the places of the points whose `distance` is at least `least`, and return its length.

    It is in the order of picking: the farthest first, and then the lowest index. Where there are too many, as with
    ties on a lattice, only the first in that order are kept.
    """
    found, keys, labels, order = scratch[0], scratch[1], scratch[2], scratch[3]
    nodes[0], visited, listed, length, tie_limit = 0, 0, int(np.intp(1)), int(np.intp(0)), _NO_POINT
    while True:
        while visited < listed and length <= _LONGEST:
            node, visited = nodes[uintp(visited)], visited + 1
            needed = where(load(index, node) < splat(tie_limit), splat(least), splat(np.int32(least + 1)))
            if node < branches:
                listed = append_true_lanes(nodes, listed, needed <= load(distance, node), LANES * node + 1)
            else:
                length = append_true_lanes(found, length, needed <= load(distance, node), LANES * node)
        for entry in range(length):
            keys[entry], labels[entry] = -distance[uintp(found[entry])], index[uintp(found[entry])]
        order_by_rank(keys, labels, length, order)
        for entry in range(length):
            shortlist[entry] = found[uintp(order[entry])]
        if visited == listed:
            return length
        length = int(np.intp(_LONGEST - LANES))
        least, tie_limit = distance[shortlist[length]], index[shortlist[length]]
        for entry in range(length):
            found[entry] = shortlist[entry]


@borrowing
def _pick_from(
    points: np.ndarray,
    distance: np.ndarray,
    index: np.ndarray,
    shortlist: np.ndarray,
    rows: np.ndarray,
    now: np.ndarray,
    picks: np.ndarray,
    done: int,
) -> int:
    """Add to `picks[:done]` from the shortlist, as long as it is sure to hold the next pick. Returns their number.

    `rows` and `now` are scratch, for the listed points and for their distances with these picks counted.
    """
    for entry in range(len(shortlist)):
        place = uintp(shortlist[entry])
        now[entry] = distance[place]
        for axis in range(3):
            rows[uintp(entry // LANES), axis, uintp(entry % LANES)] = points[uintp(index[place]), axis]
    fallen = np.int32(-1)  # The most that a point which was passed over has left. It may come before later ones.
    for entry in range(len(shortlist)):
        place = uintp(shortlist[entry])
        if now[entry] < distance[place]:
            fallen = max(fallen, now[entry])
            continue
        if now[entry] <= fallen or done == len(picks):
            break
        picks[uintp(done)], done = index[place], done + 1
        pick = splat_xyz(points, uintp(index[place]))
        for row in range((len(shortlist) + LANES - 1) // LANES):
            store(now, row, min(float_bits(squared_distance(load_xyz(rows, row), pick)), load(now, row)))
    return done


@borrowing
def _apply_picks(
    points: np.ndarray,
    picks: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    distance: np.ndarray,
    branches: np.ndarray,
    leaves: np.ndarray,
) -> None:
    """Bring `distance` up to date. A pick changes nothing in a box that is farther from it than the box's `distance`.

    `branches` and `leaves` are queues of visits, which do not wait for each other.
    """
    roots, lanes = branches if len(high) else leaves, load(_LANE_NUMBERS, 0)
    for place in range(len(picks)):
        roots[0, place], roots[1, place] = 0, picks[place]
    visited, listed, queued = (0, len(picks), 0) if len(high) else (0, 0, len(picks))
    while visited < listed or queued:
        while visited < listed and queued <= _QUEUED_LEAVES:
            node, pick, visited = branches[0, uintp(visited)], branches[1, uintp(visited)], visited + 1
            gaps = distance_to_boxes(splat_xyz(points, uintp(pick)), load_xyz(low, node), load_xyz(high, node))
            near, children = float_bits(gaps) <= load(distance, node), lanes + splat(np.int32(LANES * node + 1))
            if LANES * node + 1 < len(high):
                is_branch = children < splat(np.int32(len(high)))
                listed = _enqueue(branches, listed, near & is_branch, children, pick)
                near = near ^ (near & is_branch)
            queued = _enqueue(leaves, queued, near, children, pick)
        for place in range(queued):
            node, point = leaves[0, place], splat_xyz(points, uintp(leaves[1, place]))
            distances = min(float_bits(squared_distance(load_xyz(low, node), point)), load(distance, node))
            store(distance, node, distances)
            if node:
                distance[uintp(node - 1)] = largest(distances)
        queued = 0
    for place in range(listed - 1, len(picks) - 1, -1):  # Backwards, so that children come before their parents.
        node = branches[0, uintp(place)]
        distance[uintp(node - 1)] = largest(load(distance, node))


@borrowing
def _enqueue(visits: np.ndarray, length: int, is_wanted: Any, nodes: Any, pick: np.int32) -> int:
    """Append a visit by `pick` to each of the wanted `nodes`, and return the queue's new length."""
    store_true_lanes(visits[0], length, is_wanted, nodes)
    store_from(visits[1], length, splat(pick))
    return length + count_true_lanes(is_wanted)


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
