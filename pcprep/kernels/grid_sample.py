"""Thinning on a grid: one real point of each occupied cell, and the way back from every point to its cell's.

Each point becomes one word, with its cell's number above its own row. NumPy sorts plain words with vector
instructions, several times as fast as it finds an order, and one sweep over them gives both results. A grid small
enough to have a bit for each cell in the cache needs no sort: a cell's place is the number of set bits before its own.
"""

import math
from numbers import Real
from typing import Any

import numpy as np
from numpy import uint64

from pcprep.errors import InputError
from pcprep.kernels.batches import checked_points, in_kind, read_only
from pcprep.kernels.devices import is_tensor
from pcprep.kernels.intrinsics import count_bits, prefetch
from pcprep.kernels.jit import kernel

_LANES = 3 * 128  # So many coordinates are compared side by side, so that the loop is vectorized.
_AHEAD = 48  # Rows. The sweep would otherwise wait for memory half its time.
_MOST_BITS, _BITS_A_POINT = 1 << 24, 320  # Past either, sorting is the quicker.
_EXACT = 2**53  # Up to here, float64 holds every whole number.


def grid_sample(points: Any, cell: float) -> tuple[Any, Any]:
    """Keep one point of each occupied cell of a grid: the nearest to its centre, and the lowest index among equals.

    A point's cell is `floor(point / cell)` in float64, so survey coordinates need not be moved to the origin first.
    Distances are compared in float32.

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


def bounds_of(points: np.ndarray) -> np.ndarray:
    """Return (2, 3) float64: the least x, y and z of (N, 3) floats, and the greatest, for which NaN is infinity.

    NumPy takes twenty times as long along that axis.
    """
    return _bounds(read_only(np.ascontiguousarray(points)))


def _sample(points: np.ndarray, cell: float) -> tuple[np.ndarray, np.ndarray]:
    bounds, bits = _bounds(points).ravel().tolist(), len(points).bit_length()
    if (farthest := max(map(abs, bounds))) == math.inf:
        raise InputError("points holds NaN or infinity; remove those points")
    if farthest >= _EXACT * cell:
        raise InputError(f"a cell of {cell:g} is finer than float64 is at {farthest:g}. Choose a larger one")
    corners = west, south, bottom, east, north, top = tuple(float(math.floor(bound / cell)) for bound in bounds)
    count = (east - west + 1) * (north - south + 1) * (top - bottom + 1)
    words, inverse = np.empty(len(points), np.int64), np.empty(len(points), np.int64)
    _place(points, cell, corners, bits, words, inverse)
    if count >= min(_EXACT, 2 ** (63 - bits)):
        return cheapest_of_each(np.floor(points.T / np.float64(cell)).astype(np.int64, order="C"), inverse)
    if count <= min(_MOST_BITS, _BITS_A_POINT * len(points)):
        return _by_counting_bits(words, bits, int(count), inverse), inverse
    words.sort()
    words.resize(_sweep(words, bits, inverse), refcheck=False)
    return words, inverse


@kernel
def _bounds(points: np.ndarray) -> np.ndarray:
    flat = points.ravel()
    low, high = np.full(_LANES, np.inf, flat.dtype), np.full(_LANES, -np.inf, flat.dtype)
    for start in range(0, len(flat), _LANES):
        run = flat[start : start + _LANES]
        for lane in range(len(run)):
            value = run[lane]
            low[lane] = value if value < low[lane] else low[lane]
            high[lane] = np.inf if value != value else value if value > high[lane] else high[lane]
    bounds = np.empty((2, 3))
    for axis in range(3):
        least, most = low[axis], high[axis]
        for lane in range(axis, _LANES, 3):
            least, most = min(least, low[lane]), max(most, high[lane])
        bounds[0, axis], bounds[1, axis] = least, most
    return bounds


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
        costs[row] = np.float32((dx * dx + dy * dy) + dz * dz).view(np.int32)  # Floats from 0 up order like their bits.


@kernel
def _by_counting_bits(words: np.ndarray, bits: int, cells: int, costs: np.ndarray) -> np.ndarray:
    """Return `kept` for unsorted words of a grid with so many cells, and turn `costs` into `inverse`."""
    marks, before = np.zeros(cells // 64 + 1, np.uint64), np.empty(cells // 64 + 1, np.int32)
    one, shift, count = uint64(1), uint64(bits), 0
    for row in range(len(words)):
        key = uint64(words[row]) >> shift
        marks[key // uint64(64)] |= one << key % uint64(64)
    for mark in range(len(marks)):
        before[mark], count = count, count + np.int64(count_bits(marks[mark]))  # type: ignore[assignment]
    kept = np.full(count, np.iinfo(np.int64).max)
    for row in range(len(words)):
        key = uint64(words[row]) >> shift
        lower = marks[key // uint64(64)] & ((one << key % uint64(64)) - one)
        group = uint64(before[key // uint64(64)]) + count_bits(lower)
        kept[group], costs[row] = min(kept[group], costs[row] << 32 | row), group
    for place in range(count):
        kept[place] &= 0xFFFFFFFF
    return kept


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
    rows = (1 << bits) - 1
    for place in range(len(words)):
        prefetch(costs, words[uint64(min(place + _AHEAD, len(words) - 1))] & rows)
        key, row = words[place] >> bits, words[place] & rows
        cost, is_new = costs[uint64(row)], key != last
        mask = -np.int64(is_new | (cost < least))
        best, least = best ^ ((best ^ row) & mask), least ^ ((least ^ cost) & mask)
        group, last = group + is_new, key
        words[uint64(group)], costs[uint64(row)] = best, group
    return group + 1
