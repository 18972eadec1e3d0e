"""The baselines: each network as it is usually written in PyTorch.

Float32 `Conv2d` and `BatchNorm2d` on (B, C, K, S), farthest point sampling as a Python loop, and ball query and kNN
from a distance matrix. The tests give these our weights, and check that they are the same functions.
"""

import torch
from torch import Tensor, nn

from pctrain.models.layers import Ball, head
from pctrain.models.pointnet2 import MULTI_SCALE, MULTI_SCALE_FOR_PARTS, SINGLE_SCALE

EPSILON = 1e-8  # Added to a squared distance before it is inverted.


def farthest_points(points: Tensor, count: int) -> Tensor:
    clouds = torch.arange(len(points), device=points.device)
    picks = torch.zeros(len(points), count, dtype=torch.long, device=points.device)
    nearest = torch.full(points.shape[:2], torch.inf, device=points.device)
    for step in range(1, count):
        last = points[clouds, picks[:, step - 1], None]
        nearest = torch.minimum(nearest, ((points - last) ** 2).sum(2))
        picks[:, step] = nearest.argmax(1)
    return picks


def squared_distances(queries: Tensor, points: Tensor) -> Tensor:
    return (queries**2).sum(2)[:, :, None] + (points**2).sum(2)[:, None] - 2 * queries @ points.mT


def neighbors(points: Tensor, centers: Tensor, ball: Ball) -> Tensor:
    squared, beyond = squared_distances(centers, points), points.shape[1]
    indices = torch.where(squared > ball.radius**2, beyond, torch.arange(beyond, device=points.device))
    indices = indices.sort(2).values[:, :, : ball.nsample]
    return torch.where(indices == beyond, indices[:, :, :1], indices)


def pick(cloud: Tensor, indices: Tensor) -> Tensor:
    return cloud[torch.arange(len(cloud), device=cloud.device).view(-1, *[1] * (indices.ndim - 1)), indices]


def shared_mlp(channels: int, widths: tuple[int, ...], convolution=nn.Conv2d, norm=nn.BatchNorm2d) -> nn.Sequential:
    layers = []
    for width in widths:
        layers += [convolution(channels, width, 1, bias=False), norm(width), nn.ReLU(inplace=True)]
        channels = width
    return nn.Sequential(*layers)


class Level(nn.Module):
    def __init__(self, channels: int, centers: int, balls: list[Ball]) -> None:
        super().__init__()
        self.centers, self.balls = centers, balls
        self.mlps = nn.ModuleList(shared_mlp(channels, ball.widths) for ball in balls)
        self.out_channels = 3 + sum(ball.widths[-1] for ball in balls)

    def forward(self, points: Tensor, features: Tensor | None) -> tuple[Tensor, Tensor]:
        centers = pick(points, farthest_points(points, min(self.centers, points.shape[1])))
        pooled = []
        for ball, mlp in zip(self.balls, self.mlps, strict=True):
            indices = neighbors(points, centers, ball)
            members = pick(points, indices) - centers[:, :, None]
            if features is not None:
                members = torch.cat([members, pick(features, indices)], 3)
            pooled.append(mlp(members.permute(0, 3, 2, 1)).max(2).values)  # (B, C, K, S) -> (B, C, S)
        return centers, torch.cat(pooled, 1).mT


class PointNet2(nn.Module):
    def __init__(self, num_classes: int, levels=SINGLE_SCALE) -> None:
        super().__init__()
        self.fine = Level(3, 512, levels[0])
        self.coarse = Level(self.fine.out_channels, 128, levels[1])
        self.whole = shared_mlp(self.coarse.out_channels, (256, 512, 1024))
        self.head = head(1024, num_classes)

    def forward(self, points: Tensor) -> Tensor:
        members = torch.cat(self.coarse(*self.fine(points, None)), 2)
        return self.head(self.whole(members.mT[..., None]).max(2).values[..., 0])


def point_mlp(channels: int, *widths: int) -> nn.Sequential:
    return shared_mlp(channels, widths, nn.Conv1d, nn.BatchNorm1d)


