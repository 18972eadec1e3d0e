"""Measure a trained classifier's `Calibration` on some training shapes and, if there are any, validation shapes.

Nothing is held out for this, and the test split is never read. docs/trust.md has the method and its limits.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pcprep import Output, Shards
from pctrain.calibration import NEAREST_REFERENCES, Calibration, bulk, distance, unit
from pctrain.data.loader import ShardLoader
from pctrain.data.order import Purpose, seed_for
from pctrain.evaluation.seen import trained_on
from pctrain.features import fields_of
from pctrain.network import Network
from pctrain.outputs import train_and_held_out, validation_items
from pctrain.run import Run
from pctrain.tasks.task import require_finite

MOST_SHAPES = 1024
"""The most that are measured of each split. Each is measured as it is stored, and augmented as in training."""
LEAST_OF_A_CLASS = 8
DOUBT = 0.01
"""The share of training shapes that count as wrong, beside Platt's 1 / (n + 2), since new shapes fare worse."""
ENOUGH_VALIDATION = 100
"""So many validation shapes outweigh the training shapes in the temperature, and replace them in the limits."""
DISTANCE_ALARMS, BULK_ALARMS = 0.04, 0.01
"""The shares of ordinary shapes that are to be above each limit."""

_LARGEST_BATCH, _WIDEST_EMBEDDING = 32, 4096
_LEAST_DISTANCE_LIMIT = 1e-3  # Rounding the references to float16 moves a cosine by less.
_LEAST_BULK_LIMIT = 0.5  # However smooth the training shapes are, a surface with a sensor's noise is no volume.
_SHARPEST = 20.0  # The temperature lies between this and its inverse.


@dataclass(frozen=True)
class _Sample:
    """Some items' answers. The first half of the rows is of the items as stored, and the second of them augmented."""

    items: np.ndarray
    labels: Tensor
    logits: Tensor
    embeddings: Tensor | None
    bulks: Tensor | None

    @property
    def shapes(self) -> int:
        return len(self.items) // 2


def calibrate(run: Run, network: Network, output: Output) -> Calibration:
    """Return the calibration of a network on its run's data, on the host. It is the same at every call."""
    shards = output.open(run.training.split)
    trained = _sample(run, network, shards, train_and_held_out(shards, run.training, run.held_out)[0])
    held = _sample(run, network, *validation) if (validation := _unseen_validation(run, output)) else None
    judged = held if held and held.shapes >= ENOUGH_VALIDATION else trained
    calibration = Calibration(torch.tensor(_temperature(trained, held)))
    if judged.bulks is not None:
        calibration.bulk_limit = _limit(judged.bulks, BULK_ALARMS).clamp(min=_LEAST_BULK_LIMIT)
    if trained.embeddings is not None and judged.embeddings is not None:
        references = trained.embeddings.half().float()  # As they are stored.
        cosines = judged.embeddings @ references.T
        if judged is trained:  # A new shape has neither itself nor its copies and frames among the references.
            groups = torch.from_numpy(_groups_of(output, shards, trained.items))
            cosines[groups[:, None] == groups] = -math.inf
        if cosines.isfinite().sum(1).min() >= NEAREST_REFERENCES:
            calibration.references = references
            calibration.distance_limit = _limit(distance(cosines), DISTANCE_ALARMS).clamp(min=_LEAST_DISTANCE_LIMIT)
    return calibration


def _unseen_validation(run: Run, output: Output) -> tuple[Shards, np.ndarray] | None:
    """Return `validation_items`, less those that an earlier run was trained on, which would pass for new shapes."""
    if not (validation := validation_items(run, output)) or not run.start:
        return validation
    shards, items = validation
    unseen = items[~trained_on(run, shards, before=True).items[items]]
    return (shards, unseen) if len(unseen) else None


