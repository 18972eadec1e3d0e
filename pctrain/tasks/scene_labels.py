"""A network's answers for whole scenes. `predict`, `eval` and validation all get theirs here."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

import pcprep
from pcprep import InputError
from pcprep.toolkit import counted, printable
from pctrain.data.crops import HEIGHT, Arrays, batch_of, crop_of, nearest_from_above, prepared
from pctrain.network import CATEGORY, Network
from pctrain.run import Run
from pctrain.tasks.task import require_finite

log = logging.getLogger(__name__)

_BLOCK_POINTS, _MOST_THREADS = 1 << 17, 4  # Each thread holds a block's activations: about 250 MB for `dela`.
_COVERED = 0.5  # The weight that a point must get from one crop: it then lies within 71% of the radius.
_SPARSEST = 0.2  # Of the training scenes' crowding. Under it, a scene is unlike any crop.


@dataclass(frozen=True, eq=False, repr=False)
class LabelledScene:
    """The class of each point of one scene. NumPy takes it for its `labels`.

    Attributes:
        file: None for a scene in memory.
        names: The name of each class, by its number in the training files.
        counts: The points of each class that has any, the most first.
        labels: (N,) int32, that number for each point in the file's order. A hole or a withheld point has -1.
        confidence: (N,) float32, the probability of that class. Both are None if they went into `out`.
        out: The labelled copy of the file, if one was written.
    """

    file: str | None
    names: dict[int, str]
    counts: dict[str, int]
    labels: np.ndarray | None = None
    confidence: np.ndarray | None = None
    out: Path | None = None

    def __repr__(self) -> str:
        return f"<LabelledScene {self.text()}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.labels is None:
            raise InputError(f"the labels are in {self.out}. To have them in memory, predict without --out")
        return np.array(self.labels, dtype, copy=copy)

    def text(self) -> str:
        total = sum(self.counts.values())
        shares = ", ".join(f"{name} {count / total:.1%}" for name, count in self.counts.items())
        line = f"{counted(total, 'point')} ({shares})" + f" -> {self.out}" * bool(self.out)
        return printable(f"{self.file}: {line}" if self.file else line)

    def as_json(self) -> dict[str, object]:
        return {"file": self.file, "classes": self.counts, "out": self.out and str(self.out)}


@dataclass(frozen=True)
class Labeller:
    """Gives blocks to a run's network. A label is a place among its logits."""

    run: Run
    network: Network

    def label(self, scene: "pcprep.Scene") -> None:
        """Label every block of a scene, one on each thread, and warn if the scene is unlike those of training."""
        name, crowding = printable(scene.id or "the scene"), list[tuple[float, int]]()
        if absent := [one for one in stored_features(self.run) if one not in scene.attributes]:
            log.info("%s has no %s, and is labelled without", name, " and no ".join(absent))

        def probabilities(block: "pcprep.Block") -> np.ndarray:
            arrays = prepared(block.points, block.attributes, scene.cell)
            crowding.append((_crowding(arrays[HEIGHT].mean(0)), len(block.points)))
            return self.probabilities(arrays, block.own)

        with _one_thread_each() as threads:
            scene.classify(probabilities, _BLOCK_POINTS, jobs=min(threads, _MOST_THREADS))
        [trained] = (_crowding(one.mean) for one in self.run.features if one.name == HEIGHT)
        values, sizes = zip(*crowding, strict=True)
        if np.average(values, weights=sizes) < _SPARSEST * trained:
            advice = "If it is in other units, convert it. If not, train on scenes like it"
            log.warning("%s is far sparser than the training scenes. %s", name, advice)

    def probabilities(self, block: Arrays, own: np.ndarray) -> np.ndarray:
        """Return (N, classes) for a prepared block. Those of points that are not its `own` may mean nothing."""
        size, names = len(own), [one.name for one in self.run.features]
        block = {name: block[name] for name in ("points", *names) if name in block}
        for one in self.run.features:
            if one.name not in block or block[one.name].size != size * one.width:
                block[one.name] = np.full((size, one.width), np.nan, np.float32)
        return self._answer(block) if getattr(self.network.model, "is_local", False) else self._by_crops(block, own)

    def _by_crops(self, block: Arrays, own: np.ndarray) -> np.ndarray:
        """Return the mean over crops like those of training, each weighted less towards its rim, so no seam shows."""
        points, sums = block["points"], np.zeros((len(own), len(self.run.known_parts)), np.float32)
        is_covered = ~own
        while not is_covered[first := is_covered.argmin()]:
            rows = nearest_from_above(points, points[first], self.run.training.npoint or len(own))
            if first not in rows:  # More points than a crop's lie on one plumb line.
                rows[-1] = first
            crop = crop_of(block, rows, points[first])
            squares = np.square(crop["points"][:, :2]).sum(1)
            weights = 1 - squares / (1.001 * squares.max() + 1e-30) * (len(rows) < len(own))
            sums[rows] += weights[:, None] * self._answer(crop)
            is_covered[rows[weights >= _COVERED]] = True
        return sums / sums.sum(1, keepdims=True).clip(min=1e-30)

    def _answer(self, cloud: Arrays) -> np.ndarray:
        device = self.network.machine.device
        [logits] = self.network.logits(batch_of([cloud], device) | {CATEGORY: torch.ones(1, 1, device=device)})
        return require_finite(logits.T.contiguous().softmax(0)).cpu().numpy().T  # Torch is slow along a short axis.


def stored_features(run: Run) -> list[str]:
    """Return the names of the features that come from a scene's file."""
    return [one.name for one in run.features if one.name != HEIGHT]


def _crowding(heights: Any) -> float:
    """Return the typical number of other points in a point's column, from the means of `local_heights`."""
    from pctrain.data.heights import COUNT_CHANNEL, FINEST

    return float(np.exp(heights[COUNT_CHANNEL]) - FINEST - 1)


@contextmanager
def _one_thread_each() -> Iterator[int]:
    """Yield the number of torch's threads, and meanwhile keep each operation on the thread that calls it."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield threads
    finally:
        torch.set_num_threads(threads)