def copied(vector: Tensor, like: Tensor) -> Tensor:
    """(B, C) -> (B, C, N), for the N of `like`."""
    return vector[:, :, None].expand(-1, -1, like.shape[2])


def interpolated(features: Tensor, centers: Tensor, points: Tensor) -> Tensor:
    """(B, C, S) -> (B, C, N). The three nearest are found by `topk`, though many sort the whole row."""
    squared, indices = squared_distances(points, centers).topk(3, 2, largest=False)
    weights = 1 / (squared + EPSILON)
    weights = weights / weights.sum(2, keepdim=True)
    return (pick(features.mT, indices) * weights[..., None]).sum(2).mT


class PointNet2Segmenter(nn.Module):
    def __init__(self, num_classes: int, categories: int, channels: int = 3, multi_scale: bool = False) -> None:
        super().__init__()
        levels, last = (MULTI_SCALE_FOR_PARTS, (128, 128)) if multi_scale else (SINGLE_SCALE, (128, 128, 128))
        self.fine = Level(channels, 512, levels[0])
        self.coarse = Level(self.fine.out_channels, 128, levels[1])
        self.whole = shared_mlp(self.coarse.out_channels, (256, 512, 1024))
        self.to_coarse = point_mlp(1024 + self.coarse.out_channels - 3, 256, 256)
        self.to_fine = point_mlp(256 + self.fine.out_channels - 3, 256, 128)
        self.to_points = point_mlp(128 + categories + channels, *last)
        self.head = nn.Sequential(point_mlp(128, 128), nn.Dropout(0.5), nn.Conv1d(128, num_classes, 1))

    def forward(self, cloud: Tensor, categories: Tensor) -> Tensor:
        points = cloud[..., :3]
        fine_centers, fine = self.fine(points, cloud[..., 3:] if cloud.shape[2] > 3 else None)
        coarse_centers, coarse = self.coarse(fine_centers, fine)
        whole = self.whole(torch.cat([coarse_centers, coarse], 2).mT[..., None]).max(2).values[..., 0]
        features = self.to_coarse(torch.cat([copied(whole, coarse.mT), coarse.mT], 1))
        features = self.to_fine(torch.cat([interpolated(features, coarse_centers, fine_centers), fine.mT], 1))
        joined = [interpolated(features, fine_centers, points), copied(categories, cloud.mT), cloud.mT]
        return self.head(self.to_points(torch.cat(joined, 1))).mT


