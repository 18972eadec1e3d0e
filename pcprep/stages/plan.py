"""Which shapes go into which shard."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from xxhash import xxh3_64_intdigest

from pcprep.formats import VERSIONS
from pcprep.parameters import Resample
from pcprep.sources.layouts import SPLITS, Entry, suffix_of
from pcprep.sources.record import Source
from pcprep.stages.task import Task
from pcprep.store.hashing import fingerprint
from pcprep.store.manifest import Manifest, Shard

# These bound a task's memory. They shape the digests, so they change only with the version of `Resample`.
SHAPES_PER_SHARD = 96
POINTS_PER_SHARD = 1_000_000

Planned = tuple[Task, str]  # A task with no targets yet, and the hash of all that it reads.


def plan_from_source(source: Source, settings: Resample) -> Iterator[Planned]:
    limit = max(1, min(SHAPES_PER_SHARD, POINTS_PER_SHARD // settings.points))
    for split in SPLITS:
        entries = [entry for entry in source.entries if entry.split == split]
        hashed = sorted((xxh3_64_intdigest(os.fsencode(entry.id)), entry) for entry in entries)
        for group in _divide(hashed, limit, bit=63):
            task = _task(source, group, None)
            suffixes = [f".{suffix_of(file.name)}" for file in task.files]
            contents = [
                (suffix, VERSIONS[suffix], *file[1:3]) for suffix, file in zip(suffixes, task.files, strict=True)
            ]
            yield task, fingerprint(task.ups, task.columns, task.ids, task.labels, contents)


def plan_from_parent(source: Source, folder: Path, parent: Manifest) -> Iterator[Planned]:
    """One task for each of the parent's shards."""
    entry_of, names = {entry.id: entry for entry in source.entries}, parent.array_names
    for shard in parent.all_shards:
        shared = replace(shard, arrays={name: shard.arrays[name] for name in names})
        task = _task(source, [entry_of[name] for name in shard.ids], (parent.place_of(shard, folder), shared))
        yield task, fingerprint(shard.key, shared.arrays)


def _divide(hashed: list[tuple[int, Entry]], limit: int, bit: int) -> Iterator[list[Entry]]:
    """Halve by one bit of the ids' hashes after another, until each group is within the limit.

    The hash mixes the classes, which a source has in order. And unlike cutting at every so many shapes, this
    lets a shape come or go without moving any other to a new shard.
    """
    if len(hashed) > limit and bit >= 0:
        for side in (0, 1):
            yield from _divide([pair for pair in hashed if pair[0] >> bit & 1 == side], limit, bit - 1)
    elif hashed:
        yield [entry for _, entry in hashed]


def _task(source: Source, entries: list[Entry], parent: tuple[Path, Shard] | None) -> Task:
    return Task(
        split=entries[0].split,
        ids=[entry.id for entry in entries],
        labels=[entry.label for entry in entries],
        container=source.container,
        files=[source.file_of(entry) for entry in entries],
        ups=[source.up_of(entry) for entry in entries],
        columns=source.reading.columns,
        parent=parent,
    )
