"""What a model is to the trainer: a name, its input, its own settings and defaults, and a way to build it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pcprep import InputError
from pcprep.toolkit import Settings

if TYPE_CHECKING:
    from torch import nn

Takes = Literal["points", "voxels", "sparse"]

SCENE_UNIT = 32
"""A scene's cells in one unit of a model's coordinates. A crop then has about the size of the unit sphere."""


@dataclass(frozen=True)
class Inputs:
    """The size of a model's input.

    Attributes:
        channels: For each point, its three coordinates and its features. For each cell, its value and its features.
        vectors: How many triples, at the start of a point's channels, turn with the shape: its position, and such
            features as normals.
        grid: For voxels, the cells along each axis.
        categories: For a segmenter, how many kinds of object it can be told that a cloud is. It may be 0.
        backbone: The task whose backbone to build, for a model that has one for each. It is another than the model's
            own if the weights will come from a run of that task.
    """

    channels: int
    vectors: int = 1
    grid: int = 0
    categories: int = 0
    backbone: str | None = None


@dataclass(frozen=True)
class Architecture(Settings):
    """A model's own settings, as the fields of a frozen dataclass, and the function that builds it from them.

    Each field of a registered subclass is a keyword and an option of `fit` and a key of `[train]`, and runs record it.
    """

    name: ClassVar[str]
    takes: ClassVar[Takes] = "points"
    scene_precision: ClassVar[Literal["auto", "fp32"]] = "auto"  # What `--precision auto` trains it in on scenes.
    refused_features: ClassVar[Mapping[str, str]] = {}  # Those that would defeat the model, each with the reason.

    @property
    def defaults(self) -> Mapping[str, Any]:
        """Its own values for settings of `Training`, such as epochs. A subclass may give a plain dict instead."""
        return {}

    @property
    def segment_defaults(self) -> Mapping[str, Any]:
        """Its `defaults` when it segments."""
        return self.defaults

    @property
    def scene_defaults(self) -> Mapping[str, Any]:
        """Its `defaults` when it segments scenes. `npoint` is the size of a crop."""
        moves = {"rotate": "z", "scale": (0.86, 1.16), "shift": 0.0, "point_dropout": 0.3}
        return {"epochs": 10, "batch_size": 8, "npoint": 2048, "learning_rate": 4e-3, "label_smoothing": 0.0} | moves

    @property
    def scan_defaults(self) -> Mapping[str, Any]:
        """Those that replace some of its `defaults` when it classifies with `--scan`."""
        return {}

    def build(self, num_classes: int, inputs: Inputs) -> "nn.Module":
        """Return a module with fresh weights, which turns what the model `takes` into (B, num_classes) logits."""
        raise NotImplementedError

    def build_segmenter(self, num_classes: int, inputs: Inputs) -> "nn.Module":
        """Return a module with fresh weights, which gives each point its logits: (B, N, num_classes).

        It takes (B, N, channels) clouds, and their categories as (B, categories) one-hot floats.
        """
        raise InputError(f"{self.name} classifies whole shapes, and cannot label points")

    def build_scene_segmenter(self, num_classes: int, inputs: Inputs) -> "nn.Module":
        """Return the segmenter for scenes, which are all of one category.

        It labels a block crop by crop, unless it has `is_local = True`: its logits for a point then depend only on
        the points nearby, however many there are in all, and it is given whole blocks.
        """
        return self.build_segmenter(num_classes, inputs)
