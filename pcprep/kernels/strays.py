"""Stray points: the few returns far from an object, which would otherwise set its centre and its scale.

Points are stray if they are few, and an empty shell parts them from all the others. The shell is centred on the
body of the cloud, and its thickness is at least 0.4 of the body's radius. A cord or an antenna has points all along
it, so it leaves no such shell, and a second object has too many points.
"""

import numpy as np

from pcprep.kernels.jit import kernel

SHELL = 1.4
"""The least ratio of the shell's outer radius to its inner one."""
FEWEST_POINTS = 64
"""In a smaller cloud, such shells arise by chance."""

# Beyond the thinnest shell, 5 positions or 0.5% of the cloud are few. That grows with the shell, up to 5%.
_FEW, _FEW_SHARE, _LARGEST_SHARE = 5, 0.005, 0.05
_PROBES = 256
_OUTER_PROBES = 32  # Far more than the strays that can be among them.


def find_strays(points: np.ndarray) -> np.ndarray:
    """Return the ascending indices of the stray points among (N, 3) finite, C-contiguous float64 points.

    Points at one position count as one, however many they are, as the 0, 0, 0 of missing returns.
    """
    if len(points) < FEWEST_POINTS:
        return np.empty(0, np.int64)
    outer, distances = _outer_points(points)
    if len(outer) == 0:
        return outer
    radii = np.unique(distances)
    ratios, beyond = radii[1:] / radii[:-1], np.arange(len(radii) - 1, 0, -1)
    few = max(_FEW, _FEW_SHARE * len(points)) * ratios / SHELL
    shells = np.flatnonzero((ratios >= SHELL) & (beyond <= few.clip(max=max(_FEW, _LARGEST_SHARE * len(points)))))
    return outer[distances > radii[shells[0]]] if len(shells) else outer[:0]


@kernel
def _outer_points(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of about the outermost eighth, and their distances from the body's centre.

    Both are empty if those distances span too little for a shell, which is the usual case.
    """
    probes = _probes(points)
    if len(probes) < 2 * _FEW + 2:
        return np.empty(0, np.int64), np.empty(0)
    center, rank = _clipped_mean(probes), len(probes) - min(_OUTER_PROBES, len(probes) // 2)
    inner = np.partition(_squared_distances(probes, center), rank)[rank]
    farthest = 0.0
    for row in range(len(points)):
        farthest = max(farthest, squared_distance(points, row, center))
    if not 0 < inner * SHELL**2 <= farthest:
        return np.empty(0, np.int64), np.empty(0)
    squares = _squared_distances(points, center)
    outer = np.flatnonzero(squares >= inner)
    return outer, np.sqrt(squares[outer])


@kernel
def _probes(points: np.ndarray) -> np.ndarray:
    """Evenly spaced points, less those with three equal coordinates: "no value" is written as 0, 0, 0 or -9999."""
    count, kept = min(len(points), _PROBES), 0
    probes = np.empty((count, 3))
    for number in range(count):
        row = number * len(points) // count
        x, y, z = points[row, 0], points[row, 1], points[row, 2]
        probes[kept, 0], probes[kept, 1], probes[kept, 2] = x, y, z
        kept += not x == y == z
    return probes[:kept]


@kernel
def _clipped_mean(points: np.ndarray) -> tuple[float, float, float]:
    """The mean by sigma clipping: points past three times the RMS distance are left out, until none is."""
    is_kept = np.ones(len(points), np.bool_)
    while True:
        x = y = z = total = 0.0
        count = is_kept.sum()
        for row in range(len(points)):
            if is_kept[row]:
                x, y, z = x + points[row, 0], y + points[row, 1], z + points[row, 2]
        center = x / count, y / count, z / count
        squares = _squared_distances(points, center)
        for row in range(len(points)):
            total += squares[row] if is_kept[row] else 0.0
        is_kept &= squares <= 9 * total / count
        if not 0 < is_kept.sum() < count:
            return center


@kernel
def _squared_distances(points: np.ndarray, center: tuple[float, float, float]) -> np.ndarray:
    squares = np.empty(len(points))
    for row in range(len(points)):
        squares[row] = squared_distance(points, row, center)
    return squares


@kernel
def squared_distance(points: np.ndarray, row: int, center: tuple[float, float, float]) -> float:
    x, y, z = points[row, 0] - center[0], points[row, 1] - center[1], points[row, 2] - center[2]
    return x * x + y * y + z * z
