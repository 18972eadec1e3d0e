"""Ball query on the CPU: a vector scan in index order, which stops when the ball is full."""

from typing import Any

import numpy as np

from pcprep.kernels.intrinsics import (
    LANES,
    append_true_lanes,
    inlined,
    load_xyz,
    smallest,
    splat,
    splat_xyz,
    squared_distance,
)
from pcprep.kernels.jit import kernel


@kernel
def query_clouds(clouds: np.ndarray, centers: np.ndarray, neighbors: np.ndarray, limit: np.float32) -> None:
    """Fill neighbors (B, S, nsample) for clouds (B, N, 3), centers (B, S, 3) and a squared radius `limit`."""
    nsample = neighbors.shape[2]
    found = np.empty(nsample + 2 * LANES, np.int32)
    for cloud in range(len(clouds)):
        rows = _as_rows(clouds[cloud])
        for ball in range(centers.shape[1]):
            center = splat_xyz(centers[cloud], ball)
            length = 0
            for row in range(len(rows)):
                inside = squared_distance(load_xyz(rows, row), center) <= splat(limit)
                length = append_true_lanes(found, length, inside, row * LANES)
                if length >= nsample:
                    break
            first = found[0] if length else _nearest(rows, center, found)
            for slot in range(nsample):
                neighbors[cloud, ball, slot] = found[slot] if slot < length else first


@inlined
def _as_rows(points: np.ndarray) -> np.ndarray:
    """(N, 3) -> (rows, 3, LANES), padded with NaN, which is in no ball."""
    rows = np.empty(((len(points) + LANES - 1) // LANES, 3, LANES), np.float32)
    for point in range(len(rows) * LANES):
        for axis in range(3):
            rows[point // LANES, axis, point % LANES] = points[point, axis] if point < len(points) else np.nan
    return rows


@inlined
def _nearest(rows: np.ndarray, center: Any, scratch: np.ndarray) -> int:
    """The lowest index among the points that are nearest to `center`."""
    distances = splat(np.float32(np.inf))
    for row in range(len(rows)):
        distances = min(squared_distance(load_xyz(rows, row), center), distances)
    least = splat(smallest(distances))
    for row in range(len(rows)):
        if append_true_lanes(scratch, 0, squared_distance(load_xyz(rows, row), center) == least, row * LANES):
            return scratch[0]
    return 0
