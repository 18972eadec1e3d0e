"""Decorators that declare a torch operator and give it kernels.

`torch.library.custom_op` does the same, but its first call imports torch's compiler, which takes longer than a
prediction does.
"""

from collections.abc import Callable
from typing import Any

import torch

type Operator = Any  # Torch has no public name for the type.


def operator(schema: str) -> Callable[[Callable[..., Any]], Operator]:
    """Declare the operator `pctrain::<the function's name>`, and replace the function by it.

    The function is its shape function: it returns empty tensors with the shapes and dtypes of the results.
    """

    def declare(shapes: Callable[..., Any]) -> Operator:
        name = f"pctrain::{shapes.__name__}"
        torch.library.define(name, schema, tags=[torch.Tag.pt2_compliant_tag])
        torch.library.register_fake(name, shapes)
        return getattr(torch.ops.pctrain, shapes.__name__).default

    return declare


def implements(declared: Operator, device: str = "default") -> Callable[[Callable[..., Any]], Any]:
    """Make the function an operator's kernel for one type of device or, by default, for all that have none."""
    return torch.library.impl(declared.name(), device)
