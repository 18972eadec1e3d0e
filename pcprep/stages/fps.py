"""Resampled points -> their farthest point sample, stored in the order picked."""

import threading
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from pcprep.kernels.fps import farthest_point_sample
from pcprep.parameters import Fps
from pcprep.stages.batch import Batch, Product
from pcprep.stages.devices import is_interpreted
from pcprep.store.shards import Arrays

# Compiling and interpreting Triton are not safe on several threads. A launch returns at once, so the lock
# does not keep one thread's kernel from running beside another's copy.
_LAUNCH = threading.Lock()


def compute(variants: Sequence[Fps], batch: Batch) -> list[Product]:
    """A smaller sample is a prefix of a larger one, so the points are picked once for all sizes."""
    arrays = batch.read("points", "normals", "count", "center", "scale")
    npoint = max(settings.npoint for settings in variants)
    points, counts = arrays["points"], arrays["count"]
    if batch.device == "cpu":
        picks = farthest_point_sample(points, npoint, counts=counts, jobs=1, check_finite=False)
    else:
        picks = _pick_on_device(points[:, : max(counts.max(), npoint)], counts, npoint, batch.device)
    return [_gather(arrays, picks[:, : settings.npoint]) for settings in variants]


def _gather(arrays: Arrays, picks: np.ndarray) -> Product:
    clouds, npoint = picks.shape
    rows = picks + np.arange(clouds)[:, None] * arrays["points"].shape[1]
    picked = {name: arrays[name].reshape(-1, 3).take(rows, axis=0) for name in ("points", "normals") if name in arrays}
    notes = {"short": int((arrays["count"] < npoint).sum())}
    return Product(arrays | picked | {"count": np.minimum(arrays["count"], npoint)}, notes)


def _pick_on_device(points: np.ndarray, counts: np.ndarray, npoint: int, device: str) -> np.ndarray:
    """Each thread has a CUDA stream, so one reads while another copies and a third computes."""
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
