"""The points that an organized scan has no value for."""

from dataclasses import replace

import numpy as np

from pcprep.errors import ShapeError
from pcprep.shape import Shape


def mark_zero_holes(shape: Shape) -> Shape:
    """Turn the points at 0,0,0 into NaN. In an organized scan that is the sensor's place, and means no return."""
    x, y, z = shape.points.T
    holes = (x == 0) & (y == 0) & (z == 0)
    return replace(shape, points=np.where(holes[:, None], np.nan, shape.points)) if holes.any() else shape


def without_holes(shape: Shape) -> Shape:
    """Leave out the points that have a NaN coordinate, and count them. No face may use one."""
    points, faces = shape.points, shape.faces
    if np.isfinite(points).all():
        return shape
    keep = ~(np.isnan(points[:, 0]) | np.isnan(points[:, 1]) | np.isnan(points[:, 2]))
    if not keep.any():
        raise ShapeError(f"all {len(points):,} points are NaN, holes or withheld")
    if np.isinf(points).any():
        row = np.isinf(points).any(axis=1).argmax()
        raise ShapeError(f"point {row} is not finite: {points[row].tolist()}")
    if faces is not None and not keep[faces].all():
        raise ShapeError(f"a face uses vertex {faces[~keep[faces]][0]}, which is NaN")
    return replace(shape.take(keep), dropped=len(points) - int(keep.sum()))
