"""The built-in models' settings. Each imports its module to build it, so `--help` loads no torch."""

from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal

from pcprep import setting
from pctrain.models.architecture import Architecture, Inputs

if TYPE_CHECKING:
    from torch import nn

# Parts are told by where they lie in a centered shape, so it is not shifted. A step has thousands of labels.
_SEGMENTING = MappingProxyType({"epochs": 50, "batch_size": 16, "shift": 0.0, "label_smoothing": 0.0})


@dataclass(frozen=True)
class PointNet(Architecture):
    name, segment_defaults = "pointnet", _SEGMENTING

    input_transform: bool = setting(True, "pointnet: use the 3x3 T-Net.")
    feature_transform: bool = setting(True, "pointnet: use the 64x64 T-Net.")

    def build(self, num_classes: int, inputs: Inputs) -> "nn.Module":
        from pctrain.models.pointnet import PointNet

        return PointNet(num_classes, inputs.channels, inputs.vectors, self.input_transform, self.feature_transform)

    def build_segmenter(self, num_classes: int, inputs: Inputs) -> "nn.Module":
        from pctrain.models.pointnet import PointNetSegmenter

        transforms = self.input_transform, self.feature_transform
        return PointNetSegmenter(num_classes, inputs.channels, inputs.vectors, inputs.categories, *transforms)


class PointNet2(Architecture):
    name, segment_defaults = "pointnet2", _SEGMENTING

    def build(self, num_classes: int, inputs: Inputs) -> "nn.Module":
        from pctrain.models.pointnet2 import PointNet2

        return PointNet2(num_classes, inputs.channels)

    def build_segmenter(self, num_classes: int, inputs: Inputs) -> "nn.Module":
        from pctrain.models.pointnet2 import PointNet2Segmenter

        return PointNet2Segmenter(num_classes, inputs.channels, inputs.categories)


class PointNet2MSG(Architecture):
    name, segment_defaults = "pointnet2-msg", _SEGMENTING

    def build(self, num_classes: int, inputs: Inputs) -> "nn.Module":
        from pctrain.models.pointnet2 import MULTI_SCALE, MULTI_SCALE_FOR_PARTS, PointNet2

        levels = MULTI_SCALE_FOR_PARTS if inputs.backbone == "segment" else MULTI_SCALE
        return PointNet2(num_classes, inputs.channels, levels)

    def build_segmenter(self, num_classes: int, inputs: Inputs) -> "nn.Module":
        from pctrain.models.pointnet2 import MULTI_SCALE, MULTI_SCALE_FOR_PARTS, PointNet2Segmenter

        levels = MULTI_SCALE if inputs.backbone == "classify" else MULTI_SCALE_FOR_PARTS
        return PointNet2Segmenter(num_classes, inputs.channels, inputs.categories, levels, point_layers=3)


class PointNet2MRG(Architecture):
    name = "pointnet2-mrg"

    def build(self, num_classes: int, inputs: Inputs) -> "nn.Module":
        from pctrain.models.pointnet2 import PointNet2MRG

        return PointNet2MRG(num_classes, inputs.channels)


@dataclass(frozen=True)
class DGCNN(Architecture):
    name, segment_defaults = "dgcnn", _SEGMENTING

    neighbors: int = setting(20, "dgcnn: the k of each layer's k nearest neighbors.", minimum=1)

    def build(self, num_classes: int, inputs: Inputs) -> "nn.Module":
        from pctrain.models.dgcnn import DGCNN

        return DGCNN(num_classes, inputs.channels, self.neighbors)

    def build_segmenter(self, num_classes: int, inputs: Inputs) -> "nn.Module":
        from pctrain.models.dgcnn import DGCNNSegmenter

        return DGCNNSegmenter(num_classes, inputs.channels, inputs.categories, self.neighbors)


