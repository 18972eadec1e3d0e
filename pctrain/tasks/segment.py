"""Part segmentation: a class for each point, among the parts of its shape's category.

The model is told the category, and only that category's parts compete. In training, some shapes go without: all parts
compete for those, so that the model also learns to find the category of a user's file.
"""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

import pcprep
import pctrain
from pcprep import Field, InputError, MissingSourceError, Output, Shape
from pcprep.toolkit import counted, printable
from pctrain.data.augment import IS_DROPPED
from pctrain.data.loader import ShardLoader
from pctrain.data.tables import Batch
from pctrain.network import CATEGORY, Network
from pctrain.predict import Predictor
from pctrain.ranks import Ranks
from pctrain.run import PathLike, Run
from pctrain.settings import Training
from pctrain.tasks.part_scores import Example, PartScores, mean_iou, part_counts, worst_of
from pctrain.tasks.task import Task, require_finite

log = logging.getLogger(__name__)

_POINTS_AT_A_TIME = 1 << 18  # Of a whole cloud, so that its logits are never held at once.
_POINTS_THAT_VOTE = 256  # For a category. The first points of a sample are spread over the whole shape.


@dataclass(frozen=True, eq=False, repr=False)
class Segmentation:
    """The part of each point of one shape. NumPy takes it for its `labels`.

    Attributes:
        file: None for a shape in memory.
        category: The one that was given or found. None if it was not given, and the parts do not tell it.
        labels: (N,) int32, the dataset's part number for each point or vertex in the file's order. A hole has -1.
        names: The name of each part of the category, by its number.
        out: The labelled copy of the file, if one was written.
    """

    file: str | None
    category: str | None
    labels: np.ndarray
    names: dict[int, str]
    out: Path | None = None

    def __repr__(self) -> str:
        return f"<Segmentation {self.text()}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.labels, dtype, copy=copy)

    @cached_property
    def counts(self) -> dict[str, int]:
        """The points of each part that has any, the most first."""
        numbers, counts = np.unique_counts(self.labels[self.labels >= 0])
        return {self.names[numbers[place]]: int(counts[place]) for place in np.argsort(-counts, kind="stable")}

    def text(self) -> str:
        parts = ", ".join(f"{name} {count / len(self.labels):.1%}" for name, count in self.counts.items())
        facts = [self.file, self.category, f"{counted(len(self.labels), 'point')} ({parts})"]
        return printable(": ".join(filter(None, facts)) + f" -> {self.out}" * bool(self.out))

    def as_json(self) -> dict[str, object]:
        return {"file": self.file, "category": self.category, "parts": self.counts, "out": self.out and str(self.out)}


