"""Augmentation of a whole batch at once, on the batch's device."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from pcprep import Schema
from pctrain.data.settings import Augmentation, Rotation
from pctrain.data.tables import Batch
from pctrain.data.voxels import SparseVoxels

IS_DROPPED = "is dropped"
"""In a batch with `segment`, the key of the (B, N) mask of the copies that `point_dropout` has made."""


class BatchRng:
    """Seeded random tensors, with one draw for each of `count` shapes. A count of one treats all shapes alike.

    A rank draws for the whole batch and keeps its `part`, so that a shape fares the same with any number of ranks.
    """

    def __init__(self, seed: int, count: int, device: torch.device, part: slice = slice(None)) -> None:
        self.count, self.device, self.part = count, device, part
        self.generator = torch.Generator(device).manual_seed(seed)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        draws = torch.empty(self.count, *shape, device=self.device).uniform_(low, high, generator=self.generator)
        return draws[self.part]

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(self.count, *shape, device=self.device, generator=self.generator)[self.part]

    def permutation(self, length: int) -> Tensor:
        return torch.randperm(length, device=self.device, generator=self.generator)


def augment(batch: Batch, schema: Schema, settings: Augmentation, rng: BatchRng) -> Batch:
    """Return a batch with each shape moved at random. `schema` says what its entries are; others stay as they are.

    Positions are scaled, turned and shifted, and directions turn with the surface. Every per-point field follows
    its point through the shuffle and the dropout. Noise is added to `points` alone.
    """
    if "voxels" in batch:
        return batch | {"voxels": _move_voxels(batch["voxels"], settings, rng)}
    batch = choose_points(batch, schema, settings, rng)
    return place(stretch(batch, schema, settings, rng), schema, settings, rng)


def stretch(batch: Batch, schema: Schema, settings: Augmentation, rng: BatchRng) -> Batch:
    """Return a batch with each shape scaled along each axis."""
    scales = rng.uniform(*settings.scale, 1, 3)
    batch = transform(batch, schema, ["position"], lambda vectors: vectors * scales)
    # Directions stay normal to the surface under the inverse transpose.
    return transform(batch, schema, ["direction"], lambda vectors: functional.normalize(vectors / scales, dim=2))


def place(batch: Batch, schema: Schema, settings: Augmentation, rng: BatchRng) -> Batch:
    """Return a batch with each shape turned, shifted and jittered."""
    if settings.rotate != "none":
        batch = rotate(batch, schema, random_rotations(settings.rotate, rng))
    shifts = rng.uniform(-settings.shift, settings.shift, 1, 3)
    batch = transform(batch, schema, ["position"], lambda vectors: vectors + shifts)
    if settings.jitter:
        batch["points"] += settings.jitter * rng.normal(*batch["points"].shape[1:])
    return batch


def random_rotations(kind: Rotation, rng: BatchRng) -> Tensor:
    """Return (count, 3, 3) matrices, uniform over the turns about Z, or over all rotations."""
    quaternions = rng.normal(4)  # A Gaussian has no preferred direction, in four dimensions or in two.
    if kind == "z":
        quaternions[:, 1:3] = 0
    w, x, y, z = functional.normalize(quaternions, dim=1).unbind(1)
    halves = [
        [0.5 - y * y - z * z, x * y - w * z, x * z + w * y],
        [x * y + w * z, 0.5 - x * x - z * z, y * z - w * x],
        [x * z - w * y, y * z + w * x, 0.5 - x * x - y * y],
    ]
    return 2 * torch.stack([torch.stack(row, 1) for row in halves], 1)


def rotate(batch: Batch, schema: Schema, rotations: Tensor) -> Batch:
    """Return a batch with its positions and directions turned by (B, 3, 3) matrices."""
    return transform(batch, schema, ["position", "direction"], lambda vectors: vectors @ rotations.mT.to(vectors.dtype))


def transform(batch: Batch, schema: Schema, kinds: list[str], move: Callable[[Tensor], Tensor]) -> Batch:
    """Return a batch with `move`, which takes and gives (B, N, 3), applied to its vectors of these kinds."""
    moved = dict(batch)
    for name, field in schema.fields.items():
        if field.kind in kinds and field.is_vector and name in batch:
            moved[name] = move(batch[name]) if field.per == "point" else move(batch[name][:, None])[:, 0]
    return moved


def choose_points(batch: Batch, schema: Schema, settings: Augmentation, rng: BatchRng) -> Batch:
    """Shuffle and drop. A dropped point becomes a copy of the first, so that the batch keeps its size.

    A short cloud keeps its `count` true points in front, and its padding repeats them.
    """
    length = batch["points"].shape[1]
    places = torch.arange(length, device=rng.device)
    order = rng.permutation(length) if settings.shuffle_points else places
    # On a GPU, looking at the counts would make the host wait.
    may_be_short = "count" in batch and (rng.device.type != "cpu" or batch["count"].numpy().min() < length)
    if may_be_short:
        order = order[(order >= batch["count"][:, None]).byte().argsort(dim=1, stable=True)]
    if settings.point_dropout:
        is_dropped = rng.uniform(0, 1, length) < rng.uniform(0, settings.point_dropout, 1)
        order = torch.where(is_dropped, order[..., :1], order)
        if "segment" in batch:  # In a loss, they would let one point outweigh all others.
            batch = batch | {IS_DROPPED: is_dropped & (places > 0)}
    if may_be_short:
        order = order.gather(1, places % batch["count"][:, None])
    return take(batch, schema, order)


def take(batch: Batch, schema: Schema, order: Tensor) -> Batch:
    """Return a batch with the points at `order`, each with its fields."""
    return batch | {one.name: _reordered(batch[one.name], order) for one in schema.per("point") if one.name in batch}


def _reordered(clouds: Tensor, order: Tensor) -> Tensor:
    """Return (B, N, ...) rows in an order that is (N,) for all clouds or (B, N) for each.

    `index_select` copies whole rows, and is several times as fast on the CPU as `gather`, which copies each number.
    """
    if order.ndim == 1:
        return clouds.index_select(1, order)
    starts = torch.arange(len(clouds), device=order.device) * clouds.shape[1]
    return clouds.flatten(0, 1).index_select(0, (order + starts[:, None]).flatten()).unflatten(0, order.shape)


def _move_voxels(voxels: SparseVoxels, settings: Augmentation, rng: BatchRng) -> SparseVoxels:
    """Mirror, and shift by whole cells. What is pushed off the grid is lost."""
    last, reach = voxels.grid - 1, math.floor(settings.shift * voxels.grid / 2 + 0.5)
    shifts = rng.uniform(-reach, reach + 1, 3).floor().int().clamp_max(reach)
    flips = ((rng.uniform(0, 1, 3) < 0.5) & settings.mirror).int()
    flips[:, 2] = 0
    signs = (1 - 2 * flips).expand(voxels.size, 3).T.contiguous()
    offsets = (last * flips + shifts).expand(voxels.size, 3).T.contiguous()
    shape, *axes = voxels.cells
    cells, values = [shape], voxels.values
    for axis, sign, offset in zip(axes, signs, offsets, strict=True):
        moved = axis * sign.index_select(0, shape) + offset.index_select(0, shape)
        cells.append(moved.clamp(0, last))
        values = values * (cells[-1] == moved)
    return replace(voxels, cells=torch.stack(cells), values=values)
