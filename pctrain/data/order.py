"""Which shapes each step gets. All of it is a pure function of the seed, the epoch and the step."""

from enum import IntEnum
from itertools import pairwise

import numpy as np


class Purpose(IntEnum):
    """Keeps the random streams of one run apart."""

    WEIGHTS = 0
    ORDER = 1
    AUGMENTATION = 2
    DROPOUT = 3
    VALIDATION = 4
    VIEWS = 5
    ROTATIONS = 6


def seed_for(seed: int, purpose: Purpose, epoch: int = 0, step: int = 0) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=(purpose, epoch, step)).generate_state(1, np.uint64)[0])


def batch_slices(count: int, batch_size: int, smallest: int = 1) -> list[slice]:
    """Cut an epoch into batches. A last one of fewer than `smallest` shapes joins the one before it."""
    starts = list(range(0, count, batch_size))
    if len(starts) > 1 and count - starts[-1] < min(smallest, batch_size):
        starts.pop()
    return [slice(start, stop) for start, stop in pairwise([*starts, count])]


def hold_out(labels: np.ndarray, fraction: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted indices that are kept and that are held out. Every class keeps at least one shape."""
    random = np.random.default_rng(seed_for(seed, Purpose.VALIDATION))
    held = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        members = random.permutation(np.flatnonzero(labels == label))
        held[members[: min(round(fraction * len(members)), len(members) - 1)]] = True
    return np.flatnonzero(~held), np.flatnonzero(held)
