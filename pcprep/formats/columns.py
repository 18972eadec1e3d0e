"""Which columns of a table are the points and which the normals, by their names or else by their values."""

from collections.abc import Sequence

import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats.names import named_columns
from pcprep.kernels.jit import kernel
from pcprep.kernels.normals import is_unit
from pcprep.shape import Shape

MAX_UNNAMED_COLUMNS = 16  # A wider table more probably has a point in each column.
_NEARLY_ALL = 0.9
_NATIVE_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


def side_by_side(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Three (N,) arrays of any real type and stride -> (N, 3) float64."""
    x, y, z = (column if column.dtype in _NATIVE_FLOATS else column.astype(np.float64) for column in columns)
    table = np.empty((len(x), 3))
    _interleave(x, y, z, table)
    return table


@kernel
def _interleave(x: np.ndarray, y: np.ndarray, z: np.ndarray, table: np.ndarray) -> None:
    """One pass over memory, where NumPy would take three."""
    for row in range(len(table)):
        table[row, 0], table[row, 1], table[row, 2] = x[row], y[row], z[row]


def cloud_from_named(names: Sequence[str], columns: Sequence[np.ndarray]) -> Shape:
    chosen = [columns[place] for place in named_columns(names)]
    if any(column.ndim != 1 or column.dtype.kind not in "fiu" or len(column) != len(chosen[0]) for column in chosen):
        raise ShapeError("x, y and z must each have one real number for every point")
    return Shape(side_by_side(chosen[:3]), normals=side_by_side(chosen[3:]) if chosen[3:] else None)


def cloud_from_records(records: np.ndarray) -> Shape:
    names = records.dtype.names or ()
    return cloud_from_named(names, [records[name] for name in names])


def split_table(table: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Columns 1 to 3 as (N, 3) float64, and columns 4 to 6 if there are as many."""
    if table.shape[1] == 3:
        return np.require(table, np.float64, ["C", "W"]), None
    return side_by_side(list(table.T[:3])), side_by_side(list(table.T[3:6])) if table.shape[1] >= 6 else None


def cloud_from_unnamed(table: np.ndarray, width: int) -> Shape:
    """A cloud from the first columns of a table that is `width` wide. Columns 4 to 6 are kept only as normals."""
    points, rest = split_table(table)
    if rest is not None and are_normals(points, rest):
        return Shape(points, normals=rest)
    if width > 3 and len(points) > 2 and _may_be_numbering(points[:, 0], points[:, 1]):
        raise ShapeError(
            "the first column looks like the points' numbers, so it may be an index or x. Name the columns"
        )
    return Shape(points)


def _may_be_numbering(first: np.ndarray, second: np.ndarray) -> bool:
    """Whole numbers that go up by 1, or that never repeat and stand beside fractions."""
    if first[0] % 1 or (first % 1).any():
        return False
    return bool((np.diff(first) == 1).all() or ((second % 1).any() and len(np.unique(first)) == len(first)))


def are_normals(points: np.ndarray, vectors: np.ndarray) -> bool:
    """Whether nearly all of the (N, 3) `vectors` have unit length, placeholders and holes aside."""
    unit = is_unit(vectors)
    if np.count_nonzero(unit) >= _NEARLY_ALL * len(vectors):
        return True
    if not (vectors[unit] < 0).any():
        return bool(unit.any() and np.count_nonzero(unit) >= _NEARLY_ALL * np.isfinite(points).all(axis=1).sum())
    # Exporters write 1,1,1 or 0,0,0 or NaN where they found no normal, and any share of a file can be such.
    # The first two are also white and black, but a colour is never negative.
    placeholder = (vectors == 1).all(axis=1) | (vectors == 0).all(axis=1) | np.isnan(vectors).any(axis=1)
    return bool(unit[~placeholder].mean() >= _NEARLY_ALL)
