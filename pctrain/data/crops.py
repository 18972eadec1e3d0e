"""Batches of random crops from the blocks of scenes. A crop is the points nearest to a spot, as seen from above."""

import math
from collections.abc import Generator, Iterable, Mapping
from dataclasses import replace
from typing import Literal, cast

import numpy as np
import torch

from pcprep import Lineage, Shards
from pctrain.data.augment import BatchRng, augment
from pctrain.data.loader import ShardLoader
from pctrain.data.order import Purpose, distinct, seed_for
from pctrain.data.settings import DEFAULT_BUDGET, bytes_in
from pctrain.data.tables import Batch, row_bytes, send
from pctrain.models.architecture import SCENE_UNIT
from pctrain.settings import Training

type Arrays = dict[str, np.ndarray]
type Loader = ShardLoader | CropLoader
"""What a run trains on."""

HEIGHT = "height"
"""The feature that every model of scenes gets, from `local_heights`."""
RETURNS = ("return_number", "number_of_returns")
CROPS_AN_EPOCH = (800, 8000)
"""An epoch has as many points as the data, within these bounds. So a few tiles get enough steps, and many not days."""
SMALLEST_CROP = 256
"""A block of fewer points is repeated."""

_BALANCE = 0.5  # A class is at a crop's center in proportion to this power of its points.
_CENTER_SPREAD = 0.25  # Without it, a model could learn that rare classes lie in the middle.
_HIDDEN_SHARE, _ALL_HIDDEN_SHARE = 0.1, 0.05
_MEASURED_POINTS = 16384
_GAIN_SPREAD = 0.15
_BRIGHTNESSES = ("colors", "intensity", "nir")
_LEAST_CROPS_A_WINDOW = 400  # So that reading takes a small part of the time.


