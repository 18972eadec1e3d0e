"""Ball query, with the same indices on every device."""

from numbers import Real
from typing import Any

import numpy as np

from pcprep.errors import InputError
from pcprep.kernels.ball_query_cpu import choose_kernel
from pcprep.kernels.batches import as_batch, as_float32, as_integer, checked_points, in_kind, read_only, share_out
from pcprep.kernels.devices import backend_for
from pcprep.kernels.origin import about_origin, is_wide
from pcprep.kernels.queries import check_pair, checked_counts, lengths_on_device, lengths_on_host

_SECONDS_A_PAIR = 2e-10


def ball_query(
    points: Any,
    centers: Any,
    radius: float,
    nsample: int,
    *,
    counts: Any = None,
    jobs: int | None = None,
    check_finite: bool = True,
) -> Any:
    """The first `nsample` points within `radius` of each centre, in index order, padded with the first.

    A point is within the radius if `(dx*dx + dy*dy) + dz*dz <= radius**2` in float32, even under autocast.
    An empty ball gets the nearest point, the lowest index among equals.

    Args:
        points: (N, 3) or (B, N, 3), a NumPy array or a tensor on any device. Rounded to float32, after a
            cloud of float64 or wide integers that is far from the origin has been moved to it, with its centres.
        centers: (S, 3) or (B, S, 3), of the same kind and device.
        radius: Zero or more.
        nsample: One or more; it may exceed N.
        counts: (B,) true lengths of padded clouds. No padding is returned. They are read on the host.
        jobs: CPU threads. By default all usable cores, or for a tensor torch's number.
        check_finite: Refuse NaN and infinity, which makes the host wait for a GPU. Unchecked, they give
            indices that are in range but mean nothing.

    Returns:
        (S, nsample) or (B, S, nsample) int64 indices into `points`, of the same kind and device.

    Example:
        >>> ball_query([[0, 0, 0], [5, 0, 0], [1, 0, 0]], [[1, 0, 0]], radius=1, nsample=3)
        array([[0, 2, 0]])
    """
    points, centers = checked_points(points, "points"), checked_points(centers, "centers")
    check_pair(points, centers, "centers")
    counts = checked_counts(counts, points)
    nsample = as_integer(nsample, "nsample", least=1)
    if not (isinstance(radius, Real) and float(radius) >= 0):
        raise InputError(f"radius must be a number of at least 0, not {radius!r}")
    with np.errstate(over="ignore"):
        limit = np.float32(np.float64(radius) ** 2)

    if is_wide(points) or is_wide(centers):
        points, centers = about_origin(points, centers, counts=counts)
    points, centers = as_float32(points, "points", check_finite), as_float32(centers, "centers", check_finite)
    if backend_for(points) == "numba":
        neighbors = _query_on_cpu(as_batch(points), counts, as_batch(centers), limit, nsample, jobs)
    else:
        neighbors = _query_on_device(as_batch(points), counts, as_batch(centers), limit, nsample)
    return neighbors if points.ndim == 3 else neighbors[0]


def _query_on_cpu(
    clouds: Any, counts: np.ndarray | None, centers: Any, limit: np.float32, nsample: int, jobs: int | None
) -> Any:
    array, lengths, centers = read_only(clouds), lengths_on_host(clouds, counts), read_only(centers)
    batch, balls, _ = centers.shape
    neighbors = np.empty((batch, balls, nsample), np.int64)
    query_clouds = choose_kernel(array.shape[1], balls, nsample)

    def some_clouds(part: slice) -> None:
        query_clouds(array[part], lengths[part], centers[part], neighbors[part], limit)

    def some_balls(part: slice) -> None:
        query_clouds(array, lengths, centers[:, part], neighbors[:, part], limit)

    work, size = (some_balls, balls) if batch == 1 else (some_clouds, batch)
    share_out(work, size, _SECONDS_A_PAIR * batch * balls * array.shape[1], jobs, like=clouds)
    return in_kind(neighbors, like=clouds)


def _query_on_device(clouds: Any, counts: np.ndarray | None, centers: Any, limit: np.float32, nsample: int) -> Any:
    import torch

    if backend_for(clouds) == "triton":
        from pcprep.kernels.ball_query_triton import query_clouds
    else:
        from pcprep.kernels.plain_torch import query_clouds

    neighbors = clouds.new_empty((*centers.shape[:2], nsample), dtype=torch.int64)
    if neighbors.numel():
        query_clouds(clouds, lengths_on_device(clouds, counts), centers, neighbors, float(limit))
    return neighbors
