"""A run's folder and its records, which docs/training.md describes. Reading them loads neither NumPy nor torch."""

import json
import math
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from itertools import count
from pathlib import Path
from typing import Any, Literal

import pcprep
from pcprep import DamagedError, InputError, Schema
from pcprep.toolkit import UNREADABLE, load_record, printable, save_record, write_bytes
from pctrain.models import Takes
from pctrain.settings import Execution, Training
from pctrain.upgrade import upgraded_run

FORMAT_VERSION = 2
RECORD, METRICS, RESULT = "run.json", "metrics.jsonl", "test.json"
WEIGHTS, BEST, CHECKPOINT = "weights.safetensors", "best.safetensors", "checkpoint.safetensors"
SHAPES, FINDER, PIN = "shapes.safetensors", "finder.safetensors", ".unfinished"
CALIBRATION = "calibration.safetensors"
SCORES = {
    "classify": {"accuracy": "accuracy", "class_accuracy": "class mean"},
    "segment": {"instance_miou": "instance mIoU", "class_miou": "class mIoU"},
    "scene": {"miou": "mIoU", "accuracy": "accuracy"},
}
"""The keys and titles of each task's two scores: the mean over shapes, by which it is validated, and over classes."""
SIGNIFICANCE = 0.05
"""The largest chance of keeping an earlier epoch when none is truly better than the last."""

type PathLike = str | os.PathLike[str]
type Metrics = dict[str, float]


@dataclass(frozen=True)
class Data:
    """The output that a run was trained on.

    `order`, `window` and `ranks` are the loader's at the start, from which a resumed run gets the same batches.
    """

    path: str
    digest: str
    schema: Schema
    recipe: dict[str, dict[str, Any]]
    versions: dict[str, int]
    order: Literal["global", "streamed"]
    window: int
    ranks: int

    @property
    def lineage(self) -> "pcprep.Lineage":
        """How the output was made, by which another shape can be prepared in the same way."""
        return pcprep.Lineage(self.recipe, self.versions)

    @property
    def voxel_size(self) -> float | None:
        """A cell's side in the source's units, unless each shape fills the grid."""
        return self.recipe.get("voxelize", {}).get("voxel_size")


@dataclass(frozen=True)
class Feature:
    """Some channels of a model's input. `mean` and `std` are each one's in training, and a vector has none."""

    name: str
    width: int = 1
    is_vector: bool = False
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()


@dataclass(frozen=True)
class Start:
    """What a run took from the `run` that it started from. Layers are named as in the model's `state_dict`."""

    run: str
    backbone: str  # The task that the backbone was first built for, which may decide its dimensions.
    share: float = 0.0  # Of the model's parameters, that in the layers that were taken.
    taken: list[str] = field(default_factory=list)
    new: list[str] = field(default_factory=list)
    frozen: list[str] = field(default_factory=list)


