"""Polygons -> triangles: a fan, or ear clipping where a fan would cover ground that the polygon does not."""

import numpy as np

from pcprep.errors import ShapeError
from pcprep.kernels.geometry import Vector, corners_of, cross, dot, subtract
from pcprep.kernels.intrinsics import inlined
from pcprep.kernels.jit import kernel

MAX_CONCAVE_CORNERS = 4096  # Clipping ears takes quadratic time.


def triangulate(points: np.ndarray, sizes: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """(F, 3) int32 triangles. A polygon with fewer than three corners gives none.

    Args:
        points: (N, 3) float64.
        sizes: The number of corners of each polygon, at least one polygon.
        corners: int32 indices into `points`, the polygons' one after another.
    """
    if len(corners) == 3 * len(sizes) and sizes.min() == 3:
        return corners.reshape(-1, 3)
    counts = np.maximum(sizes.astype(np.int64) - 2, 0)
    ends = np.cumsum(counts)
    triangles = np.empty((ends[-1], 3), np.int32)
    _cut_fans(sizes, corners, triangles)
    if sizes.max() > 3 and (refused := _recut(points, triangles, ends - counts, ends)):
        raise ShapeError(f"a concave face has {refused:,} corners, and the limit is {MAX_CONCAVE_CORNERS:,}")
    return triangles


def for_each_triangle(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Repeat each polygon's row of `values` for each triangle that `triangulate` cuts it into."""
    return values if sizes.min() == sizes.max() == 3 else np.repeat(values, np.maximum(sizes - 2, 0), axis=0)


def triangulate_strips(sizes: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (F, 3) int32 triangles of strips, and the row of `sizes` that each comes from.

    A strip ends with its row, or at an index of -1. Every other triangle is flipped, so that all face one way.
    Those with a repeated corner only join strips, and are left out.
    """
    ends = np.cumsum(sizes)
    indices = np.insert(corners, ends, -1)
    places = np.arange(len(indices))
    strip_starts = np.maximum.accumulate(np.where(indices < 0, places + 1, 0))
    a, b, c = indices[:-2], indices[1:-1], indices[2:]
    firsts = np.flatnonzero((a >= 0) & (b >= 0) & (c >= 0) & (a != b) & (b != c) & (a != c))
    is_odd = (firsts - strip_starts[firsts]) % 2
    triangles = np.stack([indices[firsts + is_odd], indices[firsts + 1 - is_odd], indices[firsts + 2]], axis=1)
    return triangles, np.searchsorted(ends + np.arange(len(ends)), firsts)


@kernel
def _cut_fans(sizes: np.ndarray, corners: np.ndarray, triangles: np.ndarray) -> None:
    first = row = 0
    for size in sizes:
        for last in range(first + 2, first + size):
            triangles[row, 0], triangles[row, 1], triangles[row, 2] = corners[first], corners[last - 1], corners[last]
            row += 1
        first += size


@kernel
def _recut(points: np.ndarray, triangles: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> int:
    """Replace each fan that folds over itself. Gives 0, or the corners of a polygon that is over the limit."""
    for polygon in range(len(starts)):
        fan = triangles[starts[polygon] : ends[polygon]]
        normal = 0.0, 0.0, 0.0
        for triangle in range(len(fan)):
            a, b, c = corners_of(points, fan, triangle)
            x, y, z = cross(subtract(b, a), subtract(c, a))
            normal = normal[0] + x, normal[1] + y, normal[2] + z
        folded = False
        for triangle in range(len(fan)):
            a, b, c = corners_of(points, fan, triangle)
            folded |= _turn(a, b, c, normal) < 0
        if folded:
            if len(fan) + 2 > MAX_CONCAVE_CORNERS:
                return len(fan) + 2
            _clip_ears(points, fan, normal)
    return 0


@inlined
def _clip_ears(points: np.ndarray, fan: np.ndarray, normal: Vector) -> None:
    ring = [fan[0, 0], fan[0, 1]]
    for triangle in range(len(fan)):
        ring.append(fan[triangle, 2])
    last, has_ears = 0, True
    for triangle in range(len(fan)):
        tries = 0
        while has_ears and not _is_ear(points, ring, last, normal):
            last, tries = (last + 1) % len(ring), tries + 1
            has_ears = tries < len(ring)  # An outline that crosses itself can run out; any cut will do then.
        fan[triangle, 0], fan[triangle, 1], fan[triangle, 2] = ring[last - 2], ring[last - 1], ring[last]
        ring.pop(last - 1)
        last = max(last - 1, 0)


@inlined
def _is_ear(points: np.ndarray, ring: list[int], last: int, normal: Vector) -> bool:
    """Whether the three corners up to `last` turn with the polygon, and no other corner is in their way."""
    a, b, c = _point(points, ring[last - 2]), _point(points, ring[last - 1]), _point(points, ring[last])
    turn = _turn(a, b, c, normal)
    if turn <= 0:
        return turn == 0
    for index in ring:
        other = _point(points, index)
        inside = min(_turn(a, b, other, normal), _turn(b, c, other, normal), _turn(c, a, other, normal)) >= 0
        if inside and other != a and other != b and other != c:
            return False
    return True


@inlined
def _point(points: np.ndarray, index: int) -> Vector:
    return points[index, 0], points[index, 1], points[index, 2]


@inlined
def _turn(a: Vector, b: Vector, c: Vector, normal: Vector) -> float:
    """Positive if the three run anticlockwise, seen from where `normal` points."""
    return dot(cross(subtract(b, a), subtract(c, a)), normal)
