"""Points' attributes -> those of the occupied cells of a grid: the mean of a value, and the majority of a class.

A cell with no point, which a mesh's triangle touches and its sample missed, takes those of the point that is nearest
to its centre. Ties go to the lowest point and to the lowest class, and a mean is summed in float64 in the points'
order, so the result is the same on any CPU.
"""

from collections.abc import Mapping

import numpy as np
from numba import uintp

from pcprep.kernels.intrinsics import splat
from pcprep.kernels.jit import kernel
from pcprep.kernels.nearest import empty_scratch, find_nearest, search_tree
from pcprep.kernels.voxels import cell_of_each_point

_LOW_HALF = (1 << 32) - 1


def pool(
    points: np.ndarray, attributes: Mapping[str, np.ndarray], cells: np.ndarray, grid: int
) -> dict[str, np.ndarray]:
    """Return each attribute with a row for each cell, in its own type.

    Args:
        points: (N, 3) in [-1, 1]^3, with N at least 1.
        attributes: Each (N, ...). Floats are values. Integers are classes, in which -1 has no vote.
        cells: (K,) linear indices, sorted and distinct.
    """
    slots, members = _members(points, cells, grid)
    pooled = {}
    for name, array in attributes.items():
        reduce = _mean if array.dtype.kind == "f" else majority
        columns = [reduce(slots, column.take(members), len(cells)) for column in array.reshape(len(array), -1).T]
        pooled[name] = np.stack(columns, 1).astype(array.dtype).reshape(len(cells), *array.shape[1:])
    return pooled


def split_runs(
    runs: np.ndarray, surface: np.ndarray, pooled: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return a solid's runs, cut so that each surface cell is one, and the surface's attributes with a row for each.

    Nothing was measured inside, so the runs between those have 0, or the class -1. There are at most two runs for
    a surface cell, whatever the volume.
    """
    ends = runs.sum(1, dtype=np.uint32)
    firsts = np.setdiff1d(np.union1d(surface, surface + 1), ends, assume_unique=True)
    own_ends = ends[np.searchsorted(ends, firsts, "right")]
    lengths = np.minimum(np.append(firsts[1:], ends[-1:]), own_ends) - firsts
    rows, attributes = np.searchsorted(firsts, surface), {}
    for name, array in pooled.items():
        attributes[name] = np.full((len(firsts), *array.shape[1:]), 0 if array.dtype.kind == "f" else -1, array.dtype)
        attributes[name][rows] = array
    return np.stack([firsts, lengths], 1), attributes


def _members(points: np.ndarray, cells: np.ndarray, grid: int) -> tuple[np.ndarray, np.ndarray]:
    """Return pairs of a place in `cells` and a point that counts there. Every cell has at least one."""
    keys = np.sort(cell_of_each_point(points, grid).astype(np.int64) << 32 | np.arange(len(points)))
    own_cells = (keys >> 32).astype(cells.dtype)
    slots = np.searchsorted(cells, own_cells).clip(max=len(cells) - 1)
    is_listed = cells[slots] == own_cells  # Rounding may put a point just outside its triangle's cells.
    slots, members = slots[is_listed], keys[is_listed] & _LOW_HALF
    empty = np.flatnonzero(np.bincount(slots, minlength=len(cells)) == 0)
    if not len(empty):
        return slots, members
    centers = (np.stack(np.unravel_index(cells[empty], (grid,) * 3), 1) + 0.5) * (2 / grid) - 1
    tree = search_tree(np.ascontiguousarray(points, np.float32))
    nearest = _nearest_points(*tree, centers.astype(np.float32), np.float32(2 / grid) ** 2)
    return np.concatenate([slots, empty]), np.concatenate([members, nearest])


def _mean(slots: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    known = ~np.isnan(values)
    with np.errstate(invalid="ignore"):  # The mean is missing where every value is.
        return np.bincount(slots[known], values[known], size) / np.bincount(slots[known], minlength=size)


def majority(slots: np.ndarray, classes: np.ndarray, size: int) -> np.ndarray:
    """Return the commonest class in each of `size` slots: the lowest of a tie, and -1 where none has a vote."""
    ballots, votes = np.unique((slots << 32 | classes)[classes >= 0], return_counts=True)
    best = np.zeros(size, np.int64)  # The votes in the high half, and in the low half more for a lower class.
    np.maximum.at(best, ballots >> 32, votes << 32 | _LOW_HALF - (ballots & _LOW_HALF))
    return np.where(best > 0, _LOW_HALF - (best & _LOW_HALF), -1)


@kernel
def _nearest_points(
    low: np.ndarray, high: np.ndarray, index: np.ndarray, queries: np.ndarray, least_reach: np.float32
) -> np.ndarray:
    """Return the tree's nearest point to each query. Neighbouring queries are about as far from theirs."""
    found, visits, distances = empty_scratch(low)
    nearest, limit = np.empty(len(queries), np.int64), least_reach
    for row in range(len(queries)):
        query = splat(queries[row, 0]), splat(queries[row, 1]), splat(queries[row, 2])
        count, limit = find_nearest(low, high, query, 1, limit + least_reach, found, visits, distances)
        nearest[row] = index[uintp(found[0])]
        for tie in range(1, count):
            nearest[row] = min(nearest[row], index[uintp(found[tie])])
    return nearest
