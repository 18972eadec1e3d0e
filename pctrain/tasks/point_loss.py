"""Cross-entropy for each point, among the classes that its shape allows, and a soft form of the shape's mean IoU.

A category has a few of the parts: about 3 of ShapeNetPart's 50. Torch's operations go through all of them, or are slow
to pick some out, and on a CPU take as long as a small network does. The kernels here read only the allowed columns,
and lay each out along the points, so that all arithmetic runs in vectors.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcprep.simd import inlined, kernel
from pctrain.ops.cpu.precision import as_array
from pctrain.ops.cpu.threads import split_on_threads

_LOG2_E, _LN_2 = np.float32(np.log2(np.e)), np.float32(np.log(2))
_LEAST_EXPONENT = np.float32(-40)  # Lower ones would end as denormal gradients, which are slow.
_TAYLOR = tuple(np.float32(1 / factorial) for factorial in (720, 120, 24, 6, 2, 1, 1))
_SECONDS_A_POINT = 3e-8
_SLACK = 2.0
"""Points added to both sides of a soft IoU. An absent part then scores 1, less as soon as a few points lean to it."""


def point_loss(
    logits: Tensor, targets: Tensor, allowed: Tensor, smoothing: float, iou_weight: float = 0.0
) -> tuple[Tensor, Tensor]:
    """Return the mean over the shapes of each one's mean loss, and how many points are correct and labelled.

    A shape weighs the same however many labelled points it has. So the loss of a batch is that of its slices,
    weighted by their shapes, and ranks need not exchange counts.

    Args:
        logits: (B, N, C) floats.
        targets: (B, N) int64. A point is unlabelled if its class is -1, or is not allowed.
        allowed: (B, C) booleans, with at least one for each shape. The softmax runs over these classes.
        smoothing: The share of a label that goes to all allowed classes.
        iou_weight: That of 1 less the mean IoU of the allowed classes, with probabilities in place of answers.
            Cross-entropy alone gives a small part little weight, and the score gives it as much as any other.
    """
    if not logits.is_cpu:
        return plain_point_loss(logits, targets, allowed, smoothing, iou_weight)
    logits = logits if logits.dtype == torch.bfloat16 else logits.float()
    return _OnCpu.apply(logits, targets, allowed, smoothing, iou_weight)


def plain_point_loss(
    logits: Tensor, targets: Tensor, allowed: Tensor, smoothing: float, iou_weight: float = 0.0
) -> tuple[Tensor, Tensor]:
    """Return `point_loss` on any device, with fixed shapes and no wait."""
    classes = targets.clamp_min(0)
    is_labelled = (targets >= 0) & allowed.gather(1, classes)
    logs = logits.where(allowed[:, None], -torch.inf).log_softmax(2, torch.float32)
    own = logs.gather(2, classes[..., None])[..., 0]
    mean = logs.where(allowed[:, None], 0).sum(2) / allowed.sum(1, keepdim=True)
    losses = -((1 - smoothing) * own + smoothing * mean).where(is_labelled, 0)
    counts = torch.stack([is_labelled & (logs.argmax(2) == targets), is_labelled]).sum(2)  # (2, B)
    loss = losses.sum(1) / counts[1].clamp_min(1)
    if iou_weight:
        shares = logs.exp() * is_labelled[..., None]
        is_true = targets.where(is_labelled, -1)[..., None] == torch.arange(logits.shape[2], device=logits.device)
        both = (shares * is_true).sum(1)
        ious = (both + _SLACK) / (shares.sum(1) + is_true.sum(1) - both + _SLACK)  # 1 where a class is not allowed.
        loss = loss + iou_weight * (1 - ious).sum(1) / allowed.sum(1)
    return loss.mean(), counts.sum(1)


class _OnCpu(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, targets: Tensor, allowed: Tensor, smoothing: float, iou_weight: float
    ) -> tuple[Tensor, Tensor]:
        ctx.allowed, ctx.shape, ctx.dtype = allowed.contiguous().numpy(), logits.shape, logits.dtype
        ctx.firsts = np.cumulative_sum(ctx.allowed.sum(1), include_initial=True)  # Each shape's first row of gradients.
        ctx.gradients = np.empty((ctx.firsts[-1], logits.shape[1]), np.float32)
        given, sums = (as_array(logits), as_array(targets), ctx.allowed), np.empty((len(logits), 3))
        weights = np.float32(smoothing), np.float32(iou_weight)

        def work(part: slice) -> None:
            values, truth, columns = (array[part] for array in given)
            _loss_and_gradients(values, truth, columns, *weights, ctx.gradients[ctx.firsts[part.start] :], sums[part])

        split_on_threads(work, len(logits), targets.numel() * _SECONDS_A_POINT)
        loss, *counts = sums.sum(0).tolist()
        return torch.tensor(loss / len(logits)), torch.tensor(counts, dtype=torch.float64).long()

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        result = torch.empty(ctx.shape, dtype=ctx.dtype)
        factor, out = np.float32(grad.item() / len(result)), as_array(result)

        def work(part: slice) -> None:
            _scatter(ctx.gradients[ctx.firsts[part.start] :], ctx.allowed[part], factor, out[part])

        split_on_threads(work, len(result), len(result) * result.shape[1] * _SECONDS_A_POINT)
        return result, None, None, None, None


@kernel
def _loss_and_gradients(
    logits: np.ndarray,
    targets: np.ndarray,
    allowed: np.ndarray,
    smoothing: np.float32,
    iou_weight: np.float32,
    gradients: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Write each shape's loss and two counts to `sums`, and a row of `gradients` for each true of `allowed`."""
    size, first = logits.shape[1], 0
    highest, totals, expected = np.empty(size, np.float32), np.empty(size, np.float32), np.empty(size, np.float32)
    best, weights = np.empty(size, np.int32), np.empty(size, np.float32)
    for shape in range(len(logits)):
        columns, truth = np.flatnonzero(allowed[shape]), targets[shape]
        rows, first = gradients[first : first + len(columns)], first + len(columns)
        off = smoothing / np.float32(len(columns))  # The smoothed label is `on` at the true class, and else `off`.
        on = np.float32(1) - smoothing + off
        highest[:], totals[:], expected[:], best[:] = -np.inf, 0, 0, -1
        for place, column in enumerate(columns):
            row = rows[place]
            for point in range(size):
                row[point] = _widened(logits[shape, point, column])
            for point in range(size):
                expected[point] += (on if truth[point] == column else off) * row[point]
                best[point] = column if row[point] > highest[point] else best[point]
                highest[point] = max(row[point], highest[point])
        for place in range(len(columns)):
            row = rows[place]
            for point in range(size):
                row[point] = _exp(row[point] - highest[point])
                totals[point] += row[point]
        count, correct, summed = 0, 0, 0.0
        for point in range(size):
            weights[point] = is_labelled = truth[point] >= 0 and allowed[shape, truth[point]]
            if is_labelled:
                summed += highest[point] - expected[point] + np.log(totals[point])
                count += 1
                correct += best[point] == truth[point]
        for place in range(len(columns)):
            row = rows[place]
            for point in range(size):
                row[point] *= weights[point] / totals[point]
        missed, slopes = _soft_iou(rows, columns, truth, iou_weight / len(columns))
        sums[shape, 0], sums[shape, 1], sums[shape, 2] = summed / max(count, 1) + missed, correct, count
        # Through the softmax, a logit's gradient is its probability times how far its slope is above their mean.
        mean_slopes = np.zeros(size, np.float32)
        for place, column in enumerate(columns):
            row, inside, outside = rows[place], slopes[place, 0], slopes[place, 1]
            for point in range(size):
                mean_slopes[point] += row[point] * (inside if truth[point] == column else outside)
        weights /= np.float32(max(count, 1))
        for place, column in enumerate(columns):
            row, inside, outside = rows[place], slopes[place, 0], slopes[place, 1]
            for point in range(size):
                slope, label = (inside, on) if truth[point] == column else (outside, off)
                row[point] = weights[point] * (row[point] - label) + row[point] * (slope - mean_slopes[point])