def _sample(run: Run, network: Network, shards: Shards, items: np.ndarray) -> _Sample:
    """Return the answers for at most `MOST_SHAPES` of these items."""
    seed = seed_for(run.training.seed, Purpose.CALIBRATION)
    subset = np.sort(items[_drawn(shards.labels[items], np.random.default_rng(seed))])
    indices, logits, embeddings, bulks = [], [], [], []
    for augmentation in None, run.training:
        loader = ShardLoader(
            shards,
            batch_size=min(run.training.batch_size, _LARGEST_BATCH),
            seed=seed,
            shuffle=True,  # Which draws among stored rotations.
            augmentation=augmentation,
            npoint=run.training.npoint,
            fields=fields_of(run.features),
            sparse=True,
            subset=subset,
            device=network.machine.device,
            memory_budget=run.execution.memory_budget,
            window=1,  # Streamed, so that no second copy of the data is held.
        )
        for batch in loader.batches():
            answers, vectors = network.logits_and_embeddings(batch)
            indices.append(batch["index"])
            logits.append(answers)
            embeddings += [unit(vectors)] if vectors is not None and vectors.shape[1] <= _WIDEST_EMBEDDING else []
            bulks += [bulk(batch["points"], batch.get("count"))] if "points" in batch else []
    order = torch.cat(indices).cpu().numpy()
    measures = (torch.cat(parts).cpu() if len(parts) == len(logits) else None for parts in (embeddings, bulks))
    return _Sample(order, torch.from_numpy(shards.labels[order]), require_finite(torch.cat(logits).cpu()), *measures)


def _drawn(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return at most `MOST_SHAPES` indices at random, of which the first few go to each class in turn."""
    shuffled = random.permutation(len(labels))
    by_class = np.argsort(ordered := labels[shuffled], kind="stable")
    turn = np.empty_like(by_class)
    turn[by_class] = np.arange(len(labels)) - np.searchsorted(ordered[by_class], ordered[by_class])
    return shuffled[np.argsort(turn.clip(max=LEAST_OF_A_CLASS), kind="stable")[:MOST_SHAPES]]


def _temperature(trained: _Sample, held: _Sample | None) -> float:
    """Return the temperature with the least cross-entropy, by bisection on its slope, which rises with 1 / T.

    Training shapes are nearly all right, so against their own labels the temperature would fall to zero.
    """
    parts = [(trained, DOUBT + 1 / (trained.shapes + 2), ENOUGH_VALIDATION)]
    parts += [(held, 0.0, held.shapes)] if held else []
    weighted = [(sample.logits, _targets(sample, doubt), weight) for sample, doubt, weight in parts]
    low, high = 1 / _SHARPEST, _SHARPEST
    while high / low > 1.001:
        middle = math.sqrt(low * high)
        slope = sum(
            weight * (((logits / middle).softmax(1) - targets) * logits).sum(1).mean()
            for logits, targets, weight in weighted
        )
        low, high = (middle, high) if slope > 0 else (low, middle)
    return math.sqrt(low * high)


def _targets(sample: _Sample, doubt: float) -> Tensor:
    """Return (n, classes): each label less `doubt`, which the other classes share."""
    classes = sample.logits.shape[1]
    return torch.where(functional.one_hot(sample.labels, classes).bool(), 1 - doubt, doubt / max(classes - 1, 1))


def _limit(measures: Tensor, alarms: float) -> Tensor:
    """Return the value that a new shape exceeds with a chance of `alarms` at most, both as stored and augmented.

    That is the conformal quantile, or the largest value where there are too few for it.
    """
    views = measures.view(2, -1)
    rank = min(math.ceil((views.shape[1] + 1) * (1 - alarms)), views.shape[1])
    return views.kthvalue(rank).values.max()


def _groups_of(output: Output, shards: Shards, items: np.ndarray) -> np.ndarray:
    """Return a number for each item, which is the same for those of one shape, its copies and its frames."""
    leader = {name: group[0] for group in output.groups(shards.split) for name in group}
    owners = shards.owners
    return np.unique_inverse([leader.get(owners[item], owners[item]) for item in items]).inverse_indices
