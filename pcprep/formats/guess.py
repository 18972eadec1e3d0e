"""Which columns of a table without names are x, y, z, normals and colours, if its values leave no doubt."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats.attributes import Wanted, attributes_of, is_wanted
from pcprep.formats.names import names_for, suggestion
from pcprep.kernels.normals import count_normals
from pcprep.shape import Shape

MAX_UNNAMED_COLUMNS = 16  # A wider table more probably has a point in each column.
_SAMPLE_ROWS = 64
_NEARLY_ALL = 0.9
_TIMESTAMP = 1e8  # Larger than any map coordinate in metres or feet.


def plain_names(read_rows: Callable[[int | None], np.ndarray], axes_known: bool = False) -> list[str]:
    """Name a table's x, y, z and any normals, and call its other columns `_`. Raises a ShapeError where there is doubt.

    `read_rows(count)` gives the table's first rows, or all for None, as float64, not finite for text. All are read
    only if the first few leave a doubt, or are mostly placeholders.
    """
    head = read_rows(_SAMPLE_ROWS)
    if all(2 * count_normals(head, first)[0] > len(head) for first in range(3, head.shape[1] - 2)):
        with suppress(ShapeError):
            return _names_by_values(head, axes_known)
    return _names_by_values(read_rows(None), axes_known)


def spare_triple(names: Sequence[str], wanted: Wanted) -> list[int]:
    """The places of the unnamed columns, if they may be wanted colours: there are just three, side by side."""
    spare = [place for place, name in enumerate(names) if name == "_"]
    return spare if len(spare) == 3 and spare[2] - spare[0] == 2 and is_wanted("colors", wanted) else []


def with_byte_colors(cloud: Shape, triple: np.ndarray) -> Shape:
    """Give the cloud these (N, 3) unnamed values as colours, if they are whole numbers from 0 to 255."""
    colors = triple.astype(np.uint8)
    if not ((colors == triple).all() and colors.max(initial=0) > 1):
        return cloud
    return replace(cloud, attributes=cloud.attributes | attributes_of({"colors": colors})[0])


def _names_by_values(table: np.ndarray, axes_known: bool) -> list[str]:
    width = table.shape[1]
    counts = {first: count_normals(table, first) for first in range(3, width - 2)}
    units = [first for first, (filled, unit) in counts.items() if unit >= _NEARLY_ALL * filled > 0]
    normals = [first for first in units if (table[:, first : first + 3] < 0).any()]  # No colour is negative.
    if not (axes_known or normals == [3] or _opens_with_axes(table[np.isfinite(table[:, 0])])):
        later = next((first for first in range(1, width - 2) if _has_fractions(table[:, first])), 1)
        raise ShapeError(
            "the first column may be x, or an intensity, a time, an index or a label. "
            f"Say which, as in {suggestion(width)} or {suggestion(width, later)}"
        )
    if len(normals) == 1:
        return names_for(width, normals=normals[0])
    if units or (width >= 6 and np.count_nonzero((table[:, 3:] < 0).any(axis=0)) >= 2):
        first = (normals or units or [3])[0]
        options = f"{suggestion(width, normals=first)} or {suggestion(width)}"
        raise ShapeError(f"columns {first + 1} to {first + 3} may be normals, or colours. Say which, as in {options}")
    return names_for(width)


def _opens_with_axes(table: np.ndarray) -> bool:
    """Whether the first column is like a coordinate and the fourth is not, so that x, y and z cannot start later."""
    x, y, _, fourth = table.T[:4]
    is_continuous = _has_fractions(x) and _has_fractions(y)
    if len(x) == 0 or (is_continuous and not _has_fractions(fourth) and fourth.any()):
        return True  # The fourth is a label, an intensity or a colour. All zeros may be a flat path's z.
    if (x[1:] >= x[:-1]).all() or (x[1:] <= x[:-1]).all() or (table.shape[1] < 6 and (fourth < 0).any()):
        return False
    if is_continuous:
        return bool(
            x.min() < 0 < x.max() or (fourth.max() <= 1 < min(abs(x).max(), abs(y).max()) and x.max() < _TIMESTAMP)
        )
    return table.shape[1] == 6 and not _has_fractions(table) and bool(table[:, 3:].max() <= 255)


def _has_fractions(values: np.ndarray) -> bool:
    return bool((values > np.floor(values)).any())
