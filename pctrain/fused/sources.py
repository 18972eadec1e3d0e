"""Where a layer's rows come from, before batch norm: gathered afresh for the first layer, stored for the rest."""

import numpy as np
import torch
from torch import Tensor

from pctrain.fused import kernels
from pctrain.fused.precision import as_array, as_tensor, empty
from pctrain.fused.rows import Rows

SAMPLE_ROWS = 251


class Gathered:
    """Rows `per_point[point] - per_group[group]`, which cost less to make again than to load from memory."""

    def __init__(self, rows: Rows, per_point: Tensor, per_group: Tensor) -> None:
        self.rows, self.width = rows, per_point.shape[1]
        self.arrays = as_array(per_point), as_array(per_group)

    def read(self, tile: slice | np.ndarray) -> np.ndarray:
        point, group = self.rows.point[tile], self.rows.group[tile]
        out = empty(len(point), self.width)
        kernels.gather(*self.arrays, point, group, out)
        return out

    def new_gradients(self) -> list[np.ndarray]:
        return [torch.zeros(array.shape, dtype=torch.float32).numpy() for array in self.arrays]

    def add_gradient(self, tile: slice, grad: np.ndarray, gradients: list[np.ndarray]) -> None:
        kernels.gather_backward(grad, self.rows.point[tile], self.rows.group[tile], *gradients)

    def activate_backward(
        self, tile: slice, grad: np.ndarray, values: np.ndarray, affine: np.ndarray, gradients: list[np.ndarray]
    ) -> Tensor:
        grad_values = empty(*values.shape)
        grad_affine = kernels.activate_backward(grad, values, affine, grad_values)
        self.add_gradient(tile, grad_values, gradients)
        return as_tensor(grad_affine)


class Stored:
    """The (R, width) product of the layer before."""

    def __init__(self, values: Tensor) -> None:
        self.values, self.width, self.dtype = as_array(values), values.shape[1], values.dtype

    def read(self, tile: slice | np.ndarray) -> np.ndarray:
        return self.values[tile]

    def new_gradients(self) -> list[np.ndarray]:
        return [empty(len(self.values), self.width, self.dtype)]

    def activate_backward(
        self, tile: slice, grad: np.ndarray, values: np.ndarray, affine: np.ndarray, gradients: list[np.ndarray]
    ) -> Tensor:
        return as_tensor(kernels.activate_backward(grad, values, affine, gradients[0][tile]))


def source_of(rows: Rows, *tensors: Tensor) -> Gathered | Stored:
    """The source that a layer's tensors make: a pair is gathered, and a single one is stored."""
    return Gathered(rows, *tensors) if len(tensors) == 2 else Stored(*tensors)


def sample(rows: Rows, *tensors: Tensor) -> Tensor:
    """A few rows from all over the batch, in float32: enough to tell roughly where each channel's mean lies."""
    chosen = np.linspace(0, len(rows) - 1, SAMPLE_ROWS).astype(np.int64)
    return as_tensor(source_of(rows, *tensors).read(chosen)).float()
