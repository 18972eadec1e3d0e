"""DGCNN (Wang et al., ACM Transactions on Graphics, 2019): edge convolutions on a graph that each layer finds anew."""

from collections.abc import Sequence
from itertools import pairwise, product

import torch
from torch import Tensor, nn

from pctrain.models.layers import Broadcast, PointDropout, PointLinear, PointMLP
from pctrain.ops import grouped_max, knn
from pctrain.ops.cloud_pool import max_and_mean

SLOPE = 0.2
WIDTHS = (64, 64, 128, 256)


class EdgeConv(nn.Module):
    """The maximum over a point's neighbors j of `leaky_relu(norm(W [x_j - x_i, x_i]))`.

    With `W = [U, V]`, the product is `U x_j - (U - V) x_i`. So it is made for each point, and not for each edge. It
    ignores autocast, since bfloat16 would lose the small difference between a point and its neighbor.
    """

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(2 * channels, width, bias=False), nn.BatchNorm1d(width)

    def forward(self, features: Tensor, neighbors: Tensor) -> Tensor:
        """(B, N, channels) and (B, N, K) indices -> (B, N, width)."""
        of_difference, of_center = self.linear.weight.chunk(2, 1)
        with torch.autocast(features.device.type, enabled=False):
            per_point, per_center = features @ of_difference.T, features @ (of_difference - of_center).T
        return grouped_max(per_point, per_center, neighbors, [], [self.norm], SLOPE)


class Backbone(nn.Module):
    """Edge convolutions, with their outputs joined. (B, N, channels) -> (B, N, out_channels).

    The first finds each point's neighbors by position, and each later one among its own input features.
    """

    def __init__(self, channels: int, neighbors: int) -> None:
        super().__init__()
        self.neighbors, self.out_channels = neighbors, sum(WIDTHS)
        self.layers = nn.ModuleList(EdgeConv(*pair) for pair in pairwise([channels, *WIDTHS]))

    def forward(self, cloud: Tensor) -> Tensor:
        k = min(self.neighbors, cloud.shape[1])
        features, searched, outputs = cloud, cloud[..., :3].detach(), []
        for layer in self.layers:
            features = layer(features, knn(searched, searched, k))
            searched = features.detach()
            outputs.append(features)
        return torch.cat(outputs, 2)

    def input_columns(self, channels: Sequence[object]) -> dict[str, list[object]]:
        """Label the columns of the first layer, for pretrained/transfer.py."""
        return {"layers.0.linear": list(product(("difference", "center"), channels))}


class Embedder(nn.Module):
    """The backbone, and a layer of 1,024 whose maximum and mean over the points are the cloud's embedding."""

    def __init__(self, channels: int, neighbors: int) -> None:
        super().__init__()
        self.backbone = Backbone(channels, neighbors)
        self.linear, self.norm = nn.Linear(self.backbone.out_channels, 1024, bias=False), nn.BatchNorm1d(1024)

    def embed(self, cloud: Tensor) -> Tensor:
        return self.pool(self.backbone(cloud))

    def pool(self, features: Tensor) -> Tensor:
        return max_and_mean(self.linear(features), self.norm, SLOPE)


class DGCNN(Embedder):
    """The classifier. (B, N, channels) -> logits."""

    def __init__(self, num_classes: int, channels: int = 3, neighbors: int = 20) -> None:
        super().__init__(channels, neighbors)
        self.head = nn.Sequential(_dense(2048, 512), _dense(512, 256), nn.Linear(256, num_classes))

    def forward(self, cloud: Tensor) -> Tensor:
        return self.head(self.embed(cloud))


class DGCNNSegmenter(Embedder):
    """Joins the embedding to each point's features. (B, N, channels) and (B, categories) -> (B, N, num_classes)."""

    head_layers = ("to_points", "labeler")

    def __init__(self, num_classes: int, channels: int = 3, categories: int = 0, neighbors: int = 20) -> None:
        super().__init__(channels, neighbors)
        self.to_points = Broadcast(2048 + categories, self.backbone.out_channels, 256)
        self.labeler = nn.Sequential(
            PointMLP([256], SLOPE),
            PointDropout(0.5),
            PointLinear(256, 256, bias=False),
            PointMLP([256], SLOPE),
            PointDropout(0.5),
            PointLinear(256, 128, bias=False),
            PointMLP([128], SLOPE),
            PointLinear(128, num_classes),
        )

    def forward(self, cloud: Tensor, categories: Tensor) -> Tensor:
        features = self.backbone(cloud)
        return self.labeler(self.to_points(torch.cat([self.pool(features), categories], 1), features))


def _dense(channels: int, width: int) -> nn.Sequential:
    layers = nn.Linear(channels, width, bias=False), nn.BatchNorm1d(width), nn.LeakyReLU(SLOPE, inplace=True)
    return nn.Sequential(*layers, nn.Dropout(0.5))
