"""A run's training loader, and the rules by which a resumed run gets the batches that it would have had."""

import re
from pathlib import Path

from pcprep.errors import InputError
from pcprep.progress import counted
from pcprep.store.reader import Shards
from pctrain.data.loader import ShardLoader
from pctrain.data.order import batch_slices, hold_out
from pctrain.data.settings import DEFAULT_BUDGET, bytes_in
from pctrain.hardware import Machine
from pctrain.ranks import Ranks
from pctrain.run import Data, Run
from pctrain.settings import Training

SMALLEST_BATCH = 8
"""Batch norm's statistics of fewer shapes are mostly noise, and of one shape undefined. Each rank has its own."""


def first_loader(
    data: Shards, settings: Training, budget: str | int | None, machine: Machine, ranks: Ranks
) -> tuple[ShardLoader, Data]:
    """The loader of a new run, and what the run must record of it."""
    if len(set(ranks.gather(data.digest))) > 1:
        raise InputError(f"{data.path} holds other data on another rank's machine. Give all the same shards")
    least = min(ranks.gather(bytes_in(budget) or DEFAULT_BUDGET))  # So that all choose one order.
    loader = _loader(data, settings, machine, ranks, ranks.count, least, None)
    address, made = _absolute(data.address), data.manifest
    return loader, Data(address, data.digest, made.recipe, loader.order, loader.window, ranks.count, made.versions)


def resumed_loader(data: Shards, run: Run, machine: Machine, ranks: Ranks) -> ShardLoader:
    """A run keeps its order and its window, whatever memory this machine has."""
    record, budget = run.data, bytes_in(run.execution.memory_budget)
    if record.order == "streamed" and ranks.count != record.ranks:
        raise InputError(
            f"{run.folder} streams its data, so its batches depend on the number of ranks. "
            f"Go on with {counted(record.ranks, 'rank')}, not {ranks.count}"
        )
    window = None if record.order == "global" and budget else record.window  # None asks whether the data still fits.
    loader = _loader(data, run.training, machine, ranks, record.ranks, budget, window)
    if loader.order != record.order:
        raise InputError(
            f"{run.folder} began with its data in memory, and streaming would change its batches. "
            f"Raise --memory-budget from {run.execution.memory_budget}"
        )
    return loader


def _absolute(address: str) -> str:
    """With the local path that ends `file://cache` or `zip://cache::cache.zip` made absolute."""
    local = r"(^file://|::(?:file://)?)(?![\w+.-]+(?:://|::))(.+)"
    return re.sub(local, lambda found: found[1] + str(Path(found[2]).expanduser().absolute()), address)


def _loader(
    data: Shards, settings: Training, machine: Machine, ranks: Ranks, began: int, budget: int | None, window: int | None
) -> ShardLoader:
    """`began` is the number of ranks at the run's start. It decides how an epoch is cut, whatever there are now."""
    kept, _ = hold_out(data.labels, settings.val_fraction or 0, settings.seed)
    smallest = SMALLEST_BATCH * began
    _require_enough(len(kept), settings.batch_size, smallest, ranks.count)
    return ShardLoader(
        data,
        "train",
        settings.batch_size,
        settings.seed,
        augmentation=settings,
        npoint=settings.npoint,
        normals=settings.normals,
        sparse=True,
        subset=kept,
        smallest_batch=smallest,
        device=machine.device,
        memory_budget=budget,
        window=window,
        rank=ranks.rank,
        ranks=ranks.count,
    )


def _require_enough(shapes: int, batch_size: int, smallest: int, ranks: int) -> None:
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
