"""PointNet (Qi et al., CVPR 2017)."""

import torch
from torch import Tensor, nn

from pctrain.models.layers import dense, head
from pctrain.models.pooled_mlp import PooledMLP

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


class PointNet(nn.Module):
    """(B, N, channels) -> logits. The input T-Net turns the first `vectors` triples of channels, and no others."""

    def __init__(
        self,
        num_classes: int,
        channels: int = 3,
        vectors: int = 1,
        input_transform: bool = True,
        feature_transform: bool = True,
    ) -> None:
        super().__init__()
        self.turned_channels = 3 * vectors
        self.input_transform = TNet(channels, 3) if input_transform else None
        self.first, self.second = dense(channels, 64), dense(64, 64)
        self.feature_transform = TNet(64, 64) if feature_transform else None
        self.whole = PooledMLP(64, (64, 128, 1024))
        self.head = head(1024, num_classes, dropout=(0, 0.3))

    def forward(self, cloud: Tensor) -> Tensor:
        return self.head(self.embed(cloud))

    def embed(self, cloud: Tensor) -> Tensor:
        return self._embedding_and_penalty(cloud)[0]

    def logits_and_penalty(self, cloud: Tensor) -> tuple[Tensor, Tensor]:
        """The penalty, for the loss, is the feature transform's weighted distance from orthogonal."""
        embedding, penalty = self._embedding_and_penalty(cloud)
        return self.head(embedding), penalty

    def _embedding_and_penalty(self, cloud: Tensor) -> tuple[Tensor, Tensor]:
        penalty = cloud.new_zeros(())
        matrix = self.input_transform(cloud) if self.input_transform else None
        with torch.autocast(cloud.device.type, enabled=False):  # Geometry stays in float32.
            if matrix is not None:
                vectors, values = cloud[..., : self.turned_channels], cloud[..., self.turned_channels :]
                cloud = torch.cat([(vectors.reshape(cloud.shape[0], -1, 3) @ matrix).view(vectors.shape), values], 2)
            features = self.first(cloud.flatten(0, 1))
        features = self.second(features).unflatten(0, cloud.shape[:2])  # (B, N, 64)
        if self.feature_transform:
            matrix = self.feature_transform(features)
            features = features @ matrix
            error = matrix @ matrix.mT - torch.eye(64, device=cloud.device)
            penalty = ORTHOGONALITY_WEIGHT * torch.linalg.matrix_norm(error).mean()
        return self.whole(features), penalty