class CropLoader:
    """Gives crops in batches that depend on (seed, epoch, step) alone, and for streamed data on `window`.

    A batch has `points` (B, N, 3), in units of SCENE_UNIT cells about each crop's center, HEIGHT, `fields`, and the
    `index` of each crop's block. N is the `npoint` of `settings`, or less where a block has fewer points.

    Data that is larger than `memory_budget` is "streamed": an epoch takes `window` random shards at a time.
    All ranks hold the same shards, and each gets a slice of every batch.
    """

    def __init__(
        self,
        shards: Shards,
        settings: Training,
        fields: Iterable[str],
        subset: np.ndarray,
        device: torch.device,
        rank: int = 0,
        ranks: int = 1,
        memory_budget: str | int | None = None,
        window: int | None = None,
    ) -> None:
        from pctrain.data.heights import WIDTH

        self.shards, self.settings, self.indices, self.device = shards, settings, subset, device
        self.schema = replace(shards.schema.only(["points", *fields]), npoint=settings.npoint)
        self.memory_budget = bytes_in(memory_budget) or DEFAULT_BUDGET
        self._part = slice(settings.batch_size * rank // ranks, settings.batch_size * (rank + 1) // ranks)
        self._used = distinct(shards.shard_index[subset])
        points = shards.stored_bytes(["own"])[self._used]
        sizes = points * (row_bytes(self.schema.per("point")) + 4 * WIDTH + 5)
        if window is None:
            window = 0 if sizes.sum() <= self.memory_budget else max(1, self.memory_budget // int(sizes.max()) - 1)
        self.window = window
        crops = np.clip(points.sum() // (settings.npoint or 1), *CROPS_AN_EPOCH)
        self._steps = math.ceil(crops / settings.batch_size)
        self._held = None if window else self._load(self._used)

    def __len__(self) -> int:
        return self._steps

    @property
    def samples(self) -> int:
        """The crops of an epoch, over all ranks."""
        return self._steps * self.settings.batch_size

    @property
    def order(self) -> Literal["global", "streamed"]:
        return "streamed" if self.window else "global"

    def batches(self, epoch: int = 0, start: int = 0) -> Generator[Batch, None, None]:
        """Yield one epoch's batches, from step `start` on."""
        for shards, steps in self._windows(epoch):
            if len(steps := steps[steps >= start]):
                blocks = self._held or self._load(shards)
                for step in steps.tolist():
                    yield self._batch(blocks, epoch, step)
                del blocks  # Before the next are read.

    def plain_batches(self) -> Generator[Batch, None, None]:
        """Yield some blocks' points as they are, with about as many of each block, to be measured."""
        blocks = self._held or self._load(self._windows(0)[0][0])
        for arrays in blocks.arrays:
            every = -(-len(arrays["points"]) // _MEASURED_POINTS)
            yield batch_of([{name: values[::every] for name, values in arrays.items()}], self.device)

    def _windows(self, epoch: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the shards and the steps of each window. An epoch that has too few steps for all leaves some out."""
        shuffled = np.random.default_rng(seed_for(self.settings.seed, Purpose.WINDOW, epoch)).permutation(self._used)
        windows = np.array_split(shuffled, math.ceil(len(shuffled) / (self.window or len(shuffled))))
        windows = windows[: max(1, self.samples // _LEAST_CROPS_A_WINDOW)][: self._steps]
        return list(zip(windows, np.array_split(np.arange(self._steps), len(windows)), strict=True))

    def _load(self, shards: np.ndarray) -> "_Blocks":
        wanted = self.indices[np.isin(self.shards.shard_index[self.indices], shards)]
        return _Blocks(wanted, stored_blocks(self.shards, wanted, self.schema), self.shards)

    def _batch(self, blocks: "_Blocks", epoch: int, step: int) -> Batch:
        settings = self.settings
        randoms = np.random.default_rng(seed_for(settings.seed, Purpose.ORDER, epoch, step)).spawn(settings.batch_size)
        spots = [blocks.spot(random) for random in randoms]
        fewest = min(len(blocks.arrays[block]["points"]) for block, _ in spots)
        size = min(settings.npoint or fewest, max(fewest, SMALLEST_CROP))
        own = list(zip(spots, randoms, strict=True))[self._part]
        crops = [self._crop(blocks.arrays[block], center, size, random) for (block, center), random in own]
        batch = batch_of(crops, self.device)
        batch["index"] = send(torch.from_numpy(blocks.indices[[block for (block, _), _ in own]]), self.device)
        seed = seed_for(settings.seed, Purpose.AUGMENTATION, epoch, step)
        moves = replace(settings, point_dropout=0.0, shuffle_points=False)
        return augment(batch, self.schema, moves, BatchRng(seed, settings.batch_size, self.device, self._part))

    def _crop(self, block: Arrays, center: np.ndarray, size: int, random: np.random.Generator) -> Arrays:
        """Return a crop that is thinned, mirrored, and seen as by another sensor, each at random."""
        wider = round(size / max(1 - random.uniform(0, self.settings.point_dropout), 0.05))
        rows = nearest_from_above(block["points"], center, wider)
        rows = np.sort(random.permutation(rows)[:size]) if len(rows) > size else np.resize(rows, size)
        crop = crop_of(block, rows, center)
        is_mirrored, is_blind = random.random() < 0.5 and self.settings.mirror, random.random() < _ALL_HIDDEN_SHARE
        lacks_returns = random.random() < _HIDDEN_SHARE
        for field in self.schema.per("point"):
            values = crop[field.name]
            if field.is_vector and is_mirrored:
                values[:, 0] *= -1
            if field.name in _BRIGHTNESSES:
                values *= math.exp(random.normal(0, _GAIN_SPREAD))
            is_hidden = is_blind or (lacks_returns if field.name in RETURNS else random.random() < _HIDDEN_SHARE)
            if is_hidden and field.name not in ("points", "segment"):
                values[:] = np.nan
        return crop


class _Blocks:
    """Some blocks in memory, with each one's own points listed by class. The first list is of the unlabelled ones."""

    def __init__(self, indices: np.ndarray, blocks: Iterable[tuple[Arrays, np.ndarray]], shards: Shards) -> None:
        self.indices, self.arrays, self._rows, counts = indices, list[Arrays](), list[np.ndarray](), []
        for arrays, own in blocks:
            rows, classes = np.flatnonzero(own).astype(np.int32), arrays["segment"][own] + 1
            self.arrays.append(arrays)
            self._rows.append(rows[classes.argsort(kind="stable")])
            counts.append(np.bincount(classes, minlength=len(shards.schema["segment"].classes) + 1))
        self._counts = np.array(counts)
        weights = self._counts.sum(0).clip(min=1) ** (_BALANCE - 1)
        weights[0] = 0 if self._counts[:, 1:].any() else 1
        self._odds = (self._counts * weights).cumsum()

    def spot(self, random: np.random.Generator) -> tuple[int, np.ndarray]:
        """Return a random block's number, and a spot near one of its labelled points."""
        drawn = self._odds.searchsorted(random.random() * self._odds[-1], side="right")
        block, label = divmod(int(drawn), self._counts.shape[1])
        row = self._rows[block][self._counts[block, :label].sum() + random.integers(self._counts[block, label])]
        return block, self.arrays[block]["points"][row] + random.normal(0, _CENTER_SPREAD, 3).astype(np.float32)


def stored_blocks(
    shards: Shards, indices: np.ndarray, fields: Iterable[str]
) -> Generator[tuple[Arrays, np.ndarray], None, None]:
    """Yield `prepared` and the mask of the own points for the blocks of these ascending indices."""
    names = list(dict.fromkeys(["points", "count", "own", *fields]))
    cell = cast(float, Lineage.of(shards.manifest).cell)
    for shard in distinct(shards.shard_index[indices]).tolist():
        items = shards.read_items(shard, names)
        for row in shards.row_index[indices[shards.shard_index[indices] == shard]].tolist():
            attributes = dict((block := items.shape(row)).attributes)
            own = attributes.pop("own").astype(bool)
            yield prepared(block.points, attributes, cell), own


def prepared(points: np.ndarray, attributes: Mapping[str, np.ndarray], cell: float) -> Arrays:
    """Return a block's arrays as models take them: with its points in units of SCENE_UNIT cells, and with HEIGHT.

    Floats that are the same throughout are a file's placeholder, and are left out as missing: NaN.
    """
    from pctrain.data.heights import local_heights  # It loads numba, which a classifier may do without.

    cells = points / np.float32(cell)
    arrays = {
        name: np.full_like(values, np.nan) if values.dtype.kind == "f" and values.min() == values.max() else values
        for name, values in attributes.items()
    }
    return arrays | {"points": cells / np.float32(SCENE_UNIT), HEIGHT: local_heights(cells)}


def nearest_from_above(points: np.ndarray, center: np.ndarray, count: int) -> np.ndarray:
    """Return the ascending rows of the `count` points that are nearest to `center` in X and Y, or of all."""
    if count >= len(points):
        return np.arange(len(points))
    distances = np.square(points[:, 0] - center[0]) + np.square(points[:, 1] - center[1])
    return np.flatnonzero(distances <= np.partition(distances, count - 1)[count - 1])[:count]


def crop_of(block: Arrays, rows: np.ndarray, center: np.ndarray) -> Arrays:
    """Return a copy of some rows, with the points about `center` in X and Y, and about their own mean in Z."""
    crop = {name: values.take(rows, 0) for name, values in block.items()}
    crop["points"] -= np.array([center[0], center[1], crop["points"][:, 2].mean()], np.float32)
    return crop


def batch_of(crops: list[Arrays], device: torch.device) -> Batch:
    return {name: send(torch.from_numpy(np.stack([crop[name] for crop in crops])), device) for name in crops[0]}
