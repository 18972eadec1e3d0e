"""Choosing a scene's cell from its points alone, so that it suits metres, feet and millimetres alike.

Two lengths bound it from below. A cell finer than the spacing of the points thins nothing, and gives a model a
scatter where there are surfaces. And in a dense scan, one far finer than the things that stand there would keep a
model from seeing them whole.
"""

import math
from bisect import bisect_left
from itertools import chain

import numpy as np

from pcprep.errors import ShapeError
from pcprep.kernels.grid_sample import bounds_of
from pcprep.scenes.lattice import ROUNDING, Lattice
from pcprep.scenes.reading import NO_POINTS, Chunks

MOST_KEPT = 0.85
"""The share of a scene's distinct points that thinning may keep."""
MOST_LEVELS = 80
"""How many cells high the tall things of a scene may be."""
_ROUND = (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8)
_DECADES = 7  # Below a scene's size, in which the cell is looked for.
_FARTHEST = 1e9  # In the finest cells, from the middle. A point beyond is a stray.
_STRIDE = 16
_SAMPLE_POINTS = 250_000
_SQUARE = 32  # Cells. Heights are measured within squares, so that a slope counts for little.


def cell_for(chunks: Chunks) -> float:
    """Return the finest round cell that keeps at most `MOST_KEPT` of the points, and has at most `MOST_LEVELS`."""
    points, decade = _patch(chunks)
    corner = bounds_of(points)[0]

    def occupied(cell: float) -> np.ndarray:
        lattice = Lattice.of(corner, cell)
        steps = lattice.steps_of(points)
        return np.asarray(steps[lattice.thin(steps)[0]] // lattice.per_cell)

    cells = [float(f"{one}e{power}") for power in range(decade - _DECADES, decade) for one in _ROUND]
    most_kept = MOST_KEPT * len(occupied(cells[0]))

    def is_coarse_enough(cell: float) -> bool:
        return len(found := occupied(cell)) <= most_kept and _levels(found) <= MOST_LEVELS

    return cells[bisect_left(cells, True, hi=len(cells) - 1, key=is_coarse_enough)]


def _patch(chunks: Chunks) -> tuple[np.ndarray, int]:
    """Return the points in a square of the scene, and the power of ten above the size of its first chunk.

    The square has its full density whatever the order of the file. Its points are rounded about a point of the scene,
    so that they are the same bits wherever that lies.
    """
    filled = (chunk.points for chunk in chunks.read() if len(chunk.points))
    if (first := next(filled, None)) is None:
        raise ShapeError(NO_POINTS)
    size = np.ptp(np.quantile(first[::_STRIDE], [0.01, 0.99], axis=0), axis=0).max() or np.ptp(first, axis=0).max()
    if not size:
        raise ShapeError("all its points are in one place")
    decade = math.ceil(math.log10(size * 1.001))  # A round size must not be at the edge between two.
    origin, per_unit = first[0].copy(), 10.0 ** (_DECADES - decade)

    def rounded(points: np.ndarray) -> np.ndarray:
        return np.asarray(np.floor((points - origin) * per_unit + ROUNDING))

    some = rounded(first[::_STRIDE])  # The middle is a real point, since the median of a bend is beside the street.
    middle = some[_distances(some, np.median(some, axis=0)).argmin()]
    patch, reach = np.empty((0, 3)), _FARTHEST
    for points in map(rounded, chain([first], filled)):
        patch = np.concatenate(
            [patch, points[(_distances(points, middle) < reach) & (abs(points[:, 2] - middle[2]) < _FARTHEST)]]
        )
        if len(patch) > _SAMPLE_POINTS:
            distances = _distances(patch, middle)
            reach = np.partition(distances, _SAMPLE_POINTS)[_SAMPLE_POINTS]
            patch = patch[distances <= reach]
    return patch / per_unit, decade


def _distances(points: np.ndarray, middle: np.ndarray) -> np.ndarray:
    return np.asarray(np.maximum(abs(points[:, 0] - middle[0]), abs(points[:, 1] - middle[1])))


def _levels(cells: np.ndarray) -> float:
    """Return the height, in cells, that 19 in 20 of (N, 3) occupied cells have at most above their square's floor."""
    x, y, z = cells.astype(np.int64).T
    _, square = np.unique_inverse(x // _SQUARE << 32 | y // _SQUARE)
    order, counts = np.lexsort((z, square)), np.bincount(square)
    floors = z[order[counts.cumsum() - counts + counts // 100]]  # Above any noise under the ground.
    return float(np.quantile(z - floors[square], 0.95))
