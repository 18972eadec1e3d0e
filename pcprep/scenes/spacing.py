"""Choosing a scene's cell from its points alone, so that it suits metres, feet and millimetres alike.

Two lengths bound it from below. A cell finer than the spacing of the points thins nothing, and gives a model a
scatter where there are surfaces. And in a dense scan, one far finer than the things that stand there would keep a
model from seeing them whole.
"""

import math
from bisect import bisect_left
from statistics import median_low

import numpy as np

from pcprep.errors import ShapeError
from pcprep.scenes.lattice import Lattice, lowest_corner
from pcprep.scenes.reading import Chunks

MOST_KEPT = 0.75
"""The share of a scene's distinct points that thinning may keep."""
MOST_LEVELS = 100
"""How many cells high the tall things of a scene may be."""
_ROUND = (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8)
_DECADES = 7  # Below a sample's size, in which the cell is looked for.
_SAMPLE_POINTS = 250_000
_SQUARE = 32  # Cells. Heights are measured within squares, so that a slope counts for little.


def cell_for(chunks: Chunks) -> float:
    """Return the finest round cell that keeps at most `MOST_KEPT` of the points, and has at most `MOST_LEVELS`."""
    points = _patch(chunks)
    corner = lowest_corner(points)
    size = np.ptp(np.quantile(points[::16], [0.01, 0.99], axis=0), axis=0).max() or np.ptp(points, axis=0).max()
    if not size:
        raise ShapeError("all its points are in one place")
    top = math.ceil(math.log10(size * 1.001))  # A round size must not be at the edge between two choices.
    cells = [float(f"{one}e{power}") for power in range(top - _DECADES, top) for one in _ROUND]
    distinct = len(np.unique(points @ np.array([1, math.e, math.pi])))

    def is_coarse_enough(cell: float) -> bool:
        lattice = Lattice.of(corner, cell)
        steps = lattice.steps_of(points)
        kept, _ = lattice.thin(steps)
        return len(kept) <= MOST_KEPT * distinct and _levels(steps[kept] // lattice.per_cell) <= MOST_LEVELS

    return cells[bisect_left(cells, True, hi=len(cells) - 1, key=is_coarse_enough)]


def common_cell(cells: list[float]) -> float:
    return median_low(cells)


def _patch(chunks: Chunks) -> np.ndarray:
    """Return the points in a square of the scene, at their full density whatever the order of the file."""
    patch, middle, reach = np.empty((0, 3)), None, np.inf
    for chunk in chunks.read():
        if not len(points := chunk.points):
            continue
        if middle is None:  # A real point, since the median of a street's bend is beside the street.
            middle = points[_distances(points, np.median(points[::16], axis=0)).argmin()]
        patch = np.concatenate([patch, points[_distances(points, middle) < reach]])
        if len(patch) > _SAMPLE_POINTS:
            distances = _distances(patch, middle)
            reach = np.partition(distances, _SAMPLE_POINTS)[_SAMPLE_POINTS]
            patch = patch[distances <= reach]
    if not len(patch):
        raise ShapeError("it has no points that are not holes or withheld")
    return patch


def _distances(points: np.ndarray, middle: np.ndarray) -> np.ndarray:
    return np.asarray(np.maximum(abs(points[:, 0] - middle[0]), abs(points[:, 1] - middle[1])))


def _levels(cells: np.ndarray) -> float:
    """Return the height, in cells, that 19 in 20 of (N, 3) occupied cells have at most above their square's floor."""
    x, y, z = cells.T
    _, square = np.unique_inverse(x // _SQUARE << 32 | y // _SQUARE)
    order, counts = np.lexsort((z, square)), np.bincount(square)
    floors = z[order[counts.cumsum() - counts + counts // 100]]  # Above any noise under the ground.
    return float(np.quantile(z - floors[square], 0.95))
