"""Turning shapes. Z is up everywhere past the readers."""

import math
from dataclasses import replace
from typing import get_args

import numpy as np

from pcprep.errors import InputError
from pcprep.fields import Up, field_of
from pcprep.shape import Shape

# For each up axis, the source's axes that become x, y and z. Each is a rotation, so nothing is mirrored.
_UPRIGHT = {
    "x": ("-z", "y", "x"),
    "y": ("x", "-z", "y"),
    "-x": ("z", "y", "-x"),
    "-y": ("x", "z", "-y"),
    "-z": ("x", "-y", "-z"),
}


def z_up(shape: Shape, up: Up) -> Shape:
    """The shape turned so that its `up` axis points along +Z."""
    if up == "z":
        return shape
    if up not in _UPRIGHT:
        raise InputError(f"the up axis must be one of {', '.join(get_args(Up))}, not {up!r}")
    attributes, face_attributes = (
        {name: _turned(array, up) if field_of(name, array).is_vector else array for name, array in arrays.items()}
        for arrays in (shape.attributes, shape.face_attributes)
    )
    if shape.normals is not None:  # The placeholder 1, 1, 1 would pass for a normal once it is turned. Zeros do not.
        x, y, z = shape.normals.T
        attributes["normals"][(x == 1) & (y == 1) & (z == 1)] = 0
    return replace(shape, points=_turned(shape.points, up), attributes=attributes, face_attributes=face_attributes)


def rotate_about_z(points: np.ndarray, angle: float) -> np.ndarray:
    """Turn (..., 3) float points by `angle` radians, anticlockwise from above. The dtype is kept."""
    # Rounding hides the last bit, in which maths libraries differ, and makes quarter turns exact.
    cosine, sine = round(math.cos(angle), 12), round(math.sin(angle), 12)
    x, y = points[..., 0].astype(np.float64), points[..., 1].astype(np.float64)
    turned = points.copy()
    turned[..., 0] = cosine * x - sine * y
    turned[..., 1] = sine * x + cosine * y
    return turned


def _turned(vectors: np.ndarray, up: Up) -> np.ndarray:
    turned = np.empty_like(vectors)
    for column, axis in zip(turned.T, _UPRIGHT[up], strict=True):
        source = vectors[:, "xyz".index(axis[-1])]
        # Plain negation would make -0.0, which hashes differently from 0.0.
        column[:] = 0.0 - source if axis.startswith("-") else source
    return turned
