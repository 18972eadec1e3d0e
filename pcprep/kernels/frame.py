"""Turning shapes. Z is up everywhere past the readers."""

import math
from dataclasses import replace

import numpy as np

from pcprep.errors import InputError
from pcprep.parameters import Up
from pcprep.shape import Shape


def z_up(shape: Shape, up: Up) -> Shape:
    """Stand a shape upright. Y-up becomes `(x, -z, y)`: a rotation, so nothing is mirrored."""
    if up == "z":
        return shape
    if up != "y":
        raise InputError(f"the up axis must be 'y' or 'z', not {up!r}")
    normals = None if shape.normals is None else _y_to_z(shape.normals)
    return replace(shape, points=_y_to_z(shape.points), normals=normals)


def rotate_about_z(points: np.ndarray, angle: float) -> np.ndarray:
    """Turn (..., 3) float points by `angle` radians, anticlockwise from above. The dtype is kept."""
    # Rounding hides the last bit, in which maths libraries differ, and makes quarter turns exact.
    cosine, sine = round(math.cos(angle), 12), round(math.sin(angle), 12)
    x, y = points[..., 0].astype(np.float64), points[..., 1].astype(np.float64)
    turned = points.copy()
    turned[..., 0] = cosine * x - sine * y
    turned[..., 1] = sine * x + cosine * y
    return turned


def _y_to_z(vectors: np.ndarray) -> np.ndarray:
    turned = vectors.copy()
    turned[:, 1] = 0.0 - vectors[:, 2]  # Plain negation would make -0.0, which hashes differently from 0.0.
    turned[:, 2] = vectors[:, 1]
    return turned