@kernel
def _soft_iou(shares: np.ndarray, columns: np.ndarray, truth: np.ndarray, weight: Any) -> tuple[float, np.ndarray]:
    """Return `weight` times the sum of each class's 1 - soft IoU, and its slope inside and outside each class.

    `shares` has a row of probabilities for each of `columns`, which are 0 at unlabelled points.
    """
    missed, slopes = 0.0, np.empty((len(columns), 2), np.float32)
    for place, column in enumerate(columns):
        both = either = _SLACK
        for point, share in enumerate(shares[place]):
            both += share * (truth[point] == column)
            either += 1 if truth[point] == column else share
        missed += 1 - both / either
        slopes[place, 0], slopes[place, 1] = -weight / either, weight * both / (either * either)
    return weight * missed, slopes


@kernel
def _scatter(gradients: np.ndarray, allowed: np.ndarray, factor: np.float32, result: np.ndarray) -> None:
    """Fill (B, N, C) with `factor` times the rows of `gradients` in the allowed columns, and zeros in the others."""
    place, narrowed = 0, np.empty(result.shape[1], result.dtype)
    for shape in range(len(result)):
        result[shape].reshape(-1)[:] = 0
        for column in np.flatnonzero(allowed[shape]):
            row, place = gradients[place], place + 1
            for point in range(len(row)):
                narrowed[point] = _narrowed(factor * row[point], narrowed[point])
            for point in range(len(row)):
                result[shape, point, column] = narrowed[point]


@inlined
def _widened(value: Any) -> np.float32:
    if isinstance(value, np.float32):
        return value
    return np.uint32(np.uint32(value) << 16).view(np.float32)


@inlined
def _narrowed(value: np.float32, like: Any) -> Any:
    """Return the value in the type of `like`: itself, or the bits of the nearest bfloat16."""
    if isinstance(like, np.float32):
        return value
    return np.uint16((np.float32(value).view(np.uint32) + 0x8000) >> 16)


@inlined
def _exp(exponent: np.float32) -> np.float32:
    """Return `e**exponent` for an exponent up to 0, as `2**whole * e**rest`. A call to libm would not be vectorized."""
    exponent = max(exponent, _LEAST_EXPONENT)
    whole = np.int32(exponent * _LOG2_E - np.float32(0.5))
    rest, series = exponent - np.float32(whole) * _LN_2, np.float32(0)
    for coefficient in _TAYLOR:
        series = series * rest + coefficient
    return series * np.int32((whole + 127) << 23).view(np.float32)
