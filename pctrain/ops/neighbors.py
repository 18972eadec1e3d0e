"""The searches for centers and their neighbors, as operators. They return indices, and so have no gradient.

Each kernel is pcprep's function of the same name, which states the arithmetic and the tie rule, and chooses numba,
Triton or plain torch. Coordinates are not checked for NaN, since that would make the host wait for a GPU.
"""

import torch
from torch import Tensor

import pcprep
from pctrain.ops.library import implements, operator


@operator("(Tensor points, SymInt npoint) -> Tensor")
def farthest_point_sample(points: Tensor, npoint: int) -> Tensor:
    """(B, N, 3) -> (B, npoint) int64 indices, in the order picked."""
    return points.new_empty((*points.shape[:-2], npoint), dtype=torch.int64)


@implements(farthest_point_sample)
def _farthest_point_sample(points: Tensor, npoint: int) -> Tensor:
    return pcprep.farthest_point_sample(points, npoint, check_finite=False)


@operator("(Tensor points, Tensor centers, float radius, SymInt nsample) -> Tensor")
def ball_query(points: Tensor, centers: Tensor, radius: float, nsample: int) -> Tensor:
    """(B, N, 3) and (B, S, 3) -> (B, S, nsample) int64 indices. A ball that is not full repeats its first."""
    return points.new_empty((*centers.shape[:-1], nsample), dtype=torch.int64)


@implements(ball_query)
def _ball_query(points: Tensor, centers: Tensor, radius: float, nsample: int) -> Tensor:
    return pcprep.ball_query(points, centers, radius, nsample, check_finite=False)


@operator("(Tensor points, Tensor queries, SymInt k) -> Tensor")
def knn(points: Tensor, queries: Tensor, k: int) -> Tensor:
    """(B, N, C) and (B, S, C) -> (B, S, k) int64 indices, nearest first. The rows are positions or features."""
    return points.new_empty((*queries.shape[:-1], k), dtype=torch.int64)


@implements(knn)
def _knn(points: Tensor, queries: Tensor, k: int) -> Tensor:
    return pcprep.knn(points, queries, k, check_finite=False)
