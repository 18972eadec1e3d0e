"""Batches from one split of an output."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Literal

import numpy as np
import torch

from pcprep import Schema
from pcprep.errors import InputError
from pcprep.store.places import Location
from pcprep.store.reader import Shards, open_shards
from pctrain.data.augment import BatchRng, augment
from pctrain.data.budget import reading_room, window_for
from pctrain.data.order import Purpose, Step, batch_slices, seed_for, shared_steps, span_of, whole_steps, windows_of
from pctrain.data.settings import DEFAULT_BUDGET, Augmentation, bytes_in
from pctrain.data.supply import Supply
from pctrain.data.tables import Batch, Form, Table, send


class ShardLoader:
    """Gives every shape once an epoch, in batches that depend on (seed, epoch, step) alone.

    A batch is a dict of tensors on `device`: `label`, `index` (into `shards.ids`), and either `points`
    (B, N, 3), `count` and perhaps `normals`, or `voxels` (B, G, G, G). Each `for` loop is the next epoch.

    Data that fits `memory_budget` is read once and shuffled as a whole: `order` is "global". Larger data is
    "streamed": each epoch deals the shards out to the ranks, which shuffle `window` of them at a time. Those
    batches also depend on `ranks` and `window`.

    Args:
        path: An output, such as `cache/modelnet40/fps-1024`, or the address of one, such as `s3://bucket/fps-1024`.
            Or any split of an open one, to stay with that version of it.
        batch_size: The shapes in a step, over all ranks.
        shuffle: Draw the order, and one of a shape's stored rotations, at random. By default only "train" is.
        augmentation: None leaves the shapes as they are stored.
        npoint: Keep only each cloud's first points.
        normals: Whether to load them. By default, if there are any.
        sparse: Give voxels as `SparseVoxels`, and never as a dense array.
        subset: The indices to use, or a mask, where not all. Without `shuffle`, sorted ones stream fastest.
        smallest_batch: A last batch of fewer shapes, or of fewer than `ranks`, joins the one before it.
        memory_budget: Bytes for this loader. Or a size such as 8GB. By default, 2 GiB.
        window: Another loader's `window`, to get its order whatever the budget. It is 0 for the global order.
        rank: Which of `ranks` processes this is. With `shuffle` each gets a slice of every batch, and they must
            agree on `order`. Without, each gets some of the batches, whole.
    """

    def __init__(
        self,
        path: Location | Shards,
        split: str = "train",
        batch_size: int = 32,
        seed: int = 0,
        *,
        shuffle: bool | None = None,
        augmentation: Augmentation | None = None,
        npoint: int | None = None,
        normals: bool | None = None,
        sparse: bool = False,
        subset: np.ndarray | None = None,
        smallest_batch: int = 1,
        device: str | torch.device = "cpu",
        memory_budget: str | int | None = None,
        window: int | None = None,
        rank: int = 0,
        ranks: int = 1,
    ) -> None:
        memory_budget = bytes_in(memory_budget)
        _require_at_least(1, batch_size=batch_size, ranks=ranks, memory_budget=memory_budget)
        _require_at_least(0, window=window, rank=rank)
        if rank >= ranks:
            raise InputError(f"rank must be below ranks, which is {ranks}, not {rank}")
        self.shards = Shards(path.path, path.manifest, split) if isinstance(path, Shards) else open_shards(path, split)
        self.seed, self.augmentation, self.sparse = seed, augmentation, sparse
        self.shuffle = split == "train" if shuffle is None else shuffle
        self.indices = np.arange(len(self.shards))
        if subset is not None:
            self.indices = self.indices[subset]
        self.device, self.rank, self.ranks = torch.device(device), rank, ranks
        self.epoch = 0
        self.schema = select_fields(self.shards, npoint, normals=normals)
        self.form = Form.of(self.schema)
        self._supply = supply = Supply(self.shards, self.form)
        self.memory_budget = budget = memory_budget or DEFAULT_BUDGET
        self.window = window_for(budget, supply, self.indices, batch_size // ranks) if window is None else window
        self._room = reading_room(budget, supply, self.indices, self.window)
        self._steps = self._own_steps(batch_size, smallest_batch)
        if not self.window:
            self._held = np.unique(self.indices if self.shuffle else self.indices[span_of(self._steps)])
            self._table = supply.load(self._held, self._room).to(self._home_of_table())

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> Iterator[Batch]:
        self.epoch += 1
        return self.batches(self.epoch - 1)

    @property
    def order(self) -> Literal["global", "streamed"]:
        return "streamed" if self.window else "global"

    @property
    def views(self) -> int:
        """How many rotations of each shape are stored."""
        return self._supply.views

    def batches(self, epoch: int = 0, start: int = 0, view: int = 0) -> Generator[Batch, None, None]:
        """One epoch's batches, from step `start` on. `view` is the stored rotation to take without `shuffle`."""
        indices, views = self.indices, np.full(len(self.indices), view)
        if self.shuffle:
            random = np.random.default_rng(seed_for(self.seed, Purpose.ORDER, epoch))
            indices = self._shards_shuffled(random) if self.window else random.permutation(indices)
            views = random.integers(self.views, size=len(indices))
        if self.window:
            yield from self._streamed(epoch, start, indices, views)
            return
        rows = np.searchsorted(self._held, indices)
        for step in self._steps[start:]:
            yield self._batch(epoch, step, self._table, rows[step.span], indices[step.span], views[step.span])

    def _streamed(self, epoch: int, start: int, indices: np.ndarray, views: np.ndarray) -> Iterator[Batch]:
        first = start + (self._steps[0].number if self._steps else 0)
        windows = windows_of(self._steps, self._supply.homes[indices], self.window)
        windows = [steps for steps in windows if steps[-1].number >= first]
        with closing(self._supply.stream([indices[span_of(steps)] for steps in windows], self._room)) as tables:
            for steps, table in zip(windows, tables, strict=True):
                span = span_of(steps)
                order = np.arange(span.stop - span.start)
                if self.shuffle:
                    np.random.default_rng(seed_for(self.seed, Purpose.WINDOW, epoch, span.start)).shuffle(order)
                for step in steps[max(first - steps[0].number, 0) :]:
                    rows = order[step.span.start - span.start : step.span.stop - span.start]
                    yield self._batch(epoch, step, table, rows, indices[span][rows], views[step.span])

    def _shards_shuffled(self, random: np.random.Generator) -> np.ndarray:
        """The indices, shard after shard."""
        turns = random.permutation(len(self.shards.shard_sizes))
        return self.indices[np.argsort(turns[self._supply.homes[self.indices]], kind="stable")]

    def _batch(
        self, epoch: int, step: Step, table: Table, rows: np.ndarray, indices: np.ndarray, views: np.ndarray
    ) -> Batch:
        named = {"label": torch.from_numpy(self.shards.labels[indices]), "index": torch.from_numpy(indices.copy())}
        batch = {name: send(value, self.device) for name, value in (table.take(rows, views) | named).items()}
        if self.augmentation:
            seed = seed_for(self.seed, Purpose.AUGMENTATION, epoch, step.number)
            batch = augment(batch, self.schema, self.augmentation, BatchRng(seed, step.size, self.device, step.part))
        if "voxels" in batch and not self.sparse:
            batch["voxels"] = batch["voxels"].dense()
        return batch

    def _own_steps(self, batch_size: int, smallest_batch: int) -> list[Step]:
        count = len(self.indices)
        if not self.shuffle:
            return whole_steps(batch_slices(count, batch_size, smallest_batch), self.rank, self.ranks)
        if 0 < min(count, batch_size) < self.ranks:
            raise InputError(f"a batch of {min(count, batch_size)} cannot be shared by {self.ranks} ranks")
        batches = batch_slices(count, batch_size, max(smallest_batch, self.ranks))
        return shared_steps(batches, self.rank, self.ranks, apart=bool(self.window))

    def _home_of_table(self) -> torch.device:
        """Most of a GPU's memory is left to the model."""
        size = self._supply.table_bytes(self._held)
        is_too_large = self.device.type == "cuda" and size > torch.cuda.mem_get_info(self.device)[0] / 4
        return torch.device("cpu") if is_too_large else self.device


def _require_at_least(least: int, **values: int | None) -> None:
    for name, value in values.items():
        if value is not None and value < least:
            raise InputError(f"{name} must be at least {least}, not {value}")


def select_fields(shards: Shards, npoint: int | None, *, normals: bool | None = None) -> Schema:
    """What is asked of an output, checked against what it holds."""
    schema = shards.schema
    if schema.npoint is None:
        if npoint or normals:
            raise InputError(f"{shards.path} holds voxels, but npoint and normals apply to points")
        return schema
    stored = schema.npoint
    if npoint is not None and not 1 <= npoint <= stored:
        raise InputError(
            f"{npoint} points were asked for, but {shards.path} has {stored} a shape. "
            f"Ask for fewer, or store more: pcprep fps --npoint {npoint}"
        )
    if normals and "normals" not in schema:
        raise InputError(f"normals were asked for, but {shards.path} has none: its source is clouds without them")
    return replace(
        schema.only(name for name in schema if name != "normals" or normals is not False), npoint=npoint or stored
    )
