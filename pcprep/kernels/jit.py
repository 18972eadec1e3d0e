"""The one way in which CPU kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk, with IEEE arithmetic, so results are the same on every CPU.

    Kernels release the GIL and get their parallelism from plain threads. Numba's own `parallel=True` does not
    survive a fork or two callers at once, and DataLoader workers bring both.
    """
    return cast(Function, numba.njit(function, cache=True, nogil=True, error_model="numpy"))
