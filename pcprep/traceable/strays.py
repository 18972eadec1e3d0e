"""Stray points, by the rule of kernels/strays.py."""

import torch
from torch import Tensor

from pcprep.kernels import strays
from pcprep.traceable.flow import length, repeat


def is_stray(points: Tensor) -> Tensor:
    """(N, 3) finite float64 -> (N,) booleans."""
    size = length(points)
    center, inner = _body(points, size)
    distances = squared_distances(points, center).sqrt()
    radii = distances.maximum(inner).sort(descending=True).values
    within = torch.cat([radii, inner]).index_select(0, torch.arange(1, points.shape[0] + 1))  # The next radius inward.
    ratios, beyond = radii / within, (radii > within).cumsum(0)
    few = (strays.FEW_SHARE * size.double()).clamp(min=strays.FEW) * ratios / strays.SHELL
    most = (strays.LARGEST_SHARE * size.double()).clamp(min=strays.FEW)
    is_shell = (ratios >= strays.SHELL) & (beyond <= few.minimum(most))
    return (distances > within.where(is_shell, torch.inf).amin(0)) & (inner > 0) & (size >= strays.FEWEST_POINTS)


def squared_distances(points: Tensor, center: Tensor) -> Tensor:
    offsets = points - center
    return (offsets * offsets).sum(1)


def _body(points: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """Return the centre of a cloud's body, and a (1,) radius that it reaches, or 0 if there is too little to tell."""
    numbers, taken = torch.arange(strays.PROBES), size.clamp(max=strays.PROBES)
    probes = points.index_select(0, numbers % taken * size // taken)
    is_probe = (numbers < taken) & (probes.amin(1) < probes.amax(1))
    count = is_probe.sum()
    center = repeat(_clip_once, (count > 0, probes.new_zeros(3), is_probe.clone()), probes, is_probe)[1]
    farthest = squared_distances(probes, center).where(is_probe, 0).topk(strays.OUTER_PROBES).values
    places = torch.arange(1, strays.OUTER_PROBES)
    is_gap = (farthest[:-1] >= farthest[1:] * strays.SHELL**2) & (2 * places + 2 <= count)
    last = places.where(is_gap, 0).amax(0, keepdim=True)
    return center, farthest.index_select(0, last).where(count >= 2 * strays.FEW + 2, 0).sqrt()


def _clip_once(_: Tensor, center: Tensor, is_kept: Tensor, probes: Tensor, is_probe: Tensor) -> tuple[Tensor, ...]:
    """Take the mean of the kept probes, and then keep those within three times their RMS distance from it."""
    weights = is_kept.double()
    kept = weights.sum()
    center = weights @ probes / kept
    squares = squared_distances(probes, center)
    is_kept = is_probe & (squares <= 9 * (weights * squares).sum() / kept)
    left = is_kept.sum()
    return (left > 0) & (left < kept), center, is_kept
