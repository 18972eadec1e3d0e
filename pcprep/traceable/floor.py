"""The floor of a scan, by the rule of pcprep/floor.py.

Masks stand in for its selections, and one boolean for its early returns. So nothing may fail where there is no floor.
"""

import torch
from torch import Tensor

from pcprep import floor
from pcprep.traceable.flow import exact, length, rows_where
from pcprep.traceable.searches import knn

_NOWHERE = 1e15


def find_floor(points: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mask of the points to keep, and the (3, 3) rotation that levels them. Without a floor, all stays.

    Args:
        points: (N, 3) finite float64, of which Z is roughly up.
        rows: Those that are searched, at least one.
    """
    probes, is_probe = _probes(points, rows)
    origin = _median(probes, is_probe)
    step = _quantile(_lengths(probes - origin), is_probe, 0.9) / floor.SIZE
    lattice = ((probes - origin) / step).round()
    is_probe = is_probe & ((lattice.abs() <= floor.REACH).sum(1) == 3)
    lattice = lattice.where(is_probe[:, None], 0)
    normal, level, thickness, is_found = _lowest_plane(lattice, is_probe)
    top = origin @ normal + (level + thickness) * step
    is_above = points.index_select(0, rows) @ normal > top
    least = (exact(floor.LEAST_ABOVE) * length(rows)).clamp(min=floor.FEWEST_POINTS / 8)
    is_found = is_found & (length(rows) >= floor.FEWEST_POINTS) & (is_above.sum() >= least)

    standing, is_standing = _probes(points, rows.index_select(0, rows_where(is_above | ~is_found)))
    is_standing = _is_crowded(((standing - origin) / step).clamp(-floor.FARTHEST, floor.FARTHEST), is_standing)
    rotation = _levelling(normal)
    axes = rotation.T @ torch.from_numpy(floor.DIRECTIONS).T
    standing, flat = standing @ axes, (origin + lattice * step) @ axes
    is_on = is_probe & ((lattice @ normal - level).abs() <= thickness)
    low = standing.where(is_standing[:, None], torch.inf).amin(0)
    high = standing.where(is_standing[:, None], -torch.inf).amax(0)
    widths = high.maximum(_quantile(flat, is_on, 0.99)) - low.minimum(_quantile(flat, is_on, 0.01))
    is_found = is_found & ((widths < exact(floor.WIDER) * (high - low))[:-1].sum() == 0)
    margin = exact(floor.MARGIN) * (high - low).amax(0)
    low, places = torch.cat([low[:-1] - margin, top.view(1)]), points @ axes
    is_kept = ((low < places) & (places < high + margin)).sum(1) == len(floor.DIRECTIONS)
    return is_kept | ~is_found, rotation.where(is_found, torch.eye(3, dtype=torch.float64))


def _lowest_plane(lattice: Tensor, is_probe: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the unit normal, the level and the half thickness of the plane, and whether there is one."""
    count = is_probe.sum()
    rows = (torch.arange(floor.PROBES) + floor.PROBES * ~is_probe).sort().indices  # Those of the probes come first.
    a, b, c = lattice[rows[torch.from_numpy(floor.TRIPLES) % count.clamp(min=1)]].unbind()
    normals = torch.linalg.cross(b - a, c - a)
    normals = (normals * (floor.UNIT * normals[:, 2].sign() / _lengths(normals).clamp(min=1))[:, None]).round()
    heights = normals.float() @ lattice.T.float() - (normals * a).sum(1, keepdim=True).float()
    on, beneath = (
        mask.float() @ is_probe.float()
        for mask in (heights.abs() <= floor.BAND * floor.UNIT, heights < -3 * floor.BAND * floor.UNIT)
    )
    on = on * ((normals[:, 2] >= floor.STEEPEST * floor.UNIT) & (beneath.double() <= exact(floor.MOST_BENEATH) * count))
    is_found = on.amax(0).double() >= exact(floor.LEAST_ON) * count
    errors, thickness = heights.index_select(0, on.argmax(0, keepdim=True))[0].abs() / floor.UNIT, exact(floor.BAND)
    for _ in range(2):
        normal, level = _fitted(lattice, (is_probe & (errors <= thickness)).double())
        is_found = is_found & (normal[2] > exact(0.9 * floor.STEEPEST))
        errors = (lattice @ normal - level).abs()
        median = _quantile(errors, is_probe & (errors <= 2 * floor.BAND), 0.5)
        thickness = (floor.DEVIATIONS * median).clamp(min=floor.THINNEST)
    return normal, level, thickness, is_found


def _fitted(lattice: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    count, sums = weights.sum(), weights @ lattice
    covariance = count * (lattice.T * weights) @ lattice - sums[:, None] * sums
    normal = torch.linalg.cross(covariance[0], covariance[1])
    normal = normal / _lengths(normal)
    return normal, sums @ normal / count


def _is_crowded(probes: Tensor, is_probe: Tensor) -> Tensor:
    rounded = probes.float().where(is_probe[:, None], _NOWHERE)
    gaps = _lengths(probes - probes.index_select(0, knn(rounded, rounded, 4)[:, -1]))
    return is_probe & (gaps <= floor.LONELY * _quantile(gaps, is_probe, 0.5))


def _levelling(normal: Tensor) -> Tensor:
    """Return the least rotation that takes a unit vector to +Z."""
    slope = normal[:2]
    square = torch.eye(2, dtype=torch.float64) - slope[:, None] * slope / (1 + normal[2])
    return torch.cat([torch.cat([square, -slope[:, None]], 1), normal[None]])


def _probes(points: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return (PROBES, 3) of these rows, and the mask of those that are no padding."""
    size, steps = length(rows), torch.arange(floor.PROBES)
    picks = (steps % size).where(size <= floor.PROBES, torch.from_numpy(floor.SPREAD) * size >> 32)
    return points.index_select(0, rows.index_select(0, picks)), steps < size


def _lengths(vectors: Tensor) -> Tensor:
    return (vectors * vectors).sum(-1).sqrt()


def _quantile(values: Tensor, mask: Tensor, share: float) -> Tensor:
    return _ranked(values, mask, (exact(share) * mask.sum(0, keepdim=True)).long())[0]


def _median(values: Tensor, mask: Tensor) -> Tensor:
    return _ranked(values, mask, (mask.sum() + torch.arange(-1, 1)) // 2).sum(0) / 2


def _ranked(values: Tensor, mask: Tensor, ranks: Tensor) -> Tensor:
    """Return the values of these ranks in each column, among the rows of `mask`."""
    ordered = values.where(mask if values.ndim == 1 else mask[:, None], torch.inf).sort(0).values
    return ordered.index_select(0, ranks.clamp(min=0))
