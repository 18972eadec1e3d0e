"""A scene's points on ever coarser grids, with each level's neighbors and the shape of each neighborhood.

A level depends only on the points near it, which a farthest point sample does not. So a network that has learned
from small crops can label a large block in one pass. All of this is worked out on the CPU, and has no gradient.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy import float32, uint64

import pcprep
from pcprep.simd import inlined, kernel

SHAPE_WIDTH = 16
_MOST_CHILDREN = 12  # A surface has about 9 in a cell of three times their side.
_HASH = uint64(0x9E3779B97F4A7C15)


class Grid[Array](NamedTuple):
    """One level of S points: the input, or the centroids of the level below in each occupied cell.

    Attributes:
        shapes: (S, SHAPE_WIDTH) float32, from `_describe`.
        neighbors: (S, k), nearest first.
        parents: For each point of the level below, its cell here. The first level has none.
        children: (S, _MOST_CHILDREN), the first of the points below in each cell. A cell of fewer repeats one.
    """

    shapes: Array
    neighbors: Array
    parents: Array
    children: Array


def pyramid(clouds: np.ndarray, sides: Sequence[int], k: int) -> list[Grid[np.ndarray]]:
    """Return the levels of (B, N, 3) float32 clouds, each with one cloud's rows after another's.

    Args:
        sides: Those of each level's cells. The first is that of the grid on which the clouds were thinned.
    """
    levels, below = [], [0] * len(clouds)
    for grids in zip(*(_levels(cloud, sides, k) for cloud in clouds), strict=True):
        starts = list(accumulate((len(grid.shapes) for grid in grids[:-1]), initial=0))
        for grid, start, start_below in zip(grids[1:], starts[1:], below[1:], strict=True):
            for indices, offset in (grid.neighbors, start), (grid.parents, start), (grid.children, start_below):
                np.add(indices, offset, out=indices)
        levels.append(Grid(*map(np.concatenate, zip(*grids, strict=True))) if len(grids) > 1 else grids[0])
        below = starts
    return levels


def _levels(points: np.ndarray, sides: Sequence[int], k: int) -> list[Grid[np.ndarray]]:
    levels, counts = [], np.ones(len(points), float32)
    parents, children = np.empty(0, np.int64), np.empty((0, _MOST_CHILDREN), np.int64)
    for number, side in enumerate(sides):
        if number:
            points, counts, parents, children = _coarsened(points, float32(side))
        neighbors = pcprep.knn(points, points, min(k, len(points)), jobs=1, check_finite=False)
        if len(points) < k:
            neighbors = neighbors.take(np.arange(k), 1, mode="wrap")
        levels.append(Grid(_describe(points, counts, neighbors, float32(side)), neighbors, parents, children))
    return levels


@kernel
def _coarsened(points: np.ndarray, side: float32) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the centroids and the counts of the occupied cells, in the order first met, and a Grid's two maps."""
    size, bits = len(points), 1
    while 1 << bits < 2 * size:
        bits += 1
    table, keys = np.full(1 << bits, -1, np.int32), np.empty(size, uint64)  # An open hash table of the cells.
    sums, counts = np.zeros((size, 3)), np.zeros(size, float32)
    parents, children, cells = np.empty(size, np.int64), np.empty((size, _MOST_CHILDREN), np.int64), 0
    for point in range(size):
        key = uint64(0)
        for axis in range(3):
            key = (key + uint64(np.int64(np.floor(points[point, axis] / side)))) * _HASH
        slot = np.int64(key >> uint64(64 - bits))
        while table[slot] >= 0 and keys[table[slot]] != key:
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot], keys[cells], children[cells] = cells, key, point
            cells += 1
        parents[point] = cell = table[slot]
        if counts[cell] < _MOST_CHILDREN:
            children[cell, int(counts[cell])] = point
        counts[cell] += 1
        for axis in range(3):
            sums[cell, axis] += points[point, axis]
    centroids = np.empty((cells, 3), float32)
    for cell in range(cells):
        for axis in range(3):
            centroids[cell, axis] = sums[cell, axis] / counts[cell]
    return centroids, counts[:cells], parents, children[:cells]