@dataclass(frozen=True)
class Segment(Task):
    """`parts` has the classes of `field` that belong to each category. One shape in `hide_every` goes without."""

    name = "segment"
    counters = ("correct", "labelled")
    point_targets = ("segment",)

    parts: list[list[int]]
    field: Field
    hide_every: int
    membership: Tensor  # (categories, parts) floats on the device: 1 where the part is the category's.

    @classmethod
    def of(cls, run: Run, device: torch.device) -> Self:
        field, parts = run.data.schema["segment"], [run.parts[name] for name in run.classes]
        membership = torch.zeros(len(parts), len(field.classes))
        for row, own in zip(membership, parts, strict=True):
            row[own] = 1
        return cls(run.classes, parts, field, run.training.hide_category * (len(parts) > 1), membership.to(device))

    def for_step(self, batch: Batch, number: int) -> Batch:
        """Add the categories. Which are hidden follows from the seeded order of the shapes, alike on any ranks."""
        if not self.hide_every:
            return self._telling(batch, batch["label"])
        return self._telling(batch, batch["label"].where((batch["index"] + number) % self.hide_every != 0, -1))

    def require_fit(self, network: Network, batch: Batch, where: object) -> None:
        given = tuple(network.logits(self._telling(batch, batch["label"])).shape)
        if given != (needed := (*batch["segment"].shape, len(self.field.classes))):
            raise InputError(
                f"{type(network.model).__name__} gives logits of the shape {given}, but segmenting {where} needs "
                f"{needed}: one for each shape, point and part"
            )

    def loss(self, logits: Tensor, batch: Batch, settings: Training) -> tuple[Tensor, Tensor]:
        from pctrain.tasks.point_loss import point_loss  # It loads numba, which a classifier may do without.

        is_own = torch.arange(logits.shape[1], device=logits.device) < batch["count"][:, None]  # The rest is padding.
        targets = batch["segment"].where(is_own & ~batch[IS_DROPPED] if IS_DROPPED in batch else is_own, -1)
        told = batch[CATEGORY] @ self.membership  # (B, parts), with a row of zeros for a hidden category.
        return point_loss(logits, targets, told == told.amax(1, keepdim=True), settings.label_smoothing)

    def accuracy(self, tally: Mapping[str, int]) -> float:
        return tally["correct"] / max(tally["labelled"], 1)

    def meter(self, loader: ShardLoader, votes: int, *, quick: bool) -> "PartMeter":
        return PartMeter(self, loader, votes, quick=quick)

    def predict(
        self, network: Network, predictor: Predictor, shapes: Iterable[Any], category: str | None, out: PathLike | None
    ) -> list[Segmentation]:
        given, answers = self._category_named(category), []
        for file, batch, cloud in predictor.whole_clouds(shapes, out):
            known = self.find_categories(network, batch)[0] if given is None and self.finds_categories else given
            logits = self.logits(network, batch, [known], one_by_one=True)[0]
            labels = np.full(len(cloud.points) + cloud.dropped, -1, np.int32)
            rows = slice(None) if cloud.rows is None else cloud.rows
            labels[rows] = self.label(logits[: batch["count"].item()], known, batch["points"][0].cpu(), cloud)
            names = {int(self.numbers[part]): self.field.classes[part] for part in self._competing(known)}
            copy = None if out is None else predictor.write_labels(file, labels, out)
            if out is None or copy:
                answers.append(Segmentation(file, None if known is None else self.classes[known], labels, names, copy))
        return answers

    @cached_property
    def numbers(self) -> np.ndarray:
        """The dataset's own number for each part."""
        return np.array(self.field.numbers, np.int32)

    @cached_property
    def finds_categories(self) -> bool:
        """Whether the model has learnt to do without the category, and each part belongs to one category alone."""
        listed = [part for own in self.parts for part in own]
        return self.hide_every > 0 and len(set(listed)) == len(listed)

    def find_categories(self, network: Network, batch: Batch) -> list[int]:
        """Return, for each shape, the category whose parts get the most probability when none is given."""
        logits = network.logits(self._telling(batch, torch.full_like(batch["index"], -1)))[:, :_POINTS_THAT_VOTE]
        return (require_finite(logits).softmax(2).sum(1) @ self.membership.T).argmax(1).tolist()

    def logits(self, network: Network, batch: Batch, categories: list[Any], *, one_by_one: bool) -> Tensor:
        """Return (B, N, parts) on the host, for shapes of these categories. None is one that is not known.

        A matrix product's rounding depends on the batch's size, and among millions of points it decides a few.
        So what `eval` and `predict` must agree on is computed `one_by_one`.
        """
        labels = torch.tensor([-1 if one is None else one for one in categories], device=self.membership.device)
        told = self._telling(batch, labels)
        if not one_by_one:
            return network.logits(told).cpu()
        shapes = ({name: value[row : row + 1] for name, value in told.items()} for row in range(len(labels)))
        return torch.cat([network.logits(shape) for shape in shapes]).cpu()

    def label(self, logits: Tensor, category: int | None, sample: Tensor, cloud: Shape | None) -> np.ndarray:
        """Return the part number of each point of a whole cloud or, without one, of each sampled point.

        A point has the logits of its three nearest sampled points, and takes the best of its category's parts.

        Args:
            logits: (n, parts), for the points of `sample` that are no padding.
        """
        parts = self._competing(category)
        own = torch.from_numpy(logits.numpy().take(parts, 1))
        if not np.isfinite(own.numpy()).all():  # NumPy is several times as fast at this as torch.
            require_finite(own)
        if cloud is None:
            return self.numbers[parts][own.numpy().argmax(1)]
        chunks = torch.from_numpy(cloud.points).split(_POINTS_AT_A_TIME)
        best = [pctrain.interpolate(own, sample[: len(own)], chunk).numpy().argmax(1) for chunk in chunks]
        return self.numbers[parts][np.concatenate(best)]

    def _competing(self, category: int | None) -> list[int]:
        """Return a category's parts, or those of all categories if it is not known or has none."""
        return (category is not None and self.parts[category]) or sorted(set().union(*self.parts))

    def _telling(self, batch: Batch, categories: Tensor) -> Batch:
        """Return a batch with these (B,) categories as one-hot rows. -1 gives zeros."""
        return batch | {
            CATEGORY: (categories[:, None] == torch.arange(len(self.classes), device=categories.device)).float()
        }

    def _category_named(self, name: str | None) -> int | None:
        """Return the category that a user gives, in any letter case, or else the only one that there is."""
        if name is None and (self.hide_every or len(self.classes) == 1):
            return None if self.hide_every else 0
        alike = [one for one in self.classes if name and one.casefold() == name.casefold()]
        if name in self.classes or len(alike) == 1:
            return self.classes.index(name if name in self.classes else alike[0])
        cause = (
            "was always told the category, so give it with --category" if name is None else f"has no category {name!r}"
        )
        raise InputError(printable(f"this run {cause}. Its categories are {', '.join(self.classes)}"))


