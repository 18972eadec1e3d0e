"""A run with its model loaded, as `fit` and `load` return it."""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from pcprep import InputError, Reading, Up
from pcprep.toolkit import Location, divide
from pctrain.calibration import Calibration
from pctrain.checkpoint import load_weights
from pctrain.evaluation.tester import score_unseen
from pctrain.hardware import Machine, advice_on_memory
from pctrain.network import Network
from pctrain.own_model import Model, module_for
from pctrain.predict import Predictor
from pctrain.ranks import ALONE, Ranks
from pctrain.report.embeddings import Embeddings
from pctrain.run import PathLike, Run
from pctrain.settings import Exporting, Hardware, Testing
from pctrain.tasks import TASKS
from pctrain.tasks.class_scores import Scores
from pctrain.tasks.part_scores import PartScores
from pctrain.tasks.scene_scores import SceneScores
from pctrain.tasks.task import Task, require_finite

if TYPE_CHECKING:
    from pctrain.export.publish import Exported

_ELSEWHERE = "Free some, or load the run with another --device"


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class TrainedRun(Run):
    """A run that answers for new shapes.

    A shape is a file's path, an (N, 3) array or tensor, or a `pcprep.Shape`. Several are a folder, a (B, N, 3) array,
    or a list of any of these. Without `up` and `columns`, each is read as the training files of its format were.
    """

    network: Network

    @property
    def model(self) -> nn.Module:
        return self.network.model

    @advice_on_memory(_ELSEWHERE)
    def predict(
        self,
        *shapes: Any,
        up: Up | None = None,
        columns: str | None = None,
        category: str | None = None,
        out: PathLike | None = None,
        confidence: bool = False,
    ) -> list[Any]:
        """Return a `Prediction` for each shape, in order, or from a segmenter a `Segmentation` or `LabelledScene`.

        Args:
            category: For a segmenter, what kind of object they all are. By default it finds each one's.
            out: For a segmenter, a folder that gets a labelled copy of each file.
            confidence: For scenes, also write each label's probability into that copy.

        Raises:
            PredictionError: Some shapes cannot be used. It has the answers for all the others.
        """
        predictor = self._predictor(up, columns)
        if confidence and self.task != "scene":
            raise InputError("this run does not label scenes, so --confidence would have no effect")
        predictor.confidence = confidence
        answers = self._task.predict(self.network, predictor, shapes, category, out)
        predictor.require_no_failures(answers)
        return answers

    def embed(self, *shapes: Any, up: Up | None = None, columns: str | None = None) -> np.ndarray:
        """Return (n, D) float32: each shape's vector before the classifier's head, in the order of `predict`."""
        return self.embeddings(*shapes, up=up, columns=columns).vectors

    @advice_on_memory(_ELSEWHERE)
    def embeddings(self, *shapes: Any, up: Up | None = None, columns: str | None = None) -> Embeddings:
        """Return the vectors of `embed` with their files. A `PredictionError` has the `rows` of the usable shapes."""
        self._require_classifier("embed")
        predictor = self._predictor(up, columns)
        rows = [(file, require_finite(own.mean(0)).numpy()) for file, own in predictor.map(self.network.embed, shapes)]
        predictor.require_no_failures(rows)
        if not rows:
            raise InputError("there are no shapes to embed")
        return Embeddings(rows)

    @advice_on_memory(_ELSEWHERE)
    def logits(self, file: Any, up: Up | None = None, columns: str | None = None) -> Tensor:
        """Return (classes,) for one shape: the mean over its items and stored rotations, if it has several."""
        self._require_classifier("logits")
        predictor = self._predictor(up, columns)
        return require_finite(predictor.apply(self.network.logits, [predictor.prepare(file)])[0].mean(0))

    @advice_on_memory()
    def evaluate(
        self, shards: Location | None = None, testing: Testing | None = None, *, together: bool = False, **settings: Any
    ) -> Scores | PartScores | SceneScores:
        """Return the scores on the data that the run was trained on, or on other data under `shards`.

        Shapes that the run was trained on are left out of any split but "train".

        Args:
            together: Whether torchrun's ranks share the work. Each must then call this, and gets the whole result.
            settings: Those of `Testing`, such as `split` and `votes`.
        """
        testing = replace(testing or Testing(), **divide(settings, Testing)[0])
        if testing.seed:
            testing.require_randomness()
        ranks = Ranks.set_up(self.network.machine.device) if together else ALONE
        return score_unseen(self, self.network, shards, testing, ranks)

    def export(self, out: PathLike, **settings: Any) -> "Exported":
        """Write a new `.onnx` or `.pt2` file that goes from raw points to probabilities, checked against `predict`.

        `settings` are those of `Exporting`, such as `up`.
        """
        from pctrain.export.publish import publish

        on_cpu = Network.of(self, deepcopy(self.model), Machine(torch.device("cpu"), "fp32"))
        on_cpu.calibrated(deepcopy(self.network.calibration))
        exporting = Exporting(**divide(settings, Exporting)[0])
        return publish(self, on_cpu, replace(self, network=on_cpu).predict, Path(out), exporting)

    @cached_property
    def _task(self) -> Task:
        """The run's task. It is kept between calls, since a segmenter's reads its finder from the disk."""
        return TASKS[self.task].of(self, self.network.machine.device)

    def _require_classifier(self, method: str) -> None:
        if self.task != "classify":
            raise InputError(f"`{method}` is for classifiers, and {self.folder} labels points. Use `predict`")

    def _predictor(self, up: Up | None, columns: str | None) -> Predictor:
        return Predictor(self, Reading(up=up, columns=columns), self.network.machine.device)


@advice_on_memory(_ELSEWHERE)
def load(run: PathLike, model: Model | None = None, hardware: Hardware | None = None, **settings: Any) -> TrainedRun:
    """Return a run with its weights. It needs no cache. That of your own model needs `model`, as `fit` takes it.

    `settings` are those of `Hardware`: `device` and `precision`.
    """
    record, hardware = Run.open(run), replace(hardware or Hardware(), **divide(settings, Hardware)[0])
    network = Network.of(record, module_for(record, model), Machine.choose(hardware, training=False))
    load_weights(record, network.model)
    return TrainedRun(**vars(record), network=network.calibrated(Calibration.of(record)).eval())


def evaluate(
    run: PathLike,
    shards: Location | None = None,
    testing: Testing | None = None,
    *,
    together: bool = False,
    **settings: Any,
) -> Scores | PartScores | SceneScores:
    """Return `TrainedRun.evaluate` for a run or its folder. With a folder, `settings` may be those of `load` too."""
    if not isinstance(run, TrainedRun):
        model = settings.pop("model", None)
        settings, hardware = divide(settings, Testing, Hardware)
        run = load(run, model, **hardware)
    return run.evaluate(shards, testing, together=together, **settings)