@kernel
def _describe(points: np.ndarray, counts: np.ndarray, neighbors: np.ndarray, side: float32) -> np.ndarray:
    """Return (S, SHAPE_WIDTH) numbers about each point's neighborhood, which no turn about Z and no mirror changes.

    They tell a line from a plane from a volume, and how it lies, with no eigenvector: the adjugate of a plane's
    covariance is a multiple of `n n^T` for its normal n, and its trace and the determinant stand for the eigenvalues.
    """
    shapes, one, zero = np.empty((len(points), SHAPE_WIDTH), float32), float32(1), float32(0)
    for point in range(len(points)):
        (x, y, z), (xx, yy, zz, xy, xz, yz), radius, low, high = _moments(points, point, neighbors, side)
        nxx, nyy, nzz = yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy
        nxy, nxz, nyz = xz * yz - xy * zz, xy * yz - xz * yy, xy * xz - xx * yz
        minors = nxx + nyy + nzz
        off_plane = nxx * x * x + nyy * y * y + nzz * z * z + float32(2) * (nxy * x * y + nxz * x * z + nyz * y * z)
        described = (
            np.log(radius + float32(0.1)),
            np.sqrt(minors),  # 0 for a line.
            np.sqrt(max(xx * nxx + xy * nxy + xz * nxz, zero) / minors),  # 0 for a plane.
            np.sqrt(zz),
            nzz / minors,  # 1 for a level plane.
            np.sqrt(max(nzz, zero)) / (xx + yy),  # 0 for a line when seen from above, as a wall is.
            z,
            np.sqrt(x * x + y * y),  # Large at a border.
            (nxz * x + nyz * y + nzz * z) / minors,  # How far the point lies under the plane.
            np.sqrt(max(off_plane / minors, zero)),
            low / radius,
            high / radius,
            low / (one + low),
            high / (one + high),
            np.sqrt(counts[point]),
            np.sqrt(max(xz * xz + yz * yz, zero)),  # 0 for what is level or upright.
        )
        for channel in range(SHAPE_WIDTH):
            shapes[point, channel] = described[channel]
    return shapes


@inlined
def _moments(points: np.ndarray, point: int, neighbors: np.ndarray, side: float32) -> tuple:
    """Return the mean and the covariance of the offsets to a point's neighbors, in units of their radius.

    Then, in units of `side`: that radius, which is the root of the variance, and how far they reach down and up.
    """
    x = y = z = xx = yy = zz = xy = xz = yz = low = high = float32(0)
    for slot in range(neighbors.shape[1]):
        other = np.uintp(neighbors[point, slot])
        dx, dy = points[other, 0] - points[point, 0], points[other, 1] - points[point, 1]
        dz = points[other, 2] - points[point, 2]
        x, y, z, low, high = x + dx, y + dy, z + dz, max(low, -dz), max(high, dz)
        xx, yy, zz, xy, xz, yz = xx + dx * dx, yy + dy * dy, zz + dz * dz, xy + dx * dy, xz + dx * dz, yz + dy * dz
    share = float32(1 / neighbors.shape[1])
    x, y, z = x * share, y * share, z * share
    xx, yy, zz = xx * share - x * x, yy * share - y * y, zz * share - z * z
    xy, xz, yz = xy * share - x * y, xz * share - x * z, yz * share - y * z
    variance = xx + yy + zz + float32(1e-6)
    scale, radius, floor = float32(1) / variance, np.sqrt(variance), float32(1e-4)  # The floor gives a line a normal.
    covariance = xx * scale + floor, yy * scale + floor, zz * scale + floor, xy * scale, xz * scale, yz * scale
    return (x / radius, y / radius, z / radius), covariance, radius / side, low / side, high / side
