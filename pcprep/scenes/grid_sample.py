"""Thinning on a grid: one real point of each occupied cell, and the way back from every point to its cell's.

Each point becomes one word, with its cell's number above its own row. NumPy sorts plain words with vector
instructions, several times as fast as it finds an order, and one sweep over them gives both results.
"""

import math
from numbers import Real
from typing import Any

import numpy as np
from numpy import uint64

from pcprep.errors import InputError
from pcprep.kernels.batches import checked_points, in_kind, read_only
from pcprep.kernels.devices import is_tensor
from pcprep.kernels.jit import kernel

_EXACT = 2**53  # Up to here, float64 holds every whole number.


def grid_sample(points: Any, cell: float) -> tuple[Any, Any]:
    """Keep one point of each occupied cell of a grid: the nearest to its centre, and the lowest index among equals.

    A point's cell is `floor(point / cell)` in float64, so survey coordinates need not be moved to the origin first.

    Args:
        points: (N, 3), a NumPy array or a tensor. The work is done on one CPU thread.
        cell: The side of a cell, in the points' units.

    Returns:
        `kept`, (M,) indices into `points` in the order of their cells by x, then y, then z; and `inverse`, (N,)
        indices into `kept`, so that `points[kept][inverse]` is in the same cell as `points`. Both are int64, of the
        same kind and device as `points`.

    Example:
        >>> grid_sample([[2.5, 0, 0], [0.1, 0, 0], [0.4, 0, 0]], cell=1)
        (array([2, 0]), array([1, 0, 0]))
    """
    points = checked_points(points, "points")
    if points.ndim != 2:
        raise InputError(f"points must have the shape (N, 3), not {tuple(points.shape)}")
    if not (isinstance(cell, Real) and 0 < cell < math.inf):
        raise InputError(f"cell must be a number above 0, not {cell!r}")
    if is_tensor(points):
        kept, inverse = grid_sample(points.detach().cpu().double().numpy(), cell)
        return in_kind(kept, like=points).to(points.device), in_kind(inverse, like=points).to(points.device)
    points = np.ascontiguousarray(points, np.float32 if points.dtype == np.float32 else np.float64)
    return _sample(read_only(points), float(cell)) if len(points) else (np.arange(0), np.arange(0))


def cheapest_of_each(columns: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `kept` and `inverse` for groups of rows: each group's row of least cost, and the first among equals.

    Args:
        columns: (K, N) int64. Rows that agree in all K are a group, and groups are ordered by the first, and so on.
        costs: (N,) int64, which becomes `inverse`.
    """
    least, bits = columns.min(axis=1), len(costs).bit_length()
    sizes = columns.max(axis=1) - least + 1
    if math.prod(sizes.tolist()) << bits < 2**63:
        words = _words_of_columns(columns, least, sizes, bits)
        words.sort()
    else:  # A stray point, or a very fine grid: the occupied cells are numbered, in place of all.
        order = np.lexsort(columns[::-1])
        is_new = np.diff(columns[:, order], axis=1).any(axis=0)
        words = np.concatenate([[0], is_new.cumsum()]) << bits | order
    return words[: _sweep(words, bits, costs)].copy(), costs


def _sample(points: np.ndarray, cell: float) -> tuple[np.ndarray, np.ndarray]:
    corners, bits = _corner_cells(points, cell), len(points).bit_length()
    west, south, bottom, east, north, top = corners
    if not all(abs(corner) < _EXACT for corner in corners):
        if not np.isfinite(points).all():
            raise InputError("points holds NaN or infinity; remove those points")
        raise InputError(f"a cell of {cell} is finer than float64 is at {abs(points).max():g}. Choose a larger one")
    count = (east - west + 1) * (north - south + 1) * (top - bottom + 1)
    words, inverse = np.empty(len(points), np.int64), np.empty(len(points), np.int64)
    _place(points, cell, corners, bits, words, inverse.view(np.float64))  # Floats from 0 up order like their bits.
    if count >= min(_EXACT, 2 ** (63 - bits)):
        return cheapest_of_each(np.floor(points.T / np.float64(cell)).astype(np.int64, order="C"), inverse)
    words.sort()
    words.resize(_sweep(words, bits, inverse), refcheck=False)
    return words, inverse


@kernel
def _corner_cells(points: np.ndarray, cell: float) -> tuple[float, ...]:
    """Return the lowest cell along each axis and then the highest. The first is NaN unless all points are finite."""
    west = east = points[0, 0]
    south = north = points[0, 1]
    bottom = top = points[0, 2]
    zero = 0.0
    for row in range(len(points)):
        x, y, z = points[row, 0], points[row, 1], points[row, 2]
        west, south, bottom = min(west, x), min(south, y), min(bottom, z)
        east, north, top = max(east, x), max(north, y), max(top, z)
        zero += (x - x) + (y - y) + (z - z)
    low = np.floor(west / cell) + zero, np.floor(south / cell), np.floor(bottom / cell)
    return (*low, np.floor(east / cell), np.floor(north / cell), np.floor(top / cell))


@kernel
def _place(
    points: np.ndarray, cell: float, corners: tuple[float, ...], bits: int, words: np.ndarray, costs: np.ndarray
) -> None:
    """Fill in each point's word, and its squared distance in cells from the centre of its own."""
    west, south, bottom, _, north, top = corners
    depth, height, flat = north - south + 1, top - bottom + 1, points.ravel()
    for row in range(len(words)):
        x, y, z = flat[uint64(3 * row)] / cell, flat[uint64(3 * row + 1)] / cell, flat[uint64(3 * row + 2)] / cell
        i, j, k = np.floor(x), np.floor(y), np.floor(z)
        words[row] = np.int64(((i - west) * depth + (j - south)) * height + (k - bottom)) << bits | row
        dx, dy, dz = x - i - 0.5, y - j - 0.5, z - k - 0.5
        costs[row] = (dx * dx + dy * dy) + dz * dz


@kernel
def _words_of_columns(columns: np.ndarray, least: np.ndarray, sizes: np.ndarray, bits: int) -> np.ndarray:
    words = np.zeros(columns.shape[1], np.int64)
    for axis in range(len(columns)):
        column, low, size = columns[axis], least[axis], sizes[axis]
        for row in range(len(words)):
            words[row] = words[row] * size + (column[row] - low)
    for row in range(len(words)):
        words[row] = words[row] << bits | row
    return words


@kernel
def _sweep(words: np.ndarray, bits: int, costs: np.ndarray) -> int:
    """Turn the start of sorted `words` into `kept` and `costs` into `inverse`, and return the number of groups.

    A row's cost and its answer share a place, so a row costs one cache miss. Masks stand in for branches, since
    whether a group ends cannot be predicted.
    """
    group = last = -1
    best = least = 0
    for place in range(len(words)):
        key, row = words[place] >> bits, words[place] & ((1 << bits) - 1)
        cost, is_new = costs[uint64(row)], key != last
        mask = -np.int64(is_new | (cost < least))
        best, least = best ^ ((best ^ row) & mask), least ^ ((least ^ cost) & mask)
        group, last = group + is_new, key
        words[uint64(group)], costs[uint64(row)] = best, group
    return group + 1
