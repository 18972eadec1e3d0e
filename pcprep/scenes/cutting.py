"""Cutting a scene into upright rectangles of about equal numbers of points, each with a margin of its neighbours'."""

from collections.abc import Iterator

import numpy as np

type _Part = tuple[np.ndarray, np.ndarray, np.ndarray]  # Some rows, their cells, and which are its own.

_WIDEST = 1 << 16  # Of a block, in cells. Its float32 coordinates are then good to a 256th of a cell.


def regions(buckets: np.ndarray, counts: np.ndarray, limit: int) -> Iterator[np.ndarray]:
    """Yield the indices of rectangles of (B, 2) buckets, each with at most `limit` points unless it is one bucket."""
    pending = [np.arange(len(buckets))]
    while pending:
        group = pending.pop()
        if len(group) == 1 or counts[group].sum() <= limit:
            yield group
            continue
        places = buckets[group, np.ptp(buckets[group], axis=0).argmax()]
        order = np.argsort(places, kind="stable")
        total = counts[group][order].cumsum()
        cut = max(places[order[np.searchsorted(total, total[-1] / 2)]], places.min() + 1)
        pending += [group[places >= cut], group[places < cut]]


def blocks(
    cells: np.ndarray, is_own: np.ndarray, most_own: int, npoint: int, margin: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each block's rows in order, and which of them are its own.

    Args:
        cells: (3, N) the cell of each point. No two are the same.
        is_own: (N,) the points to be dealt out. The others serve only in margins.
        most_own, npoint: The most own points of a block, and the most with its margin, whose farthest points go first.
        margin: In cells.
    """
    pending = list(_compact_parts(cells, is_own, min(margin, _WIDEST // 4)))
    while pending:
        rows, cells, is_own = pending.pop()
        own = cells.compress(is_own, axis=1)
        low, high, parts = own.min(axis=1), own.max(axis=1), -(-own.shape[1] // most_own)
        if parts == 1:
            yield _with_margin(rows, cells, is_own, low, high, npoint, margin)
            continue
        spans = (high - low)[:2]
        axis = spans.argmax() if spans.any() else 2  # Only one column of more points than a block holds is cut across.
        share = own.shape[1] * (parts // 2) // parts
        cut = max(int(np.partition(own[axis], share)[share]), int(low[axis]) + 1)
        pending += _sides((rows, cells, is_own), axis, cut, margin)


def _compact_parts(cells: np.ndarray, is_own: np.ndarray, margin: int) -> Iterator[_Part]:
    """Yield parts of at most `_WIDEST` cells along each axis. A far stray point would ruin the others' precision."""
    pending = [(np.arange(len(is_own)), cells, is_own)]
    while pending:
        _, cells, _ = part = pending.pop()
        low, spans = cells.min(axis=1), np.ptp(cells, axis=1)
        if spans[axis := spans.argmax()] <= _WIDEST:
            yield part
        else:
            pending += [side for side in _sides(part, axis, int(low[axis] + spans[axis] // 2), margin) if side[2].any()]


def _sides(part: _Part, axis: int | np.intp, cut: int, margin: int) -> Iterator[_Part]:
    """Yield the part from `cut` up and that below it, each with a margin of the other's points."""
    rows, cells, is_own = part
    places = cells[axis]
    for is_near, is_inside in (places >= cut - margin, places >= cut), (places < cut + margin, places < cut):
        yield rows[is_near], cells.compress(is_near, axis=1), (is_own & is_inside)[is_near]


def _with_margin(
    rows: np.ndarray, cells: np.ndarray, is_own: np.ndarray, low: np.ndarray, high: np.ndarray, npoint: int, margin: int
) -> tuple[np.ndarray, np.ndarray]:
    x, y, _ = cells
    gaps = np.maximum(np.maximum(low[0] - x, x - high[0]), np.maximum(low[1] - y, y - high[1])).clip(1, margin + 1)
    gaps[is_own] = 0
    widest = np.searchsorted(np.bincount(gaps)[: margin + 1].cumsum(), npoint, side="right") - 1
    is_taken = gaps <= widest
    return rows[is_taken], is_own[is_taken]
