"""The one way in which CPU kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import is_jitted
from xxhash import xxh32_hexdigest


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use and cache on disk, with IEEE arithmetic, so results are the same on every CPU.

    Kernels release the GIL and get their parallelism from plain threads. Numba's own `parallel=True` does not
    survive a fork or two callers at once, and DataLoader workers bring both.
    """
    # Numba watches only a kernel's own file, and would go on running the old code of a helper that was edited.
    # It names its cache files after the function.
    function.__qualname__ += f"_{_stamp(Path(function.__code__.co_filename).parent)}"
    compiled = numba.njit(function, nogil=True, error_model="numpy")
    if is_jitted(compiled):  # NUMBA_DISABLE_JIT leaves the plain function.
        with suppress(RuntimeError):  # Numba found no folder that it can write, so each process compiles for itself.
            vars(compiled)["_cache"] = _QuickCache(function)  # As `enable_caching` does.
    return cast(Function, compiled)


class _QuickCache(FunctionCache):
    """Numba's cache, less the loading of its whole compiler, which is a quarter of a short command.

    Compiled code needs only the runtime. If a kernel must be compiled after all, numba loads the rest then.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


@cache
def _stamp(folder: Path) -> str:
    """The hash of all the source that a kernel in `folder` can inline."""
    files = sorted({*folder.glob("*.py"), *Path(__file__).parent.glob("*.py")})
    return xxh32_hexdigest(b"".join(file.read_bytes() for file in files))
