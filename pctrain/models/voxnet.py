"""VoxNet (Maturana and Scherer, IROS 2015), in the wider form with batch norm that is common today."""

import math

import torch
from torch import Tensor, nn

from pcprep import InputError
from pctrain.models.layers import dense

SMALLEST_GRID = 9
LARGEST_SIDE = 12
"""What the convolutions leave of a grid of 32. Finer grids are pooled down to it, so the dense layer never grows."""


class VoxNet(nn.Module):
    """(B, G, G, G), or with features (B, G, G, G, channels) -> logits."""

    head_layers = ("head.2",)

    def __init__(self, num_classes: int, grid: int = 32, channels: int = 1) -> None:
        super().__init__()
        if grid < SMALLEST_GRID:
            raise InputError(f"voxnet needs a grid of at least {SMALLEST_GRID}, not {grid}")
        side = (grid - 5) // 2 + 1 - 2
        window = math.ceil(side / LARGEST_SIDE)
        self.convolutions = nn.Sequential(
            nn.Conv3d(channels, 32, 5, stride=2, bias=False),
            nn.BatchNorm3d(32),
            nn.ReLU(inplace=True),
            nn.Conv3d(32, 64, 3, bias=False),
            nn.BatchNorm3d(64),
            nn.ReLU(inplace=True),
            nn.MaxPool3d(window, ceil_mode=True) if window > 1 else nn.Identity(),
        )
        self.convolutions.to(memory_format=torch.channels_last_3d)
        # With so many inputs and no batch norm, most of the dense layer's units die, even at a tenth of the rate.
        hidden = dense(math.ceil(side / window) ** 3 * 64, 128)
        self.head = nn.Sequential(hidden, nn.Dropout(0.5), nn.Linear(128, num_classes))

    def forward(self, voxels: Tensor) -> Tensor:
        _, dropout, linear = self.head
        return linear(dropout(self.embed(voxels)))

    def embed(self, voxels: Tensor) -> Tensor:
        """(B, 128), from the dense layer."""
        voxels = voxels[..., None] if voxels.ndim == 4 else voxels
        features = self.convolutions(voxels.movedim(-1, 1))  # (B, 64, X, Y, Z), channels last
        return self.head[0](features.movedim(1, -1).flatten(1))  # In the order of memory, so nothing is copied.