class TNet(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.whole = shared_mlp(channels, (64, 128, 1024), nn.Conv1d, nn.BatchNorm1d)
        self.head = head(1024, channels**2, dropout=(0, 0))

    def forward(self, features: Tensor) -> Tensor:
        """(B, C, N) -> the same, transformed."""
        identity = torch.eye(features.shape[1], device=features.device)
        matrix = self.head(self.whole(features).max(2).values).view(-1, *identity.shape) + identity
        return matrix.mT @ features


class PointNet(nn.Module):
    """Without the orthogonality penalty, which would only make it slower."""

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        shared = shared_mlp(3, (64, 64), nn.Conv1d, nn.BatchNorm1d)
        whole = shared_mlp(64, (64, 128, 1024), nn.Conv1d, nn.BatchNorm1d)
        self.body = nn.Sequential(TNet(3), shared, TNet(64), whole)
        self.head = head(1024, num_classes, dropout=(0, 0.3))

    def forward(self, points: Tensor) -> Tensor:
        return self.head(self.body(points.mT).max(2).values)


def nearest(features: Tensor, k: int) -> Tensor:
    """(B, C, N) -> (B, N, k)."""
    squares = (features**2).sum(1, keepdim=True)
    return (2 * features.mT @ features - squares - squares.mT).topk(k, 2).indices


def edge_features(features: Tensor, indices: Tensor) -> Tensor:
    """(B, C, N) and (B, N, k) -> (B, 2 C, N, k): each neighbor less its center, and the center."""
    rows = features.mT.contiguous()
    members = pick(rows, indices)
    centers = rows[:, :, None].expand_as(members)
    return torch.cat([members - centers, centers], 3).permute(0, 3, 1, 2)


def leaky(layer: nn.Module, norm: nn.Module) -> nn.Sequential:
    return nn.Sequential(layer, norm, nn.LeakyReLU(0.2, inplace=True))


class DGCNN(nn.Module):
    def __init__(self, num_classes: int, channels: int = 3, k: int = 20) -> None:
        super().__init__()
        self.k = k
        self.edges = nn.ModuleList(
            leaky(nn.Conv2d(2 * inputs, width, 1, bias=False), nn.BatchNorm2d(width))
            for inputs, width in [(channels, 64), (64, 64), (64, 128), (128, 256)]
        )
        self.whole = leaky(nn.Conv1d(512, 1024, 1, bias=False), nn.BatchNorm1d(1024))
        self.head = nn.Sequential(
            leaky(nn.Linear(2048, 512, bias=False), nn.BatchNorm1d(512)),
            nn.Dropout(0.5),
            leaky(nn.Linear(512, 256, bias=False), nn.BatchNorm1d(256)),
            nn.Dropout(0.5),
            nn.Linear(256, num_classes),
        )

    def forward(self, points: Tensor) -> Tensor:
        return self.head(self.pool(self.backbone(points)))

    def backbone(self, points: Tensor) -> Tensor:
        features, outputs = points.mT, []
        for layer in self.edges:
            indices = nearest((features if outputs else features[:, :3]).detach(), self.k)
            features = layer(edge_features(features, indices)).max(3).values
            outputs.append(features)
        return torch.cat(outputs, 1)

    def pool(self, features: Tensor) -> Tensor:
        features = self.whole(features)
        return torch.cat([features.max(2).values, features.mean(2)], 1)


def dense_twin(sparse: nn.Module, grid: int) -> nn.Module:
    """The layers of a `SparseVoxNet` over every cell. Masking the empty ones would only make it slower."""
    layers: list[nn.Module] = [nn.Unflatten(1, (1, grid))]
    for level in sparse.levels:
        for stride, (_, channels, width) in enumerate([level.same.weight.shape, level.strided.weight.shape], 1):
            layers += [nn.Conv3d(channels, width, 3, stride, 1, bias=False), nn.BatchNorm3d(width), nn.ReLU(True)]
    return nn.Sequential(*layers, nn.AdaptiveMaxPool3d(1), nn.Flatten(), nn.Linear(width, sparse.head.out_features))


class VoxNet(nn.Sequential):
    def __init__(self, num_classes: int) -> None:
        super().__init__(
            nn.Unflatten(1, (1, 32)),
            nn.Conv3d(1, 32, 5, stride=2, bias=False),
            nn.BatchNorm3d(32),
            nn.ReLU(inplace=True),
            nn.Conv3d(32, 64, 3, bias=False),
            nn.BatchNorm3d(64),
            nn.ReLU(inplace=True),
            nn.Flatten(),
            nn.Linear(64 * 12**3, 128, bias=False),
            nn.BatchNorm1d(128),
            nn.ReLU(inplace=True),
            nn.Dropout(0.5),
            nn.Linear(128, num_classes),
        )


def twin(name: str, ours: nn.Module, num_classes: int, grid: int = 32) -> nn.Module:
    """The textbook form of one of our models, with weights of its own."""
    if name == "sparsevoxnet":
        return dense_twin(ours, grid)
    if name == "pointnet2-msg":
        return PointNet2(num_classes, MULTI_SCALE)
    return {"pointnet": PointNet, "pointnet2": PointNet2, "dgcnn": DGCNN, "voxnet": VoxNet}[name](num_classes)


class Trainer:
    """The usual step, with the same loss and clipping as ours, and AdamW as torch gives it by default, unfused."""

    def __init__(self, model: nn.Module, label_smoothing: float = 0.2) -> None:
        self.model, self.optimizer = model, torch.optim.AdamW(model.parameters(), 2e-3, weight_decay=0.05)
        self.loss = nn.CrossEntropyLoss(label_smoothing=label_smoothing)

    def step(self, inputs: Tensor, labels: Tensor, *categories: Tensor) -> None:
        self.optimizer.zero_grad()
        self.loss(self.model(inputs, *categories).flatten(0, -2), labels.flatten()).backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
