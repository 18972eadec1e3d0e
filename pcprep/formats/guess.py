"""Where x, y, z and the normals stand in a table without names, if its values leave no doubt."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats.names import suggestion
from pcprep.kernels.normals import count_normals

MAX_UNNAMED_COLUMNS = 16  # A wider table more probably has a point in each column.
_SAMPLE_ROWS = 64
_NEARLY_ALL = 0.9
_TIMESTAMP = 1e8  # Larger than any map coordinate in metres or feet.


def plain_columns(read_rows: Callable[[int | None], np.ndarray], axes_known: bool = False) -> list[int]:
    """The columns of x, y and z, and then those of the normals, if any. Raises a ShapeError where there is doubt.

    `read_rows(count)` gives a table's first rows, or all for None, as float64 with NaN for text. All are read only
    if the first few leave a doubt, or are mostly placeholders.
    """
    head = read_rows(_SAMPLE_ROWS)
    if all(2 * count_normals(head, first)[0] > len(head) for first in range(3, head.shape[1] - 2)):
        with suppress(ShapeError):
            return _settle(head, axes_known)
    return _settle(read_rows(None), axes_known)


def _settle(table: np.ndarray, axes_known: bool) -> list[int]:
    width = table.shape[1]
    counts = {first: count_normals(table, first) for first in range(3, width - 2)}
    units = [first for first, (filled, unit) in counts.items() if unit >= _NEARLY_ALL * filled > 0]
    normals = [first for first in units if (table[:, first : first + 3] < 0).any()]  # No colour is negative.
    if not (axes_known or normals == [3] or _opens_with_axes(table)):
        later = next((first for first in range(1, width - 2) if _has_fractions(table[:, first])), 1)
        options = f"{suggestion(width)} or {suggestion(width, later)}"
        raise ShapeError(f"the first column may be x, or a time, an index or a label. Say which, as in {options}")
    if len(normals) == 1:
        return [0, 1, 2, *range(normals[0], normals[0] + 3)]
    if units or (width >= 6 and np.count_nonzero((table[:, 3:] < 0).any(axis=0)) >= 2):
        first = (normals or units or [3])[0]
        options = f"{suggestion(width, normals=first)} or {suggestion(width)}"
        raise ShapeError(f"columns {first + 1} to {first + 3} may be normals, or colours. Say which, as in {options}")
    return [0, 1, 2]


def _opens_with_axes(table: np.ndarray) -> bool:
    """Whether the first column cannot be a time, an index or a label that stands before x, y and z."""
    x, y, z, fourth = table[~np.isnan(table[:, 0])].T[:4]
    if _has_fractions(x) and _has_fractions(y) and not _has_fractions(fourth) and fourth.any():
        return True  # The fourth is a label, an intensity or a colour. All zeros may be a flat path's z.
    if (x[1:] >= x[:-1]).all() or (x[1:] <= x[:-1]).all():
        return len(x) == 0
    if _has_fractions(x) and _has_fractions(y):
        return bool(x.min() < 0 or (x.max() < _TIMESTAMP and not ((fourth < 0) | (fourth > 1)).any()))
    coloured = table.shape[1] == 6 and not ((table[:, 3:] < 0) | (table[:, 3:] > 255)).any()
    return not any(map(_has_fractions, (x, y, z, fourth))) and (coloured or max(x.min(), y.min()) < -1)


def _has_fractions(column: np.ndarray) -> bool:
    return bool((column > np.floor(column)).any())
