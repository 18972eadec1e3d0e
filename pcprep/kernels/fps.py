"""Farthest point sampling, with the same indices on every device."""

from typing import Any

import numpy as np

from pcprep.errors import InputError
from pcprep.kernels.batches import (
    as_batch,
    as_counts,
    as_float32,
    as_integer,
    beside,
    checked_points,
    in_kind,
    read_only,
    share_out,
)
from pcprep.kernels.devices import backend_for, is_tensor
from pcprep.kernels.fps_cpu import sample_clouds
from pcprep.kernels.origin import about_origin, is_wide
from pcprep.kernels.queries import lengths_on_device

_SECONDS_A_POINT = 5e-8


def farthest_point_sample(
    points: Any,
    npoint: int,
    start: int = 0,
    *,
    counts: Any = None,
    jobs: int | None = None,
    check_finite: bool = True,
) -> Any:
    """Pick `npoint` points of each cloud, each as far as can be from those picked before it.

    Distances are `(dx*dx + dy*dy) + dz*dz` in float32, with no fused multiply-add. Ties go to the lowest
    index, and no index is picked twice. Every prefix of the result is the result for a smaller `npoint`.

    Args:
        points: (N, 3) or (B, N, 3), a NumPy array or a tensor on any device. Rounded to float32, after a
            cloud of float64 or wide integers that is far from the origin has been moved to it.
        npoint: How many to pick, from 0 to N.
        start: The index of the first pick.
        counts: (B,) true lengths of padded clouds. A cloud shorter than `npoint` gets its `count` picks, then
            the same again, cyclically. These are read on the host, so keep them there.
        jobs: CPU threads, for a batch. By default all usable cores, or for a tensor torch's number.
        check_finite: Refuse NaN and infinity, which makes the host wait for a GPU. Unchecked, they give
            indices that are in range but mean nothing.

    Returns:
        (npoint,) or (B, npoint) int64 indices in the order picked, of the same kind and device as `points`.

    Example:
        >>> farthest_point_sample([[0, 0, 0], [1, 0, 0], [4, 0, 0], [9, 0, 0]], 3)
        array([0, 3, 2])
    """
    points = checked_points(points, "points")
    clouds = as_batch(points)
    batch, size, _ = clouds.shape
    npoint, start = as_integer(npoint, "npoint", least=0), as_integer(start, "start", least=0)
    if npoint > size:
        raise InputError(f"cannot pick {npoint:,} points from a cloud of {size:,}; lower npoint")
    lengths = np.array([size] * batch, np.int32) if counts is None else as_counts(counts, batch, size)
    shortest = size if counts is None else int(lengths.min(initial=size))
    if npoint and start >= shortest:
        raise InputError(f"start is {start:,}, but a cloud has only {shortest:,} points")

    if is_wide(clouds):
        [clouds] = about_origin(clouds, counts=lengths)
    clouds = as_float32(clouds, "points", check_finite)
    if backend_for(clouds) == "numba":
        picks = _sample_on_cpu(clouds, lengths, npoint, start, jobs)
    else:
        picks = _sample_on_device(clouds, None if counts is None else lengths, npoint, start)
    if shortest < npoint:
        picks = _repeat_short(picks, lengths)
    return picks if points.ndim == 3 else picks[0]


def _sample_on_cpu(clouds: Any, counts: np.ndarray, npoint: int, start: int, jobs: int | None) -> Any:
    array = read_only(clouds)
    picks = np.empty((len(array), npoint), np.int64)

    def work(part: slice) -> None:
        sample_clouds(array[part], counts[part], picks[part], start)

    if picks.size:
        share_out(work, len(array), _SECONDS_A_POINT * array.size / 3, jobs, like=clouds)
    return in_kind(picks, like=clouds)


def _sample_on_device(clouds: Any, counts: np.ndarray | None, npoint: int, start: int) -> Any:
    import torch

    if backend_for(clouds) == "triton":
        from pcprep.kernels.fps_triton import sample_clouds
    else:
        from pcprep.kernels.plain_torch import sample_clouds

    picks = clouds.new_empty((len(clouds), npoint), dtype=torch.int64)
    if picks.numel():
        sample_clouds(clouds, lengths_on_device(clouds, counts), picks, start)
    return picks


def _repeat_short(picks: Any, counts: np.ndarray) -> Any:
    """`picks[b, j % counts[b]]`."""
    if is_tensor(picks):
        return picks.gather(1, beside(picks, np.arange(picks.shape[1]) % counts[:, None]))
    short = np.flatnonzero(counts < picks.shape[1])
    picks[short] = np.take_along_axis(picks[short], np.arange(picks.shape[1]) % counts[short, None], 1)
    return picks
