"""A classifier for shapes in any orientation: DeLA in the cloud's principal frame, folded into one octant.

The principal axes turn with the cloud, so coordinates along them stay the same but for each axis's sign. Frame
averaging (Puny et al., ICLR 2022) would run the network once for each choice of signs. Here each center's patch is
mirrored into the positive octant instead, which no sign can change, so one pass is enough.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from pctrain.models.architecture import Inputs
from pctrain.models.dela import DeLA, Geometry, Size

PATCHES = (10, 32)
SQUARINGS = 20
"""They raise a matrix to the power of 2**20, which tells apart all eigenvalues that float32 can."""
SKEW_GAIN = 3
_LEAST_VARIANCE = 1e-6  # Along the normal of a flat cloud, the skew is that of rounding errors.


class FoldedGeometry(Geometry):
    """Describes a center and its patches as if they had been mirrored, axis by axis, into the positive octant.

    The directions are symmetric, so mirroring a patch only reorders its extents.
    """

    derived_channels = 4
    signs: Tensor
    orders: Tensor

    def __init__(self, inputs: Inputs, patches: Sequence[int], hidden: int, width: int) -> None:
        super().__init__(inputs, patches, hidden, width)
        # For each octant: the sign of each channel, (8, channels), and where each direction goes, (8, directions).
        signs = functional.pad(_octants().repeat(1, inputs.vectors), (0, inputs.channels - 3 * inputs.vectors), value=1)
        self.register_buffer("signs", signs)
        self.register_buffer("orders", ((signs[:, None] * self.directions.T) @ self.directions).argmax(2))

    def describe(self, cloud: Tensor, centers: Tensor, extents: list[Tensor]) -> list[Tensor]:
        """Return the folded extents and centers, and what folding hides and no sign changes.

        That is the side that a center is on, along each axis on which the cloud is skewed, and its handedness.
        """
        points, positions = cloud[..., :3], centers[..., :3]
        x, y, z = positions.split(1, 2)
        octant = (4 * (x < 0) + 2 * (y < 0) + (z < 0))[..., 0]
        order, squares = functional.embedding(octant, self.orders), points * points
        skew = (squares * points).mean(1, keepdim=True) / (squares.mean(1, keepdim=True) + _LEAST_VARIANCE) ** 1.5
        folded = [*(extent.gather(2, order) for extent in extents), centers * functional.embedding(octant, self.signs)]
        return [*folded, positions * torch.tanh(SKEW_GAIN * skew), x * y * z]

    @staticmethod
    def unit_vectors() -> Tensor:
        """Return (32, 3): in each octant, its diagonal and a direction near each axis."""
        positive = functional.normalize(torch.cat([torch.ones(1, 3), 0.3 + 0.7 * torch.eye(3)]))
        return (_octants()[:, None] * positive).flatten(0, 1)


class Equivariant(DeLA):
    """(B, N, channels) -> logits that stay the same when the cloud is turned, moved or scaled as a whole."""

    def __init__(self, num_classes: int, inputs: Inputs, size: Size) -> None:
        super().__init__(num_classes, inputs, replace(size, patches=PATCHES), FoldedGeometry)
        self.vectors = inputs.vectors

    def embed(self, cloud: Tensor) -> Tensor:
        points, *vectors, values = cloud.split([3] * self.vectors + [cloud.shape[2] - 3 * self.vectors], 2)
        with torch.autocast(cloud.device.type, enabled=False):
            points = points - points.mean(1, keepdim=True)
            radius = points.norm(dim=2, keepdim=True).amax(1, keepdim=True)
            points = points / radius.clamp_min(torch.finfo(radius.dtype).tiny)
            axes = principal_axes(points.detach())
            cloud = torch.cat([*(vector @ axes for vector in (points, *vectors)), values], 2)
        return super().embed(cloud)


def principal_axes(points: Tensor) -> Tensor:
    """Return (B, 3, 3) rotations whose columns are the axes of centered (B, N, 3) points, by falling variance.

    `torch.linalg.eigh` would make the host wait for a GPU, which a CUDA graph cannot hold.
    """
    identity = torch.eye(3, dtype=points.dtype, device=points.device)
    # Adding to the diagonal moves no axis, and gives a line or a single point some.
    covariance = points.mT @ points / points.shape[1] + _LEAST_VARIANCE * identity
    first = _leading_eigenvector(covariance)
    across = identity - first @ first.mT
    second = _leading_eigenvector(across @ covariance @ across)
    return torch.cat([first, second, torch.linalg.cross(first, second, dim=1)], 2)


def _leading_eigenvector(matrix: Tensor) -> Tensor:
    """Return (B, 3, 1) unit vectors for positive semidefinite (B, 3, 3) matrices, by repeated squaring.

    A high power is close to `v v^T`, so each of its columns is a multiple of `v`. The longest is the most exact.
    """
    for _ in range(SQUARINGS):
        matrix = matrix @ matrix
        matrix = matrix / matrix.amax((1, 2), keepdim=True)
    longest = matrix.diagonal(dim1=1, dim2=2).argmax(1)
    return functional.normalize(matrix.gather(2, longest[:, None, None].expand(-1, 3, 1)), dim=1)


def _octants() -> Tensor:
    """Return the (8, 3) signs. An octant's number has the bits 4, 2 and 1 for a negative x, y and z."""
    return torch.tensor(list(product([1.0, -1.0], repeat=3)))
