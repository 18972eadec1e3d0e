"""Batches from one split of an output, or from items in memory."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Literal, Self

import numpy as np
import torch

from pcprep import InputError, Items, Output, Schema, Shards, open_shards
from pcprep.toolkit import Location
from pctrain.data.augment import BatchRng, augment
from pctrain.data.dense import dense_clouds
from pctrain.data.order import (
    Purpose,
    Step,
    batch_slices,
    distinct,
    seed_for,
    shared_steps,
    span_of,
    whole_steps,
    windows_of,
)
from pctrain.data.prefetch import Prefetcher
from pctrain.data.scan import augment_as_scans
from pctrain.data.settings import DEFAULT_BUDGET, Augmentation, bytes_in
from pctrain.data.tables import Batch, Table, empty_table, send, views_of


class ShardLoader:
    """Gives every shape once an epoch, in batches that depend on (seed, epoch, step) alone.

    A batch is a dict of tensors on `device`: `label`, `index` (into `shards.ids`), either `points` (B, N, 3) and
    `count` or `voxels` (B, G, G, G), and each of `fields` under its name. Each `for` loop is the next epoch.

    Data that fits `memory_budget` is read once and shuffled as a whole: `order` is "global". Larger data is
    "streamed": each epoch deals the shards out to the ranks, which shuffle `window` of them at a time. Those
    batches also depend on `ranks` and `window`.

    Args:
        path: An output, such as `cache/modelnet40/fps-1024`, or the address of one, such as `s3://bucket/fps-1024`.
            Or a `pcprep.Output`, or any split of an open one, to stay with that version of it.
        batch_size: The shapes in a step, over all ranks.
        shuffle: Draw the order, and one of a shape's stored rotations, at random. By default only "train" is.
        augmentation: None leaves the shapes as they are stored.
        npoint: Keep only each cloud's first points.
        fields: Which others to load, such as `colors` or `scale`. By default, all that are per point or per cell.
        normals: Adds that field to `fields`, or takes it out.
        sparse: Give voxels as `SparseVoxels`, with the per-cell fields as its `attributes`, and no dense array.
        subset: The indices to use, or a mask, where not all. Without `shuffle`, sorted ones stream fastest.
        smallest_batch: A last batch of fewer shapes, or of fewer than `ranks`, joins the one before it.
        memory_budget: Bytes for this loader, or a size such as 8GB. By default, 2 GiB.
        window: Another loader's `window`, to get its order whatever the budget. It is 0 for the global order.
        rank: Which of `ranks` processes this is. With `shuffle` each gets a slice of every batch, and they must
            agree on `order`. Without, each gets some of the batches, whole.
    """

    batch_sampler = None  # Lightning looks for it wherever there is a `sampler`.

    def __init__(
        self,
        path: Location | Output | Shards,
        split: str | None = None,
        batch_size: int = 32,
        seed: int = 0,
        *,
        shuffle: bool | None = None,
        augmentation: Augmentation | None = None,
        npoint: int | None = None,
        fields: Iterable[str] | None = None,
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
        self.shards = open_split(path, split)
        self.seed, self.augmentation, self.sparse = seed, augmentation, sparse
        self.shuffle = "train" in self.shards.split.split("+") if shuffle is None else shuffle
        self.indices = np.arange(len(self.shards))
        if subset is not None:
            self.indices = self.indices[subset]
        self.device, self.rank, self.ranks = torch.device(device), rank, ranks
        self.epoch, self._start = 0, 0  # Where the next loop begins,
        self._reached: tuple[int, int] | None = None  # and the epoch and step to which the last one has come.
        self.schema = select_fields(self.shards, npoint, fields, normals=normals)
        self.memory_budget = memory_budget or DEFAULT_BUDGET
        self._scans = bool(augmentation and augmentation.scan and self.schema.npoint)
        stored = dense_clouds(self.shards, self.schema) if self._scans else (self.shards, self.schema)
        self._prefetcher = Prefetcher(*stored, self.memory_budget)
        self.window = self._prefetcher.window_for(self.indices, batch_size // ranks) if window is None else window
        self._steps = self._own_steps(batch_size, smallest_batch)
        if not self.window:
            self._held = distinct(self.indices if self.shuffle else self.indices[span_of(self._steps)])
            self._table = self._prefetcher.load(self._held).to(self._table_device())

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> Iterator[Batch]:
        """Yield the next epoch's batches. An iterator from which none is taken uses up no epoch."""
        epoch, start = self.epoch, self._start
        self.epoch, self._start = epoch + 1, 0
        with closing(self.batches(epoch, start)) as batches:
            for step, batch in enumerate(batches, start + 1):
                self._reached = (epoch, step) if step < len(self) else (epoch + 1, 0)
                yield batch

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop this epoch. One that `load_state_dict` has put partway through it stays there."""
        self.load_state_dict({"epoch": epoch, "step": self._start if epoch == self.epoch else 0})

    def state_dict(self) -> dict[str, int]:
        """Return the epoch and the step of the batch after the last that a `for` loop has taken."""
        epoch, step = self._reached or (self.epoch, self._start)
        return {"epoch": epoch, "step": step}

    def load_state_dict(self, state: dict[str, int]) -> None:
        """Make the next loop begin at the batch that `state_dict` named."""
        self.epoch, self._start, self._reached = state["epoch"], state["step"], None

    @property
    def sampler(self) -> Self:
        """The loader itself, since Lightning and hand-written loops call `loader.sampler.set_epoch`."""
        return self

    @property
    def samples(self) -> int:
        """The shapes of an epoch, over all ranks."""
        return len(self.indices)

    @property
    def order(self) -> Literal["global", "streamed"]:
        return "streamed" if self.window else "global"

    @property
    def views(self) -> int:
        """How many rotations of each shape are stored."""
        return views_of(self.schema)

    def batches(self, epoch: int = 0, start: int = 0, view: int = 0) -> Generator[Batch, None, None]:
        """Yield one epoch's batches, from step `start` on. `view` is the stored rotation to take without `shuffle`."""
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
        windows = windows_of(self._steps, self.shards.shard_index[indices], self.window)
        windows = [steps for steps in windows if steps[-1].number >= first]
        with closing(self._prefetcher.stream([indices[span_of(steps)] for steps in windows])) as tables:
            for steps, table in zip(windows, tables, strict=True):
                span = span_of(steps)
                order = np.arange(span.stop - span.start)
                if self.shuffle:
                    np.random.default_rng(seed_for(self.seed, Purpose.WINDOW, epoch, span.start)).shuffle(order)
                for step in steps[max(first - steps[0].number, 0) :]:
                    rows = order[step.span.start - span.start : step.span.stop - span.start]
                    yield self._batch(epoch, step, table, rows, indices[span][rows], views[step.span])

    def _shards_shuffled(self, random: np.random.Generator) -> np.ndarray:
        """Return the indices, shard after shard."""
        turns = random.permutation(len(self.shards.shard_sizes))
        return self.indices[np.argsort(turns[self.shards.shard_index[self.indices]], kind="stable")]

    def _batch(
        self, epoch: int, step: Step, table: Table, rows: np.ndarray, indices: np.ndarray, views: np.ndarray
    ) -> Batch:
        named = {"label": torch.from_numpy(self.shards.labels[indices]), "index": torch.from_numpy(indices.copy())}
        batch: Batch = named | table.take(rows, views)
        if self.device.type != "cpu":
            batch = {name: send(value, self.device) for name, value in batch.items()}
        if self.augmentation:
            seed = seed_for(self.seed, Purpose.AUGMENTATION, epoch, step.number)
            rng = BatchRng(seed, step.size, self.device, step.part)
            batch = (augment_as_scans if self._scans else augment)(batch, self.schema, self.augmentation, rng)
        if "voxels" in batch and not self.sparse:
            voxels = batch["voxels"]
            batch |= {"voxels": voxels.dense()} | {name: voxels.dense(name) for name in voxels.attributes}
        return batch

    def _own_steps(self, batch_size: int, smallest_batch: int) -> list[Step]:
        count = len(self.indices)
        if not self.shuffle:
            return whole_steps(batch_slices(count, batch_size, smallest_batch), self.rank, self.ranks)
        if 0 < min(count, batch_size) < self.ranks:
            raise InputError(f"a batch of {min(count, batch_size)} cannot be shared by {self.ranks} ranks")
        batches = batch_slices(count, batch_size, max(smallest_batch, self.ranks))
        return shared_steps(batches, self.rank, self.ranks, apart=bool(self.window))

    def _table_device(self) -> torch.device:
        """Return the loader's device, or the CPU if the table would take over a quarter of a GPU's free memory."""
        size = self._prefetcher.table_bytes(self._held)
        is_too_large = self.device.type == "cuda" and size > torch.cuda.mem_get_info(self.device)[0] / 4
        return torch.device("cpu") if is_too_large else self.device


