"""A cloud from the columns of a table."""

from collections.abc import Sequence

import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats.attributes import Wanted, attributes_of, side_by_side
from pcprep.formats.names import named_columns
from pcprep.shape import Shape

__all__ = ["cloud_from_named", "cloud_from_records", "side_by_side", "split_table"]


def cloud_from_named(names: Sequence[str], columns: Sequence[np.ndarray], wanted: Wanted = None) -> Shape:
    """Return the cloud whose x, y and z are among `columns`, with the others as its attributes."""
    places = named_columns(names)[:3]
    axes = [columns[place] for place in places]
    if any(column.ndim != 1 or column.dtype.kind not in "fiu" or len(column) != len(axes[0]) for column in axes):
        raise ShapeError("x, y and z must each have one real number for every point")
    others = {name: columns[place] for place, name in enumerate(names) if place not in places}
    attributes, blank = attributes_of(others, wanted)
    return Shape(side_by_side(axes), attributes=attributes, blank=blank)


def cloud_from_records(records: np.ndarray, wanted: Wanted = None) -> Shape:
    names = records.dtype.names or ()
    return cloud_from_named(names, [records[name] for name in names], wanted)


def split_table(table: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Columns 1 to 3 as (N, 3) float64, and columns 4 to 6 if there are as many."""
    if table.shape[1] == 3:
        return np.require(table, np.float64, ["C", "W"]), None
    return side_by_side(list(table.T[:3])), side_by_side(list(table.T[3:6])) if table.shape[1] >= 6 else None
