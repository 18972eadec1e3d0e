"""The built-in models' settings. Each imports its module to build it, so `--help` loads no torch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pcprep import setting
from pctrain.models.architecture import Architecture, Inputs

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class PointNet(Architecture):
    name = "pointnet"

    input_transform: bool = setting(True, "pointnet: use the 3x3 T-Net.")
    feature_transform: bool = setting(True, "pointnet: use the 64x64 T-Net.")

    def build(self, num_classes: int, inputs: Inputs) -> "nn.Module":
        from pctrain.models.pointnet import PointNet

        return PointNet(num_classes, inputs.channels, inputs.vectors, self.input_transform, self.feature_transform)


class PointNet2(Architecture):
    name = "pointnet2"

    def build(self, num_classes: int, inputs: Inputs) -> "nn.Module":
        from pctrain.models.pointnet2 import PointNet2

        return PointNet2(num_classes, inputs.channels)


class PointNet2MSG(Architecture):
    name = "pointnet2-msg"

    def build(self, num_classes: int, inputs: Inputs) -> "nn.Module":
        from pctrain.models.pointnet2 import MULTI_SCALE, PointNet2

        return PointNet2(num_classes, inputs.channels, MULTI_SCALE)


class PointNet2MRG(Architecture):
    name = "pointnet2-mrg"

    def build(self, num_classes: int, inputs: Inputs) -> "nn.Module":
        from pctrain.models.pointnet2 import PointNet2MRG

        return PointNet2MRG(num_classes, inputs.channels)


@dataclass(frozen=True)
class DGCNN(Architecture):
    name = "dgcnn"

    neighbors: int = setting(20, "dgcnn: the k of each layer's k nearest neighbors.", minimum=1)

    def build(self, num_classes: int, inputs: Inputs) -> "nn.Module":
        from pctrain.models.dgcnn import DGCNN

        return DGCNN(num_classes, inputs.channels, self.neighbors)


class VoxNet(Architecture):
    name, takes = "voxnet", "voxels"

    def build(self, num_classes: int, inputs: Inputs) -> "nn.Module":
        from pctrain.models.voxnet import VoxNet

        return VoxNet(num_classes, inputs.grid, inputs.channels)


class SparseVoxNet(Architecture):
    name, takes = "sparsevoxnet", "sparse"

    def build(self, num_classes: int, inputs: Inputs) -> "nn.Module":
        from pctrain.models.sparsevoxnet import SparseVoxNet

        return SparseVoxNet(num_classes, inputs.grid, inputs.channels)


BUILTIN = (PointNet, PointNet2, PointNet2MSG, PointNet2MRG, DGCNN, VoxNet, SparseVoxNet)
