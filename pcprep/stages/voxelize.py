"""Resampled points, or a mesh's triangles in their frame -> the occupied cells of grids about their centre."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from pcprep.errors import ShapeError
from pcprep.kernels.frame import rotate_about_z
from pcprep.kernels.solid import solid_runs
from pcprep.kernels.surface import surface_cells
from pcprep.kernels.voxels import MESH_MODES, ROUNDING, occupied_cells, point_cells
from pcprep.parameters import Voxelize
from pcprep.shape import Shape
from pcprep.stages.batch import Batch, Product
from pcprep.stages.misfits import GRID_NEEDED, MisfitError
from pcprep.store.shards import Arrays


def compute(variants: Sequence[Voxelize], batch: Batch) -> list[Product]:
    """Each shape is read once, for all grids and views."""
    arrays = batch.read("points", "count", "center", "scale")
    needs_triangles = batch.notes["meshes"] > 0 and any(settings.mode in MESH_MODES for settings in variants)
    shards = [_Shard(settings) for settings in variants]
    for row in range(batch.size):
        cloud = Shape(arrays["points"][row, : arrays["count"][row]])
        surface, scale = cloud, float(arrays["scale"][row])
        if needs_triangles and (shape := batch.shape(row)).faces is not None:
            surface = Shape((shape.points - arrays["center"][row]) / scale, shape.faces)
        for shard in shards:
            try:
                shard.add(surface if shard.settings.mode in MESH_MODES else cloud, scale)
            except ShapeError as error:
                shard.rejected[row] = error.with_traceback(None)  # A traceback would keep the mesh in memory.
    return [shard.product() for shard in shards]


@dataclass
class _Shard:
    """One output's views so far."""

    settings: Voxelize
    views: list[Arrays] = field(default_factory=list)
    rejected: dict[int, Exception] = field(default_factory=dict)
    unfilled: int = 0  # Solids that are no more than their surface, in some view.

    def add(self, shape: Shape, scale: float) -> None:
        """`shape` is in its frame, whose unit is `scale` in the source's."""
        grid, mode = self.settings.grid, self.settings.mode
        if mode == "solid" and shape.faces is None:
            raise ShapeError("it is a cloud, and only a mesh has an inside for --mode solid to fill")
        unfilled = False
        for points in _turned(_at_true_size(shape, scale, self.settings), self.settings.rotations):
            if mode == "density":
                cells, counts = point_cells(points, grid)
                self.views.append({"cells": cells, "values": (counts / counts.max()).astype(np.float32)})
                continue
            cells = occupied_cells(points, grid) if shape.faces is None else surface_cells(points, shape.faces, grid)
            if mode == "solid":  # As a list of cells, one solid could take 500 MB.
                self.views.append({"runs": (runs := solid_runs(cells, grid))})
                unfilled |= int(runs[:, 1].sum()) == len(cells)
            else:
                self.views.append({"cells": cells})
        self.unfilled += unfilled

    def product(self) -> Product:
        if self.rejected:
            grids = [error.grid_needed for error in self.rejected.values() if isinstance(error, MisfitError)]
            return Product({}, {GRID_NEEDED: max(grids, default=0)}, self.rejected)
        arrays = {name: np.concatenate([view[name] for view in self.views]) for name in self.views[0]}
        lengths = [len(view["runs" if "runs" in view else "cells"]) for view in self.views]
        arrays["lengths"] = np.array(lengths, np.int32).reshape(-1, self.settings.rotations)
        notes = {"solid_cells": int(arrays["runs"][:, 1].sum()), "unfilled": self.unfilled} if "runs" in arrays else {}
        return Product(arrays, notes)


def _turned(points: np.ndarray, rotations: int) -> Iterator[np.ndarray]:
    for turn in range(rotations):
        yield rotate_about_z(points, math.tau * turn / rotations) if turn else points


def _at_true_size(shape: Shape, scale: float, settings: Voxelize) -> np.ndarray:
    """The points in the grid's frame, which is the shape's own unless a cell's size is given."""
    if settings.voxel_size is None:
        return shape.points
    points = shape.points.astype(np.float64)
    used = points
    if shape.faces is not None:  # A vertex that is in no face takes no room.
        is_used = np.zeros(len(points), np.bool_)
        is_used[shape.faces] = True
        used = points[is_used]
    side = 2 * scale * max(float(np.abs(view).max()) for view in _turned(used, settings.rotations)) / (1 + ROUNDING)
    if side > settings.grid * settings.voxel_size:
        raise MisfitError(side, settings.grid, settings.voxel_size)
    return points * (2 * scale / (settings.grid * settings.voxel_size))
