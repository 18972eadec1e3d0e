"""The normals of a cloud: which of a file's can be trusted, and what takes the place of the rest."""

import numpy as np

from pcprep.kernels.intrinsics import inlined
from pcprep.kernels.jit import kernel

_TOLERANCE = 0.04  # Of the squared length: enough for components that were rounded to two decimals.
MAX_DONORS = 1 << 14  # Keeps the search linear in the size of the cloud.


@inlined
def _is_placeholder(x: float, y: float, z: float) -> bool:
    """Whether a vector is what exporters write where they found no normal: zeros, NaN or 1,1,1."""
    return (not 0 < x * x + y * y + z * z < np.inf) | ((x == 1) & (y == 1) & (z == 1))


@kernel
def count_normals(table: np.ndarray, first: int) -> tuple[int, int]:
    """How many vectors in the three columns from `first` are no placeholders, and how many have unit length."""
    filled = unit = 0
    for row in range(len(table)):
        x, y, z = table[row, first], table[row, first + 1], table[row, first + 2]
        filled += not _is_placeholder(x, y, z)
        unit += abs(x * x + y * y + z * z - 1) < _TOLERANCE
    return filled, unit


@kernel
def _has_direction(normals: np.ndarray) -> np.ndarray:
    sound = np.empty(len(normals), np.bool_)
    for row in range(len(normals)):
        sound[row] = not _is_placeholder(normals[row, 0], normals[row, 1], normals[row, 2])
    return sound


def unit_normals(points: np.ndarray, normals: np.ndarray, chosen: np.ndarray) -> np.ndarray | None:
    """The normals of the `chosen` points, (len(chosen), 3) float32 of unit length.

    Rows of any length are normalized. A placeholder (zeros, NaN or 1,1,1) gets the normal of the nearest
    point that has one. If no point has, the result is None.
    """
    sound = _has_direction(normals)
    donors = np.flatnonzero(sound)
    if len(donors) == 0:
        return None
    donors = donors[:: -(-len(donors) // MAX_DONORS)].copy()
    return _gather(points, normals, chosen, sound, donors)


@kernel
def _gather(
    points: np.ndarray, normals: np.ndarray, chosen: np.ndarray, sound: np.ndarray, donors: np.ndarray
) -> np.ndarray:
    result = np.empty((len(chosen), 3), np.float32)
    for row in range(len(chosen)):
        source = chosen[row] if sound[chosen[row]] else _nearest(points, chosen[row], donors)
        x, y, z = normals[source, 0], normals[source, 1], normals[source, 2]
        inverse = 1.0 / np.sqrt(x * x + y * y + z * z)
        result[row, 0], result[row, 1], result[row, 2] = x * inverse, y * inverse, z * inverse
    return result


@inlined
def _nearest(points: np.ndarray, target: int, candidates: np.ndarray) -> int:
    nearest, least = candidates[0], np.inf
    for candidate in candidates:
        x = points[candidate, 0] - points[target, 0]
        y = points[candidate, 1] - points[target, 1]
        z = points[candidate, 2] - points[target, 2]
        if x * x + y * y + z * z < least:
            nearest, least = candidate, x * x + y * y + z * z
    return nearest
