"""The parts of a scene, turned into one frame and joined into one shape."""

import math
from collections.abc import Sequence

import numpy as np

from pcprep.kernels.jit import kernel
from pcprep.shape import Shape


def mapped(vectors: np.ndarray, matrix: np.ndarray, shift: Sequence[float] | np.ndarray = (0, 0, 0)) -> np.ndarray:
    """`vectors @ matrix.T + shift` without BLAS, whose rounding depends on the CPU.

    `vectors` is (N, 3) float64, and `matrix` is (3, 3), or (N, 3, 3) for one each.
    """
    result = np.empty(vectors.shape)
    _map(np.ascontiguousarray(vectors), np.ascontiguousarray(matrix).reshape(-1, 3, 3), np.array(shift, float), result)
    return result


@kernel
def _map(vectors: np.ndarray, matrices: np.ndarray, shift: np.ndarray, result: np.ndarray) -> None:
    for row in range(len(vectors)):
        x, y, z, own = vectors[row, 0], vectors[row, 1], vectors[row, 2], min(row, len(matrices) - 1)
        for axis in range(3):
            turned = x * matrices[own, axis, 0] + y * matrices[own, axis, 1] + z * matrices[own, axis, 2]
            result[row, axis] = turned + shift[axis]


def rotation_of(quaternion: Sequence[float]) -> np.ndarray:
    """The (3, 3) matrix of a quaternion x, y, z, w of any length. One of zeros turns nothing."""
    square = sum(part * part for part in quaternion)
    x, y, z, w = (part * math.sqrt(2 / square) if square else 0.0 for part in quaternion)
    return np.array(
        [
            [1 - y * y - z * z, x * y - z * w, x * z + y * w],
            [x * y + z * w, 1 - x * x - z * z, y * z - x * w],
            [x * z - y * w, y * z + x * w, 1 - x * x - y * y],
        ]
    )


def join(parts: list[Shape]) -> Shape:
    """Return the parts as one shape, with the attributes that they all have."""
    if len(parts) == 1:
        return parts[0]
    starts = np.cumsum([0] + [len(part.points) for part in parts[:-1]]).tolist()
    faces = [part.faces + start for part, start in zip(parts, starts, strict=True) if part.faces is not None]
    shared = [name for name in parts[0].attributes if all(name in part.attributes for part in parts)]
    return Shape(
        np.concatenate([part.points for part in parts]),
        np.concatenate(faces) if faces else None,
        attributes={name: np.concatenate([part.attributes[name] for part in parts]) for name in shared},
    )
