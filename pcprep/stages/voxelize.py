"""Resampled points, or a mesh's triangles in their frame -> the occupied cells of grids over [-1, 1]^3."""

import math
from collections.abc import Sequence

import numpy as np

from pcprep.kernels.frame import rotate_about_z
from pcprep.kernels.voxels import occupied_cells, point_cells, surface_cells
from pcprep.parameters import Voxelize
from pcprep.shape import Shape
from pcprep.stages.batch import Batch, Product

View = tuple[np.ndarray, np.ndarray | None]  # The cells, and for a density their values.


def compute(variants: Sequence[Voxelize], batch: Batch) -> list[Product]:
    """Each shape is read once, for all grids and views."""
    arrays = batch.read("points", "count", "center", "scale")
    needs_triangles = batch.notes["meshes"] > 0 and any(settings.mode == "surface" for settings in variants)
    views: list[list[View]] = [[] for _ in variants]
    for row in range(batch.size):
        cloud = Shape(arrays["points"][row, : arrays["count"][row]])
        surface = cloud
        if needs_triangles and (shape := batch.shape(row)).faces is not None:
            surface = Shape((shape.points - arrays["center"][row]) / arrays["scale"][row], shape.faces)
        for settings, found in zip(variants, views, strict=True):
            geometry = surface if settings.mode == "surface" else cloud
            found += [_view(geometry, settings, turn) for turn in range(settings.rotations)]
    return [_join(found, settings) for settings, found in zip(variants, views, strict=True)]


def _view(shape: Shape, settings: Voxelize, turn: int) -> View:
    points = rotate_about_z(shape.points, math.tau * turn / settings.rotations) if turn else shape.points
    if shape.faces is not None:
        return surface_cells(points, shape.faces, settings.grid), None
    if settings.mode != "density":
        return occupied_cells(points, settings.grid), None
    cells, counts = point_cells(points, settings.grid)
    return cells, (counts / counts.max()).astype(np.float32)


def _join(views: list[View], settings: Voxelize) -> Product:
    arrays = {
        "cells": np.concatenate([cells for cells, _ in views]),
        "lengths": np.array([len(cells) for cells, _ in views], np.int32).reshape(-1, settings.rotations),
    }
    if settings.mode == "density":
        arrays["values"] = np.concatenate([values for _, values in views if values is not None])
    return Product(arrays)
