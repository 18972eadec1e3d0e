"""Ball query in Triton: each program scans a cloud for a few centres, until their balls are full."""

# Triton reads annotations as its own types.
# mypy: allow-untyped-defs, allow-incomplete-defs

import numpy as np
import torch
import triton
import triton.language as tl

from pcprep.kernels.triton_common import distance_bits, launch, load_xyz

# With one warp to a program, the running count of a ball needs no barrier.
OPTIONS = {"BALLS": 4, "TILE": 32, "num_warps": 1}

_FAR = tl.constexpr(2**31 - 1)  # Beyond every distance and every index.


def query_clouds(
    clouds: torch.Tensor, counts: torch.Tensor, centers: torch.Tensor, neighbors: torch.Tensor, limit: float
) -> None:
    """Fill neighbors (B, S, nsample) for clouds (B, N, 3), counts (B,), centers (B, S, 3) and radius**2 `limit`."""
    batch, balls, nsample = neighbors.shape
    programs = batch * triton.cdiv(balls, OPTIONS["BALLS"])
    limit_bits = int(np.float32(limit).view(np.int32))
    launch(query, programs, clouds, counts, centers, neighbors, clouds.shape[1], balls, nsample, limit_bits, **OPTIONS)


@triton.jit(do_not_specialize=["size", "balls", "nsample", "limit"])
def query(clouds, counts, centers, neighbors, size, balls, nsample, limit, BALLS: tl.constexpr, TILE: tl.constexpr):
    # One grid axis serves clouds and centres both, since the others end at 65,535.
    groups = tl.cdiv(balls, BALLS)
    item = (tl.program_id(0) // groups).to(tl.int64)
    ball = (tl.program_id(0) % groups) * BALLS + tl.arange(0, BALLS)[:, None]
    cloud, count = clouds + item * size * 3, tl.load(counts + item)
    slots = neighbors + (item * balls + ball) * nsample
    to_x, to_y, to_z = load_xyz(centers + item * balls * 3, ball, balls)
    lane = tl.arange(0, TILE)[None, :]

    # All points inside a ball rank alike, ahead of those outside, which rank by distance. So the lowest index
    # of the best rank is the padding: the ball's first point, or else the nearest.
    best_rank = tl.full([BALLS, TILE], _FAR, tl.int32)
    best = tl.zeros([BALLS, TILE], tl.int32)
    found = tl.where(ball < balls, 0, nsample)  # Balls past the end count as full, and so store nothing.
    first = tl.zeros([], tl.int32)
    while (first < count) & (tl.min(found) < nsample):
        index = first + lane
        x, y, z = load_xyz(cloud, index, count)
        distance = tl.where(index < count, distance_bits(x, y, z, to_x, to_y, to_z), _FAR)
        inside = distance <= limit
        slot = found + tl.cumsum(inside.to(tl.int32), 1) - 1
        tl.store(slots + slot, index.to(tl.int64), mask=inside & (slot < nsample))
        found += tl.sum(inside.to(tl.int32), 1, keep_dims=True)
        rank = tl.maximum(distance, limit)
        best = tl.where(rank < best_rank, index, best)
        best_rank = tl.minimum(rank, best_rank)
        first += TILE

    padding = tl.min(tl.where(best_rank == tl.min(best_rank, 1, keep_dims=True), best, _FAR), 1, keep_dims=True)
    for first_slot in range(0, nsample, TILE):
        empty = first_slot + lane
        tl.store(slots + empty, padding.to(tl.int64), mask=(empty >= found) & (empty < nsample))
