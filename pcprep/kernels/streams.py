"""Farthest point sampling of host arrays on a GPU, from several threads at once."""

import threading
from functools import cache, partial
from typing import Any

import numpy as np

from pcprep.kernels.devices import is_interpreted
from pcprep.kernels.fps import farthest_point_sample

# Compiling and interpreting Triton are not safe on several threads. A launch returns at once, so the lock
# does not keep one thread's kernel from running beside another's copy.
_LAUNCH = threading.Lock()


def pick_on_device(points: np.ndarray, counts: np.ndarray, npoint: int, device: str) -> np.ndarray:
    """Return (B, npoint) picks. Each thread has a CUDA stream, so that reading, copying and the kernel overlap."""
    import torch

    clouds = torch.from_numpy(points)
    sample = partial(farthest_point_sample, npoint=npoint, counts=counts, check_finite=False)
    if is_interpreted(device) or not device.startswith("cuda"):
        with _LAUNCH:  # These have no streams, so only the reading and the writing overlap with the kernel.
            return sample(clouds if is_interpreted(device) else clouds.to(device)).cpu().numpy()
    with torch.cuda.device(torch.device(device)), torch.cuda.stream(_stream(threading.get_ident(), device)):
        clouds = clouds.contiguous().pin_memory().to(device, non_blocking=True)
        with _LAUNCH:
            picks = sample(clouds)
        return picks.cpu().numpy()


@cache
def _stream(thread: int, device: str) -> Any:
    import torch

    return torch.cuda.Stream(device)
