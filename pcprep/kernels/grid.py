"""The G x G x G grid over [-1, 1]^3, in which cell `[x, y, z]` has the linear index `(x * G + y) * G + z`."""

from pcprep.errors import InputError
from pcprep.kernels.batches import as_integer
from pcprep.kernels.intrinsics import inlined

MAX_GRID = 512


def checked_grid(grid: int) -> int:
    if as_integer(grid, "grid", least=1) > MAX_GRID:
        raise InputError(f"grid must be at most {MAX_GRID}, not {grid}")
    return int(grid)


@inlined
def cell_at(position: float, grid: int) -> int:
    """The cell along one axis at a position in cells. It is inside the grid for any float, even NaN."""
    position = position if position > 0.0 else 0.0
    return int(position if position < grid - 1.0 else grid - 1.0)
