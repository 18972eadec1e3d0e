"""Keep a classifier from ignoring classes that have few shapes, by Menon et al.'s logit-adjusted loss (2021).

The loss adds the logarithm of a class's scarcity to its logit. The model need not learn the scarcity then, and its own
logits are those of more even classes. So nothing but the loss knows of it.
"""

import math

from torch import Tensor
from torch.nn import functional

from pcprep.toolkit import counted, for_caller
from pctrain.run import Run

RARE = 1 / 8
"""A class with less than this share of the usual size turns the adjustment on. ModelNet40's smallest has 1 / 6."""
LIFTED_TO = 1 / 2
"""Each class then counts as if it had at least this share of the usual size."""


def logit_offsets(run: Run) -> list[float]:
    """Return what the loss adds to each class's logit. None is above 0, and all are 0 where nothing is adjusted."""
    sizes = run.class_sizes
    usual = sum(size * size for size in sizes) / max(sum(sizes), 1)  # The mean size of a shape's class.
    has_rare = any(0 < size < RARE * usual for size in sizes)
    is_on = has_rare if run.training.balance is None else run.training.balance
    return [min(0.0, math.log(size / (LIFTED_TO * usual))) if is_on and size else 0.0 for size in sizes]


def adjusted_loss(logits: Tensor, labels: Tensor, offsets: Tensor, smoothing: float) -> Tensor:
    """Return the mean cross-entropy of (B, classes) logits with the offsets added.

    Labels are smoothed towards `softmax(offsets)`. Smoothed evenly, every shape would give a rare class more than its
    offset expects, and the model's own logits would choose that class for all.
    """
    log_shares = (logits + offsets).log_softmax(1)
    smoothed = -(log_shares * offsets.softmax(0)).sum(1).mean()
    return (1 - smoothing) * functional.nll_loss(log_shares, labels) + smoothing * smoothed


def balance_remark(run: Run) -> str:
    """Return the line by which `fit` says that it adjusts."""
    lifted = counted(sum(offset < 0 for offset in logit_offsets(run)), "class", "classes")
    sizes = f"{min(filter(None, run.class_sizes)):,} to {max(run.class_sizes):,}"
    return f"classes have {sizes} shapes, so the loss favors {lifted}. {for_caller('To turn that off: --no-balance')}"
