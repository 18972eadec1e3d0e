"""Runs side by side: a table for each dataset and task, with a row for each set of seeds, and the learning curves."""

import json
import math
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from pcprep import InputError
from pcprep.toolkit import counted, printable, write_bytes
from pctrain.report.display import Table, escaped, figure_for, require_writable, save_figure
from pctrain.report.table_text import csv_text, latex_text
from pctrain.run import SCORES, PathLike, Run, validation_score

_IN_OTHER_COLUMNS = ("task", "epochs", "npoint", "features", "normals")


class Spread(NamedTuple):
    """A score over seeds: its mean, and its sample standard deviation, which one seed does not have."""

    mean: float
    std: float | None

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        mean, freedom = math.fsum(values) / len(values), len(values) - 1
        return cls(mean, math.hypot(*(value - mean for value in values)) / math.sqrt(freedom) if freedom else None)

    def __str__(self) -> str:
        return f"{self.mean:.1%}" if self.std is None else f"{100 * self.mean:.1f} ± {self.std:.1%}"


class _Outcome:
    """A run with its other records, each read once."""

    def __init__(self, run: Run) -> None:
        self.run, self.history, self.result = run, run.history(), run.result() or {}
        self.dataset = "imported weights" if run.is_imported else PurePath(run.data.path).parent.name
        self.target = run.task, run.classes, run.data.recipe["source"].get("legend")
        self.scores: dict[str, float] = {name: self.result[name] for name in SCORES[run.task] if self.result}
        if self.history and validation_score(self.history[-1]) is not None:
            self.scores["validation"] = validation_score(run.kept_epoch(self.history)) or 0.0

    @cached_property
    def facts(self) -> dict[str, Any]:
        """What every table shows of it."""
        run = self.run
        data = f"{run.training.npoint} points" if run.takes == "points" else PurePath(run.data.path).name
        data += f" with {', '.join(one.name for one in run.features)}" * bool(run.features)
        facts = {"model": run.model_source or run.architecture, "input": data, "parameters": run.parameters}
        return facts | {"epochs": len(self.history), "planned_epochs": 0 if run.is_imported else run.training.epochs}

    @cached_property
    def settings(self) -> dict[str, Any]:
        """All else that decides its weights. Those of its data are named `<stage>.<setting>`."""
        run = self.run
        settings = {name: value for name, value in run.training.stated.items() if name not in _IN_OTHER_COLUMNS}
        stages = {stage: own for stage, own in run.data.recipe.items() if stage != "source"}
        settings |= {f"{stage}.{name}": value for stage, own in stages.items() for name, value in own.items()}
        chain = {"stages": list(stages)} if run.takes == "points" else {}  # The input's name tells that of voxels.
        return settings | chain | {"from": run.start and run.start.run, "precision": run.precision}

    def repeats(self, other: "_Outcome") -> bool:
        """Whether it is the same experiment as another, as far along, with another seed."""
        ours, theirs = (
            (one.run.data.digest, one.facts, one.settings | {"seed": None}, one.scores.keys()) for one in (self, other)
        )
        return ours == theirs and self.run.training.seed != other.run.training.seed

    def is_comparable(self, other: "_Outcome") -> bool:
        """Whether it has the task, the labels and the test shapes of another, perhaps as other points or as voxels.

        A dataset is known by its digest, or else by its name. If one recipe gave other digests, that name has stood
        for different shapes.
        """
        ours, theirs = self.run.data, other.run.data
        sizes = {one.result["samples"] for one in (self, other) if one.result}
        if self.target != other.target or len(sizes) > 1:
            return False
        is_made_alike = (ours.recipe, ours.versions) == (theirs.recipe, theirs.versions)
        return ours.digest == theirs.digest or (self.dataset == other.dataset and not is_made_alike)


