"""The layers of a `SparseVoxNet` in spconv's CPU build."""

import spconv.pytorch as spconv
from torch import Tensor, nn

from pctrain.data.voxels import SparseVoxels

# Its backward pass asks for a CUDA stream even on the CPU, where it never uses one.
spconv.ops.get_current_stream = lambda: 0


def as_spconv(voxels: SparseVoxels, features: Tensor) -> spconv.SparseConvTensor:
    return spconv.SparseConvTensor(features, voxels.cells.T.contiguous(), [voxels.grid] * 3, voxels.size)


class SpconvNet(nn.Module):
    """spconv's strided layer keeps every coarse cell that a tap reaches, so it has more of them than ours."""

    def __init__(self, ours: nn.Module) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for level in ours.levels:
            (_, channels, width), wider = level.same.weight.shape, level.strided.weight.shape[2]
            layers += [spconv.SubMConv3d(channels, width, 3, bias=False), nn.BatchNorm1d(width), nn.ReLU(True)]
            layers += [spconv.SparseConv3d(width, wider, 3, 2, 1, bias=False), nn.BatchNorm1d(wider), nn.ReLU(True)]
        self.body, self.head = spconv.SparseSequential(*layers), nn.Linear(wider, ours.head.out_features)

    def forward(self, voxels: SparseVoxels) -> Tensor:
        return self.head(self.body(as_spconv(voxels, voxels.values[:, None])).dense().flatten(2).amax(2))
