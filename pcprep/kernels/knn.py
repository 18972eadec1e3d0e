"""The k nearest neighbours, among points or among features."""

from typing import Any

import numpy as np

from pcprep.errors import InputError
from pcprep.kernels import knn_cpu, knn_features
from pcprep.kernels.batches import as_batch, as_float32, as_integer, checked_points, in_kind, read_only, share_out
from pcprep.kernels.devices import backend_for, is_tensor
from pcprep.kernels.origin import about_origin, is_wide
from pcprep.kernels.queries import check_pair, checked_counts, lengths_on_device, lengths_on_host

_SECONDS_A_QUERY = 2e-7
_SECONDS_A_PRODUCT = 3e-11


def knn(
    points: Any, queries: Any, k: int, *, counts: Any = None, jobs: int | None = None, check_finite: bool = True
) -> Any:
    """The `k` points that are nearest to each query: nearest first, and the lowest index first among equals.

    Three columns are positions. Their distances are `(dx*dx + dy*dy) + dz*dz` in float32, with no fused
    multiply-add, and every device gives the same indices.

    Any other number of columns are features. Their distances are `|p|^2 + |q|^2 - 2 p.q` in float32, about the
    cloud's first row. Two that differ by less than the rounding of those terms may come in either order.

    Args:
        points: (N, C) or (B, N, C), a NumPy array or a tensor on any device. Rounded to float32, after a
            cloud of float64 or wide integers that is far from the origin has been moved to it, with its queries.
        queries: (S, C) or (B, S, C), of the same kind and device. A query that is one of the points finds itself.
        k: From 1 to N.
        counts: (B,) true lengths of padded clouds. No padding is returned: a cloud of fewer than `k` points gives
            them all, and then its nearest again. They are read on the host.
        jobs: CPU threads. By default all usable cores, or for a tensor torch's number.
        check_finite: Refuse NaN and infinity, which makes the host wait for a GPU. Unchecked, they give
            indices that are in range but mean nothing.

    Returns:
        (S, k) or (B, S, k) int64 indices into `points`, of the same kind and device.

    Example:
        >>> knn([[0, 0, 0], [5, 0, 0], [2, 0, 0]], [[1, 0, 0], [4, 0, 0]], k=2)
        array([[0, 2],
               [1, 2]])
    """
    points = checked_points(points, "points", any_width=True)
    queries = checked_points(queries, "queries", any_width=True)
    check_pair(points, queries, "queries")
    k, counts = as_integer(k, "k", least=1), checked_counts(counts, points)
    if k > points.shape[-2]:
        raise InputError(f"cannot find {k:,} neighbours in a cloud of {points.shape[-2]:,}; lower k")

    if points.shape[-1] != 3:
        points, queries = _about_first_row(points, queries)
    elif is_wide(points) or is_wide(queries):
        points, queries = about_origin(points, queries, counts=counts)
    points, queries = as_float32(points, "points", check_finite), as_float32(queries, "queries", check_finite)
    if backend_for(points) == "numba":
        neighbors = _find_on_cpu(as_batch(points), counts, as_batch(queries), k, jobs)
    else:
        neighbors = _find_on_device(as_batch(points), counts, as_batch(queries), k)
    return neighbors if points.ndim == 3 else neighbors[0]


def _about_first_row(features: Any, queries: Any) -> tuple[Any, Any]:
    """Both, less each cloud's first row: in `|p|^2 + |q|^2 - 2 p.q`, a common offset would cancel the digits."""
    is_double = is_wide(features) or is_wide(queries)

    def as_floats(rows: Any) -> Any:
        if is_tensor(rows):
            return rows.detach().double() if is_double and not rows.is_mps else rows.detach().float()
        return rows.astype(np.float64 if is_double else np.float32, copy=False)

    first = as_floats(features[..., :1, :])
    with np.errstate(over="ignore", invalid="ignore"):
        moved = as_floats(features) - first
        return moved, moved if queries is features else as_floats(queries) - first


def _find_on_cpu(clouds: Any, counts: np.ndarray | None, queries: Any, k: int, jobs: int | None) -> Any:
    array, lengths, queries = read_only(clouds), lengths_on_host(clouds, counts), read_only(queries)
    batch, length, width = queries.shape
    neighbors = np.empty((batch, length, k), np.int64)
    find_neighbors = knn_cpu.find_neighbors if width == 3 else knn_features.find_neighbors
    cost = batch * length * (_SECONDS_A_QUERY + (width != 3) * _SECONDS_A_PRODUCT * array.shape[1] * width)

    def some_clouds(part: slice) -> None:
        find_neighbors(array[part], lengths[part], queries[part], neighbors[part])

    def some_queries(part: slice) -> None:
        find_neighbors(array, lengths, queries[:, part], neighbors[:, part])

    if neighbors.size and batch == 1 and width == 3:  # The threads share one tree.
        trees = knn_cpu.build_trees(array[0, : lengths[0]], queries[0])
        share_out(lambda part: knn_cpu.search(*trees, part.start, part.stop, neighbors[0]), length, cost, jobs, clouds)
    elif neighbors.size:
        work, size = (some_queries, length) if batch == 1 else (some_clouds, batch)
        share_out(work, size, cost, jobs, like=clouds)
    return in_kind(neighbors, like=clouds)


def _find_on_device(clouds: Any, counts: np.ndarray | None, queries: Any, k: int) -> Any:
    import torch

    if backend_for(clouds) == "triton":
        from pcprep.kernels.knn_triton import find_neighbors
    else:
        from pcprep.kernels.plain_torch import find_neighbors

    neighbors = clouds.new_empty((*queries.shape[:2], k), dtype=torch.int64)
    if neighbors.numel():
        find_neighbors(clouds, lengths_on_device(clouds, counts), queries, neighbors)
    return neighbors
