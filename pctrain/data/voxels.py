"""A batch of voxel grids as the list of their occupied cells."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class SparseVoxels:
    """Stands for a (size, grid, grid, grid) tensor.

    Attributes:
        cells: (4, M) int32. The rows are the shape's place in the batch, x, y and z.
        values: (M,) float32. A zero marks an entry that is to be ignored: removing it would make the host
            wait for the device to say how many are left.
    """

    cells: Tensor
    values: Tensor
    size: int
    grid: int

    @classmethod
    def from_dense(cls, voxels: Tensor) -> "SparseVoxels":
        cells = voxels.nonzero().T
        return cls(cells.int(), voxels[tuple(cells)].float(), len(voxels), voxels.shape[1])

    def dense(self) -> Tensor:
        shape, x, y, z = self.cells
        index = shape.long() * self.grid**3 + ((x * self.grid + y) * self.grid + z)
        flat = self.values.new_zeros(self.size * self.grid**3).scatter_add_(0, index, self.values)
        return flat.view(self.size, self.grid, self.grid, self.grid)
