"""A classifier's scores on a split: as numbers, as tables, and as a picture of the confusion matrix."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pcprep.toolkit import printable
from pctrain.report.display import WORST_SHOWN, Table, figure_for, save_figure, summary_lines
from pctrain.run import PathLike

MAX_NAMED_CLASSES = 64  # Past this, names and counts would be too small to read, and the axes give labels.
CALIBRATION_BINS = 15
_Z_95 = 1.959964
_LONGEST_NAME = 28
_CELL_INCHES = 0.26
_MARGIN_INCHES = 1.4


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """`logits` and `voted_logits` are (shapes, classes), in the order of `ids` and `labels`.

    `left_out` counts the split's other shapes, which the run was trained on. It is None where that cannot be told.
    `temperature` divides the logits before the softmax, and is None if the run is not calibrated.
    """

    classes: list[str]
    ids: list[str]
    labels: np.ndarray
    logits: np.ndarray
    voted_logits: np.ndarray | None = None
    left_out: int | None = 0
    corrupted: dict[str, float] | None = None  # If asked for, the accuracy under each kind of damage.
    temperature: float | None = None

    def __repr__(self) -> str:
        return f"<Scores: {'; '.join(self._summary())}>"

    def _repr_html_(self) -> str:
        return self._class_table().html(caption="; ".join([*self._summary(), self._trust_text()]))

    @cached_property
    def confusion(self) -> np.ndarray:
        """How many shapes of each true class (row) were given each class (column)."""
        size = len(self.classes)
        return np.bincount(self.labels * size + self.logits.argmax(1), minlength=size * size).reshape(size, size)

    @property
    def samples(self) -> int:
        return len(self.ids)

    @property
    def accuracy(self) -> float:
        return float(self.confusion.trace() / self.samples)

    @property
    def accuracy_interval(self) -> tuple[float, float]:
        """Wilson's 95% interval: how far the accuracy on other such shapes may lie from this one."""
        share, widening = self.accuracy, _Z_95**2 / self.samples
        reach = math.sqrt(widening * share * (1 - share) + widening**2 / 4)
        low, high = ((share + widening / 2 + sign * reach) / (1 + widening) for sign in (-1, 1))
        return max(low, 0.0), min(high, 1.0)

    @cached_property
    def calibration_error(self) -> float:
        """The expected calibration error: the mean gap between confidence and accuracy, in equal bins of confidence."""
        logits = self.logits.astype(np.float64) / (self.temperature or 1)
        confidences = 1 / np.exp(logits - logits.max(1, keepdims=True)).sum(1)
        bins = np.minimum(confidences * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
        return float(np.abs(np.bincount(bins, confidences - (logits.argmax(1) == self.labels))).sum() / self.samples)

    @property
    def per_class(self) -> dict[str, float]:
        """The accuracy for each class that the split has."""
        return {name: right / true for name, right, true, _ in self._counts}

    @property
    def recall(self) -> dict[str, float]:
        """Another name for `per_class`."""
        return self.per_class

    @property
    def precision(self) -> dict[str, float | None]:
        """For each class that the split has, the share of its answers that are right, or None if it is never given."""
        return {name: right / given if given else None for name, right, _, given in self._counts}

    @property
    def f1(self) -> dict[str, float]:
        return {name: 2 * right / (true + given) for name, right, true, given in self._counts}

    @property
    def macro_f1(self) -> float:
        return float(np.mean(list(self.f1.values())))

    @property
    def class_accuracy(self) -> float:
        return float(np.mean(list(self.per_class.values())))

    @property
    def voted(self) -> "Scores | None":
        if self.voted_logits is None:
            return None
        return Scores(self.classes, self.ids, self.labels, self.voted_logits, temperature=self.temperature)

    def worst(self) -> list[dict[str, Any]]:
        """Return the wrong answers that beat the true class by the widest margin of logits."""
        given = self.logits.argmax(1)
        margins = self.logits.max(1).astype(np.float64) - self.logits[np.arange(self.samples), self.labels]
        wrong = np.flatnonzero(given != self.labels)
        return [
            {
                "id": self.ids[shape],
                "class": self.classes[self.labels[shape]],
                "predicted": self.classes[given[shape]],
                "margin": float(margins[shape]),
            }
            for shape in wrong[np.argsort(-margins[wrong], kind="stable")[:WORST_SHOWN]]
        ]

    def as_json(self) -> dict[str, Any]:
        figures: dict[str, Any]
        figures = {"accuracy": self.accuracy, "class_accuracy": self.class_accuracy, "samples": self.samples}
        figures |= {"accuracy_interval": list(self.accuracy_interval), "macro_f1": self.macro_f1}
        figures |= {"calibration_error": self.calibration_error, "temperature": self.temperature}
        if voted := self.voted:
            figures |= {"voted_accuracy": voted.accuracy, "voted_class_accuracy": voted.class_accuracy}
        if self.corrupted:
            figures |= {"corrupted": self.corrupted}
        details = {"classes": self.classes, "confusion": self.confusion.tolist(), "worst": self.worst()}
        by_class = {"per_class": self.per_class, "precision": self.precision, "recall": self.recall, "f1": self.f1}
        return figures | {"left_out": self.left_out} | by_class | details

    def text(self, confusion: bool = False) -> str:
        """Return what `pctrain eval` prints."""
        tables = [self._class_table()]
        if confusion:
            numbers = range(len(self.classes))
            matrix = [(f"{row} {self.classes[row]}", *self.confusion[row]) for row in numbers]
            worst = [(one["id"], one["class"], one["predicted"], f"{one['margin']:.2f}") for one in self.worst()]
            tables += (
                Table(("true / predicted", *numbers), matrix),
                Table(("id", "class", "predicted", "margin"), worst),
            )
        if self.corrupted:
            rows = [(kind, f"{share:.1%}") for kind, share in self.corrupted.items()]
            tables.append(Table(("damage", "accuracy"), rows))
        return "\n\n".join([*map(str, tables), "\n".join([self._trust_text(), *self._summary()])])

    def plot(self, path: PathLike | None = None) -> Any:
        """Draw the confusion matrix, save it if there is a `path`, and return the matplotlib figure.

        Each cell has its count, and is shaded by its share of the true class.
        """
        title = f"accuracy {self.accuracy:.1%}, class mean {self.class_accuracy:.1%}, on {self.samples:,} shapes"
        return plot_confusion(self.confusion, self.classes, title, path)

    @cached_property
    def _counts(self) -> list[tuple[str, int, int, int]]:
        """For each class that the split has: its name, its right answers, its shapes, and the answers that name it."""
        sums = self.confusion.diagonal().tolist(), self.confusion.sum(1).tolist(), self.confusion.sum(0).tolist()
        return [counts for counts in zip(self.classes, *sums, strict=True) if counts[2]]

    def _class_table(self) -> Table:
        columns = self.precision, self.recall, self.f1
        rows = [
            (name, shapes, *("-" if column[name] is None else f"{column[name]:.1%}" for column in columns))
            for name, _, shapes, _ in self._counts
        ]
        return Table(("class", "shapes", "precision", "recall", "F1"), rows)

    def _trust_text(self) -> str:
        low, high = self.accuracy_interval
        error = f"{self.calibration_error:.1%}" + " (the run is not calibrated)" * (self.temperature is None)
        interval = f"95% interval of the accuracy {low:.1%} to {high:.1%}"
        return f"mean F1 {self.macro_f1:.1%}, calibration error {error}, {interval}"

    def _summary(self) -> list[str]:
        return summary_lines("classify", self)


def plot_confusion(counts: np.ndarray, classes: list[str], title: str, path: PathLike | None) -> Any:
    """Return the figure of a confusion matrix, saved if there is a `path`."""
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    named = len(counts) <= MAX_NAMED_CLASSES
    side = max(4.6, _CELL_INCHES * len(counts)) if named else 10
    figure = figure_for(side + _MARGIN_INCHES + 0.8, side + _MARGIN_INCHES)
    axes = figure.subplots()
    # A square root, so that the few mistakes of a good model show beside its diagonal.
    image = axes.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    bar = figure.colorbar(image, label="share of the true class", fraction=0.04, aspect=30, pad=0.02)
    marks = [0, 0.01, 0.1, 0.25, 0.5, 1]
    bar.set_ticks(np.sqrt(marks), labels=[f"{mark:.0%}" for mark in marks])
    axes.set(xlabel="predicted class", ylabel="true class", title=title)
    if named:
        _name_classes(axes, classes)
        _write_counts(axes, counts, shares, cell_inches=side / len(counts))
    return save_figure(figure, path)


def _name_classes(axes: Any, classes: list[str]) -> None:
    names = [
        name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…" for name in map(printable, classes)
    ]
    places = np.arange(len(names))
    axes.set_xticks(places, names, parse_math=False, fontsize=9, rotation=50, ha="right", rotation_mode="anchor")
    axes.set_yticks(places, names, parse_math=False, fontsize=9)
    for lines in axes.hlines, axes.vlines:  # They lead the eye from a lone count to its two names.
        lines(places[1:] - 0.5, -0.5, len(names) - 0.5, color="#d5dde8", linewidth=0.5)


def _write_counts(axes: Any, counts: np.ndarray, shares: np.ndarray, cell_inches: float) -> None:
    digits = max(3, len(str(counts.max())))
    size = min(10, cell_inches * 72 / (0.8 * digits))  # A digit is about 0.64 of the font's size wide.
    for row, column in np.argwhere(counts):
        colour = "white" if shares[row, column] > 0.36 else "black"
        axes.text(column, row, counts[row, column], color=colour, size=size, ha="center", va="center", in_layout=False)
