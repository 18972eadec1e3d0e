"""Which shapes each step gets. All of it is a pure function of the seed, the epoch and the step."""

from collections.abc import Iterator
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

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
    WINDOW = 7
    CORRUPTION = 8
    CALIBRATION = 9


def seed_for(seed: int, purpose: Purpose, epoch: int = 0, step: int = 0) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=(purpose, epoch, step)).generate_state(1, np.uint64)[0])


def distinct(indices: np.ndarray) -> np.ndarray:
    """Return each index once, in ascending order. `np.unique` would import `numpy.ma`, which takes over 1 MB."""
    return np.flatnonzero(np.bincount(indices))


def batch_slices(count: int, batch_size: int, smallest: int = 1) -> list[slice]:
    """Cut an epoch into batches. A last one of fewer than `smallest` shapes joins the one before it."""
    starts = list(range(0, count, batch_size))
    if len(starts) > 1 and count - starts[-1] < min(smallest, batch_size):
        starts.pop()
    return [slice(start, stop) for start, stop in pairwise([*starts, count])]


class Step(NamedTuple):
    """A rank's share in one batch."""

    number: int  # Among all the batches of an epoch.
    size: int  # Of the whole batch.
    part: slice  # The rank's shapes, within the batch,
    span: slice  # and within the epoch's order.


def shared_steps(batches: list[slice], rank: int, ranks: int, *, apart: bool) -> list[Step]:
    """A slice of every batch. With `apart`, a rank's slices follow each other in a stretch of the order of its own."""
    sizes = np.array([batch.stop - batch.start for batch in batches], np.int64)
    lows, highs = sizes * rank // ranks, sizes * (rank + 1) // ranks
    stops = lows.sum() + (highs - lows).cumsum() if apart else sizes.cumsum() - sizes + highs
    rows = np.stack([sizes, lows, highs, stops], 1).tolist()
    return [
        Step(number, size, slice(low, high), slice(stop - high + low, stop))
        for number, (size, low, high, stop) in enumerate(rows)
    ]


def whole_steps(batches: list[slice], rank: int, ranks: int) -> list[Step]:
    """A stretch of whole batches."""
    steps = shared_steps(batches, 0, 1, apart=False)
    return steps[len(steps) * rank // ranks : len(steps) * (rank + 1) // ranks]


def span_of(steps: list[Step]) -> slice:
    return slice(steps[0].span.start, steps[-1].span.stop) if steps else slice(0, 0)


def windows_of(steps: list[Step], shard_index: np.ndarray, window: int) -> list[list[Step]]:
    """Group the steps whose shapes lie in `window` shards, or in more where one step's do.

    `shard_index` is the shard of each shape in the epoch's order.
    """
    visits = np.cumsum(np.diff(shard_index, prepend=-1) != 0, dtype=np.int32)
    windows: list[list[Step]] = []
    for step in steps:
        if not windows or visits[step.span.stop - 1] - visits[windows[-1][0].span.start] >= window:
            windows.append([])
        windows[-1].append(step)
    return windows


def hold_out(labels: np.ndarray, fraction: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted indices that are kept and that are held out. Every class keeps at least one shape."""
    held = np.zeros(len(labels), bool)
    for _, members, quota in _shuffled_classes(labels, fraction, seed):
        held[members[:quota]] = True
    return np.flatnonzero(~held), np.flatnonzero(held)


def hold_out_groups(labels: np.ndarray, groups: list[list[int]], fraction: float, seed: int) -> np.ndarray:
    """Return the sorted indices that are held out, with each of `groups` whole. Every class keeps at least one shape.

    Shapes are tried in the order of `hold_out`, each with its group, which is taken if that brings its classes nearer
    to their quotas. A class whose groups are all too large for that gives its smallest.
    """
    classes, sizes = list(_shuffled_classes(labels, fraction, seed)), np.bincount(labels)
    group_of = {shape: group for group in groups for shape in group}
    held, taken, quotas = np.zeros(len(labels), bool), np.zeros_like(sizes), np.zeros_like(sizes)
    quotas[[label for label, _, _ in classes]] = [quota for _, _, quota in classes]

    def candidates(members: np.ndarray) -> Iterator[tuple[list[int], np.ndarray]]:
        """Yield each group of these shapes that could be taken, with its count of each class."""
        for group in {one[0]: one for one in (group_of.get(shape, [shape]) for shape in members.tolist())}.values():
            counts = np.bincount(labels[group], minlength=len(sizes))
            if not held[group[0]] and (taken + counts < sizes)[counts > 0].all():
                yield group, counts

    for label, members, quota in classes:
        for group, counts in candidates(members):
            if taken[label] >= quota:
                break
            if abs(taken + counts - quotas).sum() < abs(taken - quotas).sum():
                held[group], taken = True, taken + counts
    for label, members, quota in classes:
        if quota and not taken[label] and (left := min(candidates(members), key=lambda one: len(one[0]), default=None)):
            held[left[0]], taken = True, taken + left[1]
    return np.flatnonzero(held)


def _shuffled_classes(labels: np.ndarray, fraction: float, seed: int) -> Iterator[tuple[int, np.ndarray, int]]:
    """Yield each class, its shapes in a random order, and its quota: how many of them to hold out."""
    random = np.random.default_rng(seed_for(seed, Purpose.VALIDATION))
    for label in np.unique(labels):
        members = random.permutation(np.flatnonzero(labels == label))
        yield label, members, min(round(fraction * len(members)), len(members) - 1)
