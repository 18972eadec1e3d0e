"""kNN in Triton: each program scans a cloud for a few queries, whose nearest points so far stay in registers.

A point's key is its distance's bits above its index, so keys order as neighbours do, and no two are equal.
"""

# Triton reads annotations as its own types.
# mypy: allow-untyped-defs, allow-incomplete-defs

import torch
import triton
import triton.language as tl

from pcprep.kernels.triton_common import distance_bits, launch, load_xyz

_NEVER = tl.constexpr(2**63 - 1)  # The key of no point.
_VACANT = tl.constexpr(2**63 - 2**31)  # Plus a slot's number: above every point's key, and below _NEVER.
_UNUSED = tl.constexpr(-(2**63))  # In the slots past k, which so are never the worst.


def options(k: int) -> dict[str, int]:
    """With one warp to a program, reductions need no barrier."""
    return {"QUERIES": 4, "TILE": 32, "SLOTS": max(triton.next_power_of_2(k), 32), "num_warps": 1}


def find_neighbors(clouds: torch.Tensor, counts: torch.Tensor, queries: torch.Tensor, neighbors: torch.Tensor) -> None:
    """Fill neighbors (B, S, k) for clouds (B, N, 3), counts (B,) and queries (B, S, 3)."""
    batch, length, k = neighbors.shape
    programs = batch * triton.cdiv(length, options(k)["QUERIES"])
    launch(find, programs, clouds, counts, queries, neighbors, clouds.shape[1], length, k, **options(k))


@triton.jit(do_not_specialize=["size", "length", "k"])
def find(
    clouds, counts, queries, neighbors, size, length, k, QUERIES: tl.constexpr, TILE: tl.constexpr, SLOTS: tl.constexpr
):
    groups = tl.cdiv(length, QUERIES)
    item = (tl.program_id(0) // groups).to(tl.int64)
    query = (tl.program_id(0) % groups) * QUERIES + tl.arange(0, QUERIES)[:, None]
    cloud, count = clouds + item * size * 3, tl.load(counts + item)
    to_x, to_y, to_z = load_xyz(queries + item * length * 3, query, length)
    slot = tl.arange(0, SLOTS)[None, :]

    best = tl.where(slot < k, _VACANT + slot.to(tl.int64), _UNUSED) + tl.zeros([QUERIES, SLOTS], tl.int64)
    worst = tl.max(best, 1, keep_dims=True)
    first = tl.zeros([], tl.int32)
    while first < count:
        index = first + tl.arange(0, TILE)[None, :]
        x, y, z = load_xyz(cloud, index, count)
        bits = distance_bits(x, y, z, to_x, to_y, to_z) & 0x7FFFFFFF  # A NaN may have a sign.
        keys = tl.where(index < count, bits.to(tl.int64) << 32 | index, _NEVER)
        # Of N points in random order, only about k ln(N / k) ever displace another, so most tiles skip this.
        while tl.max((keys < worst).to(tl.int32)) > 0:
            nearest = tl.min(keys, 1, keep_dims=True)
            best = tl.where(best == worst, tl.minimum(nearest, worst), best)
            keys = tl.where(keys == nearest, _NEVER, keys)
            worst = tl.max(best, 1, keep_dims=True)
        first += TILE

    best = tl.where(slot < k, best, _NEVER)
    ordered = tl.min(best, 1, keep_dims=True) + tl.zeros([QUERIES, SLOTS], tl.int64)  # The nearest is the padding.
    place = tl.zeros([], tl.int32)
    while place < tl.minimum(k, count):
        nearest = tl.min(best, 1, keep_dims=True)
        ordered = tl.where(slot == place, nearest, ordered)
        best = tl.where(best == nearest, _NEVER, best)
        place += 1
    tl.store(neighbors + (item * length + query) * k + slot, ordered & 0x7FFFFFFF, mask=(query < length) & (slot < k))
