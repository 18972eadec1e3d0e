"""Every setting of training and testing. Options, keywords, recipe keys and a run's record all come from here."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal

from pcprep import InputError, Up
from pcprep.toolkit import Settings, setting
from pctrain.data.settings import Augmentation, Rotation
from pctrain.models import MODELS, Architecture, Takes

_POINTS_ONLY = ("scale", "jitter", "point_dropout", "shuffle_points", "scan")

_SHAPES_ONLY = {"find_category", "iou_weight", "scan", "shuffle_points"}


@dataclass(frozen=True, init=False)
class Training(Augmentation):
    """All that decides which weights a run ends with, given its model and its data.

    A model's own settings are keywords too, and are kept in `model_settings`. For a setting that is not stated,
    `fit` takes the model's default if it has one.
    """

    task: Literal["classify", "segment"] | None = setting(
        None, "Label shapes, or points.  [default: segment, if the points have labels and the model can]"
    )
    epochs: int = setting(100, "Passes over the training split.", minimum=1)
    batch_size: int = setting(32, "Shapes in a step.", minimum=2)
    npoint: int | None = setting(
        None, "Use each cloud's first N points, or crops of N.  [default: all]", minimum=1, metavar="N"
    )
    features: str | tuple[str, ...] | None = setting(
        None, "Give the model these too, such as normals,colors,intensity,size,height.", metavar="NAMES"
    )
    normals: bool = setting(False, "Short for normals among --features.")
    seed: int = setting(0, "Decides the first weights, the batches and their augmentation.", minimum=0)
    learning_rate: float = setting(2e-3, "AdamW's peak rate.", minimum=0)
    weight_decay: float = setting(0.05, "AdamW's decay, on weight matrices only.", minimum=0)
    warm_up: float = setting(0.08, "The share of steps before the cosine decay.", minimum=0, maximum=1)
    label_smoothing: float = setting(0.2, "The share of a label that goes to all classes.", minimum=0, maximum=1)
    balance: bool | None = setting(
        None, "Classifying: make up for classes that have few shapes.  [default: if one has under 1/8 of the usual]"
    )
    iou_weight: float = setting(0.0, "Parts: the weight of a soft IoU in the loss, beside cross-entropy.", minimum=0)
    val_fraction: float | None = setting(
        None,
        "Hold out this share of each class for validation.  [default: the val split, if any]",
        minimum=0,
        maximum=0.9,
    )
    train_on_val: bool = setting(False, "Train on the val split too, as published runs do, and do not validate on it.")
    find_category: bool = setting(True, "Segmenting: also train a small classifier, so predict needs no --category.")
    freeze: bool = setting(False, "With --from: keep the backbone as it is, batch-norm statistics included.")
    model_settings: dict[str, Any] = field(default_factory=dict, hash=False)
    # `dataclasses.replace` passes every field on. This tells the copy which of them were only defaults.
    unstated: tuple[str, ...] = field(default=(), compare=False, repr=False)

    def __init__(
        self, *, model_settings: Mapping[str, Any] | None = None, unstated: Collection[str] = (), **settings: Any
    ) -> None:
        given, own = {**(model_settings or {}), **settings}, defaults_of(Training)
        stated = {name: value for name, value in given.items() if name not in unstated or value != own[name]}
        require_known(stated, defaults_of(Training, *MODELS.values()))
        vars(self).update({name: stated.get(name, default) for name, default in own.items()})
        vars(self).update(model_settings={name: stated[name] for name in stated if name not in own})
        vars(self).update(unstated=tuple(name for name in own if name not in stated))
        self.__post_init__()
        vars(self).update(stated={name: value for name, value in self.stated.items() if name in stated})

    def __post_init__(self) -> None:
        super().__post_init__()
        names = self.features.split(",") if isinstance(self.features, str) else self.features or ()
        vars(self).update(features=tuple(name.strip().lower() for name in names if name.strip()) or None)

    @cached_property
    def stated(self) -> dict[str, Any]:
        """The settings that it was built with. One that is read from a run has them all."""
        return {name: getattr(self, name) for name in defaults_of(Training)} | self.model_settings

    @property
    def split(self) -> str:
        """The split that is trained on, as `Output.open` takes it."""
        return "train+val" if self.train_on_val else "train"

    @property
    def feature_names(self) -> list[str]:
        return list(dict.fromkeys(["normals"] * self.normals + list(self.features or ())))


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

    test: bool = setting(True, "Score the test split at the end, if there is one.")
    tensorboard: bool = setting(False, "Also write the metrics to RUN/tensorboard.")
    memory_budget: str | int | None = _memory_budget()
    cuda_graphs: bool | None = setting(
        None, "Replay each step as a CUDA graph.  [default: for the built-in point classifiers, on one GPU]"
    )


@dataclass(frozen=True)
class Testing(Settings):
    __test__ = False  # The name would otherwise make pytest collect it.

    split: str = setting("test", "The split to score.", metavar="S")
    batch_size: int = setting(32, "Shapes at a time. It does not change the result.", minimum=1)
    npoint: int | None = setting(
        None, "Use each cloud's first N points.  [default: as in training]", minimum=1, metavar="N"
    )
    rotate: Rotation = setting("none", "Points: turn each shape at random first, about Z or about any axis.")
    votes: int = setting(
        1, "Also report the score of a vote over this many views.", minimum=1, maximum=1000, metavar="V"
    )
    corrupt: bool = setting(False, "Also report the accuracy under each kind of damage that a scan has.")
    seed: int = setting(0, "Decides the rotations, the views and the damage.", minimum=0)
    memory_budget: str | int | None = _memory_budget()

    def require_randomness(self) -> None:
        """Raise if a seed would have nothing to decide."""
        if self.votes == 1 and self.rotate == "none" and not self.corrupt:
            raise InputError(
                "--seed decides the views of --votes, the turns of --rotate and the damage of --corrupt, "
                "so give one of those too"
            )


@dataclass(frozen=True)
class Exporting(Settings):
    """What an exported file takes and gives."""

    up: Up | None = setting(None, "The up axis of the points that the file will get.  [default: as in training]")
    novelty: bool = setting(False, "Classifying: also give the novelty, which is above 1 for an unfamiliar shape.")
    takes_category: bool = setting(False, "Segmenting: take the category as an input, in place of finding it.")


def defaults_of(*classes: type[Settings]) -> dict[str, Any]:
    """Return the default of each setting that these classes declare."""
    others = ("model_settings", "unstated")
    return {one.name: one.default for cls in classes for one in fields(cls) if one.name not in others}


def require_known(given: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    if unknown := [name for name in given if name not in known]:
        raise InputError(f"there is no setting {unknown[0]!r}; the settings are {', '.join(known)}")


def training_for(
    model: type[Architecture],
    takes: Takes,
    recipe: Training,
    training: Training,
    keywords: Mapping[str, Any],
    task: str | None,
) -> Training:
    """Return a model's settings: its defaults, overridden by those stated in `recipe`, `training` and `keywords`.

    A setting that would have no effect on the model is refused. In a recipe, which serves several models, it is
    passed over. `task` is None while the data has yet to decide it.
    """
    if shared := defaults_of(model).keys() & defaults_of(Training, Execution):
        raise InputError(f"{min(shared)} is a setting of every model. Give {model.name}'s value in its `defaults`")
    defaults, own = defaults_of(*MODELS.values(), Training, model), defaults_of(Training, model)
    idle = (defaults.keys() - own) | set(("mirror",) if takes == "points" else _POINTS_ONLY)
    idle -= {"mirror"} if takes == "points" and task in ("scene", None) else set()
    idle |= _SHAPES_ONLY if task == "scene" else set()
    idle |= {"find_category", "iou_weight"} if task == "classify" else set()
    idle |= set() if task in ("classify", None) else {"balance"}
    changed = [name for name, value in training.stated.items() if value != defaults[name]]
    if refused := sorted(idle.intersection([*changed, *keywords])):
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in refused)
        raise InputError(f"{flags} would have no effect on {getattr(model, 'name', 'this module')}. Leave that out")
    require_known(keywords, own | defaults_of(Execution))
    stated = {**recipe.stated, **training.stated, **keywords}
    architecture = model(**{name: stated[name] for name in defaults_of(model) if name in stated})
    preferred = getattr(architecture, "defaults" if task in ("classify", None) else f"{task}_defaults")
    if stated.get("scan") and task == "classify":
        preferred = {**preferred, **architecture.scan_defaults}
    stated = {name: value for name, value in {**preferred, **stated}.items() if name not in idle}
    training = Training(**stated | vars(architecture))
    for name in training.feature_names:
        if reason := model.refused_features.get(name):
            raise InputError(f"{model.name} cannot take the feature {name}: {reason}. Leave that out")
    return training


def refuse_rotated_voxels(rotate: Rotation) -> None:
    if rotate != "none":
        raise InputError("--rotate turns points. For voxels, store turned views: pcprep voxelize --rotations 12")
