"""Part segmentation: a class for each point, among the parts of its shape's category.

The model is told the category, and only that category's parts compete. For a user's file, finder.py finds it.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

import pcprep
import pctrain
from pcprep import Field, InputError, MissingSourceError, Output, Shape, Shards
from pcprep.toolkit import counted, for_caller, printable
from pctrain.data.augment import IS_DROPPED
from pctrain.data.loader import ShardLoader
from pctrain.data.tables import Batch
from pctrain.models import Architecture
from pctrain.network import CATEGORY, Network
from pctrain.outputs import why_unsegmentable
from pctrain.own_model import Own
from pctrain.predict import Predictor
from pctrain.ranks import Ranks
from pctrain.run import PathLike, Run
from pctrain.settings import Training
from pctrain.tasks.finder import find_categories, load_finder, train_finder
from pctrain.tasks.part_scores import Example, PartScores, mean_iou, part_counts, worst_of
from pctrain.tasks.task import Task, require_finite

log = logging.getLogger(__name__)

_POINTS_AT_A_TIME = 1 << 18  # Of a whole cloud, so that its logits are never held at once.


@dataclass(frozen=True, eq=False, repr=False)
class Segmentation:
    """The part of each point of one shape. NumPy takes it for its `labels`.

    Attributes:
        file: None for a shape in memory.
        category: The one that was given or found.
        labels: (N,) int32, the dataset's part number for each point or vertex in the file's order. A hole has -1,
            and so has a removed floor.
        names: The name of each part of the category, by its number.
        out: The labelled copy of the file, if one was written.
    """

    file: str | None
    category: str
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
    """`parts` has the classes of `field` that belong to each category."""

    name = "segment"
    counters = ("correct", "labelled")
    point_targets = ("segment",)

    parts: list[list[int]]
    field: Field
    allowed: Tensor  # (categories, logits) booleans on the device: those of `_competing`.
    columns: Tensor  # On the device, each class's place among the logits, or -1. A last entry serves the class -1.
    run: Run

    @classmethod
    def of(cls, run: Run, device: torch.device) -> Self:
        field, parts = run.data.schema["segment"], [run.parts[name] for name in run.classes]
        known = torch.tensor(run.known_parts)
        allowed = torch.stack([torch.isin(known, torch.tensor(_competing(parts, one))) for one in range(len(parts))])
        columns = torch.full((len(field.classes) + 1,), -1).index_put_((known,), torch.arange(len(known)))
        return cls(run.classes, parts, field, allowed.to(device), columns.to(device), run)

    @classmethod
    def require_suitable(cls, output: Output) -> None:
        if cause := why_unsegmentable(output):
            raise InputError(f"{output.path} cannot be segmented: {cause}")

    @classmethod
    def is_default_for(cls, model: type[Architecture], output: Output) -> bool:
        """Whether the points have labels and the model can segment.

        A module of the user's shows that it can by a `forward` that needs the category. For a named model, one label
        throughout each class is no reason: scans that nobody has classified have that, and would score 100%.
        """
        if why_unsegmentable(output):
            return False
        if issubclass(model, Own):
            return model.needs_category()
        can_segment = model.build_segmenter is not Architecture.build_segmenter
        return can_segment and any(len(parts) > 1 for parts in output.parts.values())

    @classmethod
    def recorded(cls, output: Output) -> dict[str, Any]:
        if not any(output.parts.values()):
            raise InputError(f"the training shapes of {output.path} have no labelled point")
        return {"parts": output.parts}

    def remarks(self) -> list[str]:
        parts = counted(len(set().union(*self.parts)), "part")
        line = f"task: segment into {parts} of {counted(len(self.classes), 'category', 'categories')}"
        why = f", since the points have labels. {for_caller('For a classifier, use --task classify')}"
        return [line if self.run.training.task else line + why]

    def before_training(self, loader: ShardLoader) -> None:
        if len(self.classes) > 1 and self.run.training.find_category:
            train_finder(self.run, loader)

    def for_training(self, batch: Batch) -> Batch:
        return self.telling(batch, batch["label"])

    def require_fit(self, network: Network, batch: Batch, where: object) -> None:
        given = tuple(network.logits(self.for_training(batch)).shape)
        if given != (needed := (*batch["segment"].shape, self.allowed.shape[1])):
            raise InputError(
                f"{type(network.model).__name__} gives logits of the shape {given}, but segmenting {where} needs "
                f"{needed}: one for each shape, point and part"
            )

    def loss(self, logits: Tensor, batch: Batch, settings: Training) -> tuple[Tensor, Tensor]:
        from pctrain.tasks.point_loss import point_loss  # It loads numba, which a classifier may do without.

        is_own = torch.arange(logits.shape[1], device=logits.device) < batch["count"][:, None]  # The rest is padding.
        targets = self.columns.take(batch["segment"]).where(
            is_own & ~batch[IS_DROPPED] if IS_DROPPED in batch else is_own, -1
        )
        allowed = self.allowed[batch["label"]]
        return point_loss(logits, targets, allowed, settings.label_smoothing, settings.iou_weight)

    def accuracy(self, tally: Mapping[str, int]) -> float:
        return tally["correct"] / max(tally["labelled"], 1)

    def meter(self, loader: ShardLoader, votes: int, *, quick: bool) -> "PartMeter":
        return PartMeter(self, loader.shards, votes, quick=quick)

    def predict(
        self, network: Network, predictor: Predictor, shapes: Iterable[Any], category: str | None, out: PathLike | None
    ) -> list[Segmentation]:
        given, answers = self._category_named(category), []
        for file, batch, cloud in predictor.whole_clouds(shapes, out):
            sample = batch["points"].cpu()
            [known] = find_categories(self.finder, sample) if self.finder and category is None else [given]
            logits = self.logits(network, batch, [known], one_by_one=True)[0]
            labels = np.full(len(cloud.points) + cloud.dropped, -1, np.int32)
            rows = slice(None) if cloud.rows is None else cloud.rows
            labels[rows] = self.label(logits[: batch["count"].item()], known, sample[0], cloud)
            names = {int(self.numbers[part]): self.field.classes[part] for part in _competing(self.parts, known)}
            copy = None if out is None else predictor.write_labels(file, labels, out)
            if out is None or copy:
                answers.append(Segmentation(file, self.classes[known], labels, names, copy))
        return answers

    @cached_property
    def numbers(self) -> np.ndarray:
        """The dataset's own number for each part."""
        return np.array(self.field.numbers, np.int32)

    @cached_property
    def finder(self) -> Network | None:
        return load_finder(self.run)

    def logits(self, network: Network, batch: Batch, categories: list[int], *, one_by_one: bool) -> Tensor:
        """Return (B, N, parts) on the host, for shapes of these categories.

        A matrix product's rounding depends on the batch's size, and among millions of points it decides a few.
        So what `eval` and `predict` must agree on is computed `one_by_one`.
        """
        labels = torch.tensor(categories, device=self.allowed.device)
        told = self.telling(batch, labels)
        if not one_by_one:
            return network.logits(told).cpu()
        shapes = ({name: value[row : row + 1] for name, value in told.items()} for row in range(len(labels)))
        return torch.cat([network.logits(shape) for shape in shapes]).cpu()

    def label(self, logits: Tensor, category: int, sample: Tensor, cloud: Shape | None) -> np.ndarray:
        """Return the part number of each point of a whole cloud or, without one, of each sampled point.

        A point has the logits of its three nearest sampled points, and takes the best of its category's parts.

        Args:
            logits: (n, parts), for the points of `sample` that are no padding.
        """
        parts = _competing(self.parts, category)
        own = torch.from_numpy(logits.numpy().take(np.searchsorted(self.run.known_parts, parts), 1))
        if not np.isfinite(own.numpy()).all():  # NumPy is several times as fast at this as torch.
            require_finite(own)
        if cloud is None:
            return self.numbers[parts][own.numpy().argmax(1)]
        chunks = torch.from_numpy(cloud.points).split(_POINTS_AT_A_TIME)
        best = [pctrain.interpolate(own, sample[: len(own)], chunk).numpy().argmax(1) for chunk in chunks]
        return self.numbers[parts][np.concatenate(best)]

    def telling(self, batch: Batch, categories: Tensor) -> Batch:
        """Return a batch with these (B,) categories as one-hot rows."""
        return batch | {
            CATEGORY: (categories[:, None] == torch.arange(len(self.classes), device=categories.device)).float()
        }

    def _category_named(self, name: str | None) -> int:
        """Return the category that a user gives, in any letter case, or else 0: the only one, if there is no finder."""
        if name is None and (len(self.classes) == 1 or self.finder):
            return 0
        alike = [one for one in self.classes if name and one.casefold() == name.casefold()]
        if name in self.classes or len(alike) == 1:
            return self.classes.index(name if name in self.classes else alike[0])
        cause = "cannot find a category, so give it with --category" if name is None else f"has no category {name!r}"
        raise InputError(printable(f"this run {cause}. Its categories are {', '.join(self.classes)}"))


