"""How a loader's memory is spent: on all of its shapes at once, or on two windows of shards."""

import logging
import os

import numpy as np
import proclimits

from pctrain.data.supply import Supply

log = logging.getLogger(__name__)

LARGEST_WINDOW = 256
"""Shards. A larger window mixes no better, since every shard mixes the classes, and an epoch waits for its first."""
UNKNOWN_MEMORY = 8 << 30


def default_budget(ranks: int) -> int:
    """A quarter of the memory, shared by this machine's ranks. A run has up to three loaders, and its model."""
    limit = proclimits.get_memory_budget()  # A container's, or a Slurm job's.
    memory = limit.limit if limit else proclimits.get_machine_memory_bytes() or UNKNOWN_MEMORY
    return memory // 4 // int(os.environ.get("LOCAL_WORLD_SIZE", ranks))


def window_for(budget: int, supply: Supply, indices: np.ndarray, batch: int) -> int:
    """The shards in a window, or 0 if these shapes fit as a whole.

    Each of the two windows gets a third of the budget. The rest is for the shards on their way, and the batch.
    """
    if supply.table_bytes(indices) + supply.read_bytes <= budget:
        return 0
    batch_bytes = supply.shard_bytes * batch // max(supply.shards.shard_sizes)
    if budget < (least := 3 * max(supply.shard_bytes, supply.read_bytes + 2 * batch_bytes)):
        log.warning("The memory budget is too small for one shard and one batch, which take about %.1f MB", least / 1e6)
    return int(np.clip(budget // 3 // supply.shard_bytes, 1, LARGEST_WINDOW))


def reading_room(budget: int, supply: Supply, indices: np.ndarray, window: int) -> int:
    """The bytes for shards on their way."""
    return budget // 4 if window else budget - supply.table_bytes(indices)
