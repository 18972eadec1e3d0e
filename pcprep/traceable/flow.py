"""Loops, sizes and selections that stay open in a traced graph, where Python's own would be fixed by the example."""

from collections.abc import Callable

import torch
from torch import Tensor


def repeat(step: Callable[..., tuple[Tensor, ...]], state: tuple[Tensor, ...], *fixed: Tensor) -> tuple[Tensor, ...]:
    """Return the state after `state = step(*state, *fixed)` has run until its first entry, a boolean, is false.

    `step` may use no tensor but its arguments. `torch.while_loop` would find any others, by starting torch's compiler.
    """
    return torch.ops.higher_order.while_loop(lambda goes_on, *_: goes_on.clone(), step, state, fixed)


def length(rows: Tensor) -> Tensor:
    """Return `len(rows)` as an int64 scalar."""
    return torch.scalar_tensor(rows.shape[0], dtype=torch.int64)


def exact(number: float) -> Tensor:
    """Return a float64 scalar. On the way to ONNX, a Python float is rounded to float32."""
    return torch.tensor(number, dtype=torch.float64)


def rows_where(mask: Tensor) -> Tensor:
    return mask.nonzero()[:, 0]