@dataclass(frozen=True)
class _Section:
    """The runs of one dataset and task. Each of `rows` is one experiment, with one seed or several."""

    rows: list[list[_Outcome]]

    @property
    def runs(self) -> list[Run]:
        return [one.run for row in self.rows for one in row]

    @property
    def title(self) -> str:
        first = self.rows[0][0]
        left_out = max(one.result.get("left_out") or 0 for row in self.rows for one in row)
        less = f", without {counted(left_out, 'test shape')} seen in training" * bool(left_out)
        return f"{first.dataset}: {first.run.task}{less}"

    @cached_property
    def differing(self) -> list[str]:
        """The settings that have several values among the rows that have them. The seeds have their own column."""
        values: dict[str, list[Any]] = {}
        for first, *_ in self.rows:
            for name, value in self._settings_of(first).items():
                values.setdefault(name, []).append(value)
        return [name for name, found in values.items() if name != "seed" and found.count(found[0]) < len(found)]

    def records(self) -> list[dict[str, Any]]:
        return [self._record(row) for row in self.rows]

    def table(self) -> Table:
        records, titles = self.records(), SCORES[self.runs[0].task]
        if any("validation" in record for record in records):
            titles = titles | {"validation": "validation"}
        seeds = ["seeds"] * (len({run.training.seed for run in self.runs}) > 1)
        header = ["run", "model", "input", "parameters", "epochs", *seeds, *self.differing, *titles.values()]
        rows = [
            [
                _names_text(record["runs"]),
                record["model"],
                record["input"],
                f"{record['parameters']:,}",
                "/".join(map(str, dict.fromkeys([record["epochs"], record["planned_epochs"]]))),
                *(_value_text(record[name]) for name in seeds),
                *(_value_text(record["settings"].get(name, "-")) for name in self.differing),
                *(Spread(record[name], record[f"{name}_std"]) if name in record else "-" for name in titles),
                f"{record['samples_per_s']:,.0f}" if record["epochs"] else "-",
                f"{record['peak_memory_bytes'] / 1e9:.2f} GB" if record["epochs"] else "-",
            ]
            for record in records
        ]
        return Table([*header, "shapes/s", "peak memory"], rows)

    def _settings_of(self, one: _Outcome) -> dict[str, Any]:
        """Return a run's settings, with those of its stages that its recipe leaves out because they are off."""
        return {
            name: False if value is True else None
            for other, *_ in self.rows
            for name, value in other.settings.items()
            if "." in name and name.partition(".")[0] in one.run.data.recipe
        } | one.settings

    def _record(self, row: list[_Outcome]) -> dict[str, Any]:
        first, epochs = row[0], [metrics for one in row for metrics in one.history]
        record: dict[str, Any] = {"dataset": self.rows[0][0].dataset, "task": first.run.task}
        record["digest"] = first.run.data.digest
        record |= {"runs": [str(one.run.folder) for one in row], "seeds": [one.run.training.seed for one in row]}
        record |= first.facts
        settings = self._settings_of(first)
        record["settings"] = {name: settings[name] for name in self.differing if name in settings}
        for name in first.scores:
            record[name], record[f"{name}_std"] = Spread.of([one.scores[name] for one in row])
        if epochs:
            record["samples_per_s"] = _median(metrics["samples_per_s"] for metrics in epochs)
            record["peak_memory_bytes"] = max(metrics["peak_memory_bytes"] for metrics in epochs)
        return record


@dataclass(frozen=True, repr=False)
class Comparison:
    """It prints as tables, and displays as tables in a notebook. With `group`, runs that differ in seed share a row."""

    runs: list[Run]
    group: bool = True

    def __repr__(self) -> str:
        if len(self._sections) == 1:
            return str(self._sections[0].table())
        return "\n\n".join(f"### {escaped(section.title)}\n\n{section.table()}" for section in self._sections)

    def _repr_html_(self) -> str:
        return "".join(section.table().html(section.title) for section in self._sections)

    def as_json(self) -> list[dict[str, Any]]:
        """Return a record for each row. Scores are shares, and `settings` has those that differ within its table."""
        return [record for section in self._sections for record in section.records()]

    def csv(self) -> str:
        """Return the records of `as_json`, with a column for each setting."""
        flat = [record | record["settings"] for record in self.as_json()]
        return csv_text([{key: _scalar(value) for key, value in one.items() if key != "settings"} for one in flat])

    def latex(self) -> str:
        """Return the tables for the package booktabs."""
        return "\n".join(latex_text(section.table(), section.title) for section in self._sections)

    def save(self, path: PathLike) -> None:
        """Write the comparison, whole or not at all. The suffix gives the format."""
        path = Path(path)
        formats = {
            ".csv": self.csv,
            ".json": lambda: json.dumps(self.as_json(), indent=2) + "\n",
            ".tex": self.latex,
            ".md": lambda: f"{self}\n",
        }
        require_writable(path, "a table", list(formats))
        write_bytes(path, formats[path.suffix.lower()]().encode())

    def plot(self, path: PathLike | None = None) -> Any:
        """Draw each run's loss and accuracy by epoch, save that if there is a `path`, and return the figure."""
        figure = figure_for(10, 4 * len(self._sections))
        grid = figure.subplots(len(self._sections), 2, sharex="row", squeeze=False)
        for section, (loss, accuracy) in zip(self._sections, grid, strict=True):
            _draw_curves(section, loss, accuracy)
        return save_figure(figure, path)

    @cached_property
    def _sections(self) -> list[_Section]:
        sets = _gathered(map(_Outcome, self.runs), _Outcome.is_comparable)
        return [_Section(_gathered(own, _Outcome.repeats) if self.group else [[one] for one in own]) for own in sets]


