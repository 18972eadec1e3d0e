"""kNN among positions on the CPU. Queries go in spatial order, so that each guesses its radius from the last one's."""

from typing import Any

import numpy as np
from numba import uintp

from pcprep.kernels.intrinsics import LANES, borrowing, inlined, splat, squared_distance
from pcprep.kernels.jit import kernel
from pcprep.kernels.nearest import empty_scratch, list_nearest, point_at, search_tree
from pcprep.kernels.shortlist import keep_nearest, whole_vectors, write_nearest

type Tree = tuple[np.ndarray, np.ndarray, np.ndarray]


@kernel
def find_neighbors(clouds: np.ndarray, counts: np.ndarray, queries: np.ndarray, neighbors: np.ndarray) -> None:
    """Fill neighbors (B, S, k) for clouds (B, N, 3), counts (B,) and queries (B, S, 3)."""
    for cloud in range(len(clouds)):
        tree, query_tree = build_trees(clouds[cloud, : counts[cloud]], queries[cloud])
        search(tree, query_tree, 0, queries.shape[1], neighbors[cloud])


@kernel
def build_trees(points: np.ndarray, queries: np.ndarray) -> tuple[Tree, Tree]:
    """The tree to search, and a tree that puts the queries in order. They are one if the queries are the points."""
    tree = search_tree(points)
    return tree, tree if _are_equal(points.ravel(), queries.ravel()) else search_tree(queries)


@inlined
def _are_equal(a: np.ndarray, b: np.ndarray) -> bool:
    differ = len(a) != len(b)
    for place in range(0 if differ else len(a)):
        differ |= a[place] != b[place]
    return not differ


@kernel
def search(tree: Tree, query_tree: Tree, start: int, stop: int, neighbors: np.ndarray) -> None:
    """Fill the rows of neighbors (S, k) for the queries from `start` to `stop` in their tree's order."""
    found, visits, distances = empty_scratch(tree[0])
    _search(tree, query_tree, start, stop, neighbors, (found, visits, distances, np.empty(len(found), np.int32)))


@borrowing
def _search(tree: Tree, query_tree: Tree, start: int, stop: int, neighbors: np.ndarray, scratch: Any) -> None:
    (low, high, index), (queries, query_high, rows), (found, visits, distances, order) = tree, query_tree, scratch
    k, first = neighbors.shape[1], len(query_high) * LANES
    aim = np.float32(k + 1.6 * np.sqrt(k) + 1.5)  # A ball with this many points on average seldom has under k.
    last, limit, guess = point_at(low, (len(low) - 1) * LANES), np.float32(0), np.float32(0)
    for place in range(first + start, first + stop):
        query, row = point_at(queries, place), uintp(rows[uintp(place)])
        if query == last and place > first + start:  # A heap of copies would otherwise take quadratic time.
            for slot in range(k):
                neighbors[row, slot] = neighbors[rows[place - 1], slot]
            continue
        reach = _bounded(guess, limit, squared_distance(query, last))
        point = splat(query[0]), splat(query[1]), splat(query[2])
        length, reach = list_nearest(low, high, index, point, k, reach, found, visits, distances)
        guess = reach * (aim + aim) / (np.float32(length) + aim)  # Halfway to the aim, as one count is noisy.
        length = keep_nearest(distances, found, length, k, whole_vectors(k), reach)
        last, limit = query, write_nearest(distances, found, length, order, neighbors[row])


@inlined
def _bounded(guess: np.float32, limit: np.float32, step: np.float32) -> np.float32:
    """`guess`, within what the last query shows: it lies `step` away, and had its neighbours within `limit`.

    All three are squared. The triangle inequality gives a radius that is sure to do. After a short step it is tight,
    and is taken: far from the cloud, a guess that had to grow would take in all of it. Otherwise it is the ceiling,
    and a small part of it the floor, so that a guess never has far to grow.
    """
    radius = np.sqrt(limit) + np.sqrt(step)
    sure = radius * radius * np.float32(1.00001)
    return sure if step * np.float32(16) < limit else min(max(guess, sure / np.float32(256)), sure)
