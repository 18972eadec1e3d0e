"""What the public kernels share: checking a caller's clouds, and spreading a batch over threads."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np

from pcprep.errors import InputError
from pcprep.kernels.devices import is_tensor
from pcprep.kernels.jit import kernel
from pcprep.threads import usable_cores

MAX_POINTS = 2**29  # The kernels address a cloud's 3 N coordinates in int32.
_INTEGERS = (int, np.integer)


def checked_points(points: Any, name: str, *, any_width: bool = False) -> Any:
    """Return `points` as an array or a tensor of real numbers, (N, 3) or (B, N, 3), in their own type.

    With `any_width`, a row may have any number of features from 1 up.
    """
    if not is_tensor(points):
        points = np.asarray(points)
    if points.ndim not in (2, 3) or not (points.shape[-1] > 0 if any_width else points.shape[-1] == 3):
        width = "C" if any_width else 3
        raise InputError(f"{name} must have the shape (N, {width}) or (B, N, {width}), not {tuple(points.shape)}")
    if points.shape[-2] > MAX_POINTS:
        raise InputError(f"{name} has {points.shape[-2]:,} points in a cloud; the limit is {MAX_POINTS:,}")
    if points.is_complex() if is_tensor(points) else points.dtype.kind not in "fiu":
        raise InputError(f"{name} must hold real numbers, not {points.dtype}")
    return points


def as_float32(points: Any, name: str, check_finite: bool) -> Any:
    """`points` as a C-contiguous float32 array or tensor, copied only if need be."""
    if is_tensor(points):
        points = points.detach().float().contiguous()
    elif points.dtype != np.float32 or not points.flags.c_contiguous:
        with np.errstate(over="ignore"):
            points = np.ascontiguousarray(points, np.float32)
    if check_finite and not _is_finite(points):
        raise InputError(f"{name} holds NaN, infinity or a value too large for float32; remove those points")
    return points


def _is_finite(points: Any) -> bool:
    if is_tensor(points) and not points.is_cpu:
        return bool(points.isfinite().all())
    return _all_finite(read_only(points).ravel())


@kernel
def _all_finite(values: np.ndarray) -> bool:
    """NumPy takes a temporary array for this, and longer to start than a small cloud takes to sample."""
    wrong = 0
    for place in range(len(values)):
        wrong |= not abs(values[place]) < np.float32(np.inf)
    return not wrong


def as_integer(value: Any, name: str, least: int) -> int:
    if not isinstance(value, _INTEGERS) or value < least:
        raise InputError(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def as_counts(counts: Any, batch: int, size: int) -> np.ndarray:
    counts = np.atleast_1d(counts.cpu().numpy() if is_tensor(counts) else counts)
    if counts.shape != (batch,) or counts.dtype.kind not in "iu":
        raise InputError(f"counts must be {batch} integers, one a cloud, not {counts.dtype} of {counts.shape}")
    wrong = counts[(counts < 1) | (counts > size)]
    if len(wrong):
        raise InputError(f"counts must be from 1 to {size:,}, the clouds' length, but one is {wrong[0]:,}")
    return counts.astype(np.int32)


def as_batch(points: Any) -> Any:
    return points if points.ndim == 3 else points[None]


def read_only(array: Any) -> np.ndarray:
    """A view that kernels cannot write. Numba would otherwise compile again for callers' read-only arrays."""
    view = np.asarray(array).view()
    view.setflags(write=False)
    return view


def in_kind(result: np.ndarray, like: Any) -> Any:
    """`result` as a tensor if `like` is one."""
    if not is_tensor(like):
        return result
    import torch

    return torch.from_numpy(result)


def beside(tensor: Any, array: np.ndarray) -> Any:
    """`array` on the device of `tensor`. CUDA stages pageable memory at once, so there is no need to wait."""
    return in_kind(array, like=tensor).to(tensor.device, non_blocking=tensor.is_cuda)


def share_out(work: Callable[[slice], None], size: int, cost: float, jobs: int | None, like: Any) -> None:
    """Call `work` on slices that cover `range(size)`, one for each thread.

    `cost` is roughly the seconds that all of it takes: a thread is not worth starting for under half a
    millisecond. By default tensors get torch's number of threads, which is one in a DataLoader worker.

    The pool is a plain one, since joblib looks for results only every 10 ms, which is longer than most batches take
    (see `benchmarks/plumbing.py`). It ends with the call: one that lived on would have no workers in a forked child.
    """
    if jobs is not None:
        jobs = as_integer(jobs, "jobs", least=1)
    worthwhile = min(size, math.ceil(cost / 5e-4))
    jobs = min(worthwhile, jobs or _default_jobs(like)) if worthwhile > 1 else 1
    if jobs == 1:
        work(slice(0, size))
        return
    edges = [size * job // jobs for job in range(jobs + 1)]
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(work, [slice(*edge) for edge in pairwise(edges)]))


def _default_jobs(like: Any) -> int:
    if not is_tensor(like):
        return usable_cores()
    import torch

    return torch.get_num_threads()
