"""What to tell a user whose shapes are too large for a grid of cells with a true size."""

import math
from collections.abc import Iterable
from decimal import ROUND_CEILING, Context

from pcprep.errors import ShapeError
from pcprep.parameters import MAX_GRID, Stage, Voxelize

GRID_NEEDED = "grid_needed"  # The note in which a shard gives the most that any of its shapes needs.


class MisfitError(ShapeError):
    def __init__(self, side: float, grid: int, voxel_size: float) -> None:
        """`side` is that of the least cube about the shape's centre that holds it."""
        cells = min(side / voxel_size, 1e300)
        self.grid_needed = math.ceil(cells)
        super().__init__(
            f"it needs a cube of side {side:.5g} about its centre, and the grid's is {grid * voxel_size:.5g}. "
            f"It would fit with {_options(cells, grid, voxel_size)}"
        )


def advice_for_all(settings: Stage, notes: Iterable[dict[str, int]]) -> str:
    """A last line for the error that lists the shapes, given each shard's notes. Empty if none was too large."""
    cells = max(note.get(GRID_NEEDED, 0) for note in notes)
    if not (cells and isinstance(settings, Voxelize) and settings.voxel_size):
        return ""
    return f"\nAll would fit with {_options(cells, settings.grid, settings.voxel_size)}"


def _options(cells: float, grid: int, voxel_size: float) -> str:
    size = float(Context(prec=3, rounding=ROUND_CEILING).create_decimal(cells * voxel_size / grid))
    return (f"--grid {math.ceil(cells)} or " if cells <= MAX_GRID else "") + f"--voxel-size {size:g}"
