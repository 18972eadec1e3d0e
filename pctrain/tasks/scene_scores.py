"""A run's scores on scenes, from one confusion matrix over all their labelled points."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import pcprep
from pcprep import InputError, MissingSourceError, Output, Shards
from pcprep.toolkit import printable
from pctrain.data.crops import stored_blocks
from pctrain.network import Network
from pctrain.ranks import ALONE, Ranks
from pctrain.report.display import Table, summary_lines
from pctrain.run import PathLike, Run
from pctrain.settings import Testing, defaults_of
from pctrain.tasks.class_scores import plot_confusion
from pctrain.tasks.scene_labels import Labeller, stored_features

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, repr=False)
class SceneScores:
    """`confusion` has how many points of each true class (row) were given each class (column).

    Attributes:
        samples: The number of scenes.
        is_whole: Whether every point of their files is scored, and not only those that `blocks` has kept.
        left_out: How many of the split's other scenes the run was trained on. None where that cannot be told.
    """

    classes: list[str]
    confusion: np.ndarray
    samples: int
    is_whole: bool
    left_out: int | None = 0
    voted = None

    def __repr__(self) -> str:
        return f"<SceneScores: {'; '.join(summary_lines('scene', self))}>"

    def _repr_html_(self) -> str:
        return self._class_table().html(caption="; ".join(self._summary()))

    @property
    def per_class(self) -> dict[str, float]:
        """The IoU of each class that is in the truth or in the answer."""
        shared = self.confusion.diagonal()
        either = self.confusion.sum(0) + self.confusion.sum(1) - shared
        return {self.classes[label]: float(shared[label] / either[label]) for label in np.flatnonzero(either)}

    @property
    def miou(self) -> float:
        return float(np.mean(list(self.per_class.values())))

    @property
    def accuracy(self) -> float:
        return float(self.confusion.trace() / self.confusion.sum())

    @property
    def absent(self) -> list[str]:
        """The classes that are in neither truth nor answer, and so are left out of the mean."""
        return [name for name in self.classes if name not in self.per_class]

    def as_json(self) -> dict[str, Any]:
        figures = {"miou": self.miou, "accuracy": self.accuracy, "per_class": self.per_class, "absent": self.absent}
        extent = {"samples": self.samples, "points": int(self.confusion.sum()), "whole_clouds": self.is_whole}
        details = {"left_out": self.left_out, "classes": self.classes, "confusion": self.confusion.tolist()}
        return figures | extent | details

    def text(self, confusion: bool = False) -> str:
        """Return what `pctrain eval` prints."""
        rows = [(f"{number} {self.classes[number]}", *row) for number, row in enumerate(self.confusion)]
        tables = [self._class_table(), *[Table(("true / predicted", *range(len(rows))), rows)] * confusion]
        return "\n\n".join([*map(str, tables), "\n".join(self._summary())])

    def plot(self, path: PathLike | None = None) -> Any:
        """Draw the confusion matrix, save it if there is a `path`, and return the matplotlib figure."""
        title = f"mIoU {self.miou:.1%}, accuracy {self.accuracy:.1%}, on {self.confusion.sum():,} points"
        return plot_confusion(self.confusion, self.classes, title, path)

    def _class_table(self) -> Table:
        counts = dict(zip(self.classes, self.confusion.sum(1), strict=True))
        rows = [(name, f"{counts[name]:,}", f"{share:.1%}") for name, share in self.per_class.items()]
        return Table(("class", "points", "IoU"), rows)

    def _summary(self) -> list[str]:
        note = printable(f"left out of the mean, since in neither truth nor answer: {', '.join(self.absent)}")
        return [note] * bool(self.absent) + summary_lines("scene", self)


class SceneTester:
    """Scores a run's networks on the scenes of the blocks `subset`, or of all. With several ranks, each takes some.

    Classes are matched by name. One that the run does not know has an IoU of 0.
    """

    def __init__(
        self,
        run: Run,
        shards: Shards,
        testing: Testing,
        device: object,
        subset: np.ndarray | None = None,
        ranks: Ranks = ALONE,
    ) -> None:
        for name, default in defaults_of(Testing).items():
            if name not in ("split", "batch_size", "memory_budget") and getattr(testing, name) != default:
                raise InputError(f"--{name} is for shapes. A scene is scored as `predict` labels it, so leave that out")
        if is_unlabelled(shards):
            raise _nothing_to_score(shards)
        self.run, self.shards, self.ranks = run, shards, ranks
        self.indices = np.arange(len(shards))[slice(None) if subset is None else subset]
        self.ids = list(dict.fromkeys(shards.owners[index] for index in self.indices))

    def score(self, network: Network, *, quick: bool = False, quiet: bool = False) -> SceneScores:
        """Return the scores on every point of the files or, if `quick` or those are gone, on the stored points."""
        run, shards, ranks, labeller = self.run, self.shards, self.ranks, Labeller(self.run, network)
        scenes = None if quick else self._source_scenes()
        known, true = [run.data.schema["segment"].classes[one] for one in run.known_parts], shards.schema["segment"]
        counts = np.zeros((len(true.classes), len(known)), np.int64)
        is_whole = all(ranks.all_gather(scenes is not None))
        for truth, labels in _of_files(scenes, labeller) if scenes and is_whole else self._of_blocks(labeller):
            pairs = (truth * len(known) + labels)[(truth >= 0) & (labels >= 0)]
            counts += np.bincount(pairs, minlength=counts.size).reshape(counts.shape)
        if not (counts := np.sum(ranks.all_gather(counts), 0)).any():
            raise _nothing_to_score(shards)
        present = np.flatnonzero(counts.any(1))
        classes = list(dict.fromkeys([*known, *(true.classes[label] for label in present)]))
        confusion = np.zeros((len(classes), len(classes)), np.int64)
        confusion[[classes.index(true.classes[label]) for label in present], : len(known)] = counts[present]
        return SceneScores(classes, confusion, len(self.ids), is_whole)

    def _source_scenes(self) -> Iterator["pcprep.Scene"] | None:
        shards, ids = self.shards, self.ids[self.ranks.rank :: self.ranks.count]
        try:
            output = Output(shards.path, shards.manifest)
            return pcprep.open_scenes(output, shards.split, stored_features(self.run), ids=ids)
        except MissingSourceError as error:
            log.warning("only the stored points are scored: %s", printable(str(error)))
            return None

    def _of_blocks(self, labeller: Labeller) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the truth and the labels of each stored block's own points."""
        names = [name for name in (*stored_features(self.run), "segment") if name in self.shards.schema]
        indices = np.array_split(self.indices, self.ranks.count)[self.ranks.rank]
        for block, own in stored_blocks(self.shards, indices, names):
            yield block["segment"][own], labeller.probabilities(block, own)[own].argmax(1)


def is_unlabelled(shards: Shards) -> bool:
    """Whether a split holds scenes, and none of them has a labelled point."""
    return "scenes" in (notes := shards.notes) and notes.get("unlabelled") == notes["scenes"]


def _nothing_to_score(shards: Shards) -> InputError:
    return InputError(f"the {shards.split} scenes of {shards.path} have no labelled point to score")


def _of_files(scenes: Iterator["pcprep.Scene"], labeller: Labeller) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the truth and the labels of the raw points, a part of a scene at a time."""
    for scene in scenes:
        labeller.label(scene)
        yield from ((part.truth, part.labels) for part in scene.results() if part.truth is not None)
