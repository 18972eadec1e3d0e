"""Classification: one class for each shape."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pcprep import InputError
from pcprep.toolkit import printable
from pctrain.data.loader import ShardLoader
from pctrain.data.tables import Batch
from pctrain.network import Network
from pctrain.outputs import owner_index
from pctrain.predict import Predictor
from pctrain.ranks import Ranks
from pctrain.run import PathLike
from pctrain.settings import Training
from pctrain.tasks.class_scores import Scores
from pctrain.tasks.task import Task, require_finite


@dataclass(frozen=True, repr=False)
class Prediction:
    """A shape's `probabilities` of every class, the likeliest first. `file` is None for a shape in memory."""

    file: str | None
    probabilities: dict[str, float]

    def __repr__(self) -> str:
        return f"<Prediction {self.text(top=3)}>"

    @property
    def label(self) -> str:
        return next(iter(self.probabilities))

    def text(self, top: int) -> str:
        likeliest = ", ".join(f"{name} {share:.1%}" for name, share in list(self.probabilities.items())[:top])
        return printable(f"{self.file}: {likeliest}" if self.file else likeliest)

    def as_json(self) -> dict[str, object]:
        return {"file": self.file, "class": self.label, "probabilities": self.probabilities}


class Classify(Task):
    name = "classify"
    counters = ("correct",)

    def require_fit(self, network: Network, batch: Batch, where: object) -> None:
        name, logits = type(network.model).__name__, network.logits(batch)
        if logits.ndim == 3:
            raise InputError(f"{name} gives logits for each point. To train it on points' labels, use --task segment")
        if (width := logits.shape[-1]) != len(self.classes):
            raise InputError(f"{name} gives {width} logits a shape, but {where} has {len(self.classes)} classes")

    def loss(self, logits: Tensor, batch: Batch, settings: Training) -> tuple[Tensor, Tensor]:
        loss = functional.cross_entropy(logits.float(), batch["label"], label_smoothing=settings.label_smoothing)
        return loss, (logits.argmax(1) == batch["label"]).sum(0, keepdim=True)

    def accuracy(self, tally: Mapping[str, int]) -> float:
        return tally["correct"] / tally["samples"]

    def meter(self, loader: ShardLoader, votes: int, *, quick: bool) -> "ClassMeter":
        return ClassMeter(self.classes, loader, votes)

    def predict(
        self, network: Network, predictor: Predictor, shapes: Iterable[Any], category: str | None, out: PathLike | None
    ) -> list[Prediction]:
        if category is not None or out is not None:
            raise InputError("this run classifies whole shapes, so --category and --out would have no effect")
        return [self._answer(file, logits) for file, logits in predictor.map(network.logits, shapes)]

    def _answer(self, file: str | None, logits: Tensor) -> Prediction:
        shares = zip(self.classes, require_finite(logits.mean(0)).softmax(0).tolist(), strict=True)
        return Prediction(file, dict(sorted(shares, key=lambda pair: -pair[1])))


class ClassMeter:
    """Gives each shape the mean of the logits of its items and their stored rotations."""

    def __init__(self, classes: list[str], loader: ShardLoader, votes: int) -> None:
        self.classes, self.loader = classes, loader
        self.logits = torch.zeros(votes, len(loader.shards), len(classes), device=loader.device)

    def add(self, network: Network, stored: Batch, views: Iterable[Batch]) -> None:
        for vote, view in enumerate(views):
            self.logits[vote, stored["index"]] += network.logits(view) / self.loader.views

    def scores(self, ranks: Ranks) -> Scores:
        shards, items = self.loader.shards, self.loader.indices
        logits = require_finite(ranks.all_reduce(self.logits))[:, items]  # An item's are zero on all ranks but one.
        _, firsts, owners, sizes = np.unique_all(owner_index(shards)[items])
        sums = logits.new_zeros(len(logits), len(sizes), len(self.classes)).index_add_(1, torch.tensor(owners), logits)
        votes = sums.numpy() / sizes[:, None].astype(np.float32)
        labels = np.array([self.classes.index(name) for name in shards.classes])[shards.labels[items[firsts]]]
        ids = [shards.owners[item] for item in items[firsts]]
        return Scores(self.classes, ids, labels, votes[0], votes.mean(0, np.float64) if len(votes) > 1 else None)
