"""A cloud from the columns of a table."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats.attributes import Wanted, attributes_of, side_by_side, sources_of
from pcprep.formats.names import named_columns
from pcprep.shape import Shape

__all__ = ["UNREAD", "cloud_from_named", "cloud_from_records", "cloud_from_table", "places_to_read", "side_by_side"]

UNREAD = np.empty(0, "S")
"""Stands for a column that was skipped, or that holds text."""


def cloud_from_named(names: Sequence[str], columns: Sequence[np.ndarray], wanted: Wanted = None) -> Shape:
    """Return the cloud whose x, y and z are among `columns`, with the others as its attributes."""
    geometry, other_names = _split_names(tuple(names))
    axes = [columns[place] for place in geometry[:3]]
    if any(column.ndim != 1 or column.dtype.kind not in "fiu" or len(column) != len(axes[0]) for column in axes):
        raise ShapeError("x, y and z must each have one real number for every point")
    if not sources_of(other_names, wanted):
        return Shape(side_by_side(axes))
    attributes, blank = attributes_of(dict(zip(other_names, columns, strict=True)), wanted)
    return Shape(side_by_side(axes), attributes=attributes, blank=blank)


def cloud_from_records(records: np.ndarray, wanted: Wanted = None) -> Shape:
    names = records.dtype.names or ()
    return cloud_from_named(names, [records[name] for name in names], wanted)


def places_to_read(names: Sequence[str], wanted: Wanted) -> tuple[list[int], list[int]]:
    """Return the places among `names` of x, y, z and any normals, and those of the other wanted columns."""
    geometry, other_names = _split_names(tuple(names))
    places = [place for places in sources_of(other_names, wanted).values() for place in places]
    return list(geometry), [place for place in places if place not in geometry]


def cloud_from_table(
    table: np.ndarray, places: Sequence[int], names: Sequence[str], wanted: Wanted, types: Sequence[np.dtype] = ()
) -> Shape:
    """Return the cloud in a table that was read from text.

    Args:
        table: (N, len(places)) float64: the columns that `places_to_read` chose, in its order.
        places: Their places among `names`.
        names: The names of all the file's columns.
        wanted: The attributes to give.
        types: The type of each of those columns, if the file declares them.
    """
    if len(places) == 3:
        return Shape(table)
    geometry, _ = _split_names(tuple(names))
    columns = [UNREAD] * len(names)
    for place, column in zip(places, table.T, strict=True):
        columns[place] = column if place in geometry else as_declared(column, types[place] if types else column.dtype)
    return cloud_from_named(names, columns, wanted)


def as_declared(column: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return an optional column of a text file in its declared type, if its values fit. Infinity marks text."""
    cast = column.astype(dtype, copy=False)
    if dtype.kind != "f" and (cast == column).all():
        return cast
    return UNREAD if np.isinf(column).any() else cast if dtype.kind == "f" else column


@lru_cache(maxsize=256)  # The files of a dataset share their names.
def _split_names(names: tuple[str, ...]) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """The places of x, y, z and any normals; and the names, in which the axes and repeats are nameless."""
    geometry, seen, others = named_columns(names), set(), []
    for place, name in enumerate(names):
        others.append(f"Unnamed: {place}" if place in geometry[:3] or name in seen else name)
        seen.add(name)
    return tuple(geometry), tuple(others)
