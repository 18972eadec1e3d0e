"""From shards to tables: how much memory they take, and reading them ahead of the training."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing
from itertools import cycle, groupby, islice

import numpy as np

from pcprep.items import Arrays
from pcprep.store.address import Address
from pcprep.store.manifest import bytes_of
from pcprep.store.reader import Shards
from pctrain.data.tables import Form, PointTable, Table, VoxelTable

MOST_READERS = 16
"""Shards that are asked of an object store at once, to hide the time that it takes to answer."""


class Supply:
    """Reads any shapes of a split, in one form. Shapes are given by index, with those of a shard side by side.

    Attributes:
        homes: (n,) the shard of each shape.
        views: How many rotations of each shape are stored.
        shard_bytes: The most that one shard adds to a table.
        read_bytes: The most that one shard takes while it is being read.
    """

    def __init__(self, shards: Shards, form: Form) -> None:
        self.shards, self.form = shards, form
        self.homes = shards.shard_index
        self._names = [name for name in form.names if name in shards.schema]
        listed = shards.manifest.shards[shards.split]
        specs = [shard.arrays for shard in listed]
        self.views = specs[0]["lengths"]["shape"][1] if form.grid else 1
        entries = "runs" if "runs" in self._names else "cells"
        self._entries = np.array([arrays[entries]["shape"][0] if form.grid else 0 for arrays in specs])
        self._cells = sum(shard.notes.get("solid_cells", 0) for shard in listed) or int(self._entries.sum())
        self.shard_bytes = self._bytes(max(shards.shard_sizes), int(self._entries.max()))
        self.read_bytes = max(bytes_of(arrays[name] for name in self._names) for arrays in specs)
        self._is_remote = isinstance(shards.path, Address)
        is_whole = shards.manifest.format == "hdf5"  # One file, with the arrays that are not wanted too.
        self._fetched_bytes = max(bytes_of(arrays.values()) for arrays in specs) if is_whole else self.read_bytes

    def table_bytes(self, indices: np.ndarray) -> int:
        """At most this much, since the manifest gives the entries of whole shards only."""
        return self._bytes(len(indices), int(self._entries[np.unique(self.homes[indices])].sum()))

    def batch_bytes(self, shapes: int) -> int:
        """About this much. In a batch, a voxel's one number becomes four coordinates and a value."""
        cells = shapes * self._cells // (len(self.homes) * self.views)
        return 20 * cells if self.form.grid else self._bytes(shapes, 0)

    def load(self, indices: np.ndarray, room: int) -> Table:
        """A table of these shapes. The shards that are on their way take about `room` bytes."""
        [table] = self._fill([indices], room, threading.Event())
        return table

    def stream(self, windows: Sequence[np.ndarray], room: int) -> Generator[Table, None, None]:
        """A table for each window, good until the next is asked for. A thread fills that one meanwhile."""
        stop = threading.Event()
        with closing(self._fill(windows, room, stop)) as tables, ThreadPoolExecutor(1, "pctrain-window") as thread:
            try:
                coming = thread.submit(next, tables, None)
                while table := coming.result():
                    coming = thread.submit(next, tables, None)
                    yield table
            finally:
                stop.set()

    def _fill(self, windows: Sequence[np.ndarray], room: int, stop: threading.Event) -> Generator[Table, None, None]:
        """Two tables take turns. A shard that straddles two windows is read once."""
        plans = [self._by_shard(window) for window in windows]
        wanted = [home for home, _ in groupby(home for plan in plans for home, _ in plan)]
        shapes = max(map(len, windows), default=0)
        entries = max((sum(self._entries[home] for home, _ in plan) for plan in plans), default=0)
        tables = [self._empty(shapes, entries) for _ in plans[:2]]
        held, arrays = None, Arrays()
        with closing(_read_ahead(self._read, wanted, self._readers(room))) as arriving:
            for plan, table in zip(plans, cycle(tables)):
                table.clear()
                for home, indices in plan:
                    if stop.is_set():
                        raise CancelledError
                    if home != held:
                        arrays.clear()  # Before the next is read, so that the two are never held together.
                        held, arrays = home, next(arriving)
                    table.add(arrays, self.shards.row_index[indices])
                yield table

    def _by_shard(self, indices: np.ndarray) -> list[tuple[int, np.ndarray]]:
        runs = np.split(indices, np.flatnonzero(np.diff(self.homes[indices])) + 1)
        return [(int(self.homes[run[0]]), run) for run in runs if len(run)]

    def _read(self, home: int) -> Arrays:
        return self.shards.read_shard(home, self._names)

    def _readers(self, room: int) -> int:
        """None for a disk, which the system reads ahead. From a store, the bytes come first and then their arrays."""
        return max(1, min(room // (2 * self._fetched_bytes), MOST_READERS)) if self._is_remote else 0

    def _empty(self, shapes: int, entries: int) -> Table:
        if self.form.grid:
            return VoxelTable(shapes, self.views, entries, self.form.grid, self._names)
        assert self.form.npoint
        return PointTable(shapes, self.form.npoint, self.form.normals)

    def _bytes(self, shapes: int, entries: int) -> int:
        if self.form.npoint:
            return shapes * (self.form.npoint * (24 if self.form.normals else 12) + 4)
        return shapes * self.views * 12 + entries * (8 if {"values", "runs"} & set(self._names) else 4)


def _read_ahead(read: Callable[[int], Arrays], homes: list[int], readers: int) -> Generator[Arrays, None, None]:
    """`map(read, homes)`, with up to `readers` under way. `Executor.map` would hold all that it can get."""
    if not readers:
        yield from map(read, homes)
        return
    with ThreadPoolExecutor(readers, "pctrain-shard") as pool:
        asked = (pool.submit(read, home) for home in homes)
        coming: deque[Future[Arrays]] = deque(islice(asked, readers - 1))
        for _ in homes:
            coming.extend(islice(asked, 1))
            yield coming.popleft().result()
