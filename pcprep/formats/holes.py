"""Holes: the points that a scan has no value for."""

from dataclasses import replace

from pcprep.errors import ShapeError
from pcprep.lazy import np
from pcprep.shape import Shape


def mark_zero_holes(shape: Shape) -> Shape:
    """Turn the points at 0,0,0 into NaN. In an organized scan that is the sensor's place, and means no return."""
    x, y, z = shape.points.T
    holes = (x == 0) & (y == 0) & (z == 0)
    return replace(shape, points=np.where(holes[:, None], np.nan, shape.points)) if holes.any() else shape


def without_holes(shape: Shape, may_be_empty: bool = False) -> Shape:
    """Leave out the points that have a NaN or infinite coordinate, and count them. Their faces go with them."""
    is_finite = np.isfinite(shape.points)
    if is_finite.all():
        return shape
    keep = is_finite[:, 0] & is_finite[:, 1] & is_finite[:, 2]
    if not (may_be_empty or keep.any()):
        raise ShapeError(f"all {len(keep):,} points are NaN, infinite, holes or withheld")
    kept = shape.take(rows := np.flatnonzero(keep))
    if shape.faces is not None and kept.faces is not None:
        if len(kept.faces) == 0:
            raise ShapeError("every face uses a vertex that is NaN or infinite")
        kept = replace(kept, dropped_faces=len(shape.faces) - len(kept.faces))
    return replace(kept, dropped=shape.dropped + len(keep) - len(rows), rows=rows if kept.rows is None else kept.rows)
