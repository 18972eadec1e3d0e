"""What a task is: a target with its loss, running counts, a meter for a split, and the answer for a user's shape."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from torch import Tensor

from pcprep import PcprepError
from pctrain.data.loader import ShardLoader
from pctrain.data.tables import Batch
from pctrain.ranks import Ranks
from pctrain.settings import Training


class DivergedError(PcprepError):
    """The loss, a weight or a logit is not finite."""


class Meter(Protocol):
    """Scores one pass over a split."""

    def add(self, batch: Batch, logits: Tensor, vote: int) -> None:
        """Take in a batch's logits, for one stored rotation and one vote, without waiting for the device."""

    def scores(self, ranks: Ranks) -> Any:
        """Return the scores over all ranks: a dataclass with `accuracy`, `samples`, `left_out` and `as_json`."""


@dataclass(frozen=True)
class Task(ABC):
    """All that training, testing and prediction know of what is predicted, for a model with these `classes`."""

    name: ClassVar[str]
    counters: ClassVar[tuple[str, ...]]  # The names of what `count` returns.

    classes: list[str]

    @abstractmethod
    def loss(self, logits: Tensor, batch: Batch, settings: Training) -> Tensor:
        """Return the mean loss of a batch against its target."""

    @abstractmethod
    def count(self, logits: Tensor, batch: Batch) -> Tensor:
        """Return an int64 for each of `counters`. They add up over steps and ranks."""

    @abstractmethod
    def accuracy(self, tally: Mapping[str, int]) -> float:
        """Return the accuracy from the sums of `counters` and of `samples`."""

    @abstractmethod
    def meter(self, loader: ShardLoader, votes: int) -> Meter:
        """Return an empty meter for a loader's shapes, whose classes may be some of the model's."""

    @abstractmethod
    def answer(self, file: str | None, logits: Tensor) -> Any:
        """Return what `predict` gives for one shape, from the logits of each of its items and rotations."""


def require_finite(logits: Tensor) -> Tensor:
    if not logits.isfinite().all():
        raise DivergedError(
            "the model gives logits that are not finite: its training has diverged. "
            "Train again with a lower --learning-rate"
        )
    return logits
