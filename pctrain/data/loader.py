"""Batches from one split of an output."""

import os
from collections.abc import Iterator

import numpy as np
import torch

from pcprep.errors import InputError
from pcprep.store.reader import Shards, open_shards
from pctrain.data.augment import Dice, augment
from pctrain.data.order import Purpose, batch_slices, seed_for
from pctrain.data.tables import Batch, Form, send
from pctrain.settings import Augmentation


class ShardLoader:
    """Gives every shape once an epoch, in batches that depend on (seed, epoch, step) alone.

    A batch is a dict of tensors on `device`: `label`, `index` (into `shards.ids`), and either `points`
    (B, N, 3), `count` and perhaps `normals`, or `voxels` (B, G, G, G). Each `for` loop is the next epoch.

    Args:
        path: An output, such as `cache/modelnet40/fps-1024`.
        shuffle: Draw the order, and one of a shape's stored rotations, at random. By default only "train" is.
        augmentation: None leaves the shapes as they are stored.
        npoint: Keep only each cloud's first points.
        normals: Whether to load them. By default, if there are any.
        sparse: Give voxels as `SparseVoxels`, and never as a dense array.
        subset: The indices to use, where not all.
        smallest_batch: A last batch of fewer shapes joins the one before it.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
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
    ) -> None:
        if batch_size < 1:
            raise InputError(f"batch_size must be at least 1, not {batch_size}")
        self.shards = open_shards(path, split)
        self.seed, self.augmentation, self.sparse = seed, augmentation, sparse
        self.shuffle = split == "train" if shuffle is None else shuffle
        self.indices = np.arange(len(self.shards)) if subset is None else np.asarray(subset, np.int64)
        self.device = torch.device(device)
        self.epoch = 0
        self.form = form_of(self.shards, npoint, normals)
        self._slices = batch_slices(len(self.indices), batch_size, smallest_batch)
        stored = map(self.shards.read_shard, range(len(self.shards.shard_sizes)))
        self._table = self.form.table(stored, self.device if self._fits_on_device() else torch.device("cpu"))

    def __len__(self) -> int:
        return len(self._slices)

    def __iter__(self) -> Iterator[Batch]:
        self.epoch += 1
        return self.batches(self.epoch - 1)

    @property
    def views(self) -> int:
        """How many rotations of each shape are stored."""
        return self._table.views

    def batches(self, epoch: int = 0, start: int = 0, view: int = 0) -> Iterator[Batch]:
        """One epoch's batches, from step `start` on. `view` is the stored rotation to take without `shuffle`."""
        indices, views = self.indices, np.full(len(self.indices), view)
        if self.shuffle:
            random = np.random.default_rng(seed_for(self.seed, Purpose.ORDER, epoch))
            indices, views = random.permutation(indices), random.integers(self.views, size=len(indices))
        for step, part in enumerate(self._slices[start:], start):
            batch = self._take(indices[part], views[part])
            if self.augmentation:
                seed = seed_for(self.seed, Purpose.AUGMENTATION, epoch, step)
                batch = augment(batch, self.augmentation, Dice(seed, len(batch["label"]), self.device))
            if "voxels" in batch and not self.sparse:
                batch["voxels"] = batch["voxels"].dense()
            yield batch

    def _take(self, indices: np.ndarray, views: np.ndarray) -> Batch:
        named = {"label": torch.from_numpy(self.shards.labels[indices]), "index": torch.tensor(indices)}
        batch = self._table.take(indices, views) | named
        return {name: send(value, self.device) for name, value in batch.items()}

    def _fits_on_device(self) -> bool:
        """Most of a GPU's memory is left to the model."""
        return self.device.type != "cuda" or self.shards.nbytes < torch.cuda.mem_get_info(self.device)[0] / 4


def form_of(shards: Shards, npoint: int | None, normals: bool | None) -> Form:
    """What is asked of an output, checked against what it holds."""
    manifest = shards.manifest
    if manifest.stage == "voxelize":
        if npoint or normals:
            raise InputError(f"{shards.path} holds voxels, but npoint and normals apply to points")
        return Form(grid=manifest.parameters["grid"])
    stored = manifest.parameters[manifest.settings.size_name()]
    if npoint is not None and not 1 <= npoint <= stored:
        raise InputError(
            f"{npoint} points were asked for, but {shards.path} has {stored} a shape. "
            f"Ask for fewer, or store more: pcprep fps --npoint {npoint}"
        )
    if normals and not manifest.has_normals:
        raise InputError(f"normals were asked for, but {shards.path} has none: its source is clouds without them")
    return Form(npoint or stored, manifest.has_normals if normals is None else normals)
