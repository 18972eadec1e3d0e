"""FPS, ball query and kNN as their definitions read, and the clouds that are hard for them."""

import numpy as np


def squared_distances(points, point):
    with np.errstate(over="ignore"):
        dx, dy, dz = (np.asarray(points, np.float32) - np.asarray(point, np.float32)).T
        return (dx * dx + dy * dy) + dz * dz


def plain_fps(points, npoint, start=0):
    nearest = np.full(len(points), np.inf, np.float32)
    picks = [start]
    while len(picks) < npoint:
        nearest = np.minimum(nearest, squared_distances(points, points[picks[-1]]))
        nearest[picks[-1]] = -1
        picks.append(nearest.argmax())
    return np.array(picks[:npoint], np.int64)


def plain_ball_query(points, centers, radius, nsample):
    neighbors = np.empty((len(centers), nsample), np.int64)
    for ball, center in zip(neighbors, centers, strict=True):
        distances = squared_distances(points, center)
        inside = np.flatnonzero(distances <= np.float32(radius**2))[:nsample]
        ball[:] = inside[0] if len(inside) else distances.argmin()
        ball[: len(inside)] = inside
    return neighbors


def plain_knn(points, queries, k):
    orders = [squared_distances(points, query).argsort(kind="stable")[:k] for query in queries]
    return np.array([[*order, *[order[0]] * (k - len(order))] for order in orders], np.int64)


# Each turns Gaussian points into a cloud of the same size.
CLOUDS = {
    "gaussian": lambda points: points,
    "flat": lambda points: points * [1, 0, 1],
    "collinear": lambda points: points[:, :1] * [1, 2, 3],
    "lattice": lambda points: np.round(points * 3) / 10,  # Near-ties, which a fused multiply-add would reorder.
    "duplicated": lambda points: points[np.arange(len(points)) % 7],
    "identical": lambda points: np.ones_like(points),
    "outlier": lambda points: np.vstack([points[1:] * 1e-3, [[1e6, 0, 0]]]),
    "many scales": lambda points: points * 10 ** (4 * points[:, :1]),
    "overflowing": lambda points: np.clip(points, -3, 3) * 1e38,
    "underflowing": lambda points: points * 1e-22,
}


def make_cloud(kind, size, seed=0):
    return CLOUDS[kind](np.random.default_rng(seed).normal(size=(size, 3))).astype(np.float32)
