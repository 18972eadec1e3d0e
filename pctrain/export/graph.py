"""What a file computes, as one module: the preparation, the network, and the answer."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import pcprep
from pcprep import Field, InputError, Lineage, ShapeError, Up, traceable
from pctrain.data.tables import Batch
from pctrain.export.operators import FpsInputs, PlainOperators
from pctrain.features import DERIVED
from pctrain.network import CATEGORY, Network
from pctrain.ops.interpolate import interpolate
from pctrain.predict import lineage_for_users
from pctrain.run import Run
from pctrain.settings import Exporting
from pctrain.tasks import finder
from pctrain.tasks.segment import Segment

TOLERANCE = 0.01
"""By how much a file's probability may differ from that of `predict`, and the share of points that may do so."""
_NOWHERE = 1e15
_MEANINGS = {"colors": "red, green and blue, from 0 to 1", "normals": "of any length, pointing as in training"}


class Graph(nn.Module, ABC):
    """A run's answer for one raw cloud, in operations that `torch.export` and ONNX have.

    Attributes:
        inputs: What each argument means, by its name, in order.
        outputs: The same for its results. A single one is not put in a tuple.
    """

    def __init__(self, run: Run, network: Network, settings: Exporting) -> None:
        super().__init__()
        self.run, self.network, self.lineage = run, network, lineage_for_users(run)
        self.up = settings.up or _up_in_training(self.lineage)
        self.npoint = run.training.npoint or run.data.schema.npoint or 0
        self.fields = [run.data.schema[one.name] for one in run.features if one.name not in DERIVED]
        self.inputs = {"points": f"(N, 3) float32, with {self.up.upper()} up, in the units of the training files"}
        self.inputs |= {one.name: _meaning(one) for one in self.fields}
        self.outputs: dict[str, str] = {}
        self.is_ordered = False

    def forward(self, points: Tensor, *others: Tensor) -> Tensor | tuple[Tensor, ...]:
        prepared, batch = self._prepare(points, *others)
        with PlainOperators(self.is_ordered):
            results = self.answer(prepared, batch, *others[len(self.fields) :])
        first, *later = (result.where(prepared.is_usable, torch.nan) for result in results)
        return (first, *later) if later else first

    def rehearse(self, *example: Tensor) -> None:
        """Run once, to learn whether the model's own FPS gets only the sample, which is in that order already."""
        prepared, batch = self._prepare(*example)
        with FpsInputs() as seen:
            self.answer(prepared, batch, *example[1 + len(self.fields) :])
        is_the_sample = all(one.equal(batch["points"][:, : one.shape[1]]) for one in seen.clouds)
        self.is_ordered = is_the_sample and "fps" in self.lineage.settings

    def description(self) -> dict[str, Any]:
        """Return the file's metadata."""
        origin = {"model": self.run.architecture, "task": self.run.task, "pctrain": pcprep.__version__}
        return {"classes": self.run.classes, "inputs": self.inputs, "outputs": self.outputs, "up": self.up} | origin

    @abstractmethod
    def answer(self, prepared: traceable.Prepared, batch: Batch, *others: Tensor) -> list[Tensor]:
        """Return the outputs. `others` are the inputs that come after the features."""

    @abstractmethod
    def disagreement(self, outputs: list[np.ndarray], expected: Any) -> str | None:
        """Return how a file's outputs differ from what `predict` gave for the same cloud, if they do."""

    def _prepare(self, points: Tensor, *others: Tensor) -> tuple[traceable.Prepared, Batch]:
        attributes = dict(zip(self.fields, others, strict=False))
        prepared = traceable.prepare(self.lineage, points, attributes, self.up, self.npoint)
        return prepared, {name: array[None] for name, array in prepared.arrays.items()}


class ClassifierGraph(Graph):
    def __init__(self, run: Run, network: Network, settings: Exporting) -> None:
        super().__init__(run, network, settings)
        if settings.takes_category:
            raise InputError("this run classifies whole shapes, so --takes-category would have no effect")
        self.outputs["probabilities"] = f"({len(run.classes)},) float32, in the order of `classes`"
        if settings.novelty:
            self.outputs["novelty"] = "() float32, above 1 if the cloud is unlike the training shapes"

    def answer(self, prepared: traceable.Prepared, batch: Batch, *others: Tensor) -> list[Tensor]:
        network = self.network
        results = network.logits_and_novelty(batch) if "novelty" in self.outputs else [network.logits(batch)]
        logits, *novelty = (one[0] for one in results if one is not None)
        return [network.probabilities(logits), *novelty]

    def disagreement(self, outputs: list[np.ndarray], expected: Any) -> str | None:
        shares, *novelty = outputs
        difference = np.abs(shares - [expected.probabilities[name] for name in self.run.classes]).max()
        if novelty and not np.isclose(novelty[0], expected.novelty, TOLERANCE, TOLERANCE):
            return f"the novelty is {novelty[0]:.2f}, and not {expected.novelty:.2f}"
        return None if difference <= TOLERANCE else f"a probability differs by {difference:.1%}"


