"""What a stage's device means for the runner."""

import os
import socket
import tempfile
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

from pcprep.kernels.devices import is_interpreted, require_device
from pcprep.parameters import Work
from pcprep.store.hashing import fingerprint
from pcprep.threads import usable_cores

# One shard being read, one being copied, one in the kernel and one being written.
_THREADS_TO_FEED_A_GPU = 4
_SLOT_LOCK = threading.Lock()


def require_usable(work: Work) -> None:
    """On a cluster the device is the workers' affair, and this machine needs none."""
    if not work.scheduler and not is_interpreted(work.device):
        require_device(work.device)


def thread_count(work: Work) -> int:
    return work.jobs or max(usable_cores(), 1 if work.device == "cpu" else _THREADS_TO_FEED_A_GPU)


def own_device(device: str) -> str:
    """What `device` means to this worker: plain "cuda" is a GPU of its own, as far as the GPUs go round."""
    if device == "cuda" and not is_interpreted(device) and (gpus := _gpu_count()):
        with _SLOT_LOCK:
            slot, _ = _take_slot()
        device = f"cuda:{slot % gpus}"
    require_usable(Work(device=device))  # Only now, or every worker would start CUDA on the first GPU.
    return device


def _gpu_count() -> int:
    import torch

    return torch.cuda.device_count()


@cache
def _take_slot() -> tuple[int, object]:
    """The lowest number that no other process holds, of those that see the same GPUs, and the lock that holds it.

    The system frees a lock when its holder dies, so a restarted worker gets the GPU that fell idle. Workers that
    were each given their own GPUs, as by Slurm or dask-cuda, all get 0.
    """
    from filelock import FileLock, Timeout

    group = fingerprint(socket.gethostname(), str(Path.home()), os.environ.get("CUDA_VISIBLE_DEVICES"))
    slot = 0
    while True:
        lock = FileLock(Path(tempfile.gettempdir(), f"pcprep-gpu-{group[:16]}-{slot}.lock"), thread_local=False)
        with suppress(Timeout):
            lock.acquire(blocking=False)
            return slot, lock
        slot += 1
