"""Normals for a cloud that has none: those of the planes that best fit each point's nearest neighbours.

The result is the same to the bit on any CPU and any number of threads. The neighbours are exact, their moments
are summed as integers, so in no particular order, and the rest is arithmetic that IEEE 754 rounds exactly.
"""

import math
from typing import Any

import numpy as np
from numba import uintp
from numpy import uint64

from pcprep.kernels.batches import as_batch, as_float32, as_integer, checked_points, in_kind, share_out
from pcprep.kernels.devices import is_tensor
from pcprep.kernels.geometry import Vector, cross, dot
from pcprep.kernels.intrinsics import LANES, inlined, splat
from pcprep.kernels.jit import kernel
from pcprep.kernels.nearest import empty_scratch, find_nearest, point_at, search_tree

NEIGHBORS = 30

_SECONDS_A_POINT = 3e-7
_EXTENT_BITS = 50  # A cloud is scaled to this size, at which float32 holds the squares of both gaps and spans.
_STEPS = 2.0**16  # Across a neighbourhood's radius. The squares of 2^29 such offsets add up within int64.
_SPARE_REACH = np.float32(1.5)  # Over the last point's. A search that falls short has to start again.
_MOST_SQUARINGS = 12

type Symmetric = tuple[float, float, float, float, float, float]  # xx, yy, zz, xy, xz, yz


def estimate_normals(points: Any, neighbors: int = NEIGHBORS, *, jobs: int | None = None) -> Any:
    """The normal of the least-squares plane through each point's nearest neighbours.

    Normals have unit length and point away from their cloud's centroid. Points at one position count as one.
    Where the neighbours are on a line, the normal is one of those across it.

    Args:
        points: (N, 3) or (B, N, 3), a NumPy array or a tensor on any device. The work is done on the CPU.
        neighbors: Three or more, the point itself among them. Any that tie with the last are taken too.
        jobs: CPU threads. By default all usable cores, or for a tensor torch's number.

    Returns:
        float32 of the shape and kind of `points`, on the same device.

    Example:
        >>> estimate_normals([[0, 0, 5], [1, 0, 5], [0, 1, 5]])[0]
        array([0., 0., 1.], dtype=float32)
    """
    neighbors = as_integer(neighbors, "neighbors", least=3)
    shape = as_float32(checked_points(points, "points"), "points", check_finite=True).shape
    # Not that float32 copy, which would blur survey coordinates.
    clouds = as_batch(np.asarray(points.detach().cpu().double() if is_tensor(points) else points))
    normals = np.empty(clouds.shape, np.float32)

    def some_clouds(part: slice) -> None:
        for cloud, result in zip(clouds[part], normals[part], strict=True):
            result[:] = cloud_normals(cloud, neighbors, jobs if len(clouds) == 1 else 1, like=points)

    if normals.size:
        share_out(some_clouds, len(clouds), _SECONDS_A_POINT * normals.size / 3, jobs, like=points)
    result = in_kind(normals.reshape(shape), like=points)
    return result.to(points.device) if is_tensor(points) else result


def cloud_normals(points: np.ndarray, neighbors: int = NEIGHBORS, jobs: int | None = 1, like: Any = None) -> np.ndarray:
    """(N, 3) float32 for one finite cloud that is not empty."""
    local, centroid = _localize(np.require(points, np.float64, ["C", "W"]), _middle(points))
    distinct, row_of = _drop_copies(local)
    tree = search_tree(distinct)
    normals = np.empty_like(distinct)

    def some_points(part: slice) -> None:
        _fit_planes(*tree, part.start, part.stop, min(neighbors, len(distinct)), centroid, normals)

    share_out(some_points, len(distinct), _SECONDS_A_POINT * len(distinct), jobs, like)
    return normals if len(distinct) == len(points) else normals.take(row_of, axis=0)


