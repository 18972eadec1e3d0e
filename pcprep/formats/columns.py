"""A cloud from the columns of a table."""

from collections.abc import Sequence

import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats.names import named_columns
from pcprep.kernels.jit import kernel
from pcprep.shape import Shape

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
