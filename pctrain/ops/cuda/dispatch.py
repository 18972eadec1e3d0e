"""Gives CUDA tensors to the Triton kernels where those serve, and otherwise to the plain forms."""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from pcprep.toolkit import backend_for
from pctrain.ops import edge_pool, sweeps
from pctrain.ops.library import implements
from pctrain.ops.sweeps import Tensors


@implements(edge_pool.edge_extreme, "cuda")
def _edge_extreme(per_point: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    return _choose(edge_pool.plain_edge_extreme, per_point)(per_point, *others)


@implements(edge_pool.edge_extreme_backward, "cuda")
def _edge_extreme_backward(grad: Tensor, winner: Tensor, points: int) -> Tensor:
    return _choose(edge_pool.plain_edge_extreme_backward, grad, adds_atomically=True)(grad, winner, points)


@implements(sweeps.first_moments, "cuda")
def _first_moments(edges: Tensors, terms: Tensors, dtype: torch.dtype) -> Tensor:
    return _choose(sweeps.plain_first_moments, terms[0])(edges, terms, dtype)


@implements(sweeps.first_moments_backward, "cuda")
def _first_moments_backward(grad_moments: Tensor, edges: Tensors, terms: Tensors, dtype: torch.dtype) -> Tensors:
    form = _choose(sweeps.plain_first_moments_backward, terms[0], adds_atomically=True)
    return form(grad_moments, edges, terms, dtype)


@implements(sweeps.hidden_layer, "cuda")
def _hidden_layer(*arguments: Any) -> tuple[Tensor, Tensor]:
    return _triton_sweeps().hidden_layer(*arguments)


@implements(sweeps.hidden_layer_backward, "cuda")
def _hidden_layer_backward(*arguments: Any) -> Tensors:
    return _triton_sweeps().hidden_layer_backward(*arguments)


@implements(sweeps.pooled_layer, "cuda")
def _pooled_layer(*arguments: Any) -> tuple[Tensor, ...]:
    return _triton_sweeps().pooled_layer(*arguments)


@implements(sweeps.pooled_layer_backward, "cuda")
def _pooled_layer_backward(*arguments: Any) -> Tensors:
    return _triton_sweeps().pooled_layer_backward(*arguments)


@implements(sweeps.frozen_layers, "cuda")
def _frozen_layers(per_point: Tensor, *others: Any) -> Tensor:
    """An exported program comes here on any GPU."""
    form = _triton_sweeps().frozen_layers if sweeps.serve(per_point) else sweeps.plain_frozen_layers
    return form(per_point, *others)


def _triton_sweeps() -> ModuleType:
    return import_module("pctrain.ops.cuda.sweeps")  # Triton may be missing, and is slow to import.


def _choose(plain: Callable[..., Any], values: Tensor, *, adds_atomically: bool = False) -> Callable[..., Any]:
    """Return the Triton form of `plain` if it serves these values, and otherwise `plain`.

    Atomic additions come in any order, which `torch.use_deterministic_algorithms` rules out.
    """
    if adds_atomically and torch.are_deterministic_algorithms_enabled():
        return plain
    if values.dtype not in (torch.float32, torch.bfloat16) or backend_for(values) != "triton":
        return plain
    from pctrain.ops.cuda.kernels import IN_PLACE_OF

    return IN_PLACE_OF[plain]
