"""From shards to tables: what fits a budget of memory, and reading ahead of the training."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing
from itertools import cycle, groupby, islice, pairwise

import numpy as np

from pcprep import Items, Schema, Shards
from pctrain.data.order import distinct
from pctrain.data.tables import Table, empty_table, row_bytes, table_bytes, views_of

log = logging.getLogger(__name__)

MOST_READERS = 16
"""Shards that are asked of an object store at once, to hide the time that it takes to answer."""
LARGEST_WINDOW = 256
"""Shards. A larger window mixes no better, since every shard mixes the classes, and an epoch waits for its first."""
LISTS_BYTES = 384
"""What a shape takes in the manifest and in an epoch's order."""


class Prefetcher:
    """Reads the fields of `schema` for any shapes of a split, within a budget of bytes.

    Shapes are given by index, with those of a shard side by side.
    """

    def __init__(self, shards: Shards, schema: Schema, budget: int) -> None:
        self.shards, self.schema, self.budget = shards, schema, budget
        per_cell = schema.per("cell")
        self._entries = shards.stored_bytes(one.name for one in per_cell) // (row_bytes(per_cell) or 1)
        self._read_bytes = int(shards.stored_bytes(schema).max())  # The most that a shard takes while it is read.
        # The same for a disk as for a store, so that both give one window, and so the same batches.
        self._streaming_room = max(2 * self._read_bytes, budget // 8)

    def table_bytes(self, indices: np.ndarray) -> int:
        """Return the most that a table of these shapes takes. The manifest gives the entries of whole shards only."""
        entries = self._entries[distinct(self.shards.shard_index[indices])].sum()
        return table_bytes(self.schema, len(indices), int(entries))

    def window_for(self, indices: np.ndarray, batch: int) -> int:
        """Return the shards in a window, or 0 if these shapes fit the budget as a whole.

        Two windows share what is left by the shards on their way, the caller's batch and the next, and the lists.
        """
        if self.table_bytes(indices) + self._read_bytes <= self.budget:
            return 0
        largest = max(self.shards.shard_sizes)
        shard_bytes = table_bytes(self.schema, largest, int(self._entries.max()))
        # With many tiny shapes, the lists' full size would leave windows too small to mix them.
        lists = min(LISTS_BYTES * len(self.shards), self.budget // 3)
        others = self._streaming_room + 2 * self._batch_bytes(batch) + lists
        if self.budget < (least := others + 2 * max(shard_bytes, shard_bytes * batch // largest)):
            log.warning("The memory budget is too small. Taking the least that works, %.1f MB", least / 1e6)
        return int(np.clip((self.budget - others) // (2 * shard_bytes), 1, LARGEST_WINDOW))

    def load(self, indices: np.ndarray) -> Table:
        """Return a table of these shapes."""
        [table] = self._fill([indices], self.budget - self.table_bytes(indices), threading.Event())
        return table

    def stream(self, windows: Sequence[np.ndarray]) -> Generator[Table, None, None]:
        """Yield a table for each window, good until the next is asked for. A thread fills that one meanwhile."""
        stop = threading.Event()
        tables = self._fill(windows, self._streaming_room, stop)
        with closing(tables), ThreadPoolExecutor(1, "pctrain-window") as thread:
            try:
                coming = thread.submit(next, tables, None)
                while table := coming.result():
                    coming = thread.submit(next, tables, None)
                    yield table
            finally:
                stop.set()

    def _fill(self, windows: Sequence[np.ndarray], room: int, stop: threading.Event) -> Generator[Table, None, None]:
        """Fill two tables in turn, with `room` bytes of shards on their way. One in two windows is read once."""
        plans = [self._by_shard(window) for window in windows]
        wanted = [shard for shard, _ in groupby(shard for plan in plans for shard, _ in plan)]
        shapes = max(map(len, windows), default=0)
        entries = max((sum(self._entries[shard] for shard, _ in plan) for plan in plans), default=0)
        tables = [empty_table(self.schema, shapes, entries) for _ in plans[:2]]
        held: dict[int, Items] = {}
        with closing(_read_ahead(self._read, wanted, self._readers(room))) as arriving:
            for plan, table in zip(plans, cycle(tables)):
                table.clear()
                for shard, indices in plan:
                    if stop.is_set():
                        raise CancelledError
                    if shard not in held:
                        held.clear()  # Before the next is read, so that the two are never held together.
                        held[shard] = next(arriving)
                    table.add(held[shard], self.shards.row_index[indices])
                yield table

    def _by_shard(self, indices: np.ndarray) -> list[tuple[int, np.ndarray]]:
        shards = self.shards.shard_index[indices]
        bounds = [0, *((shards[1:] != shards[:-1]).nonzero()[0] + 1).tolist(), len(indices)]
        return [(int(shards[start]), indices[start:stop]) for start, stop in pairwise(bounds) if start < stop]

    def _read(self, shard: int) -> Items:
        return self.shards.read_items(shard, self.schema)

    def _readers(self, room: int) -> int:
        """Return 0 for a disk, which the system reads ahead. From a store, the bytes come first and then the arrays."""
        fetched = self.shards.fetched_bytes(self.schema)
        return max(1, min(room // (2 * fetched), MOST_READERS)) if fetched else 0

    def _batch_bytes(self, shapes: int) -> int:
        """Return about the size of a batch, in which a voxel's one number becomes four coordinates and a value."""
        if not self.schema.grid:
            return table_bytes(self.schema, shapes, 0)
        cells = self.shards.notes.get("solid_cells") or int(self._entries.sum())
        each = 20 + row_bytes(self.schema.attributes)
        return each * (shapes * cells // (len(self.shards) * views_of(self.schema)))


def _read_ahead(read: Callable[[int], Items], shards: list[int], readers: int) -> Generator[Items, None, None]:
    """Yield `map(read, shards)`, with up to `readers` under way. `Executor.map` would hold all that it can get."""
    if not readers:
        yield from map(read, shards)
        return
    with ThreadPoolExecutor(readers, "pctrain-shard") as pool:
        asked = (pool.submit(read, shard) for shard in shards)
        coming: deque[Future[Items]] = deque(islice(asked, readers - 1))
        for _ in shards:
            coming.extend(islice(asked, 1))
            yield coming.popleft().result()
