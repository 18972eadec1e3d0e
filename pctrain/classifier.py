"""A trained model with its class names, which classifies raw files as training would have seen them."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from pcprep import formats
from pcprep.errors import InputError, ShapeError
from pcprep.parameters import Up
from pcprep.progress import counted, progress_bar
from pcprep.sources.files import is_hidden
from pcprep.sources.folders import may_be_shape
from pcprep.stages import prepare_shape
from pcprep.store.shards import Arrays
from pcprep.threads import run_in_threads, usable_cores
from pctrain.checkpoint import load_weights
from pctrain.data.order import batch_slices
from pctrain.data.tables import Batch, Form, send
from pctrain.hardware import Machine, advice_on_memory
from pctrain.learner import model_input
from pctrain.models import architecture, build_model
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


@dataclass(frozen=True)
class Classifier:
    run: Run
    model: nn.Module
    machine: Machine

    @property
    def classes(self) -> list[str]:
        return self.run.classes

    def predict(self, *paths: PathLike, up: Up | None = None) -> list[Prediction]:
        """Classify meshes and clouds. A folder stands for the shapes in and below it, less hidden files and READMEs.

        Without `up`, a file has the up axis that its format prescribes, or else Z.
        """
        files = list(_files(paths))
        if up is None:
            for axis, count in Counter(formats.up_of(file.name) for file in files).items():
                log.info("%s is taken to be up in %s", axis.upper(), counted(count, "file"))
        predictions = []
        with progress_bar("predict", len(files), " files") as bar:
            for start in range(0, len(files), _FILES_AT_A_TIME):
                some = files[start : start + _FILES_AT_A_TIME]
                for file, probabilities in zip(some, self._logits_of(some, up).softmax(1).tolist(), strict=True):
                    ranked = sorted(zip(self.classes, probabilities, strict=True), key=lambda pair: -pair[1])
                    predictions.append(Prediction(str(file), dict(ranked)))
                bar.update(len(some))
        return predictions

    def logits(self, file: PathLike, up: Up | None = None) -> Tensor:
        """(classes,) for one file: the mean over the stored rotations, if the run's recipe has any."""
        return self._logits_of([Path(file)], up)[0]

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

    def _logits_of(self, files: Sequence[Path], up: Up | None) -> Tensor:
        """(files, classes), on the host."""
        settings = self.run.training
        prepared = run_in_threads(lambda file: self._prepare(file, up), files, usable_cores())
        table = Form(settings.npoint, settings.normals, self.run.data.grid).table(prepared, self.machine.device)
        rows, views = np.divmod(np.arange(len(files) * table.views), table.views)
        parts = batch_slices(len(rows), min(settings.batch_size, _LARGEST_BATCH))
        logits = torch.cat([self.batch_logits(table.take(rows[part], views[part])) for part in parts])
        logits = logits.unflatten(0, (len(files), table.views)).mean(1).cpu()
        self.require_finite(logits.numpy())
        return logits

    def _prepare(self, file: Path, up: Up | None) -> Arrays:
        shape = formats.read(file)
        try:
            arrays = prepare_shape(shape, self.run.data.recipe, up or formats.up_of(file.name))
            if self.run.training.normals and "normals" not in arrays:
                raise ShapeError("the run was trained with normals, and this cloud has none")
        except ShapeError as error:
            raise ShapeError(f"{file}: {error}") from None
        return arrays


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


def _files(paths: Iterable[PathLike]) -> Iterator[Path]:
    for path in map(Path, paths):
        if not path.is_dir():
            yield path
            continue
        shapes = (file for file in path.rglob("*") if may_be_shape(file.name) and file.is_file())
        if not (found := sorted(file for file in shapes if not is_hidden(file.relative_to(path).as_posix()))):
            raise InputError(f"{path} holds no file that can be read: {', '.join(formats.SUFFIXES)}")
        yield from found
