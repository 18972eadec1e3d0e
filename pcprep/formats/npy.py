"""Point clouds as NumPy arrays: a row for each point, or records with fields named x, y and z."""

import io
import math

import numpy as np
from numpy.lib import format as npy_format

from pcprep.errors import ShapeError
from pcprep.formats.columns import MAX_UNNAMED_COLUMNS, cloud_from_records, cloud_from_unnamed
from pcprep.formats.library import blaming_the_file
from pcprep.shape import Shape


def parse(data: bytes) -> Shape:
    return cloud_from_array(view_array(data))


def view_array(data: bytes) -> np.ndarray:
    """Only the header goes through NumPy's loader, so nothing is unpickled or allocated on its word."""
    stream = io.BytesIO(data)
    with blaming_the_file("NumPy array"):
        old = npy_format.read_magic(stream) == (1, 0)
        read_header = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
        shape, fortran_order, dtype = read_header(stream)
        if dtype.hasobject or dtype.kind not in "fiuV":
            raise ShapeError(f"the array holds {dtype}, and a shape needs real numbers")
        if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize > len(data) - stream.tell():
            raise ShapeError(f"the file is cut off: {len(data):,} bytes cannot hold a {shape} array of {dtype}")
        values = np.frombuffer(data, dtype, math.prod(shape), stream.tell())
        return values.reshape(shape, order="F" if fortran_order else "C")


def cloud_from_array(array: np.ndarray) -> Shape:
    if array.dtype.kind == "V":
        return cloud_from_records(array.reshape(-1))
    if array.ndim != 2 or not 3 <= array.shape[1] <= MAX_UNNAMED_COLUMNS:
        raise ShapeError(
            f"the array has shape {array.shape}, and a cloud has a row of 3 to {MAX_UNNAMED_COLUMNS} numbers a point"
        )
    return cloud_from_unnamed(array, array.shape[1])
