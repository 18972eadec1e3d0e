"""From a raw cloud to the sample that `Lineage.prepare` gives for it, by the rules of kernels/sampling.py."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor

from pcprep.engine.lineage import Lineage
from pcprep.errors import InputError
from pcprep.fields import COUNT, POINTS, SCALE, Field, Up
from pcprep.kernels import sampling
from pcprep.kernels.frame import z_up
from pcprep.shape import Shape
from pcprep.stages import Fps, Resample
from pcprep.stages.resample import FARTHEST
from pcprep.traceable.floor import find_floor
from pcprep.traceable.flow import length, repeat, rows_where
from pcprep.traceable.normals import unit_normals
from pcprep.traceable.searches import farthest_point_sample
from pcprep.traceable.strays import is_stray, squared_distances


@dataclass(frozen=True)
class Prepared:
    """One cloud's sample.

    Attributes:
        arrays: `scale`, `count`, and `npoint` rows of `points` and of each attribute. Past `count`, those repeat.
        cloud: (N, 3) float32, every point in the sample's frame, with zeros for those that are not kept.
        is_kept: (N,) booleans, false for a hole, and for what was removed with the floor.
        is_usable: False where `Lineage.prepare` would refuse the cloud. All else then means nothing.
    """

    arrays: dict[str, Tensor]
    cloud: Tensor
    is_kept: Tensor
    is_usable: Tensor


def prepare(lineage: Lineage, points: Tensor, attributes: Mapping[Field, Tensor], up: Up, npoint: int) -> Prepared:
    """Return the first `npoint` rows that an output would hold for (N, 3) points, whose `up` axis is given.

    Raises:
        InputError: The lineage has a stage other than `resample` and `fps`.
    """
    if others := [name for name in lineage.settings if name not in (Resample.name, Fps.name)]:
        raise InputError(f"the stage {others[0]} has no form in tensor code, so a file cannot hold it")
    resample = cast(Resample, lineage.chain[0])
    is_kept = (points.abs() < torch.inf).sum(1) == 3
    source = _with_spare_row(points.double().where(is_kept[:, None], 0))
    turn = torch.from_numpy(z_up(Shape(np.eye(3)), up).points)
    if resample.remove_floor:
        x, y, z = source[:-1].abs().unbind(1)
        is_standing, levelling = find_floor(source @ turn, _rows_or_spare(is_kept & ((x != y) | (y != z))))
        is_kept, turn = is_kept & is_standing[:-1], turn @ levelling.T
    upright, rows = source @ turn, _rows_or_spare(is_kept)
    rows = rows.index_select(0, _choose_points(upright.index_select(0, rows), resample.points, resample.seed))
    stored, center, scale = _fit_unit_sphere(upright.index_select(0, rows))
    count, is_usable = length(rows), scale > 0
    picks = farthest_point_sample(stored, npoint) if Fps.name in lineage.settings else torch.arange(npoint) % count
    rows = rows.index_select(0, picks)
    arrays = {POINTS.name: stored.index_select(0, picks), COUNT.name: count.clamp(max=npoint), SCALE.name: scale}
    for field, given in attributes.items():
        values = _with_spare_row(given)
        if field.name == "normals":
            taken, has_any = unit_normals(upright, values.double(), _with_spare_row(is_kept), rows)
            is_usable = is_usable & has_any
        else:
            taken = values.index_select(0, rows)
        taken = taken.double() @ turn if field.is_vector else taken
        arrays[field.name] = (taken - center) / scale if field.kind == "position" else taken
    cloud = ((upright[:-1] - center) / scale).clamp(-FARTHEST, FARTHEST).float()
    return Prepared(arrays, cloud.where(is_kept[:, None], 0), is_kept, is_usable)


def _with_spare_row(rows: Tensor) -> Tensor:
    return torch.cat([rows, rows.new_zeros(1, *rows.shape[1:])])


def _rows_or_spare(is_kept: Tensor) -> Tensor:
    """Return the kept rows or, since a graph cannot raise, the spare row if there are none: a cloud with no extent."""
    return rows_where(torch.cat([is_kept, is_kept.sum(0, keepdim=True) == 0]))


def _fit_unit_sphere(points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the points as float32 in the unit sphere, their centroid and their radius."""
    origin = points.index_select(0, torch.arange(1))
    local = points - origin
    centroid = local.sum(0) / length(points)
    radius = squared_distances(local, centroid).amax(0).sqrt()
    return ((local - centroid) * (1 / radius)).float(), origin + centroid, radius


def _choose_points(points: Tensor, count: int, seed: int) -> Tensor:
    """Return the indices of up to `count` points that are not stray."""
    is_unit = ((points * points).sum(1).amax(0) - 1).abs() < sampling.UNIT_TOLERANCE
    kept = rows_where(~is_stray(points) | _starts_in_fps_order(points, is_unit))
    is_long, steps = length(kept) > count, torch.arange(kept.shape[0])
    is_shuffled = is_long & ~_starts_in_fps_order(points.index_select(0, kept), is_long)
    keys = _random_keys(steps, seed).where(is_shuffled, steps)
    return kept.index_select(0, keys.topk(torch.sym_min(kept.shape[0], count), largest=False).indices)


def _random_keys(steps: Tensor, seed: int) -> Tensor:
    """Return int64 in the order of SplitMix64's unsigned numbers. Neither torch nor onnxruntime sorts those."""

    def mix(state: Tensor) -> Tensor:
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
            state = (state ^ ((state >> shift) & (2 ** (64 - shift) - 1))) * _signed(factor)
        return state

    return mix(mix(torch.full((1,), seed)) + (steps + 1) * _signed(0x9E3779B97F4A7C15)) ^ _signed(2**63)


def _signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def _starts_in_fps_order(points: Tensor, is_asked: Tensor) -> Tensor:
    """Return whether each of the first points is the farthest from those before it, or false at once if not asked."""
    picks = sampling.PICKS_THAT_PROVE_AN_ORDER

    def prove_next(_: Tensor, proven: Tensor, nearest: Tensor, points: Tensor) -> tuple[Tensor, ...]:
        nearest = nearest.minimum(squared_distances(points, points.index_select(0, proven)))
        holds = nearest.amax(0) <= sampling.ORDER_TOLERANCE * nearest.index_select(0, proven + 1)
        proven = proven + holds
        return (holds & (proven < picks))[0], proven, nearest

    nearest = torch.full_like(points[:, 0], torch.inf)
    state = is_asked & (length(points) > picks), torch.zeros(1, dtype=torch.int64), nearest
    return repeat(prove_next, state, points)[1][0] == picks