def compare(*runs: PathLike | Iterable[PathLike], group: bool = True) -> Comparison:
    """Return the comparison of runs or their folders, given one by one or as a list.

    With `group`, runs that differ only in their seed share a row, with the mean and deviation of their scores.
    """
    listed = [one for given in runs for one in ([given] if isinstance(given, str | os.PathLike) else given)]
    if not listed:
        raise InputError("there are no runs to compare")
    return Comparison([one if isinstance(one, Run) else Run.open(one) for one in listed], group)


def _gathered(outcomes: Iterable[_Outcome], matches: Callable[[_Outcome, _Outcome], bool]) -> list[list[_Outcome]]:
    """Put each into the first list all of whose members it matches, or else into a new one."""
    lists: list[list[_Outcome]] = []
    for one in outcomes:
        if members := next((members for members in lists if all(matches(one, other) for other in members)), None):
            members.append(one)
        else:
            lists.append([one])
    return lists


def _draw_curves(section: _Section, loss: Any, accuracy: Any) -> None:
    """Draw a line for each run, in one color for the seeds of a row."""
    lines, first = [], section.runs[0]
    for number, row in enumerate(section.rows):
        for one in row:
            epochs, color = [metrics["epoch"] for metrics in one.history], f"C{number}"
            [line] = loss.plot(epochs, [metrics["loss"] for metrics in one.history], ".-", color=color)
            accuracy.plot(epochs, [metrics.get("train_accuracy") for metrics in one.history], ".-", color=color)
            accuracy.plot(epochs, list(map(validation_score, one.history)), ".--", color=color)
        lines.append(line)
    loss.set_title(printable(f"training loss ({section.title})"), parse_math=False)
    validated = SCORES[first.task][first.score_name]
    accuracy.set_title(f"training accuracy (solid), validation {validated} (dashed)")
    for axes in loss, accuracy:
        axes.set_xlabel("epoch")
    loss.xaxis.get_major_locator().set_params(integer=True)
    names = [_names_text([one.run.folder.resolve().name for one in row]) for row in section.rows]
    for label in loss.legend(lines, list(map(printable, names))).get_texts():
        label.set_parse_math(False)


def _names_text(names: list[str]) -> str:
    """Return several names as a shell would abbreviate them: runs/dela-{1,2,3}."""
    if len(names) == 1:
        return names[0]
    start = os.path.commonprefix(names).rstrip("0123456789")  # noqa: RUF071  By characters, as meant.
    return f"{start}{{{','.join(name.removeprefix(start) for name in names)}}}"


def _value_text(value: object) -> str:
    """Return a setting's value much as it is typed."""
    if isinstance(value, list | tuple):
        return " ".join(map(_value_text, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "none" if value is None else str(float(f"{value:.6g}") if isinstance(value, float) else value)


def _scalar(value: object) -> object:
    return _value_text(value) if isinstance(value, list | tuple | dict) else value


def _median(values: Iterable[float]) -> float:
    """Return the median. Loading `statistics` for it would take 3% of the command's time."""
    ordered = sorted(values)
    return (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2
