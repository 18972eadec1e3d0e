"""A z-buffer for triangles and balls.

Positions are (N, 3) float64 in pixels: across, down, and towards the viewer. Both kernels draw into three (H, W)
buffers: `height`, float32, the largest third coordinate so far; `light`, float32, how that surface is lit, from 0 to
1; and `owner`, int32, the index of its triangle or ball.
Whatever lies outside the buffers is cut off, and NaN draws nothing.
"""

import math

import numpy as np

from pcprep.kernels.jit import kernel

# Towards the lamp, which stands above the viewer's left shoulder, so that a cube's three sides differ.
_LAMP = (-0.36, -0.72, 0.59)


@kernel
def _lit(across: float, down: float, towards: float) -> float:
    """Half-Lambert, so that a side that is turned from the lamp still shows its form."""
    return 0.5 + 0.5 * (across * _LAMP[0] + down * _LAMP[1] + towards * _LAMP[2])


@kernel
def _pixels_between(low: float, high: float, size: int) -> tuple[int, int]:
    """The range of the pixels whose centres, at whole numbers, lie in [low, high]."""
    if not (low <= size - 1 and high >= 0):
        return 0, 0
    return math.ceil(max(low, 0.0)), math.floor(min(high, size - 1.0)) + 1


@kernel
def _narrowed(low: float, high: float, value: float, slope: float) -> tuple[float, float]:
    """The part of [low, high] in which `value + slope * x` is not negative."""
    value += 1e-9  # This slack closes the cracks that rounding would open along shared edges.
    if slope > 0:
        return max(low, -value / slope), high
    if slope < 0:
        return low, min(high, -value / slope)
    return low, high if value >= 0 else -math.inf


@kernel
def draw_triangles(
    positions: np.ndarray, faces: np.ndarray, height: np.ndarray, light: np.ndarray, owner: np.ndarray
) -> None:
    """`faces` is (F, 3) int32, within `positions`. Both sides are lit alike, since winding is seldom reliable."""
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        x, y, z = positions[a, 0], positions[a, 1], positions[a, 2]
        ux, uy, uz = positions[b, 0] - x, positions[b, 1] - y, positions[b, 2] - z
        vx, vy, vz = positions[c, 0] - x, positions[c, 1] - y, positions[c, 2] - z
        left, right = _pixels_between(x + min(0.0, ux, vx), x + max(0.0, ux, vx), height.shape[1])
        top, bottom = _pixels_between(y + min(0.0, uy, vy), y + max(0.0, uy, vy), height.shape[0])
        nx, ny, nz = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
        if left >= right or top >= bottom or nz == 0:
            continue
        unit = math.copysign(1 / math.sqrt(nx * nx + ny * ny + nz * nz), nz)
        lit, inverse = _lit(nx * unit, ny * unit, nz * unit), 1 / nz
        # A pixel is a + s * u + t * v. Solving for each row's span keeps the long slivers of CAD meshes cheap.
        s_slope, t_slope = vy * inverse, -uy * inverse
        for row in range(top, bottom):
            s, t = (y - row) * vx * inverse, (row - y) * ux * inverse  # At the column of a.
            low, high = _narrowed(left - 1 - x, right - x, s, s_slope)
            low, high = _narrowed(low, high, t, t_slope)
            low, high = _narrowed(low, high, 1 - s - t, -s_slope - t_slope)
            first, last = _pixels_between(x + low, x + high, height.shape[1])
            for column in range(first, last):
                here = z + (s + (column - x) * s_slope) * uz + (t + (column - x) * t_slope) * vz
                if here > height[row, column]:
                    height[row, column], light[row, column], owner[row, column] = here, lit, face


@kernel
def draw_balls(
    positions: np.ndarray, normals: np.ndarray, radius: float, height: np.ndarray, light: np.ndarray, owner: np.ndarray
) -> None:
    """With (N, 3) unit `normals`, a ball is lit mostly as its surface would be. Without, they are (0, 3)."""
    weight = 0.85 if len(normals) else 0.0
    for ball in range(len(positions)):
        x, y, z = positions[ball, 0], positions[ball, 1], positions[ball, 2]
        left, right = _pixels_between(x - radius, x + radius, height.shape[1])
        top, bottom = _pixels_between(y - radius, y + radius, height.shape[0])
        surface = 0.0
        if len(normals):
            side = math.copysign(1.0, normals[ball, 2])
            surface = _lit(normals[ball, 0] * side, normals[ball, 1] * side, normals[ball, 2] * side)
        for row in range(top, bottom):
            for column in range(left, right):
                across, down = (column - x) / radius, (row - y) / radius
                towards = math.sqrt(1 - across * across - down * down)  # NaN beyond the rim, which fails the test.
                if z + towards * radius > height[row, column]:
                    height[row, column], owner[row, column] = z + towards * radius, ball
                    light[row, column] = weight * surface + (1 - weight) * _lit(across, down, towards)
