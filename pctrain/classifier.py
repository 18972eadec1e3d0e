"""A trained model with its class names, which classifies raw files as training would have seen them."""

import logging
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pcprep import Lineage
from pcprep.errors import InputError, PcprepError, ShapeError
from pcprep.formats import takes_columns
from pcprep.items import Arrays
from pcprep.parameters import Reading, Up
from pcprep.progress import counted, printable, progress_bar
from pcprep.store.places import place_of
from pcprep.threads import run_in_threads, usable_cores
from pctrain.checkpoint import load_weights
from pctrain.data.order import batch_slices
from pctrain.data.tables import Batch, Form, send
from pctrain.files import find_files
from pctrain.hardware import Machine, advice_on_memory
from pctrain.learner import model_input
from pctrain.models import architecture, build_model
from pctrain.outputs import own_data
from pctrain.run import DivergedError, PathLike, Run
from pctrain.settings import Hardware, Training

log = logging.getLogger(__name__)

_FILES_AT_A_TIME = 128
_LARGEST_BATCH = 32


@dataclass(frozen=True)
class Prediction:
    """`probabilities` has every class, the likeliest first."""

    file: str
    probabilities: dict[str, float]

    @property
    def label(self) -> str:
        return next(iter(self.probabilities))


class PredictionError(ShapeError):
    """Some files could not be classified. `failures` has the cause for each, and `predictions` the others' answers."""

    def __init__(self, failures: dict[str, str], predictions: list[Prediction]) -> None:
        super().__init__(failures, predictions)
        self.failures, self.predictions = failures, predictions

    def __str__(self) -> str:
        lines = [printable(f"  {file}: {cause}") for file, cause in self.failures.items()]
        return "\n".join([f"{counted(len(lines), 'file')} could not be classified:", *lines])


@dataclass(frozen=True)
class Classifier:
    run: Run
    model: nn.Module
    machine: Machine

    @property
    def classes(self) -> list[str]:
        return self.run.classes

    @advice_on_memory()
    def predict(self, *paths: PathLike, up: Up | None = None, columns: str | None = None) -> list[Prediction]:
        """Classify meshes and clouds. A folder stands for the files in and below it, less hidden ones and paperwork.

        Without `up` and `columns`, a file is read as the training files of its format were.

        Raises:
            PredictionError: Some files cannot be used. It has the answers for all the others.
        """
        prepare = partial(self._prepare, recipe=self._recipe, reading=Reading(up=up, columns=columns))
        files, failures = find_files(map(Path, paths))
        if columns and files and not any(takes_columns(file.name) for file in files):
            raise InputError("--columns would have no effect: none of these files is a text or NumPy cloud")
        predictions: list[Prediction] = []
        axes: Counter[str] = Counter()

        def attempt(file: Path) -> tuple[Arrays, Up] | None:
            try:
                return prepare(file)
            except (InputError, OSError) as error:
                failures[str(file)] = getattr(error, "strerror", None) or str(error).removeprefix(f"{file}: ")
                return None

        with progress_bar("predict", len(files), " files") as bar:
            for start in range(0, len(files), _FILES_AT_A_TIME):
                some = files[start : start + _FILES_AT_A_TIME]
                outcomes = zip(some, run_in_threads(attempt, some, usable_cores()), strict=True)
                good = [(file, *outcome) for file, outcome in outcomes if outcome]
                shares = self._logits_of([arrays for _, arrays, _ in good]).softmax(1).tolist() if good else []
                for (file, _, axis), probabilities in zip(good, shares, strict=True):
                    ranked = sorted(zip(self.classes, probabilities, strict=True), key=lambda pair: -pair[1])
                    predictions.append(Prediction(str(file), dict(ranked)))
                    axes[axis] += 1
                bar.update(len(some))
        for name, count in axes.items() if up is None else ():
            log.info("%s is taken to be up in %s", name.upper(), counted(count, "file"))
        if failures:
            raise PredictionError(dict(sorted(failures.items())), predictions)
        return predictions

    def logits(self, file: PathLike, up: Up | None = None, columns: str | None = None) -> Tensor:
        """(classes,) for one file: the mean over the stored rotations, if the run's recipe has any."""
        arrays, _ = self._prepare(Path(file), self._recipe, Reading(up=up, columns=columns))
        return self._logits_of([arrays])[0]

    def batch_logits(self, batch: Batch) -> Tensor:
        """(B, classes) float32."""
        with torch.no_grad(), self.machine.autocast(), self.machine.exact_convolutions(), advice_on_memory():
            return self.model.eval()(send(model_input(batch, self.run.takes), self.machine.device)).float()

    def require_finite(self, logits: np.ndarray) -> None:
        if not np.isfinite(logits).all():
            raise DivergedError(
                f"the model of {self.run.folder} gives logits that are not finite: its training has diverged. "
                "Train again with a lower --learning-rate"
            )

    @cached_property
    def _recipe(self) -> dict[str, dict[str, Any]]:
        """The run's recipe, if this release can follow it. Older runs have its formats only in their cache."""
        recipe, versions = self.run.data.recipe, self.run.data.versions
        if reason := Lineage(recipe, versions or dict.fromkeys(recipe.keys() - {"source"}, 1)).why_irreproducible():
            raise PcprepError(f"{reason}, which would prepare files differently. Use the release that made the run")
        if "formats" not in recipe["source"] and isinstance(place_of(self.run.data.path), Path):
            with suppress(PcprepError, OSError):
                return recipe | {"source": own_data(self.run).manifest.recipe["source"]}
        return recipe

    def _logits_of(self, prepared: list[Arrays]) -> Tensor:
        """(shapes, classes), on the host."""
        settings = self.run.training
        table = Form(settings.npoint, settings.normals, self.run.data.grid).table(prepared, self.machine.device)
        rows, views = np.divmod(np.arange(len(prepared) * table.views), table.views)
        parts = batch_slices(len(rows), min(settings.batch_size, _LARGEST_BATCH))
        logits = torch.cat([self.batch_logits(table.take(rows[part], views[part])) for part in parts])
        logits = logits.unflatten(0, (len(prepared), table.views)).mean(1).cpu()
        self.require_finite(logits.numpy())
        return logits

    def _prepare(self, file: Path, recipe: dict[str, dict[str, Any]], reading: Reading) -> tuple[Arrays, Up]:
        lineage = Lineage(recipe, {})
        arrays = lineage.prepare(file, reading.up, reading.columns, ()).batched()
        up = reading.up or lineage.up_of(file)
        if self.run.training.normals and "normals" not in arrays:
            raise ShapeError(f"{file}: the run was trained with normals, and this cloud has none")
        return arrays, up


@advice_on_memory()
def load(run: PathLike, model: nn.Module | None = None, hardware: Hardware | None = None) -> Classifier:
    """The classifier of a run. It needs no cache. A run of your own module needs that module as `model`."""
    record, machine = Run.open(run), Machine.choose(hardware or Hardware(), training=False)
    model = module_of(record, model)
    load_weights(record, model)
    return Classifier(record, model.to(machine.device).eval(), machine)


def module_of(run: Run, given: nn.Module | None) -> nn.Module:
    if given is not None:
        return given
    if run.is_custom:
        raise InputError(f"{run.folder} trained a module of your own. Pass a {run.model} as `model`, from Python")
    return new_module(run.model, len(run.classes), run.training, run.data.grid)


def new_module(name: str, num_classes: int, settings: Training, grid: int | None) -> nn.Module:
    own = {setting: getattr(settings, setting) for setting in architecture(name).settings}
    return build_model(name, num_classes, normals=settings.normals, **own, **{"grid": grid} if grid else {})
