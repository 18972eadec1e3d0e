"""What `fit --from` takes over from the first run: settings, features, weights, and the record of its shapes."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from pcprep import InputError, Output
from pcprep.toolkit import printable, some_of
from pctrain.checkpoint import read_weights
from pctrain.evaluation.seen import shapes_to_inherit
from pctrain.features import offered_features
from pctrain.models import Architecture, architecture_of
from pctrain.own_model import Own
from pctrain.pretrained.transfer import outermost, transfer
from pctrain.run import Feature, PathLike, Run, Start
from pctrain.settings import Training

STEPS, MOST_EPOCHS, SHARE_OF_EPOCHS = 200, 100, 1 / 3
"""A run takes `SHARE_OF_EPOCHS` of the usual epochs, or as many as make `STEPS` steps, up to `MOST_EPOCHS`."""
SHARE_OF_RATE = 1 / 3
_OTHER_UNITS = 10  # A feature's mean or spread that is off by so many deviations is no longer the same quantity.


@dataclass(frozen=True)
class FirstRun:
    """All that is needed of the run to start from. It is read once, so that run may go on training, or be deleted."""

    run: Run
    weights: dict[str, Tensor]
    shapes: dict[str, Tensor]

    @classmethod
    def open(cls, folder: PathLike) -> "FirstRun":
        run = Run.open(folder)
        return cls(run, read_weights(run), shapes_to_inherit(run))

    @property
    def architecture(self) -> type[Architecture]:
        """Its model, for a user who names none. It must be registered: a name in a record never imports a file."""
        if self.run.is_custom:
            cause = f"{self.run.folder} trained {self.run.architecture}, a module of your own, and holds no code"
            raise InputError(printable(f"{cause}. Name it, as file.py:Class, for the model to train"))
        return architecture_of(self.run.architecture)

    def model_settings(self, model: type[Architecture]) -> dict[str, Any]:
        """Return the model settings that a run of `model` takes over. A user's module has none."""
        if self.run.is_custom or issubclass(model, Own):
            return {}
        if model.name != self.run.architecture:
            raise InputError(printable(f"{self.run.folder} is a run of {self.run.architecture}, not of {model.name}"))
        return self.run.training.model_settings

    def defaults(self, usual: Training, stated: set[str], task: str, output: Output) -> dict[str, Any]:
        """Return the defaults for going on from these weights, given the settings for training from nothing."""
        first = self.run
        for name, value in first.training.model_settings.items():
            if usual.model_settings.get(name, value) != value:
                cause = f"the weights of {first.folder} are for {name} = {value}, not {usual.model_settings[name]}"
                raise InputError(printable(f"{cause}. Leave that out"))
        shapes = sum(len(output.open(split)) for split in usual.split.split("+") if split in output.splits)
        enough = min(math.ceil(STEPS / math.ceil(shapes / usual.batch_size)), MOST_EPOCHS)
        enough = 1 if task == "scene" else enough  # An epoch of crops always has as many steps.
        defaults: dict[str, Any] = {
            "epochs": max(math.ceil(usual.epochs * SHARE_OF_EPOCHS), enough),
            "learning_rate": usual.learning_rate * (1 if usual.freeze or task != first.task else SHARE_OF_RATE),
        }
        if stated.isdisjoint(("features", "normals")):
            defaults["features"] = [one.name for one in first.features if one.name in offered_features(output.schema)]
        if task == first.task and first.training.npoint and output.schema.npoint:
            defaults["npoint"] = min(first.training.npoint, output.schema.npoint)
        return defaults

    def features(self, measured: list[Feature]) -> list[Feature]:
        """Return the features with the statistics that the weights are used to, unless their units have changed."""
        known = {(one.name, one.width, one.is_vector): one for one in self.run.features}
        pairs = ((known.get((one.name, one.width, one.is_vector)), one) for one in measured)
        return [old if old and _are_alike(old, new) else new for old, new in pairs]

    @property
    def start(self) -> Start:
        """The new run's `Start`, before any weights are taken."""
        return Start(str(self.run.folder), self.run.backbone)

    def load_into(self, model: nn.Module, run: Run) -> Start:
        """Give a new run's model all the weights that it can take, and return the record of that."""
        first, keys = self.run, list(model.state_dict())
        channels = _channels(first), _channels(run)
        done = transfer(self.weights, model, channels, run.logit_count, with_head=_answers(first) == _answers(run))
        sizes = {key: one.numel() for key, one in model.named_parameters()}
        backbone = sizes.keys() - done.head or sizes.keys()  # A small module may be all head.
        if done.taken.isdisjoint(backbone):
            theirs, ours = (some_of(outermost(one, one), 5) for one in (sorted(self.weights), sorted(keys)))
            cause = f"no layer of {first.folder} has the name and the size of one in {run.architecture}'s backbone"
            raise InputError(printable(f"{cause}. That run has {theirs}, and this model {ours}"))
        frozen = done.taken - done.adapted - done.head if run.training.freeze else set()
        if run.training.freeze and not (frozen and sizes.keys() - frozen):
            raise InputError(f"--freeze would leave {'no' if frozen else 'every'} layer to train. Leave that out")
        keys = [key for key in keys if key in done.taken | done.new]
        share = sum(sizes[key] for key in done.taken & sizes.keys()) / sum(sizes.values())
        taken, new, fixed = (outermost(some, keys) for some in (done.taken, done.new, frozen))
        return replace(self.start, share=share, taken=taken, new=new, frozen=fixed)

    def remarks(self, run: Run) -> list[str]:
        """Return the lines that say what a run has taken, and what is new in it."""
        start = run.start or self.start
        new = f"New: {some_of(start.new, 8)}" if start.new else "The classes are the same, and no layer is new"
        lines = [f"from {start.run}: took {some_of(start.taken, 8)} ({start.share:.0%} of the weights). {new}"]
        before, now = ({(one.name, one.width): one for one in side.features} for side in (self.run, run))
        changes = {
            "new features, which start with no effect": [key for key in now if key not in before],
            "features that are left out": [key for key in before if key not in now],
            "features in other units, standardized anew": [key for key in now if before.get(key, now[key]) != now[key]],
        }
        lines += [f"{title}: {', '.join(name for name, _ in keys)}" for title, keys in changes.items() if keys]
        return lines + [f"frozen, with their statistics: {some_of(start.frozen, 8)}"] * bool(start.frozen)


def _channels(run: Run) -> list[Hashable]:
    """Return a label for each channel of a run's input."""
    geometry = ["x", "y", "z"] if run.takes == "points" else ["cell"]
    return [*geometry, *((one.name, one.width, channel) for one in run.features for channel in range(one.width))]


def _answers(run: Run) -> tuple[object, ...]:
    """Return all that decides what a run's logits stand for."""
    parts = {name: [run.data.schema["segment"].classes[part] for part in own] for name, own in run.parts.items()}
    return run.task, run.classes, run.parts, parts


def _are_alike(old: Feature, new: Feature) -> bool:
    """Whether the new values, standardized as the old ones were, have a mean and a spread that are not far off."""
    return all(
        abs(new_mean - mean) < _OTHER_UNITS * std and 1 / _OTHER_UNITS < new_std / std < _OTHER_UNITS
        for mean, std, new_mean, new_std in zip(old.mean, old.std, new.mean, new.std, strict=True)
    )
