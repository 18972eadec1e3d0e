"""Runs side by side: a table, and their learning curves."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pcprep import InputError
from pcprep.toolkit import printable
from pctrain.display import Table, figure_for, save_figure
from pctrain.run import SCORES, PathLike, Run, validation_score


@dataclass(frozen=True, repr=False)
class Comparison:
    """It prints as a table, and displays as one in a notebook."""

    runs: list[Run]

    def __repr__(self) -> str:
        return str(self.table)

    def _repr_html_(self) -> str:
        return self.table.html()

    @property
    def table(self) -> Table:
        """It has the two scores of each task that one of the runs has."""
        scores = {name: title for run in self.runs for name, title in SCORES[run.task].items()}
        header = ("run", "model", "input", "parameters", "epochs", *scores.values(), "shapes/s", "peak memory")
        return Table(header, [_row(run, scores) for run in self.runs])

    def plot(self, path: PathLike | None = None) -> Any:
        """Draw each run's loss and accuracy by epoch, save that if there is a `path`, and return the figure."""
        figure = figure_for(10, 4)
        loss, accuracy = figure.subplots(1, 2, sharex=True)
        lines = []
        for run in self.runs:
            history = run.history()
            epochs = [metrics["epoch"] for metrics in history]
            lines += loss.plot(epochs, [metrics["loss"] for metrics in history], ".-")
            color = lines[-1].get_color()
            accuracy.plot(epochs, [metrics.get("train_accuracy") for metrics in history], ".-", color=color)
            accuracy.plot(epochs, list(map(validation_score, history)), ".--", color=color)
        loss.set(xlabel="epoch", title="training loss")
        validated = " or ".join(dict.fromkeys(SCORES[run.task][run.score_name] for run in self.runs))
        accuracy.set(xlabel="epoch", title=f"training accuracy (solid), validation {validated} (dashed)")
        loss.xaxis.get_major_locator().set_params(integer=True)
        for label in loss.legend(lines, [printable(run.folder.resolve().name) for run in self.runs]).get_texts():
            label.set_parse_math(False)
        return save_figure(figure, path)


def compare(*runs: PathLike | Iterable[PathLike]) -> Comparison:
    """Return the comparison of runs or their folders, given one by one or as a list."""
    listed = [one for given in runs for one in ([given] if isinstance(given, str | os.PathLike) else given)]
    if not listed:
        raise InputError("there are no runs to compare")
    return Comparison([one if isinstance(one, Run) else Run.open(one) for one in listed])


def _row(run: Run, scores: Iterable[str]) -> list[object]:
    history, result = run.history(), run.result()
    data = f"{run.training.npoint} points" if run.takes == "points" else Path(run.data.path).name
    return [
        run.folder,
        run.architecture,
        data + f" with {', '.join(one.name for one in run.features)}" * bool(run.features),
        f"{run.parameters:,}",
        len(history),
        *(f"{result[name]:.1%}" if result and name in SCORES[run.task] else "-" for name in scores),
        f"{_median(metrics['samples_per_s'] for metrics in history):,.0f}" if history else "-",
        f"{max(metrics['peak_memory_bytes'] for metrics in history) / 1e9:.2f} GB" if history else "-",
    ]


def _median(values: Iterable[float]) -> float:
    """Return the median. Loading `statistics` for it would take 3% of the command's time."""
    ordered = sorted(values)
    return (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2
