"""What the Triton kernels share."""

# Triton reads annotations as its own types.
# mypy: allow-untyped-defs, allow-incomplete-defs

from typing import Any

import torch
import triton
import triton.language as tl

# Without this, Triton fuses multiplies into adds, and near-ties fall otherwise than on the CPU.
EXACT = {"enable_fp_fusion": False}
_MOST_THREADS = 1024  # In one program, on NVIDIA's GPUs and on AMD's.


def launch(kernel: Any, programs: int, clouds: torch.Tensor, /, *arguments: object, **options: int) -> None:
    """Run `kernel` on the GPU that holds `clouds`. Triton itself would take the current one."""
    warp_size = 64 if torch.version.hip else 32
    options["num_warps"] = min(options["num_warps"], _MOST_THREADS // warp_size)
    with torch.cuda.device_of(clouds):
        kernel[(programs,)](clouds, *arguments, **options, **EXACT)


@triton.jit
def load_xyz(cloud, index, count):
    """The points at `index`, where one past the cloud's `count` is a copy of its last point."""
    address = cloud + 3 * tl.minimum(index, count - 1)
    return tl.load(address), tl.load(address + 1), tl.load(address + 2)


@triton.jit
def distance_bits(x, y, z, to_x, to_y, to_z):
    """The squared distance as int32. Non-negative floats order like their bits, and a warp reduces integers
    in one instruction."""
    dx, dy, dz = x - to_x, y - to_y, z - to_z
    return ((dx * dx + dy * dy) + dz * dz).to(tl.int32, bitcast=True)
