"""The confusion matrix as a picture."""

from pathlib import Path
from typing import Any

import numpy as np

from pcprep.progress import printable
from pctrain.figures import figure_for, save
from pctrain.scores import Scores

MAX_NAMED_CLASSES = 64  # Past this, names and counts would be too small to read, and the axes give labels.
_LONGEST_NAME = 28
_CELL_INCHES = 0.26
_MARGIN_INCHES = 1.4


def draw(scores: Scores, path: Path) -> None:
    """Each cell has its count, and is shaded by its share of the true class. The suffix of `path` gives the format."""
    counts = scores.confusion
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    named = len(counts) <= MAX_NAMED_CLASSES
    side = max(4.6, _CELL_INCHES * len(counts)) if named else 10
    figure = figure_for(path, side + _MARGIN_INCHES + 0.8, side + _MARGIN_INCHES)
    axes = figure.subplots()
    # A square root, so that the few mistakes of a good model show beside its diagonal.
    image = axes.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    bar = figure.colorbar(image, label="share of the true class", fraction=0.04, aspect=30, pad=0.02)
    marks = [0, 0.01, 0.1, 0.25, 0.5, 1]
    bar.set_ticks(np.sqrt(marks), labels=[f"{mark:.0%}" for mark in marks])
    title = f"accuracy {scores.accuracy:.1%}, class mean {scores.class_accuracy:.1%}, on {scores.samples:,} shapes"
    axes.set(xlabel="predicted class", ylabel="true class", title=title)
    if named:
        _name_classes(axes, scores.classes)
        _write_counts(axes, counts, shares, cell_inches=side / len(counts))
    save(figure, path)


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
