"""One tiny launch of each Triton kernel, checked against the plain form's answer on the CPU."""

from collections.abc import Callable

import numpy as np
import torch

from pcprep.kernels import plain_torch

_PICKS = 8
_NSAMPLE = 64
_K = 20

type Fill = Callable[..., None]  # `fill(*inputs, result, *settings)`, as every back end's kernels are called.


def triton_fault(device: torch.device) -> str | None:
    """Why the Triton kernels cannot be used on `device`, or None if they all give the CPU's indices."""
    try:
        from pcprep.kernels import ball_query_triton, fps_triton, knn_triton

        for size in (1024, fps_triton.MAX_ON_CHIP + 1):  # One for each kernel.
            if _differs(fps_triton.sample_clouds, plain_torch.sample_clouds, device, [*_clouds(size)], (_PICKS,), 0):
                return f"its FPS of {size:,} points differs from the CPU's"
        clouds, counts = _clouds(100)
        # The origin, and four points that lie ever farther out. The last ones' balls are empty.
        inputs = [clouds, counts, clouds[:, :5] * torch.arange(5, device="cpu")[:, None]]
        if _differs(ball_query_triton.query_clouds, plain_torch.query_clouds, device, inputs, (5, _NSAMPLE), 1.0):
            return "its ball query differs from the CPU's"
        for cloud in (clouds, counts), _clouds(knn_triton.MAX_ON_CHIP + 1):
            if _differs(knn_triton.find_neighbors, plain_torch.find_neighbors, device, [*cloud, inputs[2]], (5, _K)):
                return "its kNN differs from the CPU's"
    except Exception as error:  # noqa: BLE001  Triton runs compilers and drivers, which fail in ways of their own.
        lines = str(error).strip().splitlines() or [""]
        return f"{type(error).__name__}: {lines[0][:200].rstrip('.')}"
    return None


def _clouds(size: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Two clouds, of which the second is half padding, and their counts.

    Each is the origin and then points at distance 1 from it. Only rounding tells these distances apart, so a fused
    multiply-add shows in the indices.
    """
    points = np.random.default_rng(0).normal(size=(2, size, 3))
    points /= np.linalg.norm(points, axis=2, keepdims=True)
    points[:, 0] = 0
    return torch.from_numpy(points.astype(np.float32)), torch.from_numpy(np.array([size, size // 2], np.int32))


def _differs(
    kernel: Fill,
    plain: Fill,
    device: torch.device,
    inputs: list[torch.Tensor],
    shape: tuple[int, ...],
    *settings: float,
) -> bool:
    """Whether `kernel` on `device` writes other indices, `shape` for each cloud, than `plain` does on the CPU."""
    expected, found = torch.full((2, *shape), -1, device="cpu"), torch.full((2, *shape), -1, device=device)
    plain(*inputs, expected, *settings)
    kernel(*(tensor.to(device) for tensor in inputs), found, *settings)
    return found.tolist() != expected.tolist()