def _middle(points: np.ndarray) -> np.ndarray:
    """The median of a few points. Unlike the centroid, it stays among them when an outlier is far away."""
    few = np.sort(points[:: len(points) // 32 + 1], axis=0)
    return few[len(few) // 2].astype(np.float64)


@kernel
def _localize(points: np.ndarray, origin: np.ndarray) -> tuple[np.ndarray, Vector]:
    """The points about `origin` as float32, at a standard size, and their centroid."""
    extent = 1e-250
    for row in range(len(points)):
        x, y, z = points[row, 0] - origin[0], points[row, 1] - origin[1], points[row, 2] - origin[2]
        extent = max(extent, max(abs(x), abs(y), abs(z)))
    factor = math.ldexp(1.0, _EXTENT_BITS - math.frexp(extent)[1])
    local = np.empty(points.shape, np.float32)
    x = y = z = 0.0
    for row in range(len(points)):
        for axis in range(3):  # Adding zero turns -0.0 into 0.0, so equal positions have equal bits.
            local[row, axis] = np.float32((points[row, axis] - origin[axis]) * factor) + np.float32(0)
        x, y, z = x + local[row, 0], y + local[row, 1], z + local[row, 2]
    return local, (x / len(points), y / len(points), z / len(points))


def _drop_copies(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique(points, axis=0, return_inverse=True)`, unsorted and in linear time. It overwrites `points`."""
    bits = (2 * len(points)).bit_length()
    row_of = np.empty(len(points), np.int32)
    count = _move_distinct_first(points.view(np.uint32), np.zeros(1 << bits, np.int32), bits, row_of)
    return points[:count], row_of


@kernel
def _move_distinct_first(words: np.ndarray, table: np.ndarray, bits: int, row_of: np.ndarray) -> int:
    """`table` is an open hash table of the rows kept so far, each plus one."""
    count = 0
    for row in range(len(words)):
        x, y, z = words[row, 0], words[row, 1], words[row, 2]
        mixed = (uint64(x) << uint64(32) | uint64(y)) * uint64(0x9E3779B97F4A7C15)
        slot = ((mixed ^ mixed >> uint64(32) ^ uint64(z)) * uint64(0xBF58476D1CE4E5B9)) >> uint64(64 - bits)
        while table[slot]:
            kept = uintp(table[slot] - 1)
            if words[kept, 0] == x and words[kept, 1] == y and words[kept, 2] == z:
                break
            slot = (slot + uint64(1)) & uint64(len(table) - 1)
        else:
            words[count, 0], words[count, 1], words[count, 2] = x, y, z
            count += 1
            table[slot] = count
        row_of[row] = table[slot] - 1
    return count


@kernel
def _fit_planes(
    low: np.ndarray,
    high: np.ndarray,
    index: np.ndarray,
    start: int,
    stop: int,
    neighbors: int,
    centroid: Vector,
    normals: np.ndarray,
) -> None:
    """For the points from `start` to `stop` in the tree's order, in which each has about the last one's radius."""
    found, visits, distances = empty_scratch(low)
    limit = np.float32(0)
    for place in range(len(high) * LANES + start, len(high) * LANES + stop):
        x, y, z = point_at(low, place)
        point, reach = (splat(x), splat(y), splat(z)), limit * _SPARE_REACH
        count, limit = find_nearest(low, high, point, neighbors, reach, found, visits, distances)
        normal = _least_axis(_scatter(low, found, count, (x, y, z), limit))
        sign = -1.0 if dot(normal, (x - centroid[0], y - centroid[1], z - centroid[2])) < 0 else 1.0
        for axis in range(3):
            normals[uintp(index[uintp(place)]), axis] = sign * normal[axis] + 0.0


@inlined
def _scatter(low: np.ndarray, found: np.ndarray, count: int, center: Any, limit: np.float32) -> Symmetric:
    """A multiple of the covariance of `found[:count]`, which are within `limit` (squared) of `center`."""
    steps = np.float32(_STEPS) / np.sqrt(max(limit, np.float32(1e-30)))
    sum_x = sum_y = sum_z = xx = yy = zz = xy = xz = yz = 0
    for slot in range(count):
        point = point_at(low, found[slot])
        x = int((point[0] - center[0]) * steps)
        y = int((point[1] - center[1]) * steps)
        z = int((point[2] - center[2]) * steps)
        sum_x, sum_y, sum_z = sum_x + x, sum_y + y, sum_z + z
        xx, yy, zz, xy, xz, yz = xx + x * x, yy + y * y, zz + z * z, xy + x * y, xz + x * z, yz + y * z
    n, a, b, c = float(count), float(sum_x), float(sum_y), float(sum_z)
    return n * xx - a * a, n * yy - b * b, n * zz - c * c, n * xy - a * b, n * xz - a * c, n * yz - b * c


@inlined
def _least_axis(scatter: Symmetric) -> Vector:
    """The unit eigenvector of the least eigenvalue, with its largest component positive.

    That is the adjugate's dominant one, which is all that repeated squaring leaves of it. The closed form would
    need a cosine, in whose last bit maths libraries differ.
    """
    xx, yy, zz, xy, xz, yz = scatter
    floor = 1e-9 * (xx + yy + zz) + 1  # Moves no eigenvector, and keeps the adjugate of a line from vanishing.
    x, y, z = (xx + floor, xy, xz), (xy, yy + floor, yz), (xz, yz, zz + floor)
    (xx, xy, xz), (_, yy, yz), (_, _, zz) = cross(y, z), cross(z, x), cross(x, y)
    for _squaring in range(_MOST_SQUARINGS):
        trace = xx + yy + zz
        xx, yy, zz, xy, xz, yz = _square((xx, yy, zz, xy, xz, yz), 1 / (trace * trace))
        if xx + yy + zz > 1 - 1e-3:  # The other eigenvalues are now under a millionth.
            break
    column = (xz, yz, zz) if zz >= max(xx, yy) else (xy, yy, yz) if yy >= xx else (xx, xy, xz)
    inverse = 1 / np.sqrt(dot(column, column))
    return column[0] * inverse, column[1] * inverse, column[2] * inverse


@inlined
def _square(matrix: Symmetric, factor: float) -> Symmetric:
    xx, yy, zz, xy, xz, yz = matrix
    x, y, z = (xx, xy, xz), (xy, yy, yz), (xz, yz, zz)
    return (
        dot(x, x) * factor,
        dot(y, y) * factor,
        dot(z, z) * factor,
        dot(x, y) * factor,
        dot(x, z) * factor,
        dot(y, z) * factor,
    )