def _require_at_least(least: int, **values: int | None) -> None:
    for name, value in values.items():
        if value is not None and value < least:
            raise InputError(f"{name} must be at least {least}, not {value}")


def batches_of(
    items: Sequence[Items],
    fields: Iterable[str] | None,
    npoint: int | None,
    batch_size: int,
    device: str | torch.device = "cpu",
) -> Iterator[Batch]:
    """Yield items that were prepared in memory as a sparse `ShardLoader` gives stored ones, in order.

    Every stored view of every item is a row. A batch has no `label`, and its `index` is each row's place in `items`.
    """
    if not items:
        return
    whole, device = Items.concatenate(items), torch.device(device)
    names, stored = _listed(fields), whole.schema
    stored.require(names or (), "the prepared data")
    schema = _selected(stored, npoint and stored.npoint and min(npoint, stored.npoint), names)
    table = empty_table(schema, len(whole), int(whole.arrays["lengths"].sum()) if schema.grid else 0)
    table.add(whole, np.arange(len(whole)))
    table.to(device)
    rows, views = np.divmod(np.arange(len(whole) * views_of(schema)), views_of(schema))
    index = torch.from_numpy(np.arange(len(items)).repeat([len(one) for one in items])[rows])
    for part in batch_slices(len(rows), batch_size):
        batch = {"index": index[part]} | table.take(rows[part], views[part])
        yield {name: send(value, device) for name, value in batch.items()}


