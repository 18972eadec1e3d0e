"""A model from outside the packages, with settings and defaults of its own."""

from dataclasses import dataclass
from typing import ClassVar

from torch import nn

import pcprep
import pctrain
from tests.pctrain.own_modules import Labeller


@pctrain.register_model
@dataclass(frozen=True)
class Mlp(pctrain.Architecture):
    name = "mlp"
    defaults: ClassVar = {"epochs": 2, "learning_rate": 0.02}

    segment_defaults: ClassVar = {"epochs": 12, "batch_size": 6, "learning_rate": 0.05}

    width: int = pcprep.setting(16, "mlp: the channels of its one layer.", minimum=1)

    def build(self, num_classes, inputs):
        return nn.Sequential(pctrain.PooledMLP(inputs.channels, [self.width]), nn.Linear(self.width, num_classes))

    def build_segmenter(self, num_classes, inputs):
        return Labeller(num_classes, inputs.categories)
