"""Points -> voxels. A point on the face between two cells is in the upper one, and +1 is in the last."""

from typing import Any, Literal

import numpy as np
from numpy import uint64

from pcprep.errors import InputError
from pcprep.kernels.devices import is_tensor
from pcprep.kernels.grid import cell_at, checked_grid, empty_bits, marked_cells
from pcprep.kernels.jit import kernel
from pcprep.kernels.surface import surface_cells

__all__ = ["occupied_cells", "point_cells", "surface_cells", "voxelize"]

_ROUNDING = 1e-6  # How far past 1 a cloud can end up that was normalized or turned in float32.
_CELLS_WORTH_A_POINT = 64  # Passing over this many empty bits costs about what a point does in a sort.


def voxelize(points: Any, grid: int, mode: Literal["occupancy", "density"] = "occupancy") -> Any:
    """Turn clouds into dense grids.

    Args:
        points: (..., N, 3) array or tensor, within [-1, 1]^3.
        grid: The number of cells along each axis, G.
        mode: "occupancy" is 1 for a cell with a point and 0 otherwise. "density" is a cell's count over the
            largest count in its grid.

    Returns:
        (..., G, G, G) float32, indexed `[x, y, z]`, of the same kind and on the same device as `points`.

    Example:
        >>> np.argwhere(voxelize([[-1, 0, 1]], grid=32)).tolist()
        [[0, 16, 31]]
    """
    grid = checked_grid(grid)
    if mode not in ("occupancy", "density"):
        raise InputError(f"mode must be 'occupancy' or 'density', not {mode!r}")
    clouds = _checked_clouds(points)
    batch = clouds.shape[:-2]
    voxels = _zeros((*batch, grid**3), like=points)
    for index in np.ndindex(batch):
        cells, counts = point_cells(clouds[index], grid)
        values = counts / counts.max(initial=1) if mode == "density" else 1.0
        voxels[index][cells.astype(np.int64)] = voxels.new_tensor(values) if is_tensor(voxels) else values
    return voxels.reshape(*batch, grid, grid, grid)


def point_cells(points: np.ndarray, grid: int) -> tuple[np.ndarray, np.ndarray]:
    """The cells that hold (N, 3) finite points. A point outside the frame counts in the nearest edge cell.

    Returns:
        cells: (K,) uint32 linear indices, sorted and distinct.
        counts: (K,) int64, the number of points in each.
    """
    cells = _cell_of_each(_coordinates(points), checked_grid(grid))
    cells.sort()
    return _count_runs(cells)


def occupied_cells(points: np.ndarray, grid: int) -> np.ndarray:
    """The `cells` of `point_cells`. With no counts to take, a bit for each cell can stand in for the sort."""
    grid = checked_grid(grid)
    if grid**3 > _CELLS_WORTH_A_POINT * len(points):
        return point_cells(points, grid)[0]
    bits = empty_bits(grid)
    _mark_cells(_cell_of_each(_coordinates(points), grid), bits)
    return marked_cells(bits)


def _coordinates(points: np.ndarray) -> np.ndarray:
    """(3 N,). Stored points are float32, which the kernel widens as it goes, with no copy."""
    dtype = np.float32 if points.dtype == np.float32 else np.float64
    return np.require(points, dtype, ["C", "W"]).reshape(3 * len(points))


def _checked_clouds(points: Any) -> np.ndarray:
    """Tensors come to the host, where the range check needs them anyway. Only the cells go back."""
    if is_tensor(points):
        points = points.detach().cpu()
        points = points.double() if points.is_floating_point() else points  # NumPy has no bfloat16.
    clouds = np.asarray(points)
    if clouds.ndim < 2 or clouds.shape[-1] != 3:
        raise InputError(f"points must have the shape (..., N, 3), not {clouds.shape}")
    if clouds.dtype.kind not in "fiu":
        raise InputError(f"points must hold real numbers, not {clouds.dtype}")
    for extreme in (float(clouds.min(initial=0)), float(clouds.max(initial=0))):
        if not abs(extreme) <= 1 + _ROUNDING:
            raise InputError(f"points must lie in [-1, 1], but a coordinate is {extreme:g}: normalize them")
    return clouds


def _zeros(shape: tuple[int, ...], like: Any) -> Any:
    if not is_tensor(like):
        return np.zeros(shape, np.float32)
    import torch

    return torch.zeros(shape, dtype=torch.float32, device=like.device)


@kernel
def _cell_of_each(coordinates: np.ndarray, grid: int) -> np.ndarray:
    cells = np.empty(len(coordinates) // 3, np.uint32)
    for row in range(len(cells)):
        cell = 0
        for axis in range(3):
            cell = cell * grid + cell_at((np.float64(coordinates[3 * row + axis]) + 1) * (grid / 2), grid)
        cells[row] = cell
    return cells


@kernel
def _mark_cells(cells: np.ndarray, bits: np.ndarray) -> None:
    for cell in cells:
        bits[uint64(cell >> 6)] |= uint64(1) << uint64(cell & 63)


@kernel
def _count_runs(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique(ordered, return_counts=True)`, in one pass that has no branch to mispredict."""
    cells, counts = np.empty(len(ordered), np.uint32), np.empty(len(ordered), np.int64)
    run, length, previous = -1, 0, -1
    for cell in ordered:
        run += cell != previous
        length = length * (cell == previous) + 1
        cells[run], counts[run], previous = cell, length, cell
    return cells[: run + 1], counts[: run + 1]
