"""Point clouds as NumPy arrays: (N, 3), or (N, 6) with normals or colours."""

import io
import math
import tokenize

import numpy as np
from numpy.lib import format as npy_format

from pcprep.errors import ShapeError
from pcprep.formats.columns import WIDTHS, cloud_from_columns
from pcprep.shape import Shape


def parse(data: bytes) -> Shape:
    """Only the header goes through NumPy's loader, so nothing is unpickled or allocated on its word."""
    stream = io.BytesIO(data)
    shape, fortran_order, dtype = _read_header(stream)
    if dtype.kind not in "fiu":
        raise ShapeError(f"the array holds {dtype}, and a cloud needs real numbers")
    if len(shape) != 2 or shape[0] < 0 or shape[1] not in WIDTHS:
        raise ShapeError(f"the array has shape {shape}, and a cloud is (N, 3) or (N, 6)")
    if math.prod(shape) * dtype.itemsize > len(data) - stream.tell():
        raise ShapeError(f"the file is cut off: {len(data):,} bytes cannot hold a {shape} array of {dtype}")
    values = np.frombuffer(data, dtype, math.prod(shape), stream.tell())
    table = values.reshape(shape, order="F" if fortran_order else "C").astype(np.float64)
    cloud = cloud_from_columns(table)
    if not np.isfinite(cloud.points).all():
        row = np.isfinite(cloud.points).all(axis=1).argmin()
        raise ShapeError(f"row {row} is not finite: {cloud.points[row].tolist()}")
    return cloud


def _read_header(stream: io.BytesIO) -> tuple[tuple[int, ...], bool, np.dtype]:
    try:
        if npy_format.read_magic(stream) == (1, 0):
            return npy_format.read_array_header_1_0(stream)
        return npy_format.read_array_header_2_0(stream)
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
        raise ShapeError(f"not a NumPy array file: {error}") from None
