"""The edge maximum and the first layer's moments in Triton. An edge's row exists only in registers.

A program takes a tile of ROWS by CHANNELS, so neighboring threads read neighboring channels. Arithmetic is in float32.
Refusing an index that is out of range would make the host wait. So it reads NaN, and nothing is written through it.
"""

# Triton reads annotations as its own types.
# mypy: allow-untyped-defs, allow-incomplete-defs

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pctrain.ops import edge_pool, sweeps
from pctrain.ops.sweeps import Tensors

RUN = 16
"""The consecutive edges that one row of a tile sums for the moments. They mostly share a center."""
_TILE_VALUES = 1024  # Eight to each thread of four warps.
_MOST_CHANNELS = 64
OPTIONS = {"num_warps": 4, "enable_fp_fusion": True}  # No winner depends on how a product is rounded.


def edge_extreme(
    per_point: Tensor, per_center: Tensor, neighbors: Tensor, sign: Tensor | None
) -> tuple[Tensor, Tensor]:
    edge_pool.require_edges(per_point, per_center, neighbors, sign)
    (clouds, centers, k), (_, points, width) = neighbors.shape, per_point.shape
    best, winner = per_center.new_empty(per_center.shape), per_center.new_empty(per_center.shape, dtype=torch.int32)
    tensors = per_point, per_center, neighbors, sign, best, winner
    _launch(pool, clouds * centers, width, *tensors, points=points, centers=centers, K=k)
    return best, winner


def edge_extreme_backward(grad: Tensor, winner: Tensor, points: int) -> Tensor:
    clouds, centers, width = grad.shape
    sums = grad.new_zeros((clouds, points, width), dtype=torch.float32)
    _launch(pool_backward, clouds * centers, width, grad, winner, sums, points=points, centers=centers)
    return sums.to(grad.dtype)


def first_moments(edges: Tensors, terms: Tensors, dtype: torch.dtype) -> Tensor:
    """Each program stores its own sums, so the order of the additions is fixed."""
    runs, width = triton.cdiv(len(edges[0]), RUN), terms[0].shape[1]
    sums = terms[0].new_empty((triton.cdiv(runs, tile_of(width)["ROWS"]), 2, width), dtype=torch.float32)
    _launch(moments, runs, width, *edges[:3], *terms, sums, **_sizes(edges, terms))
    return sums.sum(0)


def first_moments_backward(grad_moments: Tensor, edges: Tensors, terms: Tensors, dtype: torch.dtype) -> Tensors:
    runs, width = triton.cdiv(len(edges[0]), RUN), terms[0].shape[1]
    grads = [term.new_zeros(term.shape, dtype=torch.float32) for term in terms]
    _launch(moments_backward, runs, width, *edges[:3], *terms, grad_moments, *grads, **_sizes(edges, terms))
    return [grad.to(term.dtype) for grad, term in zip(grads, terms, strict=True)]


IN_PLACE_OF: dict[Callable[..., Any], Callable[..., Any]] = {
    edge_pool.plain_edge_extreme: edge_extreme,
    edge_pool.plain_edge_extreme_backward: edge_extreme_backward,
    sweeps.plain_first_moments: first_moments,
    sweeps.plain_first_moments_backward: first_moments_backward,
}


