"""A classifier's accuracy under each kind of damage that a scan has."""

from dataclasses import fields

import numpy as np
import torch

from pcprep import InputError, Items, Output, Reading, Shape, ShapeError, Shards
from pctrain.data.augment import BatchRng
from pctrain.data.dense import resampled
from pctrain.data.loader import ShardLoader
from pctrain.data.order import Purpose, seed_for
from pctrain.data.scan import Damage, scan, turn
from pctrain.data.tables import Batch
from pctrain.features import fields_of
from pctrain.network import Network
from pctrain.predict import Predictor
from pctrain.ranks import Ranks
from pctrain.run import Run
from pctrain.settings import Testing

_KINDS = [one.name for one in fields(Damage)]
CORRUPTIONS = {kind: Damage(**{kind: 1.0}) for kind in _KINDS} | {"all": Damage(**dict.fromkeys(_KINDS, 1.0))}

_SHAPES_A_SEED = 32  # Fixed, and damaged on the host, so that a shape fares the same at any batch size and device.
_POINTS_FOR_A_SAMPLED_ONE = 2  # With many more, farthest point sampling would even out any density.


class Corrupter:
    """Damages the dense clouds of the items `subset` of `shards`, and answers for them as `predict` does.

    So each goes through the run's whole preparation, with its removal of stray points and of any floor.
    """

    def __init__(self, run: Run, shards: Shards, subset: np.ndarray, testing: Testing, ranks: Ranks) -> None:
        if run.task != "classify":
            raise InputError(f"--corrupt is for classifiers, and {run.folder} labels points")
        output = resampled(Output(shards.path, shards.manifest), ("fps", "voxelize"), "--corrupt")
        dense, tested = output.open(shards.split), set(np.array(shards.ids)[subset])
        self.run, self.seed, self.ranks = run, testing.seed, ranks
        self.labels = np.array([run.classes.index(name) for name in dense.classes])[dense.labels]
        self.loader = ShardLoader(
            dense,
            batch_size=_SHAPES_A_SEED,
            shuffle=False,
            npoint=output.longest or None,
            fields={"scale", *fields_of(run.features)},
            subset=np.array([name in tested for name in dense.ids]),
            memory_budget=testing.memory_budget,
            rank=ranks.rank,
            ranks=ranks.count,
        )
        longest = self.loader.schema.npoint or 0
        self.size = min(longest, _POINTS_FOR_A_SAMPLED_ONE * (run.training.npoint or longest))

    def accuracies(self, network: Network) -> dict[str, float]:
        """Return the accuracy under each of `CORRUPTIONS`. A shape that can no longer be prepared counts as wrong."""
        predictor = Predictor(self.run, Reading(up="z"), network.machine.device)
        right, shapes = torch.zeros(len(CORRUPTIONS), dtype=torch.int64), len(self.loader.indices)
        with self.ranks.progress_bar("corrupt", shapes // self.ranks.count, quiet=False) as bar:
            for batch in self.loader.batches():
                labels = self.labels[batch["index"].numpy()]
                for number, damage in enumerate(CORRUPTIONS.values()):
                    prepared = [_prepared(predictor, shape) for shape in self._damaged(batch, damage)]
                    logits = predictor.apply(network.logits, [items for items in prepared if items])
                    truths = labels[[bool(items) for items in prepared]]
                    right[number] += sum(
                        int(rows.mean(0).argmax()) == one for rows, one in zip(logits, truths, strict=True)
                    )
                bar.update(len(labels))
        return {
            kind: count / shapes for kind, count in zip(CORRUPTIONS, self.ranks.all_reduce(right).tolist(), strict=True)
        }

    def _damaged(self, batch: Batch, damage: Damage) -> list[Shape]:
        """Return each shape of a batch in the source's units. The seed is the same for every kind of damage."""
        schema, seed = self.loader.schema, seed_for(self.seed, Purpose.CORRUPTION, step=int(batch["index"][0]))
        rng = BatchRng(seed, len(batch["index"]), self.loader.device)
        batch = turn(scan(batch, schema, damage, self.size, rng), schema, damage, rng)
        scales = batch["scale"][:, None, None]
        arrays = {
            one.name: batch[one.name] * scales if one.kind == "position" else batch[one.name]
            for one in schema.per("point")
        }
        points = arrays.pop("points").numpy()
        return [
            Shape(cloud, attributes={name: array[row].numpy() for name, array in arrays.items()})
            for row, cloud in enumerate(points)
        ]


def _prepared(predictor: Predictor, shape: Shape) -> Items | None:
    try:
        return predictor.prepare(shape)
    except ShapeError:
        return None
