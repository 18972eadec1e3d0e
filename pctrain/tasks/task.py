"""What a task is: a target with its loss, running counts, a meter for a split, and the answers for users' shapes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol, Self

import torch
from torch import Tensor

from pcprep import Output
from pctrain.data.loader import ShardLoader
from pctrain.data.tables import Batch
from pctrain.features import choose_features, fields_of
from pctrain.models import Architecture
from pctrain.network import DivergedError, Network
from pctrain.predict import Predictor
from pctrain.ranks import Ranks
from pctrain.run import Feature, PathLike, Run
from pctrain.settings import Training


class Meter(Protocol):
    """Scores one pass over a split."""

    def add(self, network: Network, stored: Batch, views: Iterator[Batch]) -> None:
        """Take in a batch, for one stored rotation. The network sees its `views`: one for each vote."""

    def scores(self, ranks: Ranks) -> Any:
        """Return the scores over all ranks: a dataclass with those of `run.SCORES`, `samples` and `left_out`."""


@dataclass(frozen=True)
class Task(ABC):
    """All that training, testing and prediction know of what is predicted, for shapes of these `classes`."""

    name: ClassVar[str]
    counters: ClassVar[tuple[str, ...]]  # The names of the counts that `loss` returns.
    point_targets: ClassVar[tuple[str, ...]] = ()  # The per-point fields that it predicts.

    classes: list[str]

    @classmethod
    def of(cls, run: Run, device: torch.device) -> Self:
        return cls(run.classes)

    @classmethod
    def require_suitable(cls, output: Output) -> None:
        """Raise if the task cannot be learned from this data."""

    @classmethod
    def is_default_for(cls, model: type[Architecture], output: Output) -> bool:
        """Whether a user who names no task means this one."""
        return False

    @classmethod
    def precision(cls, model: type[Architecture]) -> Literal["auto", "fp32"]:
        """Return what `--precision auto` trains a model in."""
        return "auto"

    @classmethod
    def recorded(cls, output: Output) -> dict[str, Any]:
        """Return the fields of a new run's record that the task fills in from the data."""
        return {}

    @classmethod
    def features(cls, training: Training, output: Output) -> list[Feature]:
        """Return a new run's features, as yet without their statistics."""
        return choose_features(training.feature_names, output.schema, output.path)

    @classmethod
    def fields(cls, features: list[Feature]) -> list[str]:
        """Return the fields that a loader must give."""
        return [*fields_of(features), *cls.point_targets]

    def remarks(self) -> list[str]:
        """Return the lines that `fit` prints about the task before it trains."""
        return []

    def before_training(self, loader: Any) -> None:
        """Add to the run's folder whatever else it needs. The first rank calls this, also on resuming."""

    def after_training(self, network: Network, output: Output, loader: Any, ranks: Ranks) -> None:
        """Add to the run's folder what rests on the kept weights. Every rank calls this, before the test."""

    def for_training(self, batch: Batch) -> Batch:
        """Return a batch of the run's own data with any further input that the task gives the model."""
        return batch

    @abstractmethod
    def require_fit(self, network: Network, batch: Batch, where: object) -> None:
        """Raise unless a module of the user's gives the logits that a batch of the data `where` needs."""

    @abstractmethod
    def loss(self, logits: Tensor, batch: Batch, settings: Training) -> tuple[Tensor, Tensor]:
        """Return the mean loss over a batch's shapes, and an int64 for each of `counters`, with no wait."""

    @abstractmethod
    def accuracy(self, tally: Mapping[str, int]) -> float:
        """Return the accuracy from the sums of `counters` and of `samples`."""

    def meter(self, loader: ShardLoader, votes: int, *, quick: bool) -> Meter:
        """Return an empty meter for a loader's shapes, whose classes may be some of the model's.

        A `quick` one runs after every epoch, and reads nothing but the batches. Scenes have a tester of their own.
        """
        raise NotImplementedError

    @abstractmethod
    def predict(
        self, network: Network, predictor: Predictor, shapes: Iterable[Any], category: str | None, out: PathLike | None
    ) -> list[Any]:
        """Return what `predict` gives for each usable shape."""


def require_finite(logits: Tensor) -> Tensor:
    if not logits.isfinite().all():
        raise DivergedError(
            "the model gives logits that are not finite: its training has diverged. "
            "Train again with a lower --learning-rate"
        )
    return logits
