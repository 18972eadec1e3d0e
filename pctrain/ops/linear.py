"""Large float32 products, by the faster of the CPU's two libraries.

Torch gives a product to MKL, which leaves AMD's AVX-512 unused, and a convolution to oneDNN, which does not.
"""

import torch
from torch import Tensor
from torch.nn import functional

_MIN_IMAGES = 16  # On one thread, torch keeps a convolution of fewer images away from oneDNN.


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """(B, N, channels) and (width, channels) -> (B, N, width), `inputs @ weight.T + bias`."""
    if not inputs.is_cpu:
        return functional.linear(inputs, weight, bias)
    # One row of pixels, and not one column: with AVX2, that makes the gradient of the weight 1.5 times as fast.
    image = inputs.contiguous().unsqueeze(1).permute(0, 3, 1, 2)  # (B, channels, 1, N), channels last
    return functional.conv2d(image, weight[:, :, None, None], bias).permute(0, 2, 3, 1).flatten(1, 2)


def matmul(rows: Tensor, matrix: Tensor) -> Tensor:
    """(R, channels) and (channels, width) -> (R, width), `rows @ matrix`."""
    if rows.dtype == torch.float32 and rows.shape[0] % _MIN_IMAGES == 0:
        return linear(rows.unflatten(0, (_MIN_IMAGES, -1)), matrix.T).flatten(0, 1)
    return torch.mm(rows, matrix.contiguous())