def tile_of(width: int) -> dict[str, int]:
    channels = min(triton.next_power_of_2(max(width, 1)), _MOST_CHANNELS)
    return {"WIDTH": width, "ROWS": _TILE_VALUES // channels, "CHANNELS": channels}


def _sizes(edges: Tensors, terms: Tensors) -> dict[str, int]:
    return {"edges": len(edges[0]), "points": len(terms[0]), "centers": len(terms[1]), "RUN": RUN}


def _launch(kernel: Any, rows: int, width: int, *tensors: Tensor | None, **sizes: int) -> None:
    """Run a program for each tile of (rows, width), on the tensors' GPU. Those that it writes must be contiguous."""
    tile = tile_of(width)
    if programs := triton.cdiv(rows, tile["ROWS"]) * triton.cdiv(width, tile["CHANNELS"]):
        contiguous = (tensor if tensor is None else tensor.contiguous() for tensor in tensors)
        with torch.cuda.device_of(tensors[0]):
            kernel[(programs,)](*contiguous, rows=rows, **sizes, **tile, **OPTIONS)


@triton.jit
def _tile(rows, WIDTH: tl.constexpr, ROWS: tl.constexpr, CHANNELS: tl.constexpr):
    """This program's rows, (ROWS, 1) int64, its channels, (1, CHANNELS), and which pairs of them exist."""
    across: tl.constexpr = (WIDTH + CHANNELS - 1) // CHANNELS
    row = (tl.program_id(0) // across).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    channel = tl.program_id(0) % across * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    return row, channel, (row < rows) & (channel < WIDTH)


@triton.jit
def _gather(column, index, count, mask, WIDTH: tl.constexpr):
    """Row `index` of `count`, as float32. `column` points to the channels of row 0."""
    is_inside = mask & (index >= 0) & (index < count)
    return tl.where(is_inside, tl.load(column + index.to(tl.int64) * WIDTH, is_inside).to(tl.float32), float("nan"))


@triton.jit
def _scatter_add(column, index, count, values, mask, WIDTH: tl.constexpr):
    tl.atomic_add(column + index.to(tl.int64) * WIDTH, values, mask & (index >= 0) & (index < count), sem="relaxed")


@triton.jit(do_not_specialize=["rows", "points", "centers"])
def pool(
    per_point,
    per_center,
    neighbors,
    sign,
    best,
    winner,
    rows,
    points,
    centers,
    K: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    """A row is a center. The steps are those of the CPU's kernel, so ties and NaN fall alike."""
    row, channel, mask = _tile(rows, WIDTH, ROWS, CHANNELS)
    cloud = per_point + row // centers * points * WIDTH + channel
    signs = 1.0 if sign is None else tl.load(sign + channel, channel < WIDTH).to(tl.float32)

    point = tl.load(neighbors + row * K, row < rows)
    first = _gather(cloud, point, points, mask, WIDTH)
    highest, holder = first * signs, tl.broadcast_to(point.to(tl.int32), (ROWS, CHANNELS))
    for slot in range(1, K):
        point = tl.load(neighbors + row * K + slot, row < rows)
        key = _gather(cloud, point, points, mask, WIDTH) * signs
        holder = tl.where(highest < key, point.to(tl.int32), holder)
        highest = tl.maximum(highest, key, propagate_nan=tl.PropagateNan.ALL)
    if sign is not None:
        highest = tl.where(signs == 0, first + highest, highest * signs)

    place = row * WIDTH + channel
    tl.store(best + place, highest - tl.load(per_center + place, mask).to(tl.float32), mask)
    tl.store(winner + place, holder, mask)


@triton.jit(do_not_specialize=["rows", "points", "centers"])
def pool_backward(
    grad, winner, sums, rows, points, centers, WIDTH: tl.constexpr, ROWS: tl.constexpr, CHANNELS: tl.constexpr
):
    row, channel, mask = _tile(rows, WIDTH, ROWS, CHANNELS)
    place, cloud = row * WIDTH + channel, sums + row // centers * points * WIDTH + channel
    _scatter_add(cloud, tl.load(winner + place, mask), points, tl.load(grad + place, mask).to(tl.float32), mask, WIDTH)


@triton.jit(do_not_specialize=["rows", "edges", "points", "centers"])
def moments(
    point,
    group,
    repeats,
    per_point,
    per_center,
    sums,
    rows,
    edges,
    points,
    centers,
    RUN: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    """A row is a run of edges. `sums` is (tiles of rows, 2, WIDTH)."""
    run, channel, mask = _tile(rows, WIDTH, ROWS, CHANNELS)
    total, squares = tl.zeros((ROWS, CHANNELS), tl.float32), tl.zeros((ROWS, CHANNELS), tl.float32)
    for step in range(RUN):
        edge = run * RUN + step
        exists = edge < edges
        value = _gather(per_point + channel, tl.load(point + edge, exists), points, mask & exists, WIDTH)
        value -= _gather(per_center + channel, tl.load(group + edge, exists), centers, mask & exists, WIDTH)
        counted = tl.load(repeats + edge, exists) * value
        total += tl.where(exists, counted, 0)
        squares += tl.where(exists, counted * value, 0)
    own = sums + tl.min(run) // ROWS * 2 * WIDTH + channel
    tl.store(own, tl.sum(total, 0, keep_dims=True), channel < WIDTH)
    tl.store(own + WIDTH, tl.sum(squares, 0, keep_dims=True), channel < WIDTH)


@triton.jit(do_not_specialize=["rows", "edges", "points", "centers"])
def moments_backward(
    point,
    group,
    repeats,
    per_point,
    per_center,
    grad_sums,
    grad_points,
    grad_centers,
    rows,
    edges,
    points,
    centers,
    RUN: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    """A row is a run of edges. It keeps a center's gradient in registers until it comes to another center."""
    run, channel, mask = _tile(rows, WIDTH, ROWS, CHANNELS)
    grad_total = tl.load(grad_sums + channel, channel < WIDTH)
    grad_squares = tl.load(grad_sums + WIDTH + channel, channel < WIDTH)
    pending = tl.zeros((ROWS, CHANNELS), tl.float32)
    for step in range(RUN):
        edge = run * RUN + step
        exists = edge < edges
        neighbor, center = tl.load(point + edge, exists), tl.load(group + edge, exists)
        value = _gather(per_point + channel, neighbor, points, mask & exists, WIDTH)
        value -= _gather(per_center + channel, center, centers, mask & exists, WIDTH)
        grad = tl.load(repeats + edge, exists) * (grad_total + 2 * value * grad_squares)
        _scatter_add(grad_points + channel, neighbor, points, grad, mask & exists, WIDTH)

        is_last = tl.load(group + edge + 1, (edge + 1 < edges) & (step + 1 < RUN), other=-1) != center
        pending -= grad
        _scatter_add(grad_centers + channel, center, centers, pending, mask & exists & is_last, WIDTH)
        pending = tl.where(is_last, 0, pending)
