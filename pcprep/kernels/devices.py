"""Which devices exist, and which back end serves an array."""

import os
import sys
from functools import cache
from importlib.util import find_spec
from typing import Any, Literal

from pcprep.errors import InputError

Backend = Literal["numba", "triton", "torch"]


def require_device(name: str) -> None:
    """Raise unless `name` ("cpu", "cuda", "cuda:1", "mps") can be used here. "cpu" does not import torch."""
    if name == "cpu":
        return
    kind, colon, number = name.partition(":")
    if kind not in ("cuda", "mps") or (colon and not number.isdecimal()):
        raise InputError(f"unknown device {name!r}: use cpu, cuda, cuda:N or mps")

    import torch

    present = torch.cuda.device_count() if kind == "cuda" else int(torch.backends.mps.is_available())
    if int(number or 0) < present:
        return
    if present:
        cause = f"the last one here is {kind}:{present - 1}. Choose another"
    elif getattr(torch.backends, kind).is_built():
        cause = "torch finds no such GPU. Check the driver and that the GPU is visible to this process"
    else:
        cause = f"torch {torch.__version__} was built without {kind.upper()}. Install a build that has it"
    raise InputError(f"device {name} is not available: {cause}, or use --device cpu")


def is_tensor(array: object) -> bool:
    """Without importing torch: whoever holds a tensor has done that already."""
    return "torch" in sys.modules and isinstance(array, getattr(sys.modules["torch"], "Tensor", ()))


def backend_for(array: Any) -> Backend:
    if not is_tensor(array):
        return "numba"
    if array.is_cpu:
        return "triton" if triton_interprets() else "numba"
    return "triton" if array.is_cuda and _has_triton() else "torch"


def triton_interprets() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


@cache
def _has_triton() -> bool:
    return find_spec("triton") is not None
