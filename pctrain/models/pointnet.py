"""PointNet (Qi et al., CVPR 2017)."""

import torch
from torch import Tensor, nn

from pctrain.models.layers import Broadcast, PointLinear, PointMLP, dense, head
from pctrain.models.pooled_mlp import PooledMLP, whole_cloud_terms
from pctrain.ops import grouped_max
from pctrain.ops.batch_norm import norm_and_rectify
from pctrain.ops.linear import linear

ORTHOGONALITY_WEIGHT = 0.001


class TNet(nn.Module):
    """(B, N, channels) -> (B, size, size): a matrix for each cloud, which starts as the identity."""

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.whole = PooledMLP(channels, (64, 128, 1024))
        self.head = head(1024, size * size, dropout=(0, 0))
        for parameter in self.head[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, cloud: Tensor) -> Tensor:
        change = self.head(self.whole(cloud)).view(-1, self.size, self.size)
        return change + torch.eye(self.size, device=cloud.device)


class Backbone(nn.Module):
    """Two layers of 64 between the T-Nets, and three more with their maximum over the cloud.

    The input T-Net turns the first `vectors` triples of channels, and no others.
    """

    def __init__(self, channels: int, vectors: int, input_transform: bool, feature_transform: bool) -> None:
        super().__init__()
        self.turned_channels = 3 * vectors
        self.input_transform = TNet(channels, 3) if input_transform else None
        self.first, self.second = dense(channels, 64), dense(64, 64)
        self.feature_transform = TNet(64, 64) if feature_transform else None
        self.whole = PooledMLP(64, (64, 128, 1024))

    def embed(self, cloud: Tensor) -> Tensor:
        return self.whole(self.early_layers(cloud)[1])

    def early_layers(self, cloud: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the first layer's output and the second's after its T-Net, both (B, N, 64), and a penalty.

        The penalty, for the loss, is the feature transform's weighted distance from orthogonal.
        """
        penalty = cloud.new_zeros(())
        matrix = self.input_transform(cloud) if self.input_transform else None
        with torch.autocast(cloud.device.type, enabled=False):  # Geometry stays in float32.
            if matrix is not None:
                vectors, values = cloud[..., : self.turned_channels], cloud[..., self.turned_channels :]
                cloud = torch.cat([(vectors.reshape(cloud.shape[0], -1, 3) @ matrix).view(vectors.shape), values], 2)
            first = self.first(cloud.flatten(0, 1))
        second = self.second(first).unflatten(0, cloud.shape[:2])
        if self.feature_transform:
            matrix = self.feature_transform(second)
            second = second @ matrix
            error = matrix @ matrix.mT - torch.eye(64, device=cloud.device)
            penalty = ORTHOGONALITY_WEIGHT * torch.linalg.matrix_norm(error).mean()
        return first.view_as(second), second, penalty


class PointNet(Backbone):
    """The classifier. (B, N, channels) -> logits."""

    def __init__(
        self,
        num_classes: int,
        channels: int = 3,
        vectors: int = 1,
        input_transform: bool = True,
        feature_transform: bool = True,
    ) -> None:
        super().__init__(channels, vectors, input_transform, feature_transform)
        self.head = head(1024, num_classes, dropout=(0, 0.3))

    def forward(self, cloud: Tensor) -> Tensor:
        return self.logits_and_penalty(cloud)[0]

    def logits_and_penalty(self, cloud: Tensor) -> tuple[Tensor, Tensor]:
        _, features, penalty = self.early_layers(cloud)
        return self.head(self.whole(features)), penalty


class PointNetSegmenter(Backbone):
    """Joins the embedding to each point's first four layers. (B, N, channels) and (B, categories) -> (B, N, classes).

    The fourth is fused with the wide layer, and never stored. So its product gets a second batch norm, for the join.
    """

    head_layers = ("fourth_norm", "to_points", "labeler")

    def __init__(
        self,
        num_classes: int,
        channels: int = 3,
        vectors: int = 1,
        categories: int = 0,
        input_transform: bool = True,
        feature_transform: bool = True,
    ) -> None:
        super().__init__(channels, vectors, input_transform, feature_transform)
        self.fourth_norm = nn.BatchNorm1d(128)
        self.to_points = Broadcast(1024 + categories, 3 * 64 + 128, 256)
        self.labeler = nn.Sequential(PointMLP((256, 256, 128)), PointLinear(128, num_classes))

    def forward(self, cloud: Tensor, categories: Tensor) -> Tensor:
        return self.logits_and_penalty(cloud, categories)[0]

    def logits_and_penalty(self, cloud: Tensor, categories: Tensor) -> tuple[Tensor, Tensor]:
        first, second, penalty = self.early_layers(cloud)
        weights, norms = self.whole.weights, list(self.whole.norms)
        third = norm_and_rectify(linear(second, weights[0]), norms[0])
        product, origin, everyone = whole_cloud_terms(third, weights[1])
        embedding = grouped_max(product, origin, everyone, weights[2:], norms[1:])[:, 0]
        layers = first, second, third, norm_and_rectify(product, self.fourth_norm)
        own = torch.cat([layer.type_as(third) for layer in layers], 2)
        return self.labeler(self.to_points(torch.cat([embedding, categories], 1), own)), penalty
