"""kNN in Triton. With one warp to a program, reductions need no barrier.

A small cloud's distances from a query all fit in a warp's registers, and the least is picked k times. A larger one is
scanned for a few queries, whose nearest points so far stay there.
"""

# Triton reads annotations as its own types.
# mypy: allow-untyped-defs, allow-incomplete-defs

import torch
import triton
import triton.language as tl

from pcprep.kernels import plain_torch
from pcprep.kernels.triton_common import distance_bits, launch, load_xyz

MAX_ON_CHIP = 2048  # 64 registers a thread.
_MOST_NEIGHBORS = 128  # A scan holds them in registers, and picking takes a pass for each.

_FAR = tl.constexpr(2**31 - 1)  # Beyond the bits of every distance, and every index.
# In a scan, a point's key is its distance's bits above its index, so keys order as neighbours do, and none are equal.
_NEVER = tl.constexpr(2**63 - 1)  # The key of no point.
_VACANT = tl.constexpr(2**63 - 2**31)  # Plus a slot's number: above every point's key, and below _NEVER.
_UNUSED = tl.constexpr(-(2**63))  # In the slots past k, which so are never the worst.


def on_chip_options(size: int) -> dict[str, int]:
    return {"SIZE": max(triton.next_power_of_2(size), 128), "num_warps": 1}


def scan_options(k: int) -> dict[str, int]:
    return {"QUERIES": 4, "TILE": 32, "SLOTS": max(triton.next_power_of_2(k), 32), "num_warps": 1}


def find_neighbors(clouds: torch.Tensor, counts: torch.Tensor, queries: torch.Tensor, neighbors: torch.Tensor) -> None:
    """Fill neighbors (B, S, k) for clouds (B, N, C), counts (B,) and queries (B, S, C)."""
    (batch, length, k), (_, size, width) = neighbors.shape, clouds.shape
    arguments = clouds, counts, queries, neighbors, size, length, k
    if k > _MOST_NEIGHBORS or (size > MAX_ON_CHIP and width != 3):
        plain_torch.find_neighbors(clouds, counts, queries, neighbors)
    elif size > MAX_ON_CHIP:
        launch(find_by_scan, batch * triton.cdiv(length, scan_options(k)["QUERIES"]), *arguments, **scan_options(k))
    elif width == 3:
        launch(find_on_chip, batch * length, *arguments, **on_chip_options(size))
    else:
        for part, some, table in plain_torch.distance_tables(clouds, queries):
            given = table, counts[part], neighbors[part, some], size, table.shape[1], k
            launch(find_in_table, table.numel() // size, *given, **on_chip_options(size))


@triton.jit(do_not_specialize=["size", "length", "k"])
def find_on_chip(clouds, counts, queries, neighbors, size, length, k, SIZE: tl.constexpr):
    query = tl.program_id(0).to(tl.int64)
    count, index = tl.load(counts + query // length), tl.arange(0, SIZE)
    x, y, z = load_xyz(clouds + query // length * size * 3, index, count)
    to_x, to_y, to_z = load_xyz(queries + query * 3, 0, 1)
    _pick_nearest(distance_bits(x, y, z, to_x, to_y, to_z), index, count, neighbors + query * k, k)


@triton.jit(do_not_specialize=["size", "length", "k"], do_not_specialize_on_alignment=["counts", "neighbors"])
def find_in_table(table, counts, neighbors, size, length, k, SIZE: tl.constexpr):
    query = tl.program_id(0).to(tl.int64)
    count, index = tl.load(counts + query // length), tl.arange(0, SIZE)
    distances = tl.load(table + query * size + index, mask=index < count, other=0)
    _pick_nearest(distances.to(tl.int32, bitcast=True), index, count, neighbors + query * k, k)


@triton.jit
def _pick_nearest(bits, index, count, neighbors, k):
    """Store the indices of the k least of the first `count` distances. If those run out, the nearest comes again."""
    bits = tl.where(index < count, tl.minimum(bits & _FAR, _FAR - 1), _FAR)  # A NaN may have a sign, and all bits.
    nearest = tl.zeros([], tl.int32)
    for place in range(k):
        pick = tl.min(tl.where(bits == tl.min(bits, 0), index, _FAR), 0)
        nearest = tl.where(place == 0, pick, nearest)
        tl.store(neighbors + place, tl.where(place < count, pick, nearest).to(tl.int64))
        bits = tl.where(index == pick, _FAR, bits)


@triton.jit(do_not_specialize=["size", "length", "k"])
def find_by_scan(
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
