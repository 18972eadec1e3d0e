"""Meshes -> points, FPS and occupancy by PyTorch Geometric's reader and sampler and a NumPy FPS loop.

Usage: python geometric_job.py FILE...

Prints the seconds that the shapes took, without start-up or writing.
"""

import sys
import time

import numpy as np
import torch

vars(torch.jit).setdefault("script", lambda code: code)  # PyG 2.8 calls it on import, and torch 2.16 has none.

from torch_geometric.io import read_off  # noqa: E402
from torch_geometric.transforms import Compose, NormalizeScale, SamplePoints  # noqa: E402

GRID = 32
SAMPLE = Compose([SamplePoints(10_000, include_normals=True), NormalizeScale()])


def farthest_points(points: np.ndarray, npoint: int) -> np.ndarray:
    picks, distances = np.zeros(npoint, np.int64), np.full(len(points), np.inf, np.float32)
    for step in range(1, npoint):
        np.minimum(distances, ((points - points[picks[step - 1]]) ** 2).sum(axis=1), out=distances)
        picks[step] = distances.argmax()
    return picks


def prepare(path: str) -> tuple[np.ndarray, np.ndarray]:
    points = SAMPLE(read_off(path)).pos.numpy()
    x, y, z = ((points + 1) * (GRID / 2)).astype(np.int32).T
    return points[farthest_points(points, 1024)], np.bincount((x * GRID + y) * GRID + z, minlength=GRID**3) > 0


if __name__ == "__main__":
    prepare(sys.argv[1])
    start = time.perf_counter()
    for path in sys.argv[1:]:
        prepare(path)
    print(time.perf_counter() - start)
