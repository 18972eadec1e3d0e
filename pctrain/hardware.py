"""The device, the precision and the allocator that a run uses."""

import ctypes
import logging
import platform
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from pcprep import PcprepError
from pcprep.toolkit import device_fault, for_caller, require_device
from pctrain.ranks import Ranks
from pctrain.settings import Hardware

log = logging.getLogger(__name__)

# The allocators of the CPU, of MPS and of CUDA's libraries raise a plain RuntimeError.
_OUT_OF_MEMORY = re.compile("DefaultCPUAllocator|bad_alloc|out of memory|_ALLOC_FAILED")
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # From glibc's malloc.h.


@dataclass(frozen=True)
class Machine:
    """The device and the precision that `Hardware` comes to on this machine."""

    device: torch.device
    precision: str

    @classmethod
    def choose(cls, hardware: Hardware, *, training: bool) -> "Machine":
        """Settle what is on auto, and check the device before any work is done."""
        ranks = Ranks.launched()
        name = _best_device(ranks) if hardware.device == "auto" else hardware.device
        if name == "cuda" and ranks.count > 1:
            name = f"cuda:{ranks.local_rank}"
        require_device(name)
        device = torch.device(name)
        automatic = "bf16" if training and has_bfloat16(device) else "fp32"
        return cls(device, automatic if hardware.precision == "auto" else hardware.precision)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")

    def exact_convolutions(self) -> AbstractContextManager[object]:
        """Keep cuDNN from rounding float32 to TF32, which it does in ways that depend on the batch size."""
        return _ieee_convolutions() if self.device.type == "cuda" else nullcontext()

    def seed(self, seed: int) -> None:
        """Seed this device alone. `torch.manual_seed` visits every back end, which takes half a millisecond."""
        if self.device.type == "cuda":
            with torch.cuda.device(self.device):
                torch.cuda.manual_seed(seed)
        else:
            (torch.mps if self.device.type == "mps" else torch.default_generator).manual_seed(seed)

    def new_rate(self) -> torch.Tensor:
        """Return a scalar for a fused optimizer's learning rate.

        A CUDA graph can read it only from the GPU, where it must be float32. Elsewhere it keeps all of its digits.
        """
        if self.device.type == "cuda":
            return torch.zeros((), dtype=torch.float32, device=self.device)
        return torch.zeros((), dtype=torch.float64, device="cpu")

    def peak_memory(self) -> int:
        """The most bytes held so far: by tensors on a CUDA device, and otherwise by the whole process.

        Windows does not say, and gives 0.
        """
        if self.device.type == "cuda":
            return torch.cuda.max_memory_allocated(self.device)
        if sys.platform == "win32":
            return 0
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device has instructions for it. Emulated, bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@contextmanager
def advice_on_memory(advice: str = "Lower --batch-size or --npoint") -> Iterator[None]:
    """Turn running out of memory, on a GPU or on the host, into one message, with advice that the caller can take."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not (isinstance(error, MemoryError | torch.OutOfMemoryError) or _OUT_OF_MEMORY.search(str(error))):
            raise
        raise PcprepError(f"the device ran out of memory. {advice}") from error


def keep_freed_memory() -> None:
    """Make glibc keep large blocks for reuse, for the rest of the process.

    By default each one goes back to the system, and the next step pays a page fault for every 4 kB of it.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)


def _best_device(ranks: Ranks) -> str:
    """Return "cuda" if it works, and otherwise "cpu". If a GPU is passed over, log why."""
    if ranks.count > 1 and torch.cuda.is_available():
        return "cuda"  # Ranks must agree, so one whose GPU fails stops with an error.
    if torch.backends.mps.is_available():
        log.info(for_caller("using the CPU: Apple's GPU is untested, and is used only with --device mps"))
        return "cpu"
    if fault := device_fault("cuda"):
        if torch.cuda.device_count() or shutil.which("nvidia-smi"):  # A torch built without CUDA counts no GPU.
            log.warning("using the CPU: %s", fault)
        return "cpu"
    return "cuda"


@contextmanager
def _ieee_convolutions() -> Iterator[None]:
    """Use `fp32_precision`, since `allow_tf32` and `cudnn.flags` raise in a program that has set it.

    The convolutions' own switch is set only if it overrides cuDNN's: its default cannot be put back.
    """
    cudnn: Any = torch.backends.cudnn
    with ExitStack() as stack:
        for switch in cudnn, cudnn.conv:
            if cudnn.conv.fp32_precision != "ieee":
                stack.callback(_restore_precision, switch, switch.fp32_precision)
                switch.fp32_precision = "ieee"
        yield


def _restore_precision(switch: Any, precision: str) -> None:
    """A switch that had its value from a wider one goes on following that."""
    switch.fp32_precision = "none"
    if switch.fp32_precision != precision:
        switch.fp32_precision = precision
