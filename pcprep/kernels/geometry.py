"""Vectors as tuples, which kernels keep in registers, and the check that lets kernels trust a mesh."""

import numpy as np

from pcprep.errors import ShapeError
from pcprep.kernels.intrinsics import inlined

type Vector = tuple[float, float, float]


def checked_faces(faces: np.ndarray, vertex_count: int) -> np.ndarray:
    """(F, 3) contiguous uint32 indices that are known to be in range. Kernels check no bounds."""
    if faces.ndim != 2 or faces.shape[1] != 3:
        raise ShapeError(f"faces must have shape (F, 3), not {faces.shape}")
    require_indices(faces, vertex_count)
    return np.require(faces, np.int32, ["C", "W"]).view(np.uint32)


def require_indices(indices: np.ndarray, vertex_count: int) -> None:
    if indices.dtype == np.int32:  # A negative one is then too large, so one pass is enough.
        indices = indices.view(np.uint32)
    is_negative = indices.dtype.kind == "i" and indices.min(initial=0) < 0
    if indices.size and (indices.dtype.kind not in "iu" or is_negative or indices.max() >= vertex_count):
        raise ShapeError(f"a face has an index outside 0 to {vertex_count - 1}")


@inlined
def corners_of(vertices: np.ndarray, faces: np.ndarray, face: int) -> tuple[Vector, Vector, Vector]:
    a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
    return (
        (vertices[a, 0], vertices[a, 1], vertices[a, 2]),
        (vertices[b, 0], vertices[b, 1], vertices[b, 2]),
        (vertices[c, 0], vertices[c, 1], vertices[c, 2]),
    )


@inlined
def subtract(left: Vector, right: Vector) -> Vector:
    return left[0] - right[0], left[1] - right[1], left[2] - right[2]


@inlined
def dot(left: Vector, right: Vector) -> float:
    return left[0] * right[0] + left[1] * right[1] + left[2] * right[2]


@inlined
def cross(left: Vector, right: Vector) -> Vector:
    return (
        left[1] * right[2] - left[2] * right[1],
        left[2] * right[0] - left[0] * right[2],
        left[0] * right[1] - left[1] * right[0],
    )
