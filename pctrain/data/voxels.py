"""A batch of voxel grids as the list of their occupied cells."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class SparseVoxels:
    """Stands for a (size, grid, grid, grid) tensor.

    Attributes:
        cells: (4, M) int32. The rows are the shape's place in the batch, x, y and z.
        values: (M,) float32. A zero marks an entry that is to be ignored: removing it would make the host
            wait for the device to say how many are left.
        attributes: The per-cell fields by name, each (M, ...). A class is int64, with -1 for none.
    """

    cells: Tensor
    values: Tensor
    size: int
    grid: int
    attributes: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def from_dense(cls, voxels: Tensor) -> "SparseVoxels":
        cells = voxels.nonzero().T
        return cls(cells.int(), voxels[tuple(cells)].float(), len(voxels), voxels.shape[1])

    def dense(self, name: str | None = None) -> Tensor:
        """Return the values, or an attribute, as (size, grid, grid, grid, ...). An empty cell has 0, or class -1."""
        shape, x, y, z = self.cells
        index, total = shape.long() * self.grid**3 + ((x * self.grid + y) * self.grid + z), self.size * self.grid**3
        if name is None:
            flat = self.values.new_zeros(total).scatter_add_(0, index, self.values)
        else:
            rows = self.attributes[name]
            flat = rows.new_full((total + 1, *rows.shape[1:]), 0 if rows.is_floating_point() else -1)
            flat = flat.index_copy_(0, index.where(self.values != 0, total), rows)[:total]  # Ignored ones go last.
        return flat.unflatten(0, (self.size, self.grid, self.grid, self.grid))

    def to(self, device: str | torch.device, non_blocking: bool = False) -> "SparseVoxels":
        cells, values, *attributes = (
            one.to(device, non_blocking=non_blocking) for one in (self.cells, self.values, *self.attributes.values())
        )
        return replace(self, cells=cells, values=values, attributes=dict(zip(self.attributes, attributes, strict=True)))
