"""The edge maximum on the CPU. A center's running maxima and their winners stay in registers."""

from typing import Any

import numpy as np
import torch
from numba import uintp
from torch import Tensor
from torch.nn import functional

from pcprep import InputError
from pcprep.simd import LANES, kernel, splat, where
from pctrain.ops import edge_pool as declared
from pctrain.ops.cpu.precision import as_array, get, put
from pctrain.ops.cpu.threads import split_on_threads
from pctrain.ops.library import implements

Array = np.ndarray
_DTYPES = torch.float32, torch.bfloat16
_SECONDS_AN_EDGE_VALUE = 6e-11
_SECONDS_A_GRADIENT = 7e-10


@implements(declared.edge_extreme, "cpu")
def _edge_extreme(
    per_point: Tensor, per_center: Tensor, neighbors: Tensor, sign: Tensor | None
) -> tuple[Tensor, Tensor]:
    if per_point.dtype not in _DTYPES:
        return declared.plain_edge_extreme(per_point, per_center, neighbors, sign)
    declared.require_edges(per_point, per_center, neighbors, sign)
    clouds, points, width = per_point.shape
    if width < LANES:
        per_point, per_center = (functional.pad(rows, (0, LANES - width)) for rows in (per_point, per_center))
        sign = None if sign is None else functional.pad(sign, (0, LANES - width))
        best, winner = declared.edge_extreme(per_point, per_center, neighbors, sign)
        return best[..., :width].contiguous(), winner[..., :width].contiguous()

    best, winner = per_center.new_empty(per_center.shape), per_center.new_empty(per_center.shape, dtype=torch.int32)
    arrays = [as_array(tensor) for tensor in (per_point, per_center, neighbors, best, winner)]
    signs = None if sign is None else as_array(sign.float())[None]
    seconds = neighbors.numel() * width * _SECONDS_AN_EDGE_VALUE
    if not all(split_on_threads(lambda part: _extremes(signs, *(one[part] for one in arrays)), clouds, seconds)):
        raise InputError(f"neighbors must be indices from 0 to {points - 1}")
    return best, winner


@implements(declared.edge_extreme_backward, "cpu")
def _edge_extreme_backward(grad: Tensor, winner: Tensor, points: int) -> Tensor:
    if grad.dtype not in _DTYPES:
        return declared.plain_edge_extreme_backward(grad, winner, points)
    sums = torch.empty(len(grad), points, grad.shape[2], dtype=torch.float32, device="cpu")
    arrays = [as_array(tensor) for tensor in (grad.float(), winner, sums)]
    split_on_threads(
        lambda part: _scatter(*(one[part] for one in arrays)), len(grad), grad.numel() * _SECONDS_A_GRADIENT
    )
    return sums.to(grad.dtype)


@kernel
def _extremes(
    signs: Array | None, per_point: Array, per_center: Array, neighbors: Array, best: Array, winner: Array
) -> bool:
    """Fill `best` and `winner`, or return False if an index is out of range. The width is LANES or more."""
    points, width = per_point.shape[1:]
    is_outside = False
    for index in neighbors.ravel():
        is_outside |= uintp(index) >= uintp(points)
    if is_outside:
        return False
    zero = splat(np.float32(0))
    for cloud in range(len(neighbors)):
        values, anchors, pooled, holders = per_point[cloud], per_center[cloud], best[cloud], winner[cloud]
        for center in range(len(anchors)):
            for start in range(0, width, LANES):
                channel = min(start, width - LANES)  # The last vector overlaps the one before it.
                point = neighbors[cloud, center, 0]
                first, holder = get(values, point, channel), splat(np.int32(point))
                highest = first if signs is None else first * get(signs, 0, channel)
                for slot in range(1, neighbors.shape[2]):
                    point = neighbors[cloud, center, slot]
                    key = get(values, point, channel)
                    if signs is not None:
                        key = key * get(signs, 0, channel)
                    holder = where(highest < key, splat(np.int32(point)), holder)
                    highest = where(key == key, max(key, highest), key)  # `max` keeps a NaN only on its right.
                if signs is not None:
                    sign = get(signs, 0, channel)
                    highest = where(sign == zero, first + highest, highest * sign)
                put(pooled, center, channel, highest - get(anchors, center, channel))
                put(holders, center, channel, holder)
    return True


@kernel
def _scatter(grad: Array, winner: Array, sums: Array) -> None:
    width: Any = uintp(grad.shape[2])
    for cloud in range(len(grad)):
        flat = sums[cloud].reshape(-1)
        for place in range(len(flat)):  # Here, so that the cloud's sums are in cache for what follows.
            flat[place] = 0
        for center in range(grad.shape[1]):
            grads, holders = grad[cloud, center], winner[cloud, center]
            for channel in range(width):
                flat[uintp(holders[channel]) * width + channel] += grads[channel]
