"""One tiny launch of each Triton kernel, checked against the CPU's answer."""

from typing import Any

import numpy as np
import torch

from pcprep.kernels.ball_query import ball_query
from pcprep.kernels.fps import farthest_point_sample
from pcprep.kernels.knn import knn

_PICKS = 8
_NSAMPLE = 64
_K = 20


def triton_fault(device: torch.device) -> str | None:
    """Why the Triton kernels cannot be used on `device`, or None if they all give the CPU's indices."""
    try:
        from pcprep.kernels import ball_query_triton, fps_triton, knn_triton

        for size in (1024, fps_triton.MAX_ON_CHIP + 1):  # One for each kernel.
            if not _fps_agrees(fps_triton.sample_clouds, _spheres(size), device):
                return f"its FPS of {size:,} points differs from the CPU's"
        if not _ball_query_agrees(ball_query_triton.query_clouds, _spheres(100), device):
            return "its ball query differs from the CPU's"
        if not _knn_agrees(knn_triton.find_neighbors, _spheres(100), device):
            return "its kNN differs from the CPU's"
    except Exception as error:  # noqa: BLE001  Triton runs compilers and drivers, which fail in ways of their own.
        lines = str(error).strip().splitlines() or [""]
        return f"{type(error).__name__}: {lines[0][:200].rstrip('.')}"
    return None


def _spheres(size: int) -> np.ndarray:
    """(2, size, 3): the origin, then points at distance 1 from it. Only rounding tells these distances apart, so a
    fused multiply-add shows in the indices."""
    points = np.random.default_rng(0).normal(size=(2, size, 3))
    points /= np.linalg.norm(points, axis=2, keepdims=True)
    points[:, 0] = 0
    return points.astype(np.float32)


def _fps_agrees(sample_clouds: Any, clouds: np.ndarray, device: torch.device) -> bool:
    counts = _counts(clouds)
    expected = farthest_point_sample(clouds, _PICKS, counts=counts)
    return _gives(expected, sample_clouds, [clouds, counts], device, 0)


def _ball_query_agrees(query_clouds: Any, clouds: np.ndarray, device: torch.device) -> bool:
    counts, centers = _counts(clouds), _queries(clouds)
    expected = ball_query(clouds, centers, 1.0, _NSAMPLE, counts=counts)
    return _gives(expected, query_clouds, [clouds, counts, centers], device, 1.0)


def _knn_agrees(find_neighbors: Any, clouds: np.ndarray, device: torch.device) -> bool:
    counts, queries = _counts(clouds), _queries(clouds)
    return _gives(knn(clouds, queries, _K, counts=counts), find_neighbors, [clouds, counts, queries], device)


def _counts(clouds: np.ndarray) -> np.ndarray:
    return np.array([clouds.shape[1], clouds.shape[1] // 2], np.int32)


def _queries(clouds: np.ndarray) -> np.ndarray:
    """The origin, and four points that lie ever farther out. The last ones' balls are empty."""
    return clouds[:, :5] * np.arange(5, dtype=np.float32)[:, None]


def _gives(expected: np.ndarray, fill: Any, inputs: list[np.ndarray], device: torch.device, *settings: float) -> bool:
    """Whether `fill(*inputs, result, *settings)` writes `expected` on `device`."""
    result = torch.full(expected.shape, -1, device=device)
    fill(*(torch.from_numpy(array).to(device) for array in inputs), result, *settings)
    return result.tolist() == expected.tolist()
