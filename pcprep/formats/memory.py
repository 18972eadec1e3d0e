"""Shapes that are already in memory, checked as a file's would be."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pcprep.errors import ShapeError
from pcprep.formats.holes import without_holes
from pcprep.formats.names import check_columns
from pcprep.kernels.devices import is_tensor
from pcprep.lazy import np
from pcprep.shape import Shape


def as_shape(given: Any, columns: str | None = None) -> Shape:
    """Return a `Shape`, an array or a tensor as a shape without holes. An array is read as a `.npy` file is."""
    from pcprep.formats.attributes import attributes_of
    from pcprep.formats.npy import cloud_from_array

    if not isinstance(given, Shape):
        shape = cloud_from_array(_as_array(given), check_columns(columns).split(",") if columns else ())
    else:
        points, attributes = _as_array(given.points), {name: _as_array(one) for name, one in given.attributes.items()}
        if points.ndim != 2 or points.shape[1] != 3:
            raise ShapeError(f"its points must have the shape (N, 3), not {points.shape}")
        for name, array in attributes.items():
            if array.ndim not in (1, 2) or len(array) != len(points):
                raise ShapeError(f"it has {len(points):,} points, but {name} has the shape {array.shape}")
        if "colors" in attributes:  # They may run to 255, as a file's do.
            attributes |= attributes_of({"colors": attributes["colors"]})[0]
        faces = None if given.faces is None else _as_array(given.faces)
        shape = replace(given, points=points.astype(np.float64, copy=False), faces=faces, attributes=attributes)
    if len(shape.points) == 0:
        raise ShapeError("it has no points")
    return without_holes(shape)


def _as_array(given: Any) -> np.ndarray:
    if is_tensor(given):  # NumPy has no bfloat16.
        given = (given.cpu().double() if given.is_floating_point() else given).numpy(force=True)
    array = np.asarray(given)
    if array.dtype.kind not in "fiubV":
        raise ShapeError(f"it holds {array.dtype}, and a shape needs real numbers")
    return array
