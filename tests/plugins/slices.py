"""A stage from outside the packages: two levels deep, and with several items for one shape."""

from dataclasses import dataclass

import numpy as np

import pcprep


@pcprep.register_stage
@dataclass(frozen=True)
class Slices(pcprep.Stage):
    """Cut each farthest point sample into level slices."""

    name = prefix = "slices"
    parent = pcprep.Fps

    pieces: int = pcprep.setting(2, "Slices of each shape.", minimum=1)

    def apply(self, items, context):
        heights = (items.shape(row).points[:, 2] for row in range(len(items)))
        picks = [np.sort(part) for z in heights for part in np.array_split(z.argsort(kind="stable"), self.pieces)]
        return items.take(picks, np.arange(len(items)).repeat(self.pieces), -(-items.schema.npoint // self.pieces))
