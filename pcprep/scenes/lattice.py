"""Coordinates as whole numbers: steps of about a thousandth of a cell, from a scene's own lowest corner.

A survey's points lie exactly on the borders of cells, where the last bit of a float64 would decide their side, and
that bit changes when the survey is moved. Steps are a power of ten, so decimal coordinates and borders fall on whole
steps, and all that follows is exact.
"""

import math
from typing import NamedTuple

import numpy as np

from pcprep.errors import ShapeError
from pcprep.kernels.batches import read_only
from pcprep.kernels.grid_sample import cheapest_of_each
from pcprep.kernels.jit import kernel

BUCKET = 256
"""The side, in cells, of the squares by which a scene is kept and fetched."""
_MAX_CELLS = 2**31  # Along an axis.
ROUNDING = 2 / 3  # With a half, finer decimal or binary coordinates would lie right between two steps.


class Lattice(NamedTuple):
    corner: np.ndarray  # (3,) float64, in the scene's units.
    per_unit: float  # Steps.
    per_cell: int  # From 1,000 to 10,000.

    @classmethod
    def of(cls, corner: np.ndarray, cell: float) -> "Lattice":
        per_unit = 10.0 ** (3 - math.floor(math.log10(cell)))
        return cls(corner, per_unit, round(cell * per_unit))

    def steps_of(self, points: np.ndarray) -> np.ndarray:
        """Return (N, 3) float64 points, of which none is below the corner, as steps: in int32 if they fit."""
        points, steps = read_only(np.ascontiguousarray(points)), np.empty(points.shape, np.int32)
        if (farthest := _to_steps(points, self.corner, self.per_unit, steps)) < 2**31:
            return steps
        if not farthest < _MAX_CELLS * self.per_cell:
            raise ShapeError(
                f"its points are {farthest / self.per_unit:.3g} apart, which is over {_MAX_CELLS:,} cells of "
                f"{self.per_cell / self.per_unit:g}. Remove the stray points, or choose a larger --cell"
            )
        _to_steps(points, self.corner, self.per_unit, wide := np.empty(points.shape, np.int64))
        return wide

    def thin(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `kept` and `inverse` as `grid_sample` does, with the cells of each bucket together.

        Among points equally near a cell's centre, their places decide, so the order of a file does not matter.
        """
        columns, costs = np.empty((4, len(steps)), np.int64), np.empty(len(steps), np.int64)
        _locate(steps, self.per_cell, columns, costs)
        return cheapest_of_each(columns, costs)


@kernel
def _to_steps(points: np.ndarray, corner: np.ndarray, per_unit: float, steps: np.ndarray) -> float:
    """Fill `steps`, and return the largest of them as a float, which cannot overflow."""
    farthest = 0.0
    for row in range(len(points)):
        for axis in range(3):
            step = np.floor((points[row, axis] - corner[axis]) * per_unit + ROUNDING)
            steps[row, axis], farthest = np.int64(step), max(farthest, step)
    return farthest


@kernel
def _locate(steps: np.ndarray, per_cell: int, columns: np.ndarray, costs: np.ndarray) -> None:
    """Fill in each point's bucket along x and y, its column there and its level, and its cost within the cell.

    A cost has the squared distance from the centre in 29 bits, above 29 that tell apart the places that far.
    """
    side = np.uint64(per_cell)  # Unsigned division is the quicker.
    for row in range(len(steps)):
        x, y, z = steps[row, 0], steps[row, 1], steps[row, 2]
        i, j, k = np.int64(np.uint64(x) // side), np.int64(np.uint64(y) // side), np.int64(np.uint64(z) // side)
        columns[0, row], columns[1, row] = i // BUCKET, j // BUCKET
        columns[2, row], columns[3, row] = i % BUCKET * BUCKET + j % BUCKET, k
        x, y, z = x - i * per_cell, y - j * per_cell, z - k * per_cell
        dx, dy, dz = 2 * x - per_cell, 2 * y - per_cell, 2 * z - per_cell
        costs[row] = (dx * dx + dy * dy + dz * dz) << 29 | x << 15 | y << 1 | (dz > 0)
