"""The floor of a scan: finding it, and taking it away so that what stood on it is left, level.

A floor is a roughly level plane with next to nothing beneath it, which is wider in every direction than what stands
on it. So a table's top is none, since the legs are beneath it, and neither is a lamp's foot or a laptop's keyboard.

The result is the same to the bit everywhere. The probes are rounded to a lattice of integers, on which every sum is
exact in any order, and all else is +, -, *, / and the square root.
"""

from dataclasses import dataclass, replace

import numpy as np

from pcprep.fields import POINTS, Field, field_of
from pcprep.kernels.knn import knn
from pcprep.kernels.sampling import resample
from pcprep.shape import Shape

PROBES, TRIALS = 1024, 512
FEWEST_POINTS = 256
STEEPEST = 0.5
"""The cosine of the floor's steepest slope, which is that in the frame of a camera that looks down at 60 degrees."""
LEAST_ON, MOST_BENEATH, LEAST_ABOVE = 0.08, 0.02, 0.01
"""Shares of the scan's points."""
WIDER = 1.1
"""The least ratio of the floor's width to that of what stands on it."""
LONELY = 4.0
"""A probe is stray if its third neighbour is this many times as far as is usual."""
MARGIN = 0.05
"""What is kept around the probes that are not stray, as a share of their largest width."""

SIZE, REACH, UNIT = 512, 2048, 1024  # On the lattice: the scan's radius, a probe's limit, and a normal's length.
FARTHEST = 1e9  # For a stray, such as a scanner's placeholder, whose squared distance must fit float32.
BAND, THINNEST = 10.0, 1.5  # Half the thickness of a trial plane, and the least half thickness of a floor.
DEVIATIONS = 5.0  # A floor's half thickness over its median error: 3.4 standard deviations of Gaussian noise.

SPREAD = np.arange(PROBES) * 2654435769 % 2**32
"""Fractions of 2**32 in steps of the golden ratio, which fall in step with no scanner's rows."""
TRIPLES = np.arange(TRIALS) ** np.array([[1], [2], [3]]) * np.array([[2], [389], [613]]) % 1021 + np.c_[:3]
_SLANTS = np.array([[1, 0, 0], [12 / 13, 5 / 13, 0], [20 / 29, 21 / 29, 0], [5 / 13, 12 / 13, 0]])
DIRECTIONS = np.concatenate([_SLANTS, _SLANTS[:, [1, 0, 2]] * [-1, 1, 0], [[0, 0, 1]]])
"""Unit vectors: eight level ones, about evenly over half a turn, and up."""


@dataclass(frozen=True)
class Floor:
    """A scan's floor, and the bounding volume of what stands on it.

    Attributes:
        pivot: (3,), a point in that volume.
        rotation: (3, 3), the least turn about it that makes the floor level.
        low, high: (9,) its bounds from there along `DIRECTIONS`, after the turn. It begins just above the floor.
    """

    pivot: np.ndarray
    rotation: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def carries(self, points: np.ndarray) -> np.ndarray:
        """Return the mask of those of (N, 3) points that are within the bounds."""
        levelled = _along(points - self.pivot, self.rotation)
        is_kept = levelled[:, 2] > self.low[-1]
        places = _along(levelled[is_kept], DIRECTIONS)
        is_kept[is_kept] = ((self.low < places) & (places < self.high)).all(1)
        return is_kept


def remove_floor(shape: Shape) -> Shape:
    """Return what stands on an upright shape's floor, levelled by it, or the very same shape if it has no floor.

    Stray points around that go too. `rows` and `dropped` count them all as withheld.
    """
    if shape.faces is None:
        floor = find_floor(shape.points)
    else:  # By area, since a flat floor may have few vertices.
        sample = resample(Shape(shape.points, shape.faces), 8 * PROBES, 0)
        floor = find_floor(sample.cloud.points.astype(np.float64) * sample.scale + sample.center)
    if floor is None:
        return shape
    is_kept = floor.carries(shape.points)
    if shape.faces is not None:  # A face that reaches down to the floor stays whole.
        is_kept[shape.faces[is_kept[shape.faces].any(1)]] = True
    rows = np.arange(len(is_kept)) if shape.rows is None else shape.rows
    return _levelled(replace(shape, rows=rows, dropped=shape.dropped + int((~is_kept).sum())).take(is_kept), floor)