def open_split(data: Location | Output | Shards, split: str | None) -> Shards:
    """Return a split of an output: by default train. One that is open already stays with its version and split."""
    split = split or (data.split if isinstance(data, Shards) else "train")
    return Shards(data.path, data.manifest, split) if isinstance(data, Output | Shards) else open_shards(data, split)


def select_fields(
    shards: Shards, npoint: int | None, fields: Iterable[str] | None = None, *, normals: bool | None = None
) -> Schema:
    """Return the schema of what a `ShardLoader` with these arguments loads, or raise if the output lacks any of it."""
    stored, names = shards.schema, _listed(fields)
    if stored.npoint is None:
        if npoint or normals:
            raise InputError(f"{shards.path} holds voxels, but npoint and normals apply to points")
    elif npoint is not None and not 1 <= npoint <= stored.npoint:
        raise InputError(
            f"{npoint} points were asked for, but {shards.path} has {stored.npoint} a shape. "
            f"Ask for fewer, or store more: pcprep fps --npoint {npoint}"
        )
    if normals and "normals" not in stored:
        raise InputError(f"normals were asked for, but {shards.path} has none: its source is clouds without them")
    names = [one.name for one in stored.attributes] if names is None else names
    if normals is not None:
        names = [name for name in names if name != "normals"] + ["normals"] * normals
    shards.require(names)
    return _selected(stored, npoint, names)


def _listed(fields: Iterable[str] | None) -> list[str] | None:
    """Return the names to load. Those that every batch has need no asking for."""
    if fields is None:
        return None
    names = [fields] if isinstance(fields, str) else fields
    return [name for name in names if name not in ("label", "index", "voxels")]


def _selected(stored: Schema, npoint: int | None, names: list[str] | None) -> Schema:
    """Return the schema of the geometry and of `names`: by default, of all attributes."""
    names = [one.name for one in stored.attributes] if names is None else names
    return replace(stored.only([*stored.geometry, *names]), npoint=npoint or stored.npoint)
