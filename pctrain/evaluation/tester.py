"""Score a model on a split: every shape once, none that it was trained on, and alike at any batch size."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pcprep import InputError, Shards
from pcprep.toolkit import Location
from pctrain.data.augment import BatchRng, augment, random_rotations, rotate
from pctrain.data.loader import ShardLoader
from pctrain.data.order import Purpose, seed_for
from pctrain.data.tables import Batch
from pctrain.evaluation.corruption import Corrupter
from pctrain.evaluation.seen import trained_on
from pctrain.features import fields_of
from pctrain.network import Network
from pctrain.outputs import compatible_output, own_output
from pctrain.ranks import ALONE, Ranks
from pctrain.run import Run
from pctrain.settings import Testing, refuse_rotated_voxels
from pctrain.tasks import TASKS
from pctrain.tasks.scene_scores import SceneTester

log = logging.getLogger(__name__)


class Tester:
    """Scores a run's networks on the items `subset` of `shards`, or on all. With several ranks, each takes some."""

    def __init__(
        self,
        run: Run,
        shards: Shards,
        testing: Testing,
        device: torch.device,
        subset: np.ndarray | None = None,
        ranks: Ranks = ALONE,
    ) -> None:
        self.run, self.testing, self.ranks, self.task = run, testing, ranks, TASKS[run.task].of(run, device)
        self.loader = ShardLoader(
            shards,
            shards.split,
            testing.batch_size,
            shuffle=False,
            npoint=testing.npoint or run.training.npoint,
            fields=[*fields_of(run.features), *self.task.point_targets],
            sparse=True,
            subset=subset,
            device=device,
            memory_budget=testing.memory_budget,
            rank=ranks.rank,
            ranks=ranks.count,
        )
        self.shards, self.indices = shards, self.loader.indices

    def score(self, network: Network, *, quick: bool = False, quiet: bool = False) -> Any:
        """Return the task's scores. `quick` ones are for validation: see `Task.meter`."""
        loader, ranks = self.loader, self.ranks
        meter = self.task.meter(loader, self.testing.votes, quick=quick)
        total = len(loader.indices) * loader.views // ranks.count
        with ranks.progress_bar(loader.shards.split, total, quiet=quiet) as bar:
            for stored, turned in self._batches():
                meter.add(network, stored, self._votes(turned))
                bar.update(len(stored["index"]))
        return meter.scores(ranks)

    def _batches(self) -> Iterator[tuple[Batch, Batch]]:
        """Yield every stored rotation of every item: as it is, and turned if `testing` asks for that."""
        loader, testing = self.loader, self.testing
        # Drawn for the whole split at once and on the host, so that a shape's rotation is the same everywhere.
        rng = BatchRng(seed_for(testing.seed, Purpose.ROTATIONS), len(loader.shards), torch.device("cpu"))
        rotations = None if testing.rotate == "none" else random_rotations(testing.rotate, rng).to(loader.device)
        for view in range(loader.views):
            for batch in loader.batches(view=view):
                yield batch, batch if rotations is None else rotate(batch, loader.schema, rotations[batch["index"]])

    def _votes(self, batch: Batch) -> Iterator[Batch]:
        """Yield the batch, and then views of it that are augmented as in training, less the noise."""
        yield batch
        settings = replace(self.run.training, jitter=0.0, point_dropout=0.0)
        if self.task.point_targets:  # A point's votes are added up by its place.
            settings = replace(settings, shuffle_points=False)
        for vote in range(1, self.testing.votes):
            rng = BatchRng(seed_for(self.testing.seed, Purpose.VIEWS, vote), 1, self.loader.device)
            yield augment(batch, self.loader.schema, settings, rng)


def tester_for(run: Run) -> type[Tester | SceneTester]:
    return SceneTester if run.task == "scene" else Tester


def score_unseen(run: Run, network: Network, place: Location | None, testing: Testing, ranks: Ranks) -> Any:
    """Return the scores on a split of the run's own data, or of that at `place`, less shapes that it was trained on."""
    if run.takes != "points":
        refuse_rotated_voxels(testing.rotate)
    output = own_output(run) if place is None else compatible_output(run, place)
    if testing.split == "test" and "test" not in output.splits and "val" in output.splits:
        raise InputError(f"{output.path} has no test split. To score its val split, add --split val")
    shards = output.open(testing.split)
    if "+" in testing.split:
        raise InputError(f"--split takes one split, not {testing.split!r}")
    seen = trained_on(run, shards)
    if seen.items.all():
        raise InputError(f"{run.folder} was trained on every shape of the {testing.split} split of {shards.path}")
    if seen.shapes is None:
        log.warning("this run has no record of all its shapes: it may have been trained on these")
    tester = tester_for(run)(run, shards, testing, network.machine.device, ~seen.items, ranks)
    corrupter = Corrupter(run, shards, ~seen.items, testing, ranks) if testing.corrupt else None
    scores = replace(tester.score(network), left_out=seen.shapes)
    return replace(scores, corrupted=corrupter.accuracies(network)) if corrupter else scores