class SegmenterGraph(Graph):
    def __init__(self, run: Run, network: Network, settings: Exporting) -> None:
        super().__init__(run, network, settings)
        self.task = Segment.of(run, torch.device("cpu"))
        self.finder = None if settings.takes_category else self.task.finder
        if settings.takes_category or not (self.finder or len(run.classes) == 1):
            self.inputs["category"] = "() int64, an index into `categories`"
        self.outputs["probabilities"] = f"(N, {len(run.known_parts)}) float32, in the order of `classes`"

    def description(self) -> dict[str, Any]:
        parts = self.run.known_parts
        names, numbers = [self.task.field.classes[part] for part in parts], self.task.numbers[parts].tolist()
        return super().description() | {"classes": names, "numbers": numbers, "categories": self.run.classes}

    def answer(self, prepared: traceable.Prepared, batch: Batch, *others: Tensor) -> list[Tensor]:
        if self.finder:
            category = finder.category_logits(self.finder, batch["points"]).argmax(1)
        else:
            category = others[0].view(1) if others else torch.zeros(1, dtype=torch.int64)
        batch = self.task.telling(batch, category)
        logits = self.network.logits(batch)[0]
        is_own = torch.arange(self.npoint)[:, None] < batch["count"]  # The rest is padding.
        logits = interpolate(logits, batch["points"][0].where(is_own, _NOWHERE), prepared.cloud)
        is_allowed = batch[CATEGORY] @ self.task.allowed.float() > 0  # No part is, for an index that is out of range.
        shares = logits.where(is_allowed, -torch.inf).softmax(1)
        return [shares * prepared.is_kept[:, None]]

    def disagreement(self, outputs: list[np.ndarray], expected: Any) -> str | None:
        shares, numbers = outputs[0], self.task.numbers[self.run.known_parts]
        of_label = (shares * (expected.labels[:, None] == numbers)).sum(1)
        is_alike = (of_label >= shares.max(1) - TOLERANCE) & (shares.any(1) == (expected.labels >= 0))
        differing = 1 - is_alike.mean()
        return None if differing <= TOLERANCE else f"{differing:.1%} of the points get another part"


def graph_of(run: Run, network: Network, settings: Exporting) -> Graph:
    """Return a run's graph. The network must be on the CPU, in float32."""
    if run.takes != "points":
        raise InputError(f"{run.architecture} takes voxels, whose grids only pcprep can make. Export a point model")
    if run.task not in _GRAPHS:
        raise InputError(f"{run.folder} labels scenes, which only pcprep can cut into blocks. Use `predict`")
    if settings.novelty and not (network.calibration and network.calibration.knows_novelty):
        raise InputError(f"{run.folder} cannot tell novelty: only a calibrated classifier can. Leave out --novelty")
    return _GRAPHS[run.task](run, network, settings).eval().requires_grad_(False)


def input_dtype(field: Field) -> str:
    return "float64" if field.dtype == "float64" else "float32"


def _meaning(field: Field) -> str:
    shape = f"(N, {field.width})" if field.width else "(N,)"
    return f"{shape} {input_dtype(field)}, {_MEANINGS.get(field.name, 'as in the training files')}"


def _up_in_training(lineage: Lineage) -> Up:
    """Return the up axis that `predict` takes for an array, or else the one that all training files had."""
    try:
        return lineage.up_of(None)
    except ShapeError:
        source = lineage.recipe["source"]
        if len(axes := set(source.get("formats", {}).values()) or {source["up"]}) == 1:
            return axes.pop()
    listed = " and ".join(sorted(map(str.upper, axes)))
    raise InputError(f"the training files had {listed} up. Say which axis is up in the file's input, with --up")


_GRAPHS: dict[str, type[ClassifierGraph | SegmenterGraph]] = {"classify": ClassifierGraph, "segment": SegmenterGraph}
