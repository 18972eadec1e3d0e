"""Semantic segmentation of scenes: a class for each point of a tile, a street or a room.

It is what `--task segment` means for an output of `blocks`. The model learns from crops, and labels whole files.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self, cast

import numpy as np
import torch
from torch import Tensor

import pcprep
from pcprep import InputError, Legend, Output
from pcprep.toolkit import printable
from pctrain.data.crops import HEIGHT, RETURNS
from pctrain.data.tables import Batch
from pctrain.features import choose_features
from pctrain.models import Architecture
from pctrain.network import CATEGORY, Network
from pctrain.predict import Predictor
from pctrain.run import Feature, PathLike, Run
from pctrain.settings import Training
from pctrain.tasks.scene_labels import LabelledScene, Labeller, stored_features
from pctrain.tasks.task import Task

USUAL_FEATURES = ("normals", "colors", "intensity", "nir", *RETURNS)
"""Those that a model is given by default, if the data has them. Others, such as a time, could betray the labels."""
RARITY_POWER = 0.3
"""A class's weight in the cross-entropy is this power of its rarity."""

# A class under both is a few stray points, from which only errors are learned.
_FEWEST_POINTS, _LEAST_SHARE = 100, 2e-4


@dataclass(frozen=True)
class Scene(Task):
    """`classes` are those that the model has logits for."""

    name = "scene"
    counters = ("correct", "labelled")
    point_targets = ("segment",)

    known: Tensor  # (classes,) on the device: each one's index in `segment`.
    weights: Tensor  # (classes,) on the device. Their mean over the training points is 1.
    run: Run

    @classmethod
    def of(cls, run: Run, device: torch.device) -> Self:
        names, points = run.data.schema["segment"].classes, np.array(run.class_points)[run.known_parts].clip(min=1)
        weights = points**-RARITY_POWER / np.average(points**-RARITY_POWER, weights=points)
        known = torch.tensor(run.known_parts, device=device)
        return cls([names[one] for one in run.known_parts], known, known.new_tensor(weights, dtype=torch.float32), run)

    @classmethod
    def require_suitable(cls, output: Output) -> None:
        if "segment" not in output.schema or not output.schema["segment"].classes:
            remarks = "".join(f" ({one})" for one in output.remarks if "segment" in one)
            raise InputError(f"{output.path} cannot be segmented: its points have no labels{remarks}")

    @classmethod
    def precision(cls, model: type[Architecture]) -> Literal["auto", "fp32"]:
        return model.scene_precision

    @classmethod
    def recorded(cls, output: Output) -> dict[str, Any]:
        shards, points = output.open("train"), np.zeros(len(output.schema["segment"].classes) + 1, np.int64)
        for shard in range(len(shards.shard_sizes)):
            arrays = shards.read_items(shard, ["count", "own", "segment"]).arrays
            points += np.bincount(arrays["segment"][arrays["own"] > 0] + 1, minlength=len(points))
        points = points[1:]
        known = np.flatnonzero(points >= np.clip(_LEAST_SHARE * points.sum(), 1, _FEWEST_POINTS)).tolist()
        if len(known) < 2:
            found = f"only the class {output.schema['segment'].classes[known[0]]}" if known else "no labelled point"
            raise InputError(
                printable(f"the training scenes of {output.path} have {found}, so there is nothing to learn")
            )
        return {"parts": dict.fromkeys(output.classes, known), "class_points": points.tolist()}

    @classmethod
    def features(cls, training: Training, output: Output) -> list[Feature]:
        from pctrain.data.heights import WIDTH

        names = training.feature_names or [name for name in USUAL_FEATURES if name in output.schema]
        if "own" in names:
            raise InputError("own marks a block's margin, and is no feature. Leave that out")
        return [
            *choose_features([one for one in names if one != HEIGHT], output.schema, output.path),
            Feature(HEIGHT, WIDTH),
        ]

    @classmethod
    def fields(cls, features: list[Feature]) -> list[str]:
        return [*(one.name for one in features if one.name != HEIGHT), *cls.point_targets]

    def remarks(self) -> list[str]:
        run, training = self.run, self.run.training
        weights = ", ".join(f"{name} {weight:.1f}" for name, weight in zip(self.classes, self.weights, strict=True))
        counts = zip(run.data.schema["segment"].classes, run.class_points, strict=True)
        strays = ", ".join(f"{name} ({count})" for name, count in counts if count and name not in self.classes)
        moves = ["turned about Z"] * (training.rotate == "z") + ["mirrored"] * training.mirror
        return [
            f"task: segment scenes into {len(self.classes)} classes, at a cell of {run.data.lineage.cell:g}",
            f"class weights: {weights}" + f". Too few points to learn: {strays}" * bool(strays),
            f"features: {', '.join(one.name for one in run.features)}",
            ", ".join([f"a step: {training.batch_size} random crops of {training.npoint:,} points", *moves]),
        ]

    def for_training(self, batch: Batch) -> Batch:
        return batch | {CATEGORY: batch["points"].new_ones(len(batch["points"]), 1)}

    def require_fit(self, network: Network, batch: Batch, where: object) -> None:
        given = tuple(network.logits(self.for_training(batch)).shape)
        if given != (needed := (*batch["segment"].shape, len(self.classes))):
            raise InputError(
                f"{type(network.model).__name__} gives logits of the shape {given}, but segmenting {where} needs "
                f"{needed}: one for each crop, point and class"
            )

    def loss(self, logits: Tensor, batch: Batch, settings: Training) -> tuple[Tensor, Tensor]:
        """Return the weighted cross-entropy, plus one less the mean soft IoU of the classes that the batch has."""
        logs = logits.flatten(0, 1).T.float().contiguous().log_softmax(0)  # (classes, points): torch's faster way.
        is_true = batch["segment"].flatten() == self.known[:, None]
        truth, is_labelled = is_true.float(), is_true.any(0)
        sizes, smoothing = truth.sum(1), settings.label_smoothing
        targets = truth.lerp(is_labelled / len(truth), smoothing) if smoothing else truth
        entropy = -(targets * logs).sum(1) @ self.weights / (sizes @ self.weights).clamp_min(1)
        shares = logs.exp() * is_labelled
        shared = (shares * truth).sum(1)
        misses = (1 - shared / (shares.sum(1) + sizes - shared + 1)) * (sizes > 0)
        correct = (is_true & (logs == logs.amax(0))).sum()
        return entropy + misses.sum() / (sizes > 0).sum().clamp_min(1), torch.stack([correct, is_labelled.sum()])

    def accuracy(self, tally: Mapping[str, int]) -> float:
        return tally["correct"] / max(tally["labelled"], 1)

    def predict(
        self, network: Network, predictor: Predictor, shapes: Iterable[Any], category: str | None, out: PathLike | None
    ) -> list[LabelledScene]:
        if category is not None:
            raise InputError("this run labels scenes, so --category would have no effect")
        legend, labeller = cast(Legend, self.run.data.lineage.legend), Labeller(self.run, network)
        numbers = [legend.number(index) for index in self.run.known_parts]

        def answer(file: str | None, scene: "pcprep.Scene") -> LabelledScene:
            labeller.label(scene)
            counts = sum(np.bincount(part.labels + 1, minlength=len(numbers) + 1)[1:] for part in scene.results())
            ranked = sorted(zip(self.classes, np.asarray(counts).tolist(), strict=True), key=lambda pair: -pair[1])
            facts = file, dict(zip(numbers, self.classes, strict=True)), {name: size for name, size in ranked if size}
            if out is not None:
                return LabelledScene(*facts, out=scene.write(out, numbers, predictor.confidence))
            labels, confidences, _ = zip(*scene.results(), strict=True)
            return LabelledScene(
                *facts, np.array([*numbers, -1], np.int32)[np.concatenate(labels)], np.concatenate(confidences)
            )

        return predictor.map_scenes(answer, shapes, stored_features(self.run), out)