def _competing(parts: list[list[int]], category: int) -> list[int]:
    """Return a category's parts or, if its training shapes had no labels, those of all categories."""
    return parts[category] or sorted(set().union(*parts))


class PartMeter:
    """Counts, for each part of each shape, the points that truth and answer share and those that either has.

    It scores every point of the shapes' files. A `quick` one, and one whose source is gone, scores the stored samples.
    """

    def __init__(self, task: Segment, shards: Shards, votes: int, *, quick: bool) -> None:
        self.task, self.shards, self.quick = task, shards, quick
        self.finder, self.originals = (None, None) if quick else (task.finder, _originals_of(shards))
        self.categories = np.array([task.classes.index(name) for name in shards.classes])[shards.labels]
        self.stored_numbers = np.array([*shards.schema["segment"].numbers, -1])  # The last is that of the index -1.
        self.counts = np.zeros((min(votes, 2), len(shards), 2, max(map(len, task.parts))), np.int64)  # Plain and voted.
        self.labelled, self.unknown, self.is_found = np.zeros((3, len(shards)), np.int64)
        self.examples: list[Example] = []

    def add(self, network: Network, stored: Batch, views: Iterator[Batch]) -> None:
        indices, first = stored["index"].tolist(), next(views)
        categories = self.categories[indices].tolist()
        logits_of = partial(self.task.logits, network, categories=categories, one_by_one=not self.quick)
        plain = logits_of(first)
        ballots = [plain, sum(map(logits_of, views), plain)][: len(self.counts)]
        if self.finder:
            self.is_found[indices] = np.equal(find_categories(self.finder, first["points"]), categories)
        samples, segments = stored["points"].cpu(), self.stored_numbers[stored["segment"].cpu().numpy()]
        for row, (index, size) in enumerate(zip(indices, stored["count"].tolist(), strict=True)):
            self._count(index, [logits[row, :size] for logits in ballots], samples[row, :size], segments[row, :size])

    def _count(self, index: int, ballots: list[Tensor], sample: Tensor, truth: np.ndarray) -> None:
        """Count one shape, from its plain logits and perhaps the sum of its votes'."""
        task, category = self.task, self.categories[index]
        cloud = self.originals[index] if self.originals else None
        points, truth = (cloud.points, cloud.attributes["segment"]) if cloud else (sample.numpy(), truth)
        answers = [task.label(logits, category, sample, cloud) for logits in ballots]
        numbers = task.numbers[task.parts[category]]
        self.counts[:, index, :, : len(numbers)] = [part_counts(truth, answer, numbers) for answer in answers]
        self.labelled[index] = np.count_nonzero(truth >= 0)
        if self.labelled[index] and not self.quick:  # The samples of validation have no unknown parts.
            self.unknown[index] = len(np.setdiff1d(truth[truth >= 0], numbers))
            score = mean_iou(self.counts[0, index], len(numbers), self.unknown[index])
            example = Example(score, index, self.shards.ids[index], points, truth, answers[0])
            self.examples = worst_of([*self.examples, example])

    def scores(self, ranks: Ranks) -> PartScores:
        task, shards = self.task, self.shards
        own = self.counts, self.labelled, self.unknown, self.is_found  # A shape's are zero on all ranks but one.
        counts, labelled, unknown, is_found = (ranks.all_reduce(torch.from_numpy(one)).numpy() for one in own)
        if not (kept := np.flatnonzero(labelled)).size:
            raise InputError(f"the {shards.split} shapes of {shards.path} have no labelled point to score")
        return PartScores(
            field=task.field,
            parts=dict(zip(task.classes, task.parts, strict=True)),
            ids=[shards.ids[index] for index in kept],
            labels=self.categories[kept],
            labelled=labelled[kept],
            unknown=unknown[kept],
            counts=counts[0, kept],
            voted_counts=counts[1, kept] if len(counts) > 1 else None,
            is_whole=all(ranks.all_gather(self.originals is not None)),
            category_accuracy=float(is_found[kept].mean()) if self.finder else None,
            examples=worst_of([one for own in ranks.all_gather(self.examples) for one in own]),
        )


def _originals_of(shards: Shards) -> "pcprep.Originals | None":
    try:
        return pcprep.open_originals(Output(shards.path, shards.manifest), shards.split)
    except MissingSourceError as error:
        log.warning("only the stored samples are scored: %s", printable(str(error)))
        return None