_DELA_TRAINING: dict[str, dict[str, Any]] = {
    "small": {"epochs": 36, "learning_rate": 3e-3, "weight_decay": 0.1, "scale": (0.85, 1.18)},
    "medium": {"epochs": 80, "batch_size": 64, "learning_rate": 4e-3, "weight_decay": 0.1},
    "large": {"epochs": 600, "scale": (0.667, 1.5)},
}


@dataclass(frozen=True)
class DeLA(Architecture):
    name = "dela"
    scene_precision = "fp32"  # Each step's products have new sizes, which bfloat16's library is slow to prepare for.

    size: Literal["small", "medium", "large"] = setting(
        "small", "dela, equivariant: small is for minutes on a CPU, and large has the paper's dimensions, for a GPU."
    )

    @property
    def defaults(self) -> dict[str, Any]:
        return _DELA_TRAINING[self.size] | {"shift": 0.0}

    @property
    def scan_defaults(self) -> dict[str, Any]:
        """An epoch shows each shape from one side only, so it takes more of them."""
        return {"epochs": max(self.defaults["epochs"], 200)}

    @property
    def segment_defaults(self) -> dict[str, Any]:
        epochs, rate = {"small": (30, 4e-3), "medium": (60, 4e-3), "large": (250, 2e-3)}[self.size]
        schedule = {"epochs": epochs, "batch_size": 32, "learning_rate": rate}
        return _SEGMENTING | schedule | {"scale": (0.85, 1.18), "iou_weight": 2.0}

    @property
    def scene_defaults(self) -> dict[str, Any]:
        epochs, batch_size = {"small": (10, 4), "medium": (30, 8), "large": (100, 8)}[self.size]
        return {
            **super().scene_defaults,
            "epochs": epochs,
            "batch_size": batch_size,
            "npoint": 3072,
            "learning_rate": 8e-3,
        }

    def build(self, num_classes: int, inputs: Inputs) -> "nn.Module":
        from pctrain.models.dela import SEGMENTER_SIZES, SIZES, DeLA

        size = SIZES[self.size]
        if inputs.backbone == "segment":
            size = replace(SEGMENTER_SIZES[self.size], pooled=size.pooled, head=size.head, dropout=size.dropout)
        return DeLA(num_classes, inputs, size)

    def build_segmenter(self, num_classes: int, inputs: Inputs) -> "nn.Module":
        from pctrain.models.dela import SEGMENTER_SIZES, SIZES, DeLASegmenter

        size = SEGMENTER_SIZES[self.size]
        if inputs.backbone == "classify":  # No weight depends on the number of centers, and parts need more of them.
            size = replace(backbone := SIZES[self.size], centers=size.centers[: len(backbone.centers)])
        return DeLASegmenter(num_classes, inputs, size)

    def build_scene_segmenter(self, num_classes: int, inputs: Inputs) -> "nn.Module":
        from pctrain.models.dela_scenes import SIZES, SceneDeLA

        return SceneDeLA(num_classes, inputs, SIZES[self.size])


class Equivariant(DeLA):
    name = "equivariant"
    refused_features = MappingProxyType({"height": "it changes when a shape is turned"})
    build_segmenter, build_scene_segmenter = Architecture.build_segmenter, Architecture.build_scene_segmenter

    @property
    def defaults(self) -> dict[str, Any]:
        """Scaling comes before the principal frame, and moves it, so it is kept mild. The task takes more epochs."""
        return _DELA_TRAINING["large" if self.size == "large" else "medium"] | {"scale": (0.9, 1.1), "shift": 0.0}

    def build(self, num_classes: int, inputs: Inputs) -> "nn.Module":
        from pctrain.models.dela import SIZES
        from pctrain.models.equivariant import Equivariant

        return Equivariant(num_classes, inputs, SIZES[self.size])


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


BUILTIN = (PointNet, PointNet2, PointNet2MSG, PointNet2MRG, DGCNN, DeLA, Equivariant, VoxNet, SparseVoxNet)