def find_floor(points: np.ndarray) -> Floor | None:
    """Return the floor of (N, 3) finite float64 points, of which Z is roughly up, or None if they have none."""
    x, y, z = abs(points).T
    points = points.compress((x != y) | (y != z), axis=0)  # Three alike, as 0, 0, 0, stand for a missing return.
    if len(points) < FEWEST_POINTS:
        return None
    probes = _probes(points)
    origin = np.median(probes, axis=0)
    step = _quantile(_lengths(probes - origin), 0.9) / SIZE
    if not 0 < step < np.inf:
        return None
    lattice = ((probes - origin) / step).round()
    lattice = lattice[(abs(lattice) <= REACH).all(1)]
    if (plane := _lowest_plane(lattice)) is None:
        return None
    normal, level, thickness = plane
    is_above = _dot(points, normal) > (top := _dot(origin, normal) + (level + thickness) * step)
    if is_above.sum() < max(LEAST_ABOVE * len(points), FEWEST_POINTS / 8):
        return None

    standing = _probes(points[is_above])
    standing = standing[_is_crowded(((standing - origin) / step).clip(-FARTHEST, FARTHEST))]
    pivot, rotation = np.median(standing, axis=0), _levelling(normal)
    is_on = abs(_dot(lattice, normal) - level) <= thickness
    standing, flat = (
        _along(_along(one - pivot, rotation), DIRECTIONS) for one in (standing, origin + lattice[is_on] * step)
    )
    low, high = standing.min(0), standing.max(0)
    widths = np.maximum(high, _quantile(flat, 0.99)) - np.minimum(low, _quantile(flat, 0.01))  # It goes on underneath.
    if (widths < WIDER * (high - low))[:-1].any():
        return None
    margin = MARGIN * (high - low).max()
    return Floor(pivot, rotation, np.append(low[:-1] - margin, top - _dot(pivot, normal)), high + margin)


def _lowest_plane(lattice: np.ndarray) -> tuple[np.ndarray, float, float] | None:
    """Return the largest plane that could be a floor, by RANSAC: its unit normal, level and half thickness."""
    a, b, c = lattice[TRIPLES % len(lattice)]
    normals = np.cross(b - a, c - a)
    normals = (normals * (np.copysign(UNIT, normals[:, 2]) / _lengths(normals).clip(1))[:, None]).round()
    is_level = normals[:, 2] >= STEEPEST * UNIT
    normals, levels = normals[is_level], (normals * a).sum(1)[is_level]
    heights = normals.astype(np.float32) @ lattice.T.astype(np.float32) - levels[:, None].astype(np.float32)
    on = np.count_nonzero(abs(heights) <= BAND * UNIT, axis=1)
    on[np.count_nonzero(heights < -3 * BAND * UNIT, axis=1) > MOST_BENEATH * len(lattice)] = 0
    if on.max(initial=0) < LEAST_ON * len(lattice):
        return None
    errors, thickness = abs(heights[on.argmax()]) / UNIT, BAND
    for _ in range(2):
        if (plane := _fitted(lattice[errors <= thickness])) is None:
            return None
        normal, level = plane
        errors = abs(_dot(lattice, normal) - level)
        thickness = max(THINNEST, DEVIATIONS * float(_quantile(errors[errors <= 2 * BAND], 0.5)))
    return normal, level, thickness


def _fitted(lattice: np.ndarray) -> tuple[np.ndarray, float] | None:
    """Return the unit normal and the level of the plane with the least squares in Z, unless it is steep or a line."""
    sums = lattice.sum(0)
    x, y, _ = len(lattice) * (lattice.T @ lattice) - np.outer(sums, sums)  # Rows of the covariance, times n squared.
    normal = np.cross(x, y)
    if not normal[2] > 0.9 * STEEPEST * (length := _lengths(normal)):
        return None
    return normal / length, float(_dot(sums, normal / length)) / len(lattice)


def _is_crowded(probes: np.ndarray) -> np.ndarray:
    """Return the mask of the probes that are not stray."""
    gaps = _lengths(probes - probes[knn(probes, probes, 4, jobs=1)[:, -1]])
    return gaps <= LONELY * _quantile(gaps, 0.5)


def _levelling(normal: np.ndarray) -> np.ndarray:
    """Return the least rotation that takes a unit vector to +Z, by Rodrigues' formula."""
    x, y, z = normal
    k = 1 / (1 + z)
    return np.array([[1 - k * x * x, -k * x * y, -x], [-k * x * y, 1 - k * y * y, -y], [x, y, z]])


def _levelled(shape: Shape, floor: Floor) -> Shape:
    def turned(field: Field, array: np.ndarray) -> np.ndarray:
        if not field.is_vector:
            return array
        if field.kind == "position":
            return _along(array - floor.pivot, floor.rotation) + floor.pivot
        is_real = field.name != "normals" or (array != 1).any(1, keepdims=True)  # 1, 1, 1 is a placeholder.
        return np.where(is_real, _along(array, floor.rotation), 0)

    attributes, face_attributes = (
        {name: turned(field_of(name, array), array) for name, array in arrays.items()}
        for arrays in (shape.attributes, shape.face_attributes)
    )
    return replace(shape, points=turned(POINTS, shape.points), attributes=attributes, face_attributes=face_attributes)


def _probes(points: np.ndarray) -> np.ndarray:
    return points if len(points) <= PROBES else points[SPREAD * len(points) >> 32]


def _along(points: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Return `points @ axes.T`, but rounded alike on every machine."""
    return np.stack([_dot(points, axis) for axis in axes], 1)


def _dot(vectors: np.ndarray, other: np.ndarray) -> np.ndarray:
    (x, y, z), (a, b, c) = vectors.T, other.T
    return x * a + y * b + z * c


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(_dot(vectors, vectors))


def _quantile(values: np.ndarray, share: float) -> np.ndarray:
    """Return the value of that rank in each column."""
    return np.sort(values, axis=0)[int(share * len(values))]
