"""NumPy, imported on first use. Loading it takes a third of the time of `status` or a rerun, which touch no array.

A module that such commands import takes `np` from here, and postpones its annotations. Kernels cannot: numba needs
the real module. `lazy_loader.load` would replace NumPy for the whole process, and is not safe among threads.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["np"]


class _NumPy:
    def __getattr__(self, name: str) -> Any:
        setattr(self, name, value := getattr(import_module("numpy"), name))
        return value


if TYPE_CHECKING:
    import numpy as np
else:
    np = _NumPy()
