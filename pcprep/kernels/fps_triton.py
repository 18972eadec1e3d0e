"""Farthest point sampling in Triton: one program for each cloud, with the whole loop inside it."""

# Triton reads annotations as its own types.
# mypy: allow-untyped-defs, allow-incomplete-defs

import torch
import triton
import triton.language as tl

from pcprep.kernels.triton_common import distance_bits, launch, load_xyz

# A point takes four registers, so this fills 40,960 of a multiprocessor's 65,536. More would spill.
MAX_ON_CHIP = 10_240
TILED_OPTIONS = {"TILE": 4096, "num_warps": 32}

_FAR = tl.constexpr(2**31 - 1)  # Beyond every distance and every index.
_TAKEN = tl.constexpr(-1)  # Below every distance: the mark of picks and of padding.


def sample_clouds(clouds: torch.Tensor, counts: torch.Tensor, picks: torch.Tensor, start: int) -> None:
    """Write the first `min(counts[b], npoint)` of `picks[b]`, for clouds (B, N, 3) and picks (B, npoint)."""
    batch, size, _ = clouds.shape
    arguments = clouds, counts, picks, size, picks.shape[1], start
    if size <= MAX_ON_CHIP:
        launch(sample_on_chip, batch, *arguments, **on_chip_options(size))
    else:
        nearest = clouds.new_full((batch, size), _FAR.value, dtype=torch.int32)
        launch(sample_tiled, batch, *arguments, nearest, **TILED_OPTIONS)


def on_chip_options(size: int) -> dict[str, int]:
    """Cover `size` points with a head and a tail of rows, one column a thread.

    Triton's blocks are powers of two, and a single one for 10,000 points would need every register there is.
    """
    warps = min(max(triton.next_power_of_2(size) // 256, 1), 16)
    rows = max(triton.cdiv(size, 32 * warps), 2)
    head = triton.next_power_of_2(rows) // 2
    return {
        "HEAD": head,
        "TAIL": triton.next_power_of_2(rows - head),
        "WIDTH": 32 * warps,
        "num_warps": warps,
    }


# Triton would turn an argument that equals 1 into a constant, and compile again for multiples of 16.
@triton.jit(do_not_specialize=["size", "npoint", "start"])
def sample_on_chip(
    clouds, counts, picks, size, npoint, start, HEAD: tl.constexpr, TAIL: tl.constexpr, WIDTH: tl.constexpr
):
    program = tl.program_id(0).to(tl.int64)
    cloud = clouds + program * size * 3
    picks += program * npoint
    count = tl.load(counts + program)

    column = tl.arange(0, WIDTH)[None, :]
    head = tl.arange(0, HEAD)[:, None] * WIDTH + column
    tail = tl.arange(HEAD, HEAD + TAIL)[:, None] * WIDTH + column
    head_x, head_y, head_z = load_xyz(cloud, head, count)
    tail_x, tail_y, tail_z = load_xyz(cloud, tail, count)
    head_nearest = tl.where(head < count, _FAR, _TAKEN)
    tail_nearest = tl.where(tail < count, _FAR, _TAKEN)

    pick = start
    for done in range(npoint):
        tl.store(picks + done, pick.to(tl.int64))
        x, y, z = load_xyz(cloud, pick, count)
        head_nearest = tl.minimum(head_nearest, distance_bits(head_x, head_y, head_z, x, y, z))
        tail_nearest = tl.minimum(tail_nearest, distance_bits(tail_x, tail_y, tail_z, x, y, z))
        head_nearest = tl.where(head == pick, _TAKEN, head_nearest)
        tail_nearest = tl.where(tail == pick, _TAKEN, tail_nearest)

        # Each thread reduces its own column first, so only two reductions cross threads.
        farthest = tl.max(tl.maximum(tl.max(head_nearest, 0), tl.max(tail_nearest, 0)), 0)
        head_winner = tl.min(tl.where(head_nearest == farthest, head, _FAR), 0)
        tail_winner = tl.min(tl.where(tail_nearest == farthest, tail, _FAR), 0)
        pick = tl.minimum(tl.min(tl.minimum(head_winner, tail_winner), 0), count - 1)


@triton.jit(do_not_specialize=["size", "npoint", "start"])
def sample_tiled(clouds, counts, picks, size, npoint, start, nearest, TILE: tl.constexpr):
    program = tl.program_id(0).to(tl.int64)
    cloud = clouds + program * size * 3
    nearest += program * size
    picks += program * npoint
    count = tl.load(counts + program)

    pick = start
    for done in range(npoint):
        tl.store(picks + done, pick.to(tl.int64))
        to_x, to_y, to_z = load_xyz(cloud, pick, count)
        farthest = tl.full([TILE], _TAKEN, tl.int32)
        winner = tl.zeros([TILE], tl.int32)
        for first in range(0, count, TILE):
            index = first + tl.arange(0, TILE)
            x, y, z = load_xyz(cloud, index, count)
            distance = tl.load(nearest + index, mask=index < count, other=_TAKEN)
            distance = tl.minimum(distance, distance_bits(x, y, z, to_x, to_y, to_z))
            distance = tl.where(index == pick, _TAKEN, distance)
            tl.store(nearest + index, distance, mask=index < count)
            winner = tl.where(distance > farthest, index, winner)
            farthest = tl.maximum(distance, farthest)
        pick = tl.min(tl.where(farthest == tl.max(farthest, 0), winner, _FAR), 0)
        # Triton does not promise that the thread which stored a distance is the one to load it.
        tl.debug_barrier()
