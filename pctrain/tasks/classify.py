"""Classification: one class for each shape."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pcprep import InputError, Output
from pcprep.toolkit import printable
from pctrain.calibration import Calibration
from pctrain.data.loader import ShardLoader
from pctrain.data.tables import Batch
from pctrain.network import Network
from pctrain.outputs import owner_index
from pctrain.predict import Predictor
from pctrain.ranks import Ranks
from pctrain.run import PathLike, Run
from pctrain.settings import Training
from pctrain.tasks.calibrating import calibrate
from pctrain.tasks.class_scores import Scores
from pctrain.tasks.rare_classes import adjusted_loss, balance_remark, logit_offsets
from pctrain.tasks.task import Task, require_finite


@dataclass(frozen=True, repr=False)
class Prediction:
    """A shape's `probabilities` of every class, the likeliest first. `file` is None for a shape in memory.

    A `novelty` above 1 means that the shape is unlike those of training. It is None if the run cannot tell.
    """

    file: str | None
    probabilities: dict[str, float]
    novelty: float | None = None

    def __repr__(self) -> str:
        return f"<Prediction {self.text(top=3)}>"

    @property
    def label(self) -> str:
        return next(iter(self.probabilities))

    @property
    def is_novel(self) -> bool | None:
        """Whether the shape is unlike those of training, so that its probabilities mean little."""
        return None if self.novelty is None else self.novelty > 1

    def text(self, top: int) -> str:
        likeliest = ", ".join(f"{name} {share:.1%}" for name, share in list(self.probabilities.items())[:top])
        if self.is_novel:
            likeliest += f" (unlike the training shapes: novelty {self.novelty:.2f})"
        return printable(f"{self.file}: {likeliest}" if self.file else likeliest)

    def as_json(self) -> dict[str, object]:
        novelty = {"novelty": self.novelty, "is_novel": self.is_novel}
        return {"file": self.file, "class": self.label, "probabilities": self.probabilities, **novelty}


@dataclass(frozen=True)
class Classify(Task):
    """`offsets` are those of `rare_classes`, on the training device, if the run makes up for such classes."""

    name = "classify"
    counters = ("correct",)

    run: Run | None = None
    offsets: Tensor | None = None

    @classmethod
    def of(cls, run: Run, device: torch.device) -> Self:
        offsets = logit_offsets(run)
        return cls(run.classes, run, torch.tensor(offsets, device=device) if any(offsets) else None)

    @classmethod
    def recorded(cls, output: Output) -> dict[str, Any]:
        return {"class_sizes": np.bincount(output.open("train").labels, minlength=len(output.classes)).tolist()}

    def remarks(self) -> list[str]:
        return [balance_remark(self.run)] if self.run and self.offsets is not None else []

    def after_training(self, network: Network, output: Output, loader: ShardLoader, ranks: Ranks) -> None:
        if self.run:
            calibration = ranks.on_first(calibrate, self.run, network, output)
            ranks.on_first(calibration.save, self.run)
            network.calibrated(calibration)

    def require_fit(self, network: Network, batch: Batch, where: object) -> None:
        name, logits = type(network.model).__name__, network.logits(batch)
        if logits.ndim == 3:
            raise InputError(f"{name} gives logits for each point. To train it on points' labels, use --task segment")
        if (width := logits.shape[-1]) != len(self.classes):
            raise InputError(f"{name} gives {width} logits a shape, but {where} has {len(self.classes)} classes")

    def loss(self, logits: Tensor, batch: Batch, settings: Training) -> tuple[Tensor, Tensor]:
        if self.offsets is None:
            loss = functional.cross_entropy(logits.float(), batch["label"], label_smoothing=settings.label_smoothing)
        else:
            loss = adjusted_loss(logits.float(), batch["label"], self.offsets, settings.label_smoothing)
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

        def logits_then_novelty(batch: Batch) -> Tensor:
            logits, novelty = network.logits_and_novelty(batch)
            return logits if novelty is None else torch.cat([logits, novelty[:, None]], 1)

        return [self._answer(network, file, rows.mean(0)) for file, rows in predictor.map(logits_then_novelty, shapes)]

    def _answer(self, network: Network, file: str | None, row: Tensor) -> Prediction:
        logits, novelty = require_finite(row).tensor_split([len(self.classes)])
        shares, order = network.probabilities(logits).tolist(), logits.argsort(descending=True, stable=True).tolist()
        return Prediction(file, {self.classes[label]: shares[label] for label in order}, *novelty.tolist())


class ClassMeter:
    """Gives each shape the mean of the logits of its items and their stored rotations."""

    def __init__(self, classes: list[str], loader: ShardLoader, votes: int) -> None:
        self.classes, self.loader = classes, loader
        self.logits = torch.zeros(votes, len(loader.shards), len(classes), device=loader.device)
        self.calibration: Calibration | None = None

    def add(self, network: Network, stored: Batch, views: Iterable[Batch]) -> None:
        self.calibration = network.calibration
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
        voted = votes.mean(0, np.float64) if len(votes) > 1 else None
        # A rank that had no batch has not seen the network.
        known = [one for one in ranks.all_gather(self.calibration and self.calibration.temperature.item()) if one]
        return Scores(self.classes, ids, labels, votes[0], voted, temperature=known[0] if known else None)
