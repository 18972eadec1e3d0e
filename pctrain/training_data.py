"""The loader that a run trains on, and what must be checked and measured of its shapes first."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from pcprep import InputError, Output
from pcprep.toolkit import counted
from pctrain.data.crops import CropLoader, Loader
from pctrain.data.loader import ShardLoader
from pctrain.data.order import batch_slices
from pctrain.data.settings import DEFAULT_BUDGET, bytes_in
from pctrain.features import Encoder, fields_of
from pctrain.outputs import refuse_floors, train_and_held_out
from pctrain.ranks import Ranks
from pctrain.run import Data, Feature, Run
from pctrain.settings import Training, refuse_rotated_voxels
from pctrain.tasks import TASKS
from pctrain.tasks.scene_scores import is_unlabelled
from pctrain.train import SMALLEST_BATCH


@dataclass(frozen=True)
class Loaders:
    """Makes this rank's training loader."""

    device: torch.device
    ranks: Ranks

    def first(
        self,
        output: Output,
        training: Training,
        held_out: list[str] | None,
        fields: list[str],
        budget: str | int | None,
    ) -> tuple[Loader, Data]:
        """Return the loader of a new run, and what the run must record of its data."""
        ranks, lineage = self.ranks, output.lineage
        if len(set(ranks.all_gather(output.digest))) > 1:
            raise InputError(f"{output.path} holds other data on another rank's machine. Give all the same shards")
        least = min(ranks.all_gather(bytes_in(budget) or DEFAULT_BUDGET))  # So that all choose one order.
        loader = self._loader(output, training, held_out, fields, ranks.count, memory_budget=least)
        made = loader.shards.address, output.digest, output.schema, lineage.recipe, lineage.versions
        return loader, Data(*made, loader.order, loader.window, ranks.count)

    def resumed(self, output: Output, run: Run, budget: str | int | None) -> Loader:
        """Return a loader with the batches that the run would have had, whatever the budget is now."""
        data = run.data
        if data.order == "streamed" and self.ranks.count != data.ranks:
            raise InputError(
                f"{run.folder} streams its data, so its batches depend on the number of ranks. "
                f"Go on with {counted(data.ranks, 'rank')}, not {self.ranks.count}"
            )
        window = None if data.order == "global" and budget else data.window  # None asks whether the data still fits.
        loader = self._loader(
            output,
            run.training,
            run.held_out,
            TASKS[run.task].fields(run.features),
            data.ranks,
            memory_budget=budget,
            window=window,
        )
        if loader.order != data.order:
            raise InputError(
                f"{run.folder} began with its data in memory, and streaming would change its batches. "
                f"Raise --memory-budget from {budget}"
            )
        return loader

    def _loader(
        self,
        output: Output,
        training: Training,
        held_out: list[str] | None,
        fields: list[str],
        first_ranks: int,
        **memory: Any,
    ) -> Loader:
        """Return a training loader. The number of ranks at the run's start decides how an epoch is cut."""
        shards, smallest = output.open(training.split), SMALLEST_BATCH * first_ranks
        kept, _ = train_and_held_out(shards, training, held_out)
        if output.lineage.cell:
            _require_two_crops(training.batch_size, self.ranks.count)
            return CropLoader(shards, training, fields, kept, self.device, self.ranks.rank, self.ranks.count, **memory)
        _require_enough(len(kept), training.batch_size, smallest, self.ranks.count)
        return ShardLoader(
            shards,
            shards.split,
            training.batch_size,
            training.seed,
            augmentation=training,
            npoint=training.npoint,
            fields=fields,
            sparse=True,
            subset=kept,
            smallest_batch=smallest,
            device=self.device,
            rank=self.ranks.rank,
            ranks=self.ranks.count,
            **memory,
        )


def checked_against(output: Output, training: Training, held_out: list[str] | None) -> Training:
    """Check the settings against the data, and return them with no validation if the data has none to offer."""
    if output.schema.grid:
        refuse_rotated_voxels(training.rotate)
    if training.scan:
        refuse_floors(output, "a run of --scan removes those of the shapes that it predicts")
    has_val = "val" in output.splits and not is_unlabelled(output.open("val"))
    if training.val_fraction is None and (training.train_on_val or not has_val):
        training = replace(training, val_fraction=0.0)
    kept, held = train_and_held_out(output.open(training.split), training, held_out)
    if len(kept) < 2 and not output.lineage.cell:
        raise InputError(f"{output.path} has only one shape to train on, and batch norm needs two")
    if training.val_fraction and len(held) == 0:
        cause = f"a val_fraction of {training.val_fraction} holds out no shape of {output.path}. Raise it"
        grouped = ". If each class is one group or one object's frames, import the data with another --group-by"
        raise InputError(cause + grouped * (held_out is not None))
    return training


def measured(features: list[Feature], loader: Loader, data: Data) -> list[Feature]:
    """Return the features with their statistics over the items that `loader` trains on, before augmentation."""
    if isinstance(loader, CropLoader):
        return Encoder(features, None, loader.device).measured(loader.plain_batches())
    if all(one.is_vector for one in features):
        return features
    plain = ShardLoader(
        loader.shards,
        shuffle=False,
        npoint=loader.schema.npoint,
        fields=fields_of(features),
        sparse=True,
        subset=loader.indices,
        memory_budget=loader.memory_budget,
        window=1,  # Streamed, so that no second copy of the data is held.
    )
    return Encoder(features, data.voxel_size, plain.device).measured(plain.batches())


def _require_two_crops(batch_size: int, ranks: int) -> None:
    if batch_size < 2 * ranks:
        raise InputError(
            f"batch norm needs 2 crops on each of {ranks} ranks, and --batch-size {batch_size} is shared among them. "
            f"Use fewer ranks, or start a run with --batch-size {2 * ranks} or more"
        )


def _require_enough(shapes: int, batch_size: int, smallest: int, ranks: int) -> None:
    """Raise if some batch would give a rank too few shapes for batch norm."""
    least = min(part.stop - part.start for part in batch_slices(shapes, batch_size, smallest))
    if ranks == 1 or min(least, batch_size) >= SMALLEST_BATCH * ranks:
        return
    cause = f"batch norm needs {SMALLEST_BATCH} shapes on each of {ranks} ranks"
    if batch_size < SMALLEST_BATCH * ranks:
        raise InputError(
            f"{cause}, and --batch-size {batch_size} is shared among them. "
            f"Use fewer ranks, or start a run with --batch-size {SMALLEST_BATCH * ranks} or more"
        )
    most = counted(max(1, least // SMALLEST_BATCH), "rank")
    raise InputError(f"{cause}, and an epoch's last batch has {least}. Use at most {most}")
