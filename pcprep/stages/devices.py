"""What a stage's device means for the runner."""

from pcprep.kernels.devices import require_device, triton_interprets
from pcprep.parameters import Work
from pcprep.threads import usable_cores

# One shard being read, one being copied, one in the kernel and one being written.
_THREADS_TO_FEED_A_GPU = 4


def is_interpreted(device: str) -> bool:
    """Whether the CUDA kernels run in Triton's interpreter, on tensors that stay on the CPU."""
    return device.startswith("cuda") and triton_interprets()


def require_usable(device: str) -> None:
    if not is_interpreted(device):
        require_device(device)


def thread_count(work: Work) -> int:
    return work.jobs or max(usable_cores(), 1 if work.device == "cpu" else _THREADS_TO_FEED_A_GPU)
