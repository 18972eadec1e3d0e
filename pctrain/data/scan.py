"""Whole shapes -> clouds that look scanned, a batch at a time, on the batch's device and with no wait for it.

Lengths are in radii of the shape. Coordinates are kept as (B, 3, N) here, since torch is several times as fast along
a long last axis.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from pcprep import Schema, farthest_point_sample
from pctrain.data.augment import BatchRng, choose_points, place, random_rotations, rotate, stretch, take, transform
from pctrain.data.settings import Augmentation
from pctrain.data.tables import Batch

DISTANCE = 2.0, 5.0
ELEVATION = 0.0, math.radians(65)
OCCLUDER = 0.1, 0.4
"""The radius of the disc that hides a part of the picture, whose side is 1."""
DENSITY = 1.0
"""The deviation of the logarithm of the density, from one part of the picture to another."""
NOISE = 0.002, 0.02
FLOOR_REACH, FLOOR_SHARE = (0.6, 1.8), (0.1, 0.7)
NEIGHBOR_SHARE, STRAY_SHARE = (0.03, 0.2), (0.0, 0.02)
TILT = 0.04
"""The deviation of the lean along X and along Y, in radians."""
SUNK = 0.05
"""The largest share of its height that a view loses at its foot, along with the floor that was removed."""

CANDIDATES = 1.5
"""The points of a view for each that farthest point sampling keeps."""
_POINTS_A_PIXEL = 4.5  # With fewer, the far side would show through the gaps of the near one.
_SURFACE_PIXELS = 2.5  # A point that is this far behind its pixel's nearest is still on the same, slanted surface.


@dataclass(frozen=True)
class Damage:
    """The chance that a cloud suffers each kind of damage."""

    heading: float = 0.0
    view: float = 0.0
    occlusion: float = 0.0
    density: float = 0.0
    noise: float = 0.0
    floor: float = 0.0
    clutter: float = 0.0
    strays: float = 0.0


IN_TRAINING = Damage(heading=1, view=0.9, occlusion=0.3, density=0.5, noise=0.9, floor=0.2, clutter=0.1, strays=0.7)
"""Some shapes stay whole, as in a fused scan. Few keep a floor, since `predict` removes any that it finds."""


def augment_as_scans(batch: Batch, schema: Schema, settings: Augmentation, rng: BatchRng) -> Batch:
    """Return `augment` of a scan of each dense cloud, prepared as pcprep prepares one, with `schema.npoint` points."""
    npoint = schema.npoint or 0
    batch = stretch(scan(batch, schema, IN_TRAINING, int(CANDIDATES * npoint), rng), schema, settings, rng)
    batch = _in_unit_sphere(batch, schema)
    batch["points"] = batch["points"].contiguous()
    batch = take(batch, schema, farthest_point_sample(batch["points"], npoint, check_finite=False))
    batch["count"] = torch.full_like(batch["count"], npoint)
    batch = choose_points(turn(batch, schema, IN_TRAINING, rng), schema, settings, rng)
    return place(batch, schema, settings, rng)


def scan(batch: Batch, schema: Schema, damage: Damage, size: int, rng: BatchRng) -> Batch:
    """Return `size` points of a scan of each upright cloud, in that cloud's frame. A small view repeats its points.

    Every per-point field follows its point. An added point has no class, and the values of the point that it
    replaces. On the floor, its directions point up.
    """
    cloud, camera = batch["points"].mT.contiguous(), _Camera.at_random(rng)
    low, high = cloud.amin(2, keepdim=True), cloud.amax(2, keepdim=True)
    picture = _Picture(camera, cloud, batch["count"], damage, rng)
    weights = picture.density * (cloud[:, 2] >= low[:, 2].lerp(high[:, 2], _amount(damage.view, (-SUNK, SUNK), rng)))
    batch = take(batch, schema, _draw(weights, size, rng))

    added, is_added, is_floor = _surroundings(low, high, damage, size, rng)
    is_added &= picture.shows(added)
    points = torch.where(is_added[:, None], added, batch["points"].mT)
    rays = points - camera.position
    noise = rng.normal(size) * _amount(damage.noise, NOISE, rng) * rays.square().sum(1).rsqrt()
    batch["points"] = points.addcmul_(rays, noise[:, None]).mT
    for field in schema.per("point"):
        if field.kind == "class":
            batch[field.name] = batch[field.name].masked_fill(is_added[..., None] if field.width else is_added, -1)
        elif field.kind == "direction":
            up = torch.eye(3, device=rng.device)[2]
            batch[field.name] = torch.where((is_added & is_floor)[..., None], up, batch[field.name])
    return batch | {"count": torch.full_like(batch["count"], size)}


def turn(batch: Batch, schema: Schema, damage: Damage, rng: BatchRng) -> Batch:
    """Return a batch with its shapes at any heading, and a little off the vertical."""
    eye = torch.eye(3, device=rng.device)
    lean = functional.pad(TILT * rng.normal(2), (0, 1))
    # A lean is a turn about a level axis: two reflections, in the plane of the floor and in one at half the angle.
    halfway = functional.normalize(eye[2] + lean / 2, dim=1)
    leans = (eye - 2 * halfway[:, :, None] * halfway[:, None]) * (1 - 2 * eye[2])
    turns = leans @ random_rotations("z", rng)
    return rotate(batch, schema, torch.where(_happens(damage.heading, rng)[..., None], turns, eye))


class _Camera(NamedTuple):
    """A pinhole that looks at the origin. `axes` are (B, 3, 3) rows: right, up and backward."""

    axes: Tensor
    distance: Tensor

    @classmethod
    def at_random(cls, rng: BatchRng) -> "_Camera":
        azimuth, elevation = rng.uniform(0, math.tau), rng.uniform(*ELEVATION)
        right = torch.stack([-azimuth.sin(), azimuth.cos(), torch.zeros_like(azimuth)], 1)
        back = torch.stack([azimuth.cos() * elevation.cos(), azimuth.sin() * elevation.cos(), elevation.sin()], 1)
        return cls(torch.stack([right, torch.linalg.cross(back, right), back], 1), rng.uniform(*DISTANCE, 1))

    @property
    def position(self) -> Tensor:
        return (self.axes[:, 2] * self.distance)[..., None]

    def project(self, cloud: Tensor) -> tuple[Tensor, Tensor]:
        """(B, 3, N) -> the (B, 2, N) places in the picture and the (B, N) depths."""
        seen = self.axes @ cloud
        depths = (self.distance - seen[:, 2]).clamp_min_(0.1)
        return seen[:, :2] / depths[:, None], depths


class _Picture:
    """A depth buffer of each cloud, which fills it but for an empty border. A shorter cloud gets fewer pixels.

    Attributes:
        density: (B, N) how often the scan has each point of the cloud, in proportion. A hidden one has 0.
    """

    def __init__(self, camera: _Camera, cloud: Tensor, counts: Tensor, damage: Damage, rng: BatchRng) -> None:
        places, depths = camera.project(cloud)
        self.camera, self.side = camera, int(math.sqrt(cloud.shape[2] / _POINTS_A_PIXEL)) + 5
        used = (counts[:, None] / _POINTS_A_PIXEL).sqrt()
        low, high = places.amin(2, keepdim=True), places.amax(2, keepdim=True)
        self.zoom = used[..., None] / (high - low).clamp_min(1e-6)
        self.corner = 2 - low * self.zoom
        pixels = self._pixels(places)

        nearest = depths.new_full((len(cloud), self.side**2), math.inf).scatter_reduce_(1, pixels, depths, "amin")
        limits = _closed(nearest.unflatten(1, (self.side, self.side))).flatten(1) + _SURFACE_PIXELS / used
        self.limits = limits.where(_happens(damage.view, rng), math.inf)
        self.density = self._coverage(used, damage, rng).gather(1, pixels) * (depths <= self.limits.gather(1, pixels))

    def shows(self, points: Tensor) -> Tensor:
        """Return (B, N): whether each of (B, 3, N) other points is clear of the cloud's shadow."""
        places, depths = self.camera.project(points)
        return depths <= self.limits.gather(1, self._pixels(places))

    def _pixels(self, places: Tensor) -> Tensor:
        column, row = torch.addcmul(self.corner, places, self.zoom).clamp_(0, self.side - 1).floor_().unbind(1)
        return column.add(row, alpha=self.side).long()

    def _coverage(self, used: Tensor, damage: Damage, rng: BatchRng) -> Tensor:
        """Return (B, pixels): a density that varies smoothly, and is all but 0 behind an occluder."""
        amplitudes = rng.normal(3, 3) * (DENSITY / 2) * _happens(damage.density, rng)[..., None]
        steps = (torch.arange(self.side, device=rng.device) - 1.5) / used
        waves = (steps[..., None] * torch.arange(3, device=rng.device) * math.pi).cos()
        density = (waves @ amplitudes @ waves.mT).exp()
        across, down = ((steps - rng.uniform(0, 1, 1)).square() for _ in range(2))
        is_hidden = across[:, None] + down[..., None] < _amount(damage.occlusion, OCCLUDER, rng)[..., None].square()
        return density.masked_fill_(is_hidden, 1e-9).flatten(1)  # So a shape that is wholly hidden is seen after all.


