"""A mesh or a cloud -> up to a fixed number of points in the unit sphere.

The result is the same to the bit everywhere: the random numbers are integer hashes, every sum runs in index
order, and the only arithmetic is what IEEE 754 rounds exactly (+, -, *, / and the square root).
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from pcprep.errors import InputError, ShapeError
from pcprep.fields import field_of
from pcprep.kernels.geometry import checked_faces, corners_of, cross, dot, subtract
from pcprep.kernels.jit import kernel
from pcprep.kernels.normals import unit_normals
from pcprep.kernels.plane_fit import cloud_normals
from pcprep.kernels.strays import find_strays, squared_distance
from pcprep.shape import Shape

# Edges at a smaller angle than this are parallel but for rounding, and their normal would be noise.
_MIN_SINE = 1e-12
PICKS_THAT_PROVE_AN_ORDER = 16
ORDER_TOLERANCE = 1.02  # Both are of squared distances.
UNIT_TOLERANCE = 0.1


@dataclass(frozen=True, eq=False)
class Sample:
    """A shape's points in its frame: `points = (source - center) / scale`.

    Attributes:
        cloud: Its points are float32, with their centroid at the origin and the farthest at distance 1. Each has
            the shape's attributes, and its normal is of unit length.
        center: (3,) float64, in the source's units.
        scale: The radius, in the source's units.
        is_estimated: Whether the normals come from the points' neighbours.
        strays: How many stray points were left out.
    """

    cloud: Shape
    center: np.ndarray
    scale: float
    is_estimated: bool = False
    strays: int = 0


def resample(shape: Shape, count: int, seed: int, *, estimate_normals: bool = False) -> Sample:
    """Take up to `count` points from a shape. They depend on its geometry, `count` and `seed` alone.

    A mesh is sampled by area, in random order, so that every prefix is a fair sample too. Its normals follow
    the winding. A cloud keeps its own points, less the stray ones: a long one is thinned at random, or cut to its
    first points if it is in farthest point order. With `estimate_normals`, one that
    has none gets them from the points that it keeps.

    Raises:
        ShapeError: The shape has no points, no extent or no area, or is not finite.
    """
    if count < 2:
        raise InputError(f"a sample needs at least 2 points, not {count}")
    if len(shape.points) == 0:
        raise ShapeError("the shape has no points")
    source = _for_kernels(shape.points)
    strays = 0
    if shape.faces is None:
        chosen, strays = _choose_points(source, count, seed)
        is_whole = len(chosen) == len(source)
        cloud = shape if is_whole else shape.take(chosen)
        points, origin, unit = _localize(source if is_whole else _for_kernels(cloud.points), 0)
        attributes = dict(cloud.attributes)
        if attributes.pop("normals", None) is not None:
            normals = unit_normals(source, _for_kernels(shape.attributes["normals"]), chosen)
            attributes |= {} if normals is None else {"normals": normals}
    else:
        faces = checked_faces(shape.faces, len(source))
        vertices, origin, unit = _localize(source, faces[0, 0] if len(faces) else 0)
        points, attributes = _sample_mesh(shape, vertices, faces, count, seed)
    stored, centroid, radius = _fit_unit_sphere(points)
    if radius == 0:
        raise ShapeError("all points are at the same position")
    if not 0 < radius * unit < math.inf:
        raise ShapeError("the shape's radius does not fit in float64")
    if is_estimated := estimate_normals and "normals" not in attributes:
        attributes["normals"] = cloud_normals(points)
    center, scale = (origin + centroid) * unit, radius * unit
    attributes |= {
        name: (one - center) / scale for name, one in attributes.items() if field_of(name, one).kind == "position"
    }
    return Sample(Shape(stored, attributes=attributes), center, scale, is_estimated, strays)


def in_frame(points: np.ndarray, center: np.ndarray, scale: float) -> np.ndarray:
    """Return `(points - center) / scale` as float64. NumPy takes several times as long over rows of three."""
    moved = _scale_and_shift(_for_kernels(points), 1.0, np.array(center, np.float64))
    moved /= scale
    return moved


def _for_kernels(array: np.ndarray) -> np.ndarray:
    """`array` as float64, C-contiguous and writable. Numba would compile a kernel again for any other kind."""
    array = np.ascontiguousarray(array, np.float64)
    return array if array.flags.writeable else array.copy()


def _random_bits(count: int, seed: int) -> np.ndarray:
    """(count,) distinct uint64 from SplitMix64. NumPy's generators may change between its versions."""

    def mix(state: np.ndarray) -> np.ndarray:
        state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9
        state = (state ^ (state >> 27)) * 0x94D049BB133111EB
        return state ^ (state >> 31)

    start = mix(np.array([int(seed) % 2**64], np.uint64))
    return mix(start + np.arange(1, count + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15)


def _choose_points(points: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, int]:
    """The indices of up to `count` points of a cloud, and the number of stray points that were left out."""
    strays = find_strays(points)
    if len(strays) == 0 or _is_published_sample(points):
        return _thin(points, count, seed), 0
    kept = np.delete(np.arange(len(points)), strays)
    return kept[_thin(points.take(kept, axis=0), count, seed)], len(strays)


def _is_published_sample(points: np.ndarray) -> bool:
    """Whether a cloud is a farthest point sample in the unit sphere, as the published ModelNet clouds are.

    Those were drawn from meshes, so their lone points are small parts, and scores are compared on them as they are.
    """
    return abs(np.einsum("ij,ij->i", points, points).max() - 1) < UNIT_TOLERANCE and _starts_in_fps_order(points)


def _thin(points: np.ndarray, count: int, seed: int) -> np.ndarray:
    if len(points) <= count or _starts_in_fps_order(points):
        return np.arange(min(len(points), count))
    return _random_subset(len(points), count, seed)


@kernel
def _starts_in_fps_order(points: np.ndarray) -> bool:
    """Whether each of the first points is the farthest from those before it, but for the rounding of a text file."""
    if len(points) <= PICKS_THAT_PROVE_AN_ORDER:
        return False
    gaps = np.empty(PICKS_THAT_PROVE_AN_ORDER)  # gaps[k] is from point k + 1 to the nearest point before it.
    for row in range(1, len(points)):
        nearest = np.inf
        for pick in range(min(row, PICKS_THAT_PROVE_AN_ORDER)):
            nearest = min(nearest, squared_distance(points, row, (points[pick, 0], points[pick, 1], points[pick, 2])))
            if pick + 1 == row:
                gaps[pick] = nearest
            elif nearest > ORDER_TOLERANCE * gaps[pick]:
                return False
    return True


@lru_cache(maxsize=4)
def _random_subset(available: int, count: int, seed: int) -> np.ndarray:
    """`count` distinct indices in random order. The clouds of a dataset mostly have one length, so it is cached."""
    keys = _random_bits(available, seed)
    least = np.argpartition(keys, count)[:count]
    return least[np.argsort(keys[least])]


@lru_cache(maxsize=4)
def _mesh_draws(count: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The random numbers that serve every mesh.

    Returns:
        shares: (count,) ascending fractions of the total area, one from each of `count` equal strata. They
            spread more evenly than independent draws, and one walk over the faces places them all.
        weights: (count, 2) multiples of a triangle's two edges, uniform over the triangle.
        rows: (count,) a permutation: where each point goes in the result.
    """
    bits = _random_bits(4 * count, seed).reshape(count, 4)
    uniform = (bits[:, :3] >> 11) * 2.0**-53
    shares = np.minimum((np.arange(count) + uniform[:, 0]) / count, 1 - 2.0**-52)
    weights = uniform[:, 1:].copy()
    outside = weights[:, 0] + weights[:, 1] > 1
    weights[outside] = 1 - weights[outside]
    return shares, weights, np.argsort(bits[:, 3]).astype(np.uint32)


def _localize(points: np.ndarray, anchor: int) -> tuple[np.ndarray, np.ndarray, float]:
    """`local, origin, unit` with `points = (origin + local) * unit`, so that size and offset do not matter.

    The unit is a power of two, which divides exactly, and keeps squared areas from overflowing or vanishing.
    """
    largest = max(points.max(), -points.min())
    if not math.isfinite(largest):
        raise ShapeError("a coordinate is not finite")
    unit = math.ldexp(1.0, max(math.frexp(largest)[1] - 1, -1000))
    origin = points[anchor] / unit
    return _scale_and_shift(points, 1 / unit, origin), origin, unit


@kernel
def _scale_and_shift(points: np.ndarray, factor: float, origin: np.ndarray) -> np.ndarray:
    local = np.empty(points.shape)
    for row in range(len(points)):
        for axis in range(3):
            local[row, axis] = points[row, axis] * factor - origin[axis]
    return local


def _sample_mesh(
    shape: Shape, vertices: np.ndarray, faces: np.ndarray, count: int, seed: int
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Points on a mesh whose localized vertices these are, and their attributes."""
    areas = _running_areas(vertices, faces)
    if len(areas) == 0 or areas[-1] == 0:
        raise ShapeError("the mesh has no face with an area")
    points, normals = np.empty((count, 3)), np.empty((count, 3), np.float32)
    _place_points(vertices, faces, areas, *_mesh_draws(count, seed), points, normals)
    attributes = {"normals": normals}
    if (shape.attributes | shape.face_attributes).keys() - attributes.keys():
        attributes = _interpolated(shape, areas, count, seed) | attributes
    return points, attributes


def _interpolated(shape: Shape, areas: np.ndarray, count: int, seed: int) -> dict[str, np.ndarray]:
    """The attributes at the sampled points: a face's own, or else those of its corners, by barycentric weights."""
    assert shape.faces is not None
    shares, along, rows = _mesh_draws(count, seed)
    faces, weights = np.empty(count, np.int64), np.empty((count, 3))
    faces[rows] = areas.searchsorted(shares * areas[-1], side="right")
    weights[rows] = np.column_stack([1 - along.sum(axis=1), along])
    corners, attributes = shape.faces[faces], {}
    for name, array in shape.attributes.items():
        field = field_of(name, array)
        if field.kind == "class":
            attributes[name] = array[corners[np.arange(count), weights.argmax(axis=1)]]
            continue
        a, b, c = (array[corners[:, corner]].T.astype(np.float64) for corner in range(3))
        mixed = (a + weights[:, 1] * (b - a) + weights[:, 2] * (c - a)).T
        attributes[name] = mixed if field.kind == "position" else mixed.astype(field.dtype)
    return attributes | {name: array[faces] for name, array in shape.face_attributes.items()}


@kernel
def _running_areas(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(F,) twice the area of the faces up to and including each."""
    areas = np.empty(len(faces))
    total = 0.0
    for face in range(len(faces)):
        a, b, c = corners_of(vertices, faces, face)
        first, second = subtract(b, a), subtract(c, a)
        normal = cross(first, second)
        square = dot(normal, normal)
        total += np.sqrt(square) if square > _MIN_SINE**2 * dot(first, first) * dot(second, second) else 0.0
        areas[face] = total
    return areas


@kernel
def _place_points(
    vertices: np.ndarray,
    faces: np.ndarray,
    areas: np.ndarray,
    shares: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    points: np.ndarray,
    normals: np.ndarray,
) -> None:
    """Every share is below 1, so each finds a face, and never one with no area."""
    total, draw = areas[-1], 0
    for face in range(len(faces)):
        if shares[draw] * total >= areas[face]:
            continue
        a, b, c = corners_of(vertices, faces, face)
        first, second = subtract(b, a), subtract(c, a)
        normal = cross(first, second)
        inverse = 1.0 / np.sqrt(dot(normal, normal))
        while shares[draw] * total < areas[face]:
            row, along_first, along_second = rows[draw], weights[draw, 0], weights[draw, 1]
            for axis in range(3):
                points[row, axis] = a[axis] + along_first * first[axis] + along_second * second[axis]
                normals[row, axis] = normal[axis] * inverse
            draw += 1
            if draw == len(shares):
                return


@kernel
def _fit_unit_sphere(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The points as float32 in the unit sphere, their centroid and their radius."""
    x = y = z = 0.0
    for row in range(len(points)):
        x, y, z = x + points[row, 0], y + points[row, 1], z + points[row, 2]
    centroid = x / len(points), y / len(points), z / len(points)
    farthest = 0.0
    for row in range(len(points)):
        offset = subtract((points[row, 0], points[row, 1], points[row, 2]), centroid)
        farthest = max(farthest, dot(offset, offset))
    radius = np.sqrt(farthest)
    stored = np.empty(points.shape, np.float32)
    for row in range(len(points)):
        for axis in range(3):
            stored[row, axis] = (points[row, axis] - centroid[axis]) * (1.0 / radius)
    return stored, np.array(centroid), radius
