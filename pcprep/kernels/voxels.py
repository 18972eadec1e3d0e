"""Points -> voxels. A point on the face between two cells is in the upper one, and +1 is in the last."""

import math
from typing import Any, get_args

import numpy as np
from numpy import uint64

from pcprep.errors import InputError
from pcprep.kernels.batches import in_kind, read_only
from pcprep.kernels.devices import is_tensor
from pcprep.kernels.grid import cell_at, checked_grid, empty_bits, marked_cells
from pcprep.kernels.jit import kernel
from pcprep.kernels.solid import solid_runs
from pcprep.kernels.surface import surface_cells
from pcprep.parameters import Mode

_MODES = get_args(Mode)
MESH_MODES = ("surface", "solid")
ROUNDING = 1e-6  # How far past 1 a cloud can end up that was normalized or turned in float32.
_CELLS_WORTH_A_POINT = 64  # Passing over this many empty bits costs about what a point does in a sort.


def voxelize(points: Any, grid: int, mode: Mode = "occupancy", *, faces: Any = None) -> Any:
    """Turn clouds or meshes into dense grids.

    Args:
        points: (..., N, 3) array or tensor, within [-1, 1]^3.
        grid: The number of cells along each axis, G.
        mode: "occupancy" is 1 for a cell with a point and 0 otherwise. "density" is a cell's count over the
            largest count in its grid. "surface" is 1 for a cell that a triangle touches, and "solid" also for
            the cells that those enclose.
        faces: (F, 3) triangles that index `points`, for "surface" and "solid". A batch shares them.

    Returns:
        (..., G, G, G) float32, indexed `[x, y, z]`, of the same kind and on the same device as `points`.

    Example:
        >>> np.argwhere(voxelize([[-1, 0, 1]], grid=32)).tolist()
        [[0, 16, 31]]
    """
    grid = checked_grid(grid)
    if mode not in _MODES:
        raise InputError(f"mode must be one of {', '.join(map(repr, _MODES))}, not {mode!r}")
    if (mode in MESH_MODES) != (faces is not None):
        raise InputError(f"mode {mode!r} " + ("needs a mesh's faces" if faces is None else "takes no faces"))
    array = _on_host(points)
    clouds = _checked_clouds(array)
    voxels = np.zeros((len(clouds), grid**3), np.float32)
    if faces is None:
        _fill_with_points(clouds, grid, mode == "density", voxels)
    else:
        _fill_with_meshes(clouds, _on_host(faces), grid, mode == "solid", voxels)
    result = in_kind(voxels.reshape(*array.shape[:-2], grid, grid, grid), like=points)
    return result.to(points.device) if is_tensor(points) else result


def cell_of_each_point(points: np.ndarray, grid: int) -> np.ndarray:
    """Return the (N,) uint32 linear index of the cell of each of (N, 3) finite points."""
    return _cell_of_each(_coordinates(points), checked_grid(grid))


def point_cells(points: np.ndarray, grid: int) -> tuple[np.ndarray, np.ndarray]:
    """The cells that hold (N, 3) finite points. A point outside the frame counts in the nearest edge cell.

    Returns:
        cells: (K,) uint32 linear indices, sorted and distinct.
        counts: (K,) int64, the number of points in each.
    """
    cells = cell_of_each_point(points, grid)
    cells.sort()
    return _count_runs(cells)


def occupied_cells(points: np.ndarray, grid: int) -> np.ndarray:
    """The `cells` of `point_cells`. With no counts to take, a bit for each cell can stand in for the sort."""
    grid = checked_grid(grid)
    if grid**3 > _CELLS_WORTH_A_POINT * len(points):
        return point_cells(points, grid)[0]
    bits = empty_bits(grid)
    _mark_cells(cell_of_each_point(points, grid), bits)
    return marked_cells(bits)


def _coordinates(points: np.ndarray) -> np.ndarray:
    """(..., N, 3) -> (..., 3 N). Stored points are float32, which kernels widen as they go, with no copy."""
    values = np.ascontiguousarray(points, np.float32 if points.dtype == np.float32 else np.float64)
    return read_only(values.reshape(*points.shape[:-2], 3 * points.shape[-2]))


def _on_host(values: Any) -> np.ndarray:
    if is_tensor(values):
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:  # NumPy has no bfloat16.
            values = values.float()
    return np.asarray(values)


def _checked_clouds(points: np.ndarray) -> np.ndarray:
    """(..., N, 3) -> (B, 3 N)."""
    if points.ndim < 2 or points.shape[-1] != 3:
        raise InputError(f"points must have the shape (..., N, 3), not {points.shape}")
    if points.dtype.kind not in "fiu":
        raise InputError(f"points must hold real numbers, not {points.dtype}")
    values = _coordinates(points)
    if not _is_in_frame(values.reshape(-1)):
        extreme = values.flat[np.abs(values).argmax()]
        raise InputError(f"points must lie in [-1, 1], but a coordinate is {extreme:g}: normalize them")
    return values.reshape(math.prod(points.shape[:-2]), values.shape[-1])


def _fill_with_meshes(meshes: np.ndarray, faces: np.ndarray, grid: int, solid: bool, voxels: np.ndarray) -> None:
    if faces.dtype.kind not in "iu":
        raise InputError(f"faces must hold integers, not {faces.dtype}")
    for vertices, dense in zip(meshes, voxels, strict=True):
        cells = surface_cells(vertices.reshape(-1, 3), faces, grid)
        if solid:
            _fill_runs(solid_runs(cells, grid), dense)
        else:
            dense[cells] = 1


@kernel
def _is_in_frame(values: np.ndarray) -> bool:
    inside = True
    for place in range(len(values)):  # With no early exit, this is a vector loop.
        inside &= abs(values[place]) <= 1 + ROUNDING
    return inside


@kernel
def _fill_with_points(clouds: np.ndarray, grid: int, density: bool, voxels: np.ndarray) -> None:
    for cloud in range(len(clouds)):
        cells, dense = _cell_of_each(clouds[cloud], grid), voxels[cloud]
        if not density:
            for cell in cells:
                dense[cell] = 1
            continue
        # Counted downwards, in place. A share is positive, so the sign tells which cells are still to be divided.
        counts, lowest = dense.view(np.int32), 0
        for cell in cells:
            counts[cell] -= 1
            lowest = min(lowest, counts[cell])
        for cell in cells:
            if counts[cell] < 0:
                dense[cell] = counts[cell] / lowest


@kernel
def _fill_runs(runs: np.ndarray, dense: np.ndarray) -> None:
    for run in range(len(runs)):
        dense[runs[run, 0] : runs[run, 0] + runs[run, 1]] = 1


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
