"""The edge maximum: each center's largest difference from its neighbors, channel by channel.

Where a layer is linear before its maximum, `max_j W (x_j - x_i) = max_j (W x_j) - W x_i`. So its product is made
once a point, and this gather is all that is left to do for each neighbor.
"""

from typing import Any

import torch
from torch import Tensor

from pcprep import InputError
from pctrain.ops.library import implements, operator
from pctrain.ops.sweeps import gather_rows


def edge_max(per_point: Tensor, per_center: Tensor, neighbors: Tensor) -> Tensor:
    """Return `max over k of per_point[b, neighbors[b, s, k]] - per_center[b, s]`, with no (B, S, K, C) temporary.

    The gradient goes to the first neighbor that has the maximum. A NaN among the neighbors comes through.

    Args:
        per_point: (B, N, C) floats.
        per_center: (B, S, C), of the same dtype.
        neighbors: (B, S, K) int64 indices into N, with K of 1 or more.

    Returns:
        (B, S, C), of that dtype.

    Example:
        >>> values = torch.tensor([[[1.0], [5.0], [3.0]]])
        >>> edge_max(values, values[:, :1], torch.tensor([[[0, 2]]]))
        tensor([[[2.]]])
    """
    return edge_extreme(per_point, per_center, neighbors, None)[0]


@operator("(Tensor per_point, Tensor per_center, Tensor neighbors, Tensor? sign) -> (Tensor, Tensor)")
def edge_extreme(per_point: Tensor, per_center: Tensor, neighbors: Tensor, sign: Tensor | None) -> tuple[Tensor, ...]:
    """Return `edge_max`, and the (B, S, C) int32 index into N of each winner.

    With `sign`, (C,), a channel takes its maximum for 1, its minimum for -1, and its first neighbor for 0.
    """
    return per_center.new_empty(per_center.shape), per_center.new_empty(per_center.shape, dtype=torch.int32)


@operator("(Tensor grad, Tensor winner, SymInt points) -> Tensor")
def edge_extreme_backward(grad: Tensor, winner: Tensor, points: int) -> Tensor:
    """Return the (B, points, C) gradient of `per_point`: each of `grad`, summed in float32 at its winner."""
    return grad.new_empty((grad.shape[0], points, grad.shape[2]))


def require_edges(per_point: Tensor, per_center: Tensor, neighbors: Tensor, sign: Tensor | None) -> None:
    """Raise unless the arguments of `edge_extreme` fit together. Its kernels address memory by these shapes."""
    fit = per_point.ndim == neighbors.ndim == 3 and per_point.shape[0] == neighbors.shape[0] and neighbors.shape[2] > 0
    if not fit or per_center.shape != (*neighbors.shape[:2], per_point.shape[2]):
        shapes = ", ".join(str(tuple(tensor.shape)) for tensor in (per_point, per_center, neighbors))
        raise InputError(f"an edge maximum takes (B, N, C), (B, S, C) and (B, S, K) with K above 0, not {shapes}")
    if not per_point.is_floating_point() or per_center.dtype != per_point.dtype or neighbors.dtype != torch.int64:
        types = ", ".join(str(tensor.dtype) for tensor in (per_point, per_center, neighbors))
        raise InputError(f"an edge maximum takes two tensors of one float type, and int64 indices, not {types}")
    if sign is not None and sign.shape != per_point.shape[2:]:
        raise InputError(f"sign must have one value for each of {per_point.shape[2]} channels")


def plain_edge_extreme(
    per_point: Tensor, per_center: Tensor, neighbors: Tensor, sign: Tensor | None
) -> tuple[Tensor, Tensor]:
    """`edge_extreme` in plain torch: the reference, and the form for a device or a dtype that has no kernel."""
    require_edges(per_point, per_center, neighbors, sign)
    members = gather_rows(per_point, torch.zeros_like(per_center), neighbors)  # (B, S, K, C)
    slot = (members if sign is None else members * sign).argmax(2)
    return members.gather(2, slot[:, :, None]).squeeze(2) - per_center, neighbors.gather(2, slot).int()


def plain_edge_extreme_backward(grad: Tensor, winner: Tensor, points: int) -> Tensor:
    sums = grad.new_zeros((len(grad), points, grad.shape[2]), dtype=torch.promote_types(grad.dtype, torch.float32))
    return sums.scatter_add_(1, winner.long(), grad.to(sums.dtype)).to(grad.dtype)


def _save(ctx: Any, inputs: tuple, output: tuple[Tensor, Tensor]) -> None:
    ctx.points = inputs[0].shape[1]
    ctx.save_for_backward(output[1])
    ctx.set_materialize_grads(False)  # Autograd would otherwise fill a gradient of zeros for the winners.


def _backward(ctx: Any, grad: Tensor | None, _: None) -> tuple:
    if grad is None:
        return None, None, None, None
    return edge_extreme_backward(grad, *ctx.saved_tensors, ctx.points), -grad, None, None


implements(edge_extreme)(plain_edge_extreme)
implements(edge_extreme_backward)(plain_edge_extreme_backward)
torch.library.register_autograd(edge_extreme, _backward, setup_context=_save)
torch.library.register_autograd(
    edge_extreme_backward,
    lambda ctx, grad: (grad.gather(1, ctx.saved_tensors[0].long()), None, None),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(inputs[1]),
)
