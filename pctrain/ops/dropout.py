"""Dropout for layers that keep a row for every point.

On a CPU, torch draws a number for each value from a serial generator, and stores the mask. Here it draws one seed,
and a value's fate is a hash of that seed and its place. So the backward pass makes the mask again.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pctrain.ops.cloud_pool import has_kernel
from pctrain.ops.library import operator


def dropout(rows: Tensor, chance: float) -> Tensor:
    """Return (B, N, C) rows with each value zeroed by this chance, and the rest scaled to keep their mean."""
    if not (0 < chance < 1 and has_kernel(rows)):
        return functional.dropout(rows, chance)
    return seeded_dropout(rows, torch.randint(2**62, (), device=rows.device), chance)


@operator("(Tensor rows, Tensor seed, float chance) -> Tensor")
def seeded_dropout(rows: Tensor, seed: Tensor, chance: float) -> Tensor:
    """`dropout` by the mask of an int64 seed. It is its own backward pass."""
    return rows.new_empty(rows.shape)


def _save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    _, seed, ctx.chance = inputs
    ctx.save_for_backward(seed)


def _backward(ctx: Any, grad: Tensor) -> tuple:
    return seeded_dropout(grad, *ctx.saved_tensors, ctx.chance), None, None


torch.library.register_autograd(seeded_dropout, _backward, setup_context=_save)