def _closed(depths: Tensor) -> Tensor:
    """Return (B, H, W) depth buffers with their narrow gaps filled, and their outlines and slopes as they were."""
    for extreme in torch.minimum, torch.maximum:
        for axis in 1, 2:
            depths = extreme(depths, extreme(depths.roll(1, axis), depths.roll(-1, axis)))
    return depths


def _draw(weights: Tensor, size: int, rng: BatchRng) -> Tensor:
    """Return (B, size) indices in proportion to (B, N) weights, by systematic resampling, which repeats the fewest."""
    totals = weights.cumsum(1)
    ends = torch.addcmul(rng.uniform(0.01, 0.99, 1), totals, size / totals[:, -1:].clamp_min(1e-30)).long()
    # Draw k is the first point that ends past k, so its index counts the others. A binary search takes 4 times as long.
    ended = ends.new_zeros(len(ends), size + 1).scatter_add_(1, ends, ends.new_ones(1).expand_as(ends))
    return ended[:, :size].cumsum(1).clamp_max_(weights.shape[1] - 1)


def _surroundings(low: Tensor, high: Tensor, damage: Damage, size: int, rng: BatchRng) -> tuple[Tensor, Tensor, Tensor]:
    """Return (B, 3, size) points about shapes with these (B, 3, 1) bounds, which of them to use, and which are floor.

    Each is uniform in one of three boxes: a flat one under the shape, a thin one beside it, or one around it.
    """
    middle, half = (low + high) / 2, (high - low) / 2
    x, y, z = torch.eye(3, device=rng.device)[..., None]
    floor = z * low + (x + y) * (middle + rng.uniform(-0.3, 0.3, 3, 1)), (x + y) * rng.uniform(*FLOOR_REACH, 3, 1)
    across = torch.where(_happens(0.5, rng)[..., None], x, y)
    panel = rng.uniform(0.15, 0.6, 3, 1) * (1 - across)
    aside = (
        across * (half + rng.uniform(0, 0.3, 1, 1)) * rng.normal(1, 1).sign()
        + (x + y - across) * rng.uniform(-1, 1, 1, 1) * half
    )
    neighbor = middle + aside + z * (panel - half), panel
    room = half + rng.uniform(0, 1, 1, 1) ** 3
    strays = middle + z * (room - half), room

    draws = torch.rand(4, size, device=rng.device, generator=rng.generator)  # They serve all clouds, to save time.
    lots, offsets = draws[0], 2 * draws[1:] - 1
    stray_share = _amount(damage.strays, STRAY_SHARE, rng)
    is_stray, is_clutter = lots < stray_share, lots < stray_share + _amount(damage.clutter, NEIGHBOR_SHARE, rng)
    is_floor = lots > 1 - _amount(damage.floor, FLOOR_SHARE, rng)
    on_floor, beside, around = (torch.addcmul(center, reach, offsets) for center, reach in (floor, neighbor, strays))
    points = torch.where(is_floor[:, None], on_floor, torch.where(is_stray[:, None], around, beside))
    return points, is_floor | is_clutter, is_floor


def _in_unit_sphere(batch: Batch, schema: Schema) -> Batch:
    """Return a batch with each centroid at the origin and each farthest point at 1. `scale` keeps the true size."""
    center = batch["points"].mT.mean(2)[:, None]
    radius = (batch["points"] - center).mT.square().sum(1).amax(1).sqrt().clamp_min(1e-6)
    batch = transform(batch, schema, ["position"], lambda vectors: (vectors - center) / radius[:, None, None])
    return batch | {"scale": batch["scale"] * radius} if "scale" in batch else batch


def _happens(chance: float, rng: BatchRng) -> Tensor:
    return rng.uniform(0, 1, 1) < chance


def _amount(chance: float, bounds: tuple[float, float], rng: BatchRng) -> Tensor:
    """Return (B, 1): with this chance a number within the bounds, and otherwise 0."""
    return rng.uniform(*bounds, 1) * _happens(chance, rng)
