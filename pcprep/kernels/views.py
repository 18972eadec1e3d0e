"""One shape's occupied cells in each of its views, which are turned evenly about Z."""

import math
from collections.abc import Iterator
from decimal import ROUND_CEILING, Context
from typing import NamedTuple

import numpy as np

from pcprep.errors import ShapeError
from pcprep.kernels.frame import rotate_about_z
from pcprep.kernels.pooling import pool, split_runs
from pcprep.kernels.solid import solid_runs
from pcprep.kernels.surface import surface_cells
from pcprep.kernels.voxels import ROUNDING, occupied_cells, point_cells
from pcprep.parameters import MAX_GRID, Mode
from pcprep.shape import Shape


class Views(NamedTuple):
    # For each view: `cells`, with `values` for a density, or a solid's `runs`. Then the attributes, row for row.
    arrays: list[dict[str, np.ndarray]]
    is_unfilled: bool  # A solid that is no more than its surface, in some view.


class MisfitError(ShapeError):
    """A shape is too large for a grid whose cells have a true size."""

    def __init__(self, side: float, grid: int, voxel_size: float) -> None:
        """`side` is that of the least cube about the shape's centre that holds it."""
        cells = min(side / voxel_size, 1e300)
        self.grid_needed = math.ceil(cells)
        super().__init__(
            f"it needs a cube of side {side:.5g} about its centre, and the grid's is {grid * voxel_size:.5g}. "
            f"It would fit with {options_that_fit(cells, grid, voxel_size)}"
        )


def voxel_views(
    shape: Shape, sample: Shape, scale: float, grid: int, mode: Mode, rotations: int, voxel_size: float | None
) -> Views:
    """Voxelize a shape that is in its frame, whose unit is `scale` in the source's units.

    The cells get the attributes of `sample`, a cloud in the same frame, which may be `shape` itself.
    """
    if mode == "solid" and shape.faces is None:
        raise ShapeError("it is a cloud, and only a mesh has an inside for --mode solid to fill")
    if voxel_size is not None:
        _require_fit(shape, scale, grid, rotations, voxel_size)

    def in_grid(points: np.ndarray) -> Iterator[np.ndarray]:
        zoomed = points if voxel_size is None else points.astype(np.float64) * (2 * scale / (grid * voxel_size))
        return _turned(zoomed, rotations)

    arrays, is_unfilled, sampled = [], False, in_grid(sample.points)
    for view in in_grid(shape.points):
        if mode == "density":
            cells, counts = point_cells(view, grid)
            geometry = {"cells": cells, "values": (counts / counts.max()).astype(np.float32)}
        else:
            cells = occupied_cells(view, grid) if shape.faces is None else surface_cells(view, shape.faces, grid)
            geometry = {"cells": cells}
        pooled = pool(next(sampled), sample.attributes, cells, grid) if sample.attributes else {}
        if mode == "solid":  # As a list of cells, one solid could take 500 MB.
            runs = solid_runs(cells, grid)
            is_unfilled |= int(runs[:, 1].sum()) == len(cells)
            if pooled:
                runs, pooled = split_runs(runs, cells, pooled)
            geometry = {"runs": runs}
        arrays.append(geometry | pooled)
    return Views(arrays, is_unfilled)


def options_that_fit(cells: float, grid: int, voxel_size: float) -> str:
    """The options that would hold a shape which is this many cells wide."""
    size = float(Context(prec=3, rounding=ROUND_CEILING).create_decimal(cells * voxel_size / grid))
    return (f"--grid {math.ceil(cells)} or " if cells <= MAX_GRID else "") + f"--voxel-size {size:g}"


def _turned(points: np.ndarray, rotations: int) -> Iterator[np.ndarray]:
    for turn in range(rotations):
        yield rotate_about_z(points, math.tau * turn / rotations) if turn else points


def _require_fit(shape: Shape, scale: float, grid: int, rotations: int, voxel_size: float) -> None:
    used = shape.points.astype(np.float64)
    if shape.faces is not None:  # A vertex that is in no face takes no room.
        is_used = np.zeros(len(used), np.bool_)
        is_used[shape.faces] = True
        used = used[is_used]
    side = 2 * scale * max(float(np.abs(view).max()) for view in _turned(used, rotations)) / (1 + ROUNDING)
    if side > grid * voxel_size:
        raise MisfitError(side, grid, voxel_size)
