"""A segmenter's scores on a split, by ShapeNetPart's definition: as numbers, as tables, and as a picture."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pcprep import Field, InputError, show_labels
from pcprep.toolkit import counted
from pctrain.report.display import WORST_SHOWN, Table, summary_lines
from pctrain.run import PathLike

WORST_DRAWN = 6


class Example(NamedTuple):
    """A shape to draw: its (N, 3) points, with the (N,) part numbers of the truth and of the answer."""

    score: float
    place: int  # In its split.
    id: str
    points: np.ndarray
    truth: np.ndarray
    answer: np.ndarray


def worst_of(examples: list[Example]) -> list[Example]:
    return sorted(examples, key=lambda one: (one.score, one.place))[:WORST_DRAWN]


def part_counts(truth: np.ndarray, answer: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Return (2, parts): for each of `numbers`, the labelled points that have it in both arrays, and in either."""
    is_true, is_given = truth == numbers[:, None], (answer == numbers[:, None]) & (truth >= 0)
    return np.stack([is_true & is_given, is_true | is_given]).sum(2)


def mean_iou(counts: np.ndarray, parts: int, unknown: int) -> float:
    """Return a shape's mean IoU over its category's parts, and over the `unknown` others of its truth, which have 0.

    A part that is in neither truth nor answer has 1.
    """
    shared, either = counts[:, :parts]
    return float(np.where(either > 0, shared / either.clip(min=1), 1).sum() / (parts + unknown))


@dataclass(frozen=True, eq=False, repr=False)
class PartScores:
    """The arrays have a row for each of `ids`: the shapes that have a labelled point.

    Attributes:
        parts: For each category, the classes of `field` that are its parts.
        labels: Each shape's category.
        labelled: How many of its points are scored.
        unknown: How many parts it has that are not among its category's.
        counts: (shapes, 2, most parts), from `part_counts`. `voted_counts` are those of the votes.
        is_whole: Whether every point of each file is scored, and not only the stored sample.
        category_accuracy: How often `predict` would have found the category, if it can.
        left_out: How many of the split's other shapes the run was trained on. None where that cannot be told.
    """

    field: Field
    parts: dict[str, list[int]]
    ids: list[str]
    labels: np.ndarray
    labelled: np.ndarray
    unknown: np.ndarray
    counts: np.ndarray
    voted_counts: np.ndarray | None
    is_whole: bool
    category_accuracy: float | None
    examples: list[Example]
    left_out: int | None = 0

    def __repr__(self) -> str:
        return f"<PartScores: {'; '.join(self._summary())}>"

    def _repr_html_(self) -> str:
        return self._category_table().html(caption="; ".join(self._summary()))

    @property
    def classes(self) -> list[str]:
        return list(self.parts)

    @property
    def samples(self) -> int:
        return len(self.ids)

    @cached_property
    def per_shape(self) -> np.ndarray:
        """Each shape's mean IoU."""
        sizes = np.array([len(own) for own in self.parts.values()])[self.labels]
        return np.array(list(map(mean_iou, self.counts, sizes, self.unknown)))

    @property
    def instance_miou(self) -> float:
        return float(self.per_shape.mean())

    @property
    def per_class(self) -> dict[str, float]:
        """The mean of the shapes' scores, for each category that the split has."""
        return {name: float(self.per_shape[members].mean()) for name, members in self._members.items()}

    @property
    def class_miou(self) -> float:
        return float(np.mean(list(self.per_class.values())))

    @property
    def per_part(self) -> dict[str, dict[str, float]]:
        """For each category, each part's IoU over all its points. A part that no point has or gets is left out."""
        sums = {name: self.counts[members].sum(0).T.tolist() for name, members in self._members.items()}
        return {
            name: {
                self.field.classes[part]: shared / either
                for part, (shared, either) in zip(self.parts[name], own, strict=False)
                if either
            }
            for name, own in sums.items()
        }

    @property
    def accuracy(self) -> float:
        """The share of all labelled points that get their true part."""
        return float(self.counts[:, 0].sum() / self.labelled.sum())

    @property
    def voted(self) -> "PartScores | None":
        if self.voted_counts is None:
            return None
        return replace(self, counts=self.voted_counts, voted_counts=None)

    def worst(self) -> list[dict[str, Any]]:
        """Return the shapes with the lowest scores."""
        return [
            {"id": self.ids[shape], "class": self.classes[self.labels[shape]], "miou": float(self.per_shape[shape])}
            for shape in np.argsort(self.per_shape, kind="stable")[:WORST_SHOWN]
        ]

    def as_json(self) -> dict[str, Any]:
        figures = {"instance_miou": self.instance_miou, "class_miou": self.class_miou, "samples": self.samples}
        if voted := self.voted:
            figures |= {"voted_instance_miou": voted.instance_miou, "voted_class_miou": voted.class_miou}
        return figures | {
            "accuracy": self.accuracy,
            "category_accuracy": self.category_accuracy,
            "points": int(self.labelled.sum()),
            "whole_clouds": self.is_whole,
            "left_out": self.left_out,
            "per_class": self.per_class,
            "per_part": self.per_part,
            "worst": self.worst(),
        }

    def text(self, confusion: bool = False) -> str:
        """Return what `pctrain eval` prints. With `confusion`, also each part's IoU and the worst shapes."""
        tables = [self._category_table()]
        if confusion:
            parts = [(name, part, f"{iou:.1%}") for name, own in self.per_part.items() for part, iou in own.items()]
            worst = [(one["id"], one["class"], f"{one['miou']:.1%}") for one in self.worst()]
            tables += Table(("category", "part", "IoU"), parts), Table(("id", "category", "mIoU"), worst)
        return "\n\n".join([*map(str, tables), "\n".join(self._summary())])

    def plot(self, path: PathLike | None = None) -> Any:
        """Draw the worst shapes beside their truth, save that if there is a `path`, and return the picture."""
        if path is not None and Path(path).suffix.lower() != ".png":
            raise InputError(f"{path}: the name of a picture of shapes must end in .png")
        clouds = {
            f"{one.id}: mIoU {one.score:.1%}": (one.points, {"truth": one.truth, "predicted": one.answer})
            for one in self.examples
        }
        picture = show_labels(clouds, () if self.field.is_numbered else self.field.classes)
        if path is not None:
            picture.save(path)
        return picture

    @cached_property
    def _members(self) -> dict[str, np.ndarray]:
        """A mask of the shapes of each category that the split has."""
        return {name: members for label, name in enumerate(self.parts) if (members := self.labels == label).any()}

    def _category_table(self) -> Table:
        rows = [(name, self._members[name].sum(), f"{miou:.1%}") for name, miou in self.per_class.items()]
        return Table(("category", "shapes", "mIoU"), rows)

    def _summary(self) -> list[str]:
        lines = summary_lines("segment", self)
        if shapes := int(np.count_nonzero(self.unknown)):
            lines.insert(0, f"parts that the run does not know score 0, in {counted(shapes, 'shape')}")
        if self.category_accuracy is not None:
            lines.insert(0, f"each category is given; it would be found for {self.category_accuracy:.1%} of the shapes")
        return lines
