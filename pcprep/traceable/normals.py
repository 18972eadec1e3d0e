"""A cloud's own normals, by the rule of kernels/normals.py."""

import torch
from torch import Tensor

from pcprep.kernels import normals as rule
from pcprep.traceable.flow import length, repeat, rows_where
from pcprep.traceable.strays import squared_distances


def unit_normals(points: Tensor, normals: Tensor, is_kept: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    """Return the unit normals of the `chosen` rows, and whether any kept point has one. All floats are float64.

    A placeholder (zeros, NaN or 1,1,1) gets the normal of the nearest point that has one.
    """
    squares = (normals * normals).sum(1)
    is_sound = is_kept & (squares > 0) & (squares < torch.inf) & ((normals - 1).abs().sum(1) > 0)
    count = is_sound.sum()
    stride = (count // rule.MAX_DONORS + (count % rule.MAX_DONORS > 0)).clamp(min=1)
    donors = rows_where(is_sound & ((is_sound.cumsum(0) - 1) % stride == 0))
    is_missing = ~is_sound.index_select(0, chosen)
    state = (is_missing.sum() > 0) & (length(donors) > 0), chosen.clone(), is_missing.float()
    sources = repeat(_borrow_one, state, points, donors, points.index_select(0, donors))[1]
    return normals.index_select(0, sources) * (1 / squares.index_select(0, sources).sqrt())[:, None], count > 0


def _borrow_one(
    _: Tensor, sources: Tensor, is_missing: Tensor, points: Tensor, donors: Tensor, positions: Tensor
) -> tuple[Tensor, ...]:
    slot = is_missing.argmax(0, keepdim=True)
    nearest = squared_distances(positions, points.index_select(0, sources.index_select(0, slot))).argmin(0, True)
    is_missing = is_missing.scatter(0, slot, 0)
    return is_missing.sum() > 0, sources.scatter(0, slot, donors.index_select(0, nearest)), is_missing
