"""Large float32 products, by the fastest means that the CPU has.

Torch gives a product to MKL, which leaves AMD's AVX-512 unused, and a convolution to oneDNN, which does not.
On those CPUs, training has a faster kernel still, in `cpu/products.py`.
"""

from typing import Any

import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor
from torch.nn import functional

from pcprep.simd import LANES
from pctrain.ops.library import implements, operator

IS_AMD_WITH_AVX512 = all(map(get_host_cpu_features().get, ["avx512f", "sse4a"]))  # Only AMD has the second.
_MIN_IMAGES = 16  # On one thread, torch keeps a convolution of fewer images away from oneDNN.


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """(B, N, channels) and (width, channels) -> (B, N, width), `inputs @ weight.T + bias`."""
    if not inputs.is_cpu or torch.compiler.is_exporting():
        return functional.linear(inputs, weight, bias)
    if bias is None and _suits_kernel(inputs, weight):
        return row_product(inputs.flatten(0, 1), weight.T).unflatten(0, inputs.shape[:2])
    # One row of pixels, and not one column: with AVX2, that makes the gradient of the weight 1.5 times as fast.
    image = inputs.contiguous().unsqueeze(1).permute(0, 3, 1, 2)  # (B, channels, 1, N), channels last
    return functional.conv2d(image, weight[:, :, None, None], bias).permute(0, 2, 3, 1).flatten(1, 2)


def matmul(rows: Tensor, matrix: Tensor) -> Tensor:
    """(R, channels) and (channels, width) -> (R, width), `rows @ matrix`."""
    if rows.dtype == torch.float32 and rows.shape[0] % _MIN_IMAGES == 0:
        return linear(rows.unflatten(0, (_MIN_IMAGES, -1)), matrix.T).flatten(0, 1)
    return torch.mm(rows, matrix.contiguous())


def _suits_kernel(inputs: Tensor, weight: Tensor) -> bool:
    is_learning = weight.requires_grad and torch.is_grad_enabled()
    is_float32 = inputs.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return IS_AMD_WITH_AVX512 and is_learning and is_float32 and weight.shape[0] % LANES == weight.shape[1] % LANES == 0


@operator("(Tensor rows, Tensor matrix) -> Tensor")
def row_product(rows: Tensor, matrix: Tensor) -> Tensor:
    """(R, channels) and (channels, width) -> `rows @ matrix`, in float32. Both sizes are multiples of LANES."""
    return rows.new_empty(rows.shape[0], matrix.shape[1])


@operator("(Tensor left, Tensor right) -> Tensor")
def transposed_product(left: Tensor, right: Tensor) -> Tensor:
    """(R, channels) and (R, width) -> `left.T @ right`, on the same terms."""
    return left.new_empty(left.shape[1], right.shape[1])


def _save(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _row_backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
    rows, matrix = ctx.saved_tensors
    return row_product(grad, matrix.T), transposed_product(rows, grad)


def _transposed_backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
    left, right = ctx.saved_tensors
    return row_product(right, grad.T), row_product(left, grad)


implements(row_product)(torch.mm)
implements(transposed_product)(lambda left, right: left.T @ right)
torch.library.register_autograd(row_product, _row_backward, setup_context=_save)
torch.library.register_autograd(transposed_product, _transposed_backward, setup_context=_save)
