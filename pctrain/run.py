"""A run's folder. docs/training.md describes its files."""

import json
import math
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from statistics import NormalDist
from typing import Any

from pcprep.errors import InputError, PcprepError
from pcprep.settings import from_table
from pcprep.store.atomic import write_bytes
from pctrain.models import Takes
from pctrain.settings import Execution, Training

FORMAT_VERSION = 1
RECORD, METRICS, RESULT = "run.json", "metrics.jsonl", "test.json"
WEIGHTS, BEST, CHECKPOINT = "weights.safetensors", "best.safetensors", "checkpoint.safetensors"
SHAPES, PIN = "shapes.safetensors", ".unfinished"
SIGNIFICANCE = 0.05
"""The most that the chance may be of keeping an earlier epoch, when none is truly better than the last."""

PathLike = str | os.PathLike[str]


class DivergedError(PcprepError):
    """The loss, a weight or a logit is not finite."""


@dataclass(frozen=True)
class Data:
    """The output that a run was trained on. With `recipe`, a raw file can be prepared in the same way.

    `order`, `window` and `ranks` are the loader's at the start, from which a resumed run gets the same batches.
    `versions` are those of the stages and the readers that made it.
    """

    path: str
    digest: str
    recipe: dict[str, dict[str, Any]]
    order: str = "global"
    window: int = 0
    ranks: int = 1
    versions: dict[str, int] = field(default_factory=dict)

    @property
    def grid(self) -> int | None:
        return self.recipe.get("voxelize", {}).get("grid")


@dataclass(frozen=True)
class Run:
    """What a run was started with. `training` has its `npoint` filled in."""

    folder: Path
    model: str
    is_custom: bool
    takes: Takes
    parameters: int
    classes: list[str]
    training: Training
    execution: Execution
    data: Data
    precision: str  # What `execution` came to at the start.
    libraries: dict[str, str]

    @classmethod
    def open(cls, folder: PathLike) -> "Run":
        path = Path(folder, RECORD)
        if not path.is_file():
            raise InputError(f"{folder} is not a run of pctrain: it has no {RECORD}")
        with _decoding(path):
            record = json.loads(path.read_bytes())
            if (version := record.pop("format_version")) > FORMAT_VERSION:
                raise PcprepError(f"{path} has format version {version}, from a newer pctrain. Upgrade to read it")
            record["training"] = from_table(Training, record["training"], "training")
            record["execution"] = from_table(Execution, record["execution"], "execution")
            return cls(Path(folder), **record | {"data": Data(**record["data"])})

    def save(self) -> None:
        record = {name: value for name, value in asdict(self).items() if name != "folder"}
        self.write_json(RECORD, {"format_version": FORMAT_VERSION, **record})

    @property
    def resume_command(self) -> str:
        program = "pctrain" if self.data.ranks == 1 else "torchrun ... -m pctrain"
        return f"{program} fit --resume {shlex.quote(str(self.folder))}"

    def history(self) -> list[dict[str, float]]:
        """The metrics of each finished epoch."""
        path = self.folder / METRICS
        with _decoding(path):
            lines = path.read_bytes().splitlines() if path.exists() else []
            return [_record(line, "epoch", "loss", "seconds", "samples_per_s", "peak_memory_bytes") for line in lines]

    @staticmethod
    def best_epoch(history: list[dict[str, float]]) -> dict[str, float]:
        """The epoch that is best in validation, and of equals the latest."""
        return max(reversed(history), key=lambda metrics: metrics.get("val_accuracy", 0))

    @classmethod
    def kept_epoch(cls, history: list[dict[str, float]]) -> dict[str, float]:
        """The epoch whose weights are the result: the last, unless the best one is better beyond chance.

        That is a one-sided test of two proportions, with Bonferroni's correction for the number of rivals.
        Runs that recorded no `val_shapes` kept the best epoch by any margin.
        """
        best, last = cls.best_epoch(history), history[-1]
        if best is last or "val_shapes" not in last:
            return best
        mean = (best["val_accuracy"] + last["val_accuracy"]) / 2
        error = math.sqrt(2 * mean * (1 - mean) / last["val_shapes"])
        margin = error * NormalDist().inv_cdf(1 - SIGNIFICANCE / (len(history) - 1))
        return best if best["val_accuracy"] - last["val_accuracy"] > margin else last

    def result(self) -> dict[str, Any] | None:
        """The scores on the test split, if the run has ended and was tested."""
        path = self.folder / RESULT
        with _decoding(path):
            return _record(path.read_bytes(), "accuracy", "class_accuracy", "samples") if path.exists() else None

    def write_history(self, history: list[dict[str, float]]) -> None:
        self.write(METRICS, "".join(json.dumps(epoch) + "\n" for epoch in history).encode())

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value, indent=2, allow_nan=False).encode())

    def write(self, name: str, content: bytes) -> None:
        """Replace a file whole. It is synced first, since hours of training cannot be made again cheaply."""
        write_bytes(self.folder / name, content)


@contextmanager
def _decoding(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise PcprepError(f"{path} is damaged ({error})") from None


def _record(text: bytes, *numbers: str) -> dict[str, Any]:
    """A JSON object, which must have a number under each of these keys."""
    record = json.loads(text)
    if missing := [key for key in numbers if not isinstance(record.get(key), int | float)]:
        raise ValueError(f"it has no {missing[0]}")
    return record


def new_folder(out: PathLike | None, model: str) -> Path:
    """`out`, which must be empty or absent, or else the first free `runs/<model>-<number>`."""
    if out is not None:
        folder = Path(out)
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            resume = f", or go on with: pctrain fit --resume {shlex.quote(str(folder))}"
            advice = f"Choose another --out{resume if (folder / CHECKPOINT).exists() else ''}"
            raise InputError(f"{folder} is not empty, and a new run never overwrites an old one. {advice}")
        return folder
    for number in count(1):
        folder = Path("runs", f"{model}-{number}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return folder
