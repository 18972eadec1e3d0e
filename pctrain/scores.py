"""Accuracies, from the logits of every shape of a split."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

WORST_SHOWN = 10


@dataclass(frozen=True, eq=False)
class Scores:
    """`logits` and `voted_logits` are (shapes, classes), in the order of `ids` and `labels`.

    `left_out` counts the split's other shapes, which the run was trained on. It is None where that cannot be told.
    """

    classes: list[str]
    ids: list[str]
    labels: np.ndarray
    logits: np.ndarray
    voted_logits: np.ndarray | None = None
    left_out: int | None = 0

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
    def per_class(self) -> dict[str, float]:
        """For the classes that the split has."""
        rows = enumerate(zip(self.classes, self.confusion, strict=True))
        return {name: float(row[label] / row.sum()) for label, (name, row) in rows if row.any()}

    @property
    def class_accuracy(self) -> float:
        return float(np.mean(list(self.per_class.values())))

    @property
    def voted(self) -> "Scores | None":
        if self.voted_logits is None:
            return None
        return Scores(self.classes, self.ids, self.labels, self.voted_logits)

    def worst(self) -> list[dict[str, Any]]:
        """The wrong answers that beat the true class by the widest margin of logits."""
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
        figures = {"accuracy": self.accuracy, "class_accuracy": self.class_accuracy, "samples": self.samples}
        if voted := self.voted:
            figures |= {"voted_accuracy": voted.accuracy, "voted_class_accuracy": voted.class_accuracy}
        details = {"classes": self.classes, "confusion": self.confusion.tolist(), "worst": self.worst()}
        return figures | {"left_out": self.left_out, "per_class": self.per_class} | details
