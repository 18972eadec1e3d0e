"""Which devices work, and which back end serves an array."""

import logging
import os
import sys
import threading
import warnings
from typing import Any, Literal

from pcprep.errors import InputError

log = logging.getLogger(__name__)

Backend = Literal["numba", "triton", "torch"]

_BUILDS = "https://pytorch.org/get-started/locally"
_CURES = {  # By the words of CUDA's and torch's errors.
    ("too old", "driver version is insufficient", "unsupported toolchain"): (
        f"Update the NVIDIA driver, or install a torch built for an older CUDA ({_BUILDS})"
    ),
    ("no kernel image", "invalid device function"): (
        f"This torch has no kernels for the card. Install a build that has: one for an older CUDA if the card is "
        f"old, or the latest if it is new ({_BUILDS})"
    ),
    ("out of memory", "busy or unavailable"): "Another process holds the GPU. Free it, or choose another",
}
_CHECKING = threading.Lock()
_GPU_BACKENDS: dict[Any, Backend] = {}


def require_device(name: str) -> None:
    """Raise unless `name` ("cpu", "cuda", "cuda:1", "mps") computes, and check the Triton kernels on it.

    Call this before any long work. "cpu" does not import torch.
    """
    if name == "cpu":
        return
    if fault := device_fault(name):
        raise InputError(f"device {name} is not available: {fault}, or use --device cpu")

    import torch

    backend_for(torch.empty(0, device=name))


def device_fault(name: str) -> str | None:
    """Why the GPU `name` cannot be used and what would cure that, or None if a tiny operation runs on it."""
    kind, colon, number = name.partition(":")
    if kind not in ("cuda", "mps") or (colon and not number.isdecimal()):
        raise InputError(f"unknown device {name!r}: use cpu, cuda, cuda:N or mps")

    import torch

    present = torch.cuda.device_count() if kind == "cuda" else int(torch.backends.mps.is_available())
    if int(number or 0) < present:
        return _operation_fault(name)
    if present:
        return f"the last one here is {kind}:{present - 1}. Choose another"
    if getattr(torch.backends, kind).is_built():
        return "torch finds no such GPU. Check the driver and that the GPU is visible to this process"
    return f"torch {torch.__version__} was built without {kind.upper()}. Install a build that has it"


def _operation_fault(name: str) -> str | None:
    """Counting GPUs does not start CUDA, so only an operation shows that the driver and the card suit this torch."""
    import torch

    try:
        with _CHECKING, warnings.catch_warnings(action="ignore"):  # Torch warns at length of what then fails.
            torch.ones(1, device=name).add(1).item()
    except Exception as error:  # noqa: BLE001  Torch raises several unrelated classes as it starts CUDA.
        said = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        cures = (cure for signs, cure in _CURES.items() if any(sign in str(error) for sign in signs))
        cure = next(cures, "Check the driver with nvidia-smi, and that this build of torch suits it")
        return f'torch {torch.__version__} says "{said}". {cure}'
    return None


def is_tensor(array: object) -> bool:
    """Whether `array` is a tensor. Torch is not imported: whoever holds a tensor has done that already."""
    return "torch" in sys.modules and isinstance(array, getattr(sys.modules["torch"], "Tensor", ()))


def backend_for(array: Any) -> Backend:
    """The kernels that serve `array`. The first call for a CUDA device checks Triton's, and waits for that."""
    if not is_tensor(array):
        return "numba"
    if array.is_cpu:
        return "triton" if triton_interprets() else "numba"
    if not array.is_cuda:
        return "torch"
    return _GPU_BACKENDS.get(array.device) or _choose_backend(array.device)


def _choose_backend(device: Any) -> Backend:
    from pcprep.kernels.triton_check import triton_fault

    with _CHECKING:
        if device not in _GPU_BACKENDS:
            if fault := triton_fault(device):
                log.warning(
                    "Triton cannot be used on %s (%s). Its kernels' work will be done there in plain torch, with "
                    "the same results but more slowly. Triton needs its package, a C compiler and Python's headers",
                    device,
                    fault,
                )
            _GPU_BACKENDS[device] = "torch" if fault else "triton"
        return _GPU_BACKENDS[device]


def triton_interprets() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def is_interpreted(device: str) -> bool:
    """Whether the CUDA kernels run in Triton's interpreter, on tensors that stay on the CPU."""
    return device.startswith("cuda") and triton_interprets()
