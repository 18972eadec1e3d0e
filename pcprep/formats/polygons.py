"""Triangles for concave polygons, where a fan would cover ground that the polygon does not."""

import numpy as np

from pcprep.errors import ShapeError
from pcprep.kernels.geometry import Vector, corners_of, cross, dot, subtract
from pcprep.kernels.intrinsics import inlined
from pcprep.kernels.jit import kernel

MAX_CONCAVE_CORNERS = 4096  # Clipping ears takes quadratic time.


def recut_concave(points: np.ndarray, triangles: np.ndarray, sizes: np.ndarray) -> None:
    """Replace, in place, each fan that folds over itself.

    Args:
        points: (N, 3) float64.
        triangles: (F, 3) int32, the polygons' fans one after another.
        sizes: The number of corners of each polygon.
    """
    counts = sizes[sizes >= 3].astype(np.int64) - 2
    ends = np.cumsum(counts)
    refused = _recut(points, triangles, ends - counts, ends)
    if refused:
        raise ShapeError(f"a concave face has {refused:,} corners, and the limit is {MAX_CONCAVE_CORNERS:,}")


@kernel
def _recut(points: np.ndarray, triangles: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> int:
    """Gives 0, or the number of corners of a polygon that is over the limit."""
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
