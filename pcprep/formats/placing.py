"""The parts of a scene, turned into one frame and joined into one shape."""

import math
from collections.abc import Sequence

import numpy as np

from pcprep.formats.attributes import side_by_side
from pcprep.shape import Shape


def mapped(vectors: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`vectors @ matrix.T` without BLAS, whose rounding depends on the CPU. `matrix` is (3, 3), or (3, 3, N)."""
    return side_by_side([vectors[:, 0] * x + vectors[:, 1] * y + vectors[:, 2] * z for x, y, z in matrix])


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
