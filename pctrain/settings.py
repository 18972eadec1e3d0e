"""Every setting of training and testing. Options, recipe keys and a run's record all come from here."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from pcprep.errors import InputError
from pcprep.settings import Settings, setting
from pctrain.data.settings import Augmentation, Rotation
from pctrain.models import MODELS, Takes

_POINTS_ONLY = ("scale", "jitter", "point_dropout", "shuffle_points")


@dataclass(frozen=True)
class Training(Augmentation):
    """All that decides which weights a run ends with, given its model and its data."""

    epochs: int = setting(100, "Passes over the training split.", minimum=1)
    batch_size: int = setting(32, "Shapes in a step.", minimum=2)
    npoint: int | None = setting(None, "Use each cloud's first N points.  [default: all]", minimum=1, metavar="N")
    normals: bool = setting(False, "Give a point model the normals too.")
    seed: int = setting(0, "Decides the first weights, the batches and their augmentation.", minimum=0)
    learning_rate: float = setting(2e-3, "AdamW's peak rate.", minimum=0)
    weight_decay: float = setting(0.05, "AdamW's decay, on weight matrices only.", minimum=0)
    warm_up: float = setting(0.08, "The share of steps before the cosine decay.", minimum=0, maximum=1)
    label_smoothing: float = setting(0.2, "The share of a label that goes to all classes.", minimum=0, maximum=1)
    val_fraction: float | None = setting(
        None,
        "Hold out this share of each class for validation.  [default: the val split, if any]",
        minimum=0,
        maximum=0.9,
    )
    input_transform: bool = setting(True, "pointnet: use the 3x3 T-Net.")
    feature_transform: bool = setting(True, "pointnet: use the 64x64 T-Net.")


@dataclass(frozen=True)
class Hardware(Settings):
    device: str = setting("auto", "cpu, cuda, cuda:N or mps; auto takes the best one present.", metavar="D")
    precision: Literal["auto", "fp32", "bf16"] = setting(
        "auto", "auto trains in bfloat16 where the hardware has it, and tests in float32."
    )


def _memory_budget() -> Any:
    meaning = "Stream data that is larger than this, such as 8GB for each process.  [default: 2GiB]"
    return setting(None, meaning, metavar="SIZE")


@dataclass(frozen=True)
class Execution(Hardware):
    """How a run is carried out. A resumed run goes on in the same way, unless it is told otherwise."""

    test: bool = setting(True, "Classify the test split at the end, if there is one.")
    tensorboard: bool = setting(False, "Also write the metrics to RUN/tensorboard.")
    memory_budget: str | int | None = _memory_budget()


@dataclass(frozen=True)
class Testing(Settings):
    __test__ = False  # The name would otherwise make pytest collect it.

    split: str = setting("test", "The split to classify.", metavar="S")
    batch_size: int = setting(32, "Shapes at a time. It does not change the result.", minimum=1)
    npoint: int | None = setting(
        None, "Use each cloud's first N points.  [default: as in training]", minimum=1, metavar="N"
    )
    rotate: Rotation = setting("none", "Points: turn each shape at random first, about Z or about any axis.")
    votes: int = setting(
        1, "Also report the accuracy of a vote over this many views.", minimum=1, maximum=1000, metavar="V"
    )
    seed: int = setting(0, "Decides the rotations and the views.", minimum=0)
    memory_budget: str | int | None = _memory_budget()

    def require_use_for_seed(self) -> None:
        if self.votes == 1 and self.rotate == "none":
            raise InputError("--seed decides the views of --votes and the turns of --rotate, so give one of those too")


def idle_settings(model: str | None, takes: Takes) -> set[str]:
    """The fields of `Training` that have no effect on a model. None stands for a module of the user's."""
    others = {name for one in MODELS.values() for name in one.settings} - set(MODELS[model].settings if model else ())
    return others | set(("mirror",) if takes == "points" else _POINTS_ONLY)


def refuse_idle(given: Iterable[str], model: str | None, takes: Takes) -> None:
    if idle := sorted(idle_settings(model, takes).intersection(given)):
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in idle)
        raise InputError(f"{flags} would have no effect on {model or 'this module'}. Leave that out")


def refuse_rotated_voxels(rotate: Rotation) -> None:
    if rotate != "none":
        raise InputError("--rotate turns points. For voxels, store turned views: pcprep voxelize --rotations 12")
