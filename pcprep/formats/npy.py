"""Point clouds as NumPy arrays: a row for each point, or records with fields named x, y and z."""

import io
import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.lib import format as npy_format

from pcprep.errors import ShapeError
from pcprep.formats.attributes import Wanted
from pcprep.formats.columns import cloud_from_records, side_by_side, split_table
from pcprep.formats.guess import MAX_UNNAMED_COLUMNS, plain_columns
from pcprep.formats.holes import mark_zero_holes
from pcprep.formats.library import blaming_the_file
from pcprep.formats.names import given_columns
from pcprep.shape import Shape

_MAX_HEADER_BYTES = 1 << 16  # More than NumPy's loader accepts.


def parse(data: bytes, wanted: Wanted = None, names: Sequence[str] = ()) -> Shape:
    return cloud_from_array(view_array(data), names)


def parse_table_row(data: bytes, wanted: Wanted = None, names: Sequence[str] = ()) -> Shape:
    """Read a cloud that was repacked from an HDF5 table. Older caches hold its named normals as columns 4 to 6."""
    array = view_array(data)
    return cloud_from_array(array, ("x", "y", "z", "nx", "ny", "nz") if array.shape[1:] == (6,) else ())


def view_array(data: bytes) -> np.ndarray:
    """Only the header goes through NumPy's loader, so nothing is unpickled or allocated on its word."""
    with blaming_the_file("NumPy array"):
        length_end = 10 if data[6:7] == b"\1" else 12  # The header's length takes two bytes in version 1, then four.
        start = length_end + int.from_bytes(data[8:length_end], "little")
        shape, fortran_order, dtype = _read_header(data[: min(start, _MAX_HEADER_BYTES)])
        if dtype.hasobject or dtype.kind not in "fiuV":
            raise ShapeError(f"the array holds {dtype}, and a shape needs real numbers")
        if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize > len(data) - start:
            raise ShapeError(f"the file is cut off: {len(data):,} bytes cannot hold a {shape} array of {dtype}")
        values = np.frombuffer(data, dtype, math.prod(shape), start)
        return values.reshape(shape, order="F" if fortran_order else "C")


@lru_cache(maxsize=256)
def _read_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, order and type. A dataset's files share a few headers, which cost more to parse than a small cloud."""
    stream = io.BytesIO(header)
    old = npy_format.read_magic(stream) == (1, 0)
    return (npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0)(stream)


def cloud_from_array(array: np.ndarray, names: Sequence[str] = (), wanted: Wanted = None) -> Shape:
    """`names` apply to a plain table only. Records in rows and columns are an organized scan."""
    if array.dtype.kind == "V":
        cloud = cloud_from_records(array.reshape(-1))
        return mark_zero_holes(cloud) if array.ndim == 2 and min(array.shape) > 1 else cloud
    if array.ndim != 2 or not (names or 3 <= array.shape[1] <= MAX_UNNAMED_COLUMNS):
        raise ShapeError(
            f"the array has shape {array.shape}, and a cloud has a row for each point, "
            f"of 3 to {MAX_UNNAMED_COLUMNS} numbers or of those that --columns names"
        )
    if names:
        places = given_columns(names, array.shape[1])
    elif array.shape[1] == 3:
        return Shape(split_table(array)[0])
    else:
        places = plain_columns(lambda count: np.array(array[:count], np.float64, order="C"))
    chosen = [array[:, place] for place in places]
    return Shape(side_by_side(chosen[:3]), normals=side_by_side(chosen[3:]) if chosen[3:] else None)