class PartMeter:
    """Counts, for each part of each shape, the points that truth and answer share and those that either has.

    It scores every point of the shapes' files. A `quick` one, and one whose source is gone, scores the stored samples.
    """

    def __init__(self, task: Segment, loader: ShardLoader, votes: int, *, quick: bool) -> None:
        shards = loader.shards
        self.task, self.loader, self.quick = task, loader, quick
        self.categories = np.array(
            [task.classes.index(name) if name in task.classes else -1 for name in shards.classes]
        )[shards.labels]
        self.stored_numbers = np.array([*shards.schema["segment"].numbers, -1])  # The last is that of the index -1.
        self.counts = np.zeros((min(votes, 2), len(shards), 2, max(map(len, task.parts))), np.int64)  # Plain and voted.
        self.labelled, self.is_found = np.zeros((2, len(shards)), np.int64)
        self.examples: list[Example] = []
        try:
            self.originals = (
                None if quick else pcprep.open_originals(Output(shards.path, shards.manifest), shards.split)
            )
        except MissingSourceError as error:
            self.originals = None
            log.warning("only the stored samples are scored: %s", printable(str(error)))

    def add(self, network: Network, stored: Batch, views: Iterable[Batch]) -> None:
        task, indices = self.task, stored["index"].tolist()
        categories = self.categories[indices].tolist()
        for vote, view in enumerate(views):
            logits = task.logits(network, view, categories, one_by_one=not self.quick)
            if vote == 0:
                plain = summed = logits
                if task.finds_categories and not self.quick:
                    self.is_found[indices] = np.equal(task.find_categories(network, view), categories)
            else:
                summed = summed + logits
        samples, segments, sizes = stored["points"].cpu(), stored["segment"].cpu().numpy(), stored["count"].tolist()
        for row, (index, category, size) in enumerate(zip(indices, categories, sizes, strict=True)):
            cloud = self.originals[index] if self.originals else None
            truth = self.stored_numbers[segments[row, :size]] if cloud is None else cloud.attributes["segment"]
            answers = [
                task.label(one[row, :size], category, samples[row], cloud)
                for one in (plain, summed)[: len(self.counts)]
            ]
            numbers = task.numbers[task.parts[category]]
            self.counts[:, index, :, : len(numbers)] = [part_counts(truth, answer, numbers) for answer in answers]
            self.labelled[index] = np.count_nonzero(truth >= 0)
            if self.labelled[index] and not self.quick:
                points = samples[row, :size].numpy() if cloud is None else cloud.points
                score = mean_iou(self.counts[0, index], len(numbers))
                self.examples = worst_of(
                    [*self.examples, Example(score, index, self.loader.shards.ids[index], points, truth, answers[0])]
                )

    def scores(self, ranks: Ranks) -> PartScores:
        task, shards = self.task, self.loader.shards
        # A shape's counts are zero on all ranks but one.
        counts, labelled, is_found = (
            ranks.all_reduce(torch.from_numpy(one)).numpy() for one in (self.counts, self.labelled, self.is_found)
        )
        if not (kept := np.flatnonzero(labelled)).size:
            raise InputError(f"the {shards.split} shapes of {shards.path} have no labelled point to score")
        return PartScores(
            field=task.field,
            parts=dict(zip(task.classes, task.parts, strict=True)),
            ids=[shards.ids[index] for index in kept],
            labels=self.categories[kept],
            labelled=labelled[kept],
            counts=counts[0, kept],
            voted_counts=counts[1, kept] if len(counts) > 1 else None,
            is_whole=all(ranks.all_gather(self.originals is not None)),
            category_accuracy=float(is_found[kept].mean()) if task.finds_categories and not self.quick else None,
            examples=worst_of([one for own in ranks.all_gather(self.examples) for one in own]),
        )