@dataclass(frozen=True, repr=False, eq=False)
class Record:
    """What a run was started with, as `run.json` holds it."""

    architecture: str  # A registered model's name or, if `is_custom`, the class of the user's module.
    is_custom: bool
    takes: Takes
    task: str
    parameters: int
    classes: list[str]
    features: list[Feature]  # In the order of the model's channels.
    training: Training
    execution: Execution
    data: Data
    precision: str  # What `execution` came to at the start.
    libraries: dict[str, str]
    model_source: str | None = None  # The `file.py:Class` that `fit` was given. It is only ever shown, in advice.
    start: Start | None = None
    keeps: Literal["last", "best"] = "last"  # See `Run.kept_epoch`.
    held_out: list[str] | None = None  # The ids of the validation shapes, where whole groups were drawn.
    parts: dict[str, list[int]] = field(default_factory=dict)  # To segment: each class's, as indices of `segment`.
    class_points: list[int] = field(default_factory=list)  # For scenes: the training points of each index.
    class_sizes: list[int] = field(default_factory=list)  # To classify: the items of each in the train split.


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Run(Record):
    """A run's settings, progress and scores, without its model. It stands for its folder wherever a path is taken."""

    folder: Path

    @staticmethod
    def open(folder: PathLike) -> "Run":
        path = Path(folder, RECORD)
        if not path.is_file():
            raise InputError(f"{os.fspath(folder)} is not a run of pctrain: it has no {RECORD}")
        with _decoding(path):
            return Run(**vars(load_record(path, Record, upgraded_run, FORMAT_VERSION)), folder=Path(folder))

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        facts = [
            self.architecture,
            f"{self.logit_count if self.task == 'scene' else len(self.classes)} classes",
            "imported" if self.is_imported else f"epoch {len(self.history())}/{self.training.epochs}",
        ]
        if result := self.result():
            facts.append(f"test {SCORES[self.task][self.score_name]} {result[self.score_name]:.1%}")
        return printable(f"<Run {self.folder}: {', '.join(facts)}>")

    @property
    def is_imported(self) -> bool:
        """Whether its weights were trained elsewhere, so that it has no data and no history."""
        return not self.data.path

    @property
    def known_parts(self) -> list[int]:
        """The parts that a segmenter has logits for, in order. A named model has none for a number that is not used."""
        if self.is_custom:
            return list(range(len(self.data.schema["segment"].classes)))
        return sorted(set().union(*self.parts.values()))

    @property
    def logit_count(self) -> int:
        """How many logits the model gives a shape or a point."""
        return len(self.classes if self.task == "classify" else self.known_parts)

    @property
    def backbone(self) -> str:
        """The task whose backbone the model has."""
        return self.start.backbone if self.start else self.task

    @property
    def removes_floor(self) -> bool:
        """Whether a user's shape loses its floor: as the run's data did, or since whole shapes stood in for scans."""
        return self.training.scan or self.data.recipe.get("resample", {}).get("remove_floor", False)

    @property
    def score_name(self) -> str:
        """The key of its main score."""
        return next(iter(SCORES[self.task]))

    @property
    def resume_command(self) -> str:
        return f"{'' if self.data.ranks == 1 else 'torchrun ... -m '}{_resume_command(self.folder, self.model_source)}"

    def history(self) -> list[Metrics]:
        """Return the metrics of each finished epoch."""
        path = self.folder / METRICS
        with _decoding(path):
            lines = path.read_bytes().splitlines() if path.exists() else []
            return [_numbers(line, "epoch", "loss", "seconds", "samples_per_s", "peak_memory_bytes") for line in lines]

    def result(self) -> dict[str, Any] | None:
        """Return the scores on the test split, if the run has ended and was tested."""
        path = self.folder / RESULT
        with _decoding(path):
            return _numbers(path.read_bytes(), *SCORES[self.task], "samples") if path.exists() else None

    def kept_epoch(self, history: list[Metrics]) -> Metrics:
        """Return the epoch whose weights are the result."""
        best = best_epoch(history)
        return best if self.keeps == "best" or beats_last(best, history) else history[-1]

    def save(self) -> None:
        save_record(self.folder / RECORD, {one.name: getattr(self, one.name) for one in fields(Record)}, FORMAT_VERSION)

    def write_history(self, history: list[Metrics]) -> None:
        self.write(METRICS, "".join(json.dumps(epoch) + "\n" for epoch in history).encode())

    def write_result(self, result: dict[str, Any]) -> None:
        self.write(RESULT, json.dumps(result, indent=2, allow_nan=False).encode())

    def write(self, name: str, content: bytes) -> None:
        """Replace a file whole. It is synced first, since hours of training cannot be made again cheaply."""
        write_bytes(self.folder / name, content)


def validation_score(metrics: Metrics) -> float | None:
    """Return an epoch's main score in validation, if it had any."""
    return next((metrics[key] for main, _ in SCORES.values() if (key := f"val_{main}") in metrics), None)


def best_epoch(history: list[Metrics]) -> Metrics:
    """Return the epoch that is best in validation, and of equals the latest."""
    return max(reversed(history), key=lambda metrics: validation_score(metrics) or 0)


def beats_last(best: Metrics, history: list[Metrics]) -> bool:
    """Whether an epoch is better in validation than the last, beyond chance.

    That is a one-sided test of two proportions, with Bonferroni's correction for the number of rivals. It holds
    for a mean IoU too: scores from 0 to 1 vary the most when each is 0 or 1, so the test is then only stricter.
    """
    from statistics import NormalDist  # Only here, since `compare` would spend 3% of its time on loading it.

    if best is (last := history[-1]):
        return False
    higher, lower = validation_score(best) or 0, validation_score(last) or 0
    mean = (higher + lower) / 2
    error = math.sqrt(2 * mean * (1 - mean) / last["val_shapes"])
    margin = error * NormalDist().inv_cdf(1 - SIGNIFICANCE / (len(history) - 1))
    return higher - lower > margin


def new_folder(out: PathLike | None, model: str) -> Path:
    """Make and return `out`, which must be empty or absent, or else the first free `runs/<model>-<number>`."""
    if out is not None:
        folder = Path(out)
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            resume = f", or go on with: {_resume_command(folder)}" if (folder / CHECKPOINT).exists() else ""
            raise InputError(
                f"{folder} is not empty, and a new run never overwrites an old one. Choose another --out{resume}"
            )
        return folder
    Path("runs").mkdir(exist_ok=True)
    for number in count(1):
        folder = Path("runs", f"{model}-{number}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder


def _resume_command(folder: Path, model: str | None = None) -> str:
    return shlex.join(["pctrain", "fit", *([model] if model else []), "--resume", str(folder)])


@contextmanager
def _decoding(path: Path) -> Iterator[None]:
    try:
        yield
    except UNREADABLE as error:
        raise DamagedError(f"{path} is damaged ({error})") from None


def _numbers(text: bytes, *keys: str) -> dict[str, Any]:
    """Parse a JSON object, which must have a number under each of these keys."""
    record = json.loads(text)
    if missing := [key for key in keys if not isinstance(record.get(key), int | float)]:
        raise ValueError(f"it has no {missing[0]}")
    return record
