"""The device, the precision and the allocator that a run uses."""

import ctypes
import platform

import torch

from pcprep.kernels.devices import require_device

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # From glibc's malloc.h.


def keep_freed_memory() -> None:
    """Make glibc keep large blocks for reuse, for the rest of the process.

    By default each one goes back to the system, and the next step pays a page fault for every 4 kB of it.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
