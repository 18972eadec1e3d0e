"""A tree of bounding boxes over a cloud, with one SIMD lane for each of a node's children.

Nodes are numbered as in a heap: node `n` has the children `LANES * n + 1 + lane`. So where an array has one
row for each node, about its children, the entry about node `n` itself is at the flat position `n - 1`.
Branches come first and leaves last. A leaf's children are points.
"""

from typing import Any

import numpy as np
from numba import uintp

from pcprep.kernels.intrinsics import (
    LANES,
    append_true_lanes,
    inlined,
    largest,
    load,
    load_xyz,
    smallest,
    squared_distance,
)
from pcprep.kernels.jit import kernel

_MOST_BITS = 18  # A grid's counters then fit the L2 cache.
_CROWDED = 8 * LANES  # A cell with more points is sorted again, on a grid of its own.


@kernel
def build_tree(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Group (N, 3) float32 points into leaves of near neighbours, and the leaves into branches.

    Returns:
        low: (nodes, 3, LANES) float32, the low corner of each child's box; in a leaf, the points themselves.
        high: (branches, 3, LANES) float32, the high corners.
        index: (nodes * LANES,) int32, each point's index in `points`, and the lowest one in each box.

    The last leaf is filled up with copies of a point, and the last branch with copies of a box.
    """
    leaves = (len(points) + LANES - 1) // LANES
    branches = (leaves + LANES - 3) // (LANES - 1)  # Each adds LANES - 1 places to the root's one.
    nodes = branches + leaves
    low = empty_lines(nodes * 3 * LANES, np.float32).reshape(nodes, 3, LANES)
    high = empty_lines(branches * 3 * LANES, np.float32).reshape(branches, 3, LANES)
    index = np.empty(nodes * LANES, np.int32)

    end = branches * LANES + len(points)
    _sort_spatially(points, index[branches * LANES : end])
    for place in range(end, len(index)):
        index[place] = index[end - 1]
    for leaf in range(branches, nodes):
        for lane in range(LANES):
            point = uintp(index[uintp(leaf * LANES + lane)])
            for axis in range(3):
                low[uintp(leaf), axis, lane] = points[point, axis]

    for place in range(branches * LANES - 1, -1, -1):
        child = min(place + 1, nodes - 1)
        index[place] = smallest(load(index, child))
        for axis in range(3):
            lows = load(low, 3 * child + axis)
            highs = load(high, 3 * child + axis) if child < branches else lows
            low[place // LANES, axis, place % LANES] = smallest(lows)
            high[place // LANES, axis, place % LANES] = largest(highs)
    return low, high, index


@inlined
def empty_lines(size: int, dtype: Any) -> np.ndarray:
    """(size,) 32-bit numbers that start on a cache line. A vector that straddles two takes twice as long to load."""
    room = np.empty(size + 15, dtype)
    first = -np.int64(room.ctypes.data) % 64 // 4
    return room[first : first + size]


@inlined
def uniform_reach(low: np.ndarray, high: np.ndarray, value: np.float32) -> np.ndarray:
    """(nodes * LANES,) float32: `value` for every child, and -1 where the last branch has none."""
    reach = np.empty(len(low) * LANES, np.float32)
    for place in range(len(reach)):
        reach[place] = -1 if len(low) - 1 <= place < len(high) * LANES else value
    return reach


@inlined
def list_within_reach(
    low: np.ndarray, high: np.ndarray, reach: np.ndarray, point: Any, visits: np.ndarray
) -> tuple[int, int]:
    """List in `visits` the root, and each node whose box is at most its `reach` (squared) from `point`.

    The list is breadth first, so branches come before leaves. Returns how many branches, and nodes in all.
    """
    visits[0] = 0
    branches, listed = 0, 1
    while branches < listed and visits[uintp(branches)] < len(high):
        node = visits[uintp(branches)]
        gap = distance_to_boxes(point, load_xyz(low, node), load_xyz(high, node))
        listed = append_true_lanes(visits, listed, gap <= load(reach, node), LANES * node + 1)
        branches += 1
    return branches, listed


@inlined
def distance_to_boxes(point: Any, low: Any, high: Any) -> Any:
    """To each box's nearest spot. Rounding is monotone, so no point in a box comes out nearer than this."""
    x = min(max(point[0], low[0]), high[0])
    y = min(max(point[1], low[1]), high[1])
    z = min(max(point[2], low[2]), high[2])
    return squared_distance((x, y, z), point)


@inlined
def _sort_spatially(points: np.ndarray, order: np.ndarray) -> None:
    """Fill `order` with indices along a space-filling curve, by counting sort. Only speed depends on it.

    Crowded cells are sorted again, so a far outlier cannot squeeze the rest of the cloud into one cell.
    """
    unsorted = np.empty(len(points), np.int32)
    for point in range(len(points)):
        order[point] = point
    pending = np.empty(2 * (len(points) // _CROWDED + 1), np.int32)  # A stack of (begin, end).
    pending[0], pending[1], top = 0, len(points), 2
    while top:
        top -= 2
        begin, end = pending[top], pending[top + 1]
        members = order[begin:end]
        codes, cells = _curve_codes(points, members)
        places = np.zeros(cells, np.int32)
        for member in range(len(members)):
            places[codes[member]] += 1
            unsorted[member] = members[member]
        place = 0
        for cell in range(cells):
            size = places[cell]
            if _CROWDED < size < len(members):
                pending[top], pending[top + 1] = begin + place, begin + place + size
                top += 2
            places[cell] = place
            place += size
        for member in range(len(members)):
            members[uintp(places[codes[member]])] = unsorted[member]
            places[codes[member]] += 1


@inlined
def _curve_codes(points: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, int]:
    """The cell of each of `points[members]` in a grid over their box, and the number of cells.

    As in a Morton code, each bit halves the cells: here along their longest side, so flat and thin clouds
    waste none. A set bit also flips all those below it, as in decoding a Gray code, which spares the curve
    some long jumps and so makes leaves tighter.
    """
    low, sides = _bounds(points, members)
    bits = 1
    while bits < _MOST_BITS and 2 << bits <= len(members):
        bits += 1

    # spread[axis, step] is the share of a code that comes from being `step` cells along `axis`.
    spread = np.empty((3, 1 << bits), np.uint32)
    steps = np.empty(3, np.int64)
    for axis in range(3):
        spread[axis, 0], steps[axis] = 0, 1
    for bit in range(bits - 1, -1, -1):
        axis = 0 if sides[0] >= max(sides[1], sides[2]) else 1 if sides[1] >= sides[2] else 2
        sides[axis] /= 2
        steps[axis] *= 2
        for step in range(steps[axis] - 1, -1, -1):
            spread[axis, step] = spread[axis, step // 2] ^ (step % 2) * ((2 << bit) - 1)

    scale = 1 / sides[0], 1 / sides[1], 1 / sides[2]
    last = steps[0] - 1.0, steps[1] - 1.0, steps[2] - 1.0
    codes = np.empty(len(members), np.uint32)
    for member in range(len(members)):
        code = 0
        for axis in range(3):
            along = (points[uintp(members[member]), axis] - low[axis]) * scale[axis]
            # A side of zero gives NaN, which this comparison sends to the last cell.
            code ^= spread[axis, uintp(int(along if along < last[axis] else last[axis]))]
        codes[member] = code
    return codes, 1 << bits


@inlined
def _bounds(points: np.ndarray, members: np.ndarray) -> tuple[tuple[float, float, float], np.ndarray]:
    """The low corner and the sides of the box of `points[members]`, in float64, where no side overflows."""
    x0 = y0 = z0 = np.float32(np.inf)
    x1 = y1 = z1 = np.float32(-np.inf)
    for member in range(len(members)):
        point = uintp(members[member])
        x0, x1 = _widen(x0, x1, points[point, 0])
        y0, y1 = _widen(y0, y1, points[point, 1])
        z0, z1 = _widen(z0, z1, points[point, 2])
    low = np.float64(x0), np.float64(y0), np.float64(z0)
    sides = np.empty(3, np.float64)
    sides[0], sides[1], sides[2] = x1 - low[0], y1 - low[1], z1 - low[2]
    return low, sides


@inlined
def _widen(low: np.float32, high: np.float32, value: np.float32) -> tuple[np.float32, np.float32]:
    return value if value < low else low, value if value > high else high
