"""How a loader's memory is spent: on all of its shapes at once, or on two windows of shards."""

import logging

import numpy as np

from pctrain.data.supply import Supply

log = logging.getLogger(__name__)

LARGEST_WINDOW = 256
"""Shards. A larger window mixes no better, since every shard mixes the classes, and an epoch waits for its first."""
LISTS_BYTES = 384
"""What a shape takes in the manifest and in an epoch's order."""


def window_for(budget: int, supply: Supply, indices: np.ndarray, batch: int) -> int:
    """The shards in a window, or 0 if these shapes fit as a whole.

    Two windows share what is left by the shards on their way, the caller's batch and the next, and the lists.
    """
    if supply.table_bytes(indices) + supply.read_bytes <= budget:
        return 0
    lists = min(LISTS_BYTES * len(supply.homes), budget // 3)  # Past that, they would cost tiny shapes their mixing.
    others = _streaming_room(budget, supply) + 2 * supply.batch_bytes(batch) + lists
    held = max(supply.shard_bytes, supply.shard_bytes * batch // max(supply.shards.shard_sizes))
    if budget < others + 2 * held:
        log.warning("The memory budget is too small. Taking the least that works, %.1f MB", (others + 2 * held) / 1e6)
    return int(np.clip((budget - others) // (2 * supply.shard_bytes), 1, LARGEST_WINDOW))


def reading_room(budget: int, supply: Supply, indices: np.ndarray, window: int) -> int:
    """The bytes for shards on their way."""
    return _streaming_room(budget, supply) if window else budget - supply.table_bytes(indices)


def _streaming_room(budget: int, supply: Supply) -> int:
    """The same for a disk as for a store, so that both give one window, and so the same batches."""
    return max(2 * supply.read_bytes, budget // 8)
