"""PointNet++ (Qi et al., NeurIPS 2017), with single-scale, multi-scale and multi-resolution grouping."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pctrain.models.layers import (
    Ball,
    Broadcast,
    PointDropout,
    PointLinear,
    PointMLP,
    Propagation,
    SetAbstraction,
    farthest_centers,
    head,
)
from pctrain.models.pooled_mlp import PooledMLP

SINGLE_SCALE = [Ball(0.2, 32, (64, 64, 128))], [Ball(0.4, 64, (128, 128, 256))]
MULTI_SCALE = (
    [Ball(0.1, 16, (32, 32, 64)), Ball(0.2, 32, (64, 64, 128)), Ball(0.4, 128, (64, 96, 128))],
    [Ball(0.2, 32, (64, 64, 128)), Ball(0.4, 64, (128, 128, 256)), Ball(0.8, 128, (128, 128, 256))],
)
MULTI_SCALE_FOR_PARTS = (
    [Ball(0.1, 32, (32, 32, 64)), Ball(0.2, 64, (64, 64, 128)), Ball(0.4, 128, (64, 96, 128))],
    [Ball(0.4, 64, (128, 128, 256)), Ball(0.8, 128, (128, 196, 256))],
)


class Backbone(nn.Module):
    """Balls around 512 centers, then around 128, then the whole cloud."""

    def __init__(self, channels: int, levels: Sequence[list[Ball]]) -> None:
        super().__init__()
        self.fine = SetAbstraction(channels, *levels[0])
        self.coarse = SetAbstraction(self.fine.out_channels, *levels[1])
        self.whole = PooledMLP(self.coarse.out_channels, (256, 512, 1024))

    def levels(self, cloud: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the fine and the coarse centers, with their coordinates first, and the (B, 1024) embedding."""
        centers = farthest_centers(cloud, 512)
        fine = self.fine(cloud, centers)
        coarse = self.coarse(fine, centers[:, :128])
        return fine, coarse, self.whole(coarse)

    def embed(self, cloud: Tensor) -> Tensor:
        return self.levels(cloud)[2]


class PointNet2(Backbone):
    """The classifier. (B, N, channels) -> logits."""

    def __init__(self, num_classes: int, channels: int = 3, levels: Sequence[list[Ball]] = SINGLE_SCALE) -> None:
        super().__init__(channels, levels)
        self.head = head(1024, num_classes)

    def forward(self, cloud: Tensor) -> Tensor:
        return self.head(self.embed(cloud))


class PointNet2Segmenter(Backbone):
    """Carries the embedding back through the levels. (B, N, channels) and (B, categories) -> (B, N, num_classes)."""

    head_layers = ("to_coarse", "coarse_mlp", "to_fine", "fine_mlp", "to_points", "point_mlp", "labeler")

    def __init__(
        self,
        num_classes: int,
        channels: int = 3,
        categories: int = 0,
        levels: Sequence[list[Ball]] = SINGLE_SCALE,
        point_layers: int = 4,
    ) -> None:
        """`point_layers` counts the layers of 128 on the input points: the last propagation's, and the head's."""
        super().__init__(channels, levels)
        self.to_coarse, self.coarse_mlp = Broadcast(1024, self.coarse.out_channels - 3, 256), PointMLP((256, 256))
        self.to_fine, self.fine_mlp = Propagation(256, self.fine.out_channels - 3, 256), PointMLP((256, 128))
        self.to_points, self.point_mlp = Propagation(128, channels, 128, categories), PointMLP([128] * point_layers)
        self.labeler = nn.Sequential(PointDropout(0.5), PointLinear(128, num_classes))

    def forward(self, cloud: Tensor, categories: Tensor) -> Tensor:
        fine, coarse, embedding = self.levels(cloud)
        features = self.coarse_mlp(self.to_coarse(embedding, coarse[..., 3:]))
        features = self.fine_mlp(self.to_fine(features, coarse[..., :3], fine[..., 3:], fine[..., :3]))
        return self.labeler(self.point_mlp(self.to_points(features, fine[..., :3], cloud, cloud[..., :3], categories)))

    def input_columns(self, channels: Sequence[object]) -> dict[str, list[object]]:
        """Label the columns of the layer that takes the input a second time, for pretrained/transfer.py."""
        return {"to_points": [*range(sum(self.to_points.parts[:2])), *channels]}


class PointNet2MRG(nn.Module):
    """Each region is described twice: from the level below, and straight from the raw points.

    The paper gives the raw branch 512 centers, which cannot be joined to the other branch's 64, so both use those
    64. It gives no neighbor counts: these are the ones that the other two forms use at the same radius and density.
    """

    def __init__(self, num_classes: int, channels: int = 3) -> None:
        super().__init__()
        self.fine = SetAbstraction(channels, *SINGLE_SCALE[0])
        self.coarse = SetAbstraction(self.fine.out_channels, *SINGLE_SCALE[1])
        self.raw_coarse = SetAbstraction(channels, Ball(0.4, 128, (64, 128, 256)))
        self.raw_whole = PooledMLP(channels, (64, 128, 256, 512))
        self.whole = PooledMLP(self.coarse.out_channels + 256, (256, 512, 1024))
        self.head = head(512 + 1024, num_classes)

    def forward(self, cloud: Tensor) -> Tensor:
        return self.head(self.embed(cloud))

    def embed(self, cloud: Tensor) -> Tensor:
        centers = farthest_centers(cloud, 512)
        regions = self.coarse(self.fine(cloud, centers), centers[:, :64])
        regions = torch.cat([regions, self.raw_coarse(cloud, centers[:, :64])[..., 3:]], 2)
        return torch.cat([self.raw_whole(cloud), self.whole(regions)], 1)
