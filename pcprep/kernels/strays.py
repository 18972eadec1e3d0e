"""Stray points: the few returns far from an object, which would otherwise set its centre and its scale.

Points are stray if they are few, and an empty shell parts them from all the others. The shell is centred on the
body of the cloud, and its thickness is at least 0.4 of the body's radius. A cord or an antenna has points all along
it, so it leaves no such shell, and a second object has too many points.
"""

import numpy as np

from pcprep.kernels.intrinsics import inlined
from pcprep.kernels.jit import kernel

SHELL = 1.4
"""The least ratio of the shell's outer radius to its inner one."""
FEWEST_POINTS = 64
"""In a smaller cloud, such shells arise by chance."""

# Beyond the thinnest shell, 5 positions or 0.5% of the cloud are few. That grows with the shell, up to 5%.
FEW, FEW_SHARE, LARGEST_SHARE = 5, 0.005, 0.05
PROBES = 256
OUTER_PROBES = 32  # Far more than the strays that can be among them.
_NONE = np.empty(0, np.int64)

type Point = tuple[float, float, float]


def find_strays(points: np.ndarray) -> np.ndarray:
    """Return the ascending indices of the stray points among (N, 3) finite, C-contiguous float64 points.

    Points at one position count as one, however many they are, as the 0, 0, 0 of missing returns.
    """
    if len(points) < FEWEST_POINTS:
        return _NONE
    center, inner = _body(points, np.empty((PROBES, 3)), np.zeros(OUTER_PROBES))
    if not inner > 0 or _count_beyond(points, center, inner * SHELL**2) == 0:  # No room for a shell: the usual case.
        return _NONE
    outer, squares = np.empty(len(points), np.int64), np.empty(len(points))
    count = _gather_beyond(points, center, inner, outer, squares)
    outer, distances = outer[:count], np.sqrt(squares[:count])
    radii = np.unique(distances)
    ratios, beyond = radii[1:] / radii[:-1], np.arange(len(radii) - 1, 0, -1)
    few = max(FEW, FEW_SHARE * len(points)) * ratios / SHELL
    shells = np.flatnonzero((ratios >= SHELL) & (beyond <= few.clip(max=max(FEW, LARGEST_SHARE * len(points)))))
    return outer[distances > radii[shells[0]]] if len(shells) else _NONE


@kernel
def _body(points: np.ndarray, probes: np.ndarray, farthest: np.ndarray) -> tuple[Point, float]:
    """The centre of a cloud's body, and a squared radius that the body reaches, or 0 if there is too little to tell.

    Both come from evenly spaced probes, less those with three equal coordinates: that is how "no value" is written.
    """
    taken, count = min(len(points), len(probes)), 0
    for number in range(taken):
        row = number * len(points) // taken
        for axis in range(3):
            probes[count, axis] = points[row, axis]
        count += not points[row, 0] == points[row, 1] == points[row, 2]
    if count < 2 * FEW + 2:
        return (0.0, 0.0, 0.0), 0.0
    center, last = _clipped_mean(probes, count), min(len(farthest), count // 2) - 1
    for row in range(count):  # An insertion sort that keeps only the largest.
        square = squared_distance(probes, row, center)
        if square > farthest[last]:
            for place in range(last + 1):
                square, farthest[place] = min(square, farthest[place]), max(square, farthest[place])
    while last > 0 and farthest[last - 1] < farthest[last] * SHELL**2:
        last -= 1
    return center, farthest[last]


@inlined
def _clipped_mean(points: np.ndarray, count: int) -> Point:
    """The mean of the first `count` points, by sigma clipping: those past three times the RMS distance are left out."""
    center, limit, before = (0.0, 0.0, 0.0), np.inf, count + 1
    while True:
        x = y = z = total = 0.0
        kept = 0
        for row in range(count):
            if squared_distance(points, row, center) <= limit:
                x, y, z, kept = x + points[row, 0], y + points[row, 1], z + points[row, 2], kept + 1
        if not 0 < kept < before:
            return center
        mean = x / kept, y / kept, z / kept
        for row in range(count):
            if squared_distance(points, row, center) <= limit:
                total += squared_distance(points, row, mean)
        center, limit, before = mean, 9 * total / kept, kept


@kernel
def _count_beyond(points: np.ndarray, center: Point, square: float) -> int:
    count = 0
    for row in range(len(points)):
        count += squared_distance(points, row, center) >= square
    return count


@kernel
def _gather_beyond(points: np.ndarray, center: Point, square: float, rows: np.ndarray, squares: np.ndarray) -> int:
    """Write the rows and the squared distances of the points that far or farther, and return their number."""
    count = 0
    for row in range(len(points)):
        rows[count], squares[count] = row, squared_distance(points, row, center)
        count += squares[count] >= square
    return count


@inlined
def squared_distance(points: np.ndarray, row: int, center: Point) -> float:
    x, y, z = points[row, 0] - center[0], points[row, 1] - center[1], points[row, 2] - center[2]
    return x * x + y * y + z * z
