"""Point clouds as NumPy arrays: a row for each point, or records with fields named x, y and z."""

import io
import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.lib import format as npy_format

from pcprep.errors import ShapeError
from pcprep.formats.attributes import Wanted
from pcprep.formats.columns import cloud_from_named, cloud_from_records
from pcprep.formats.guess import MAX_UNNAMED_COLUMNS, plain_names, spare_triple, with_byte_colors
from pcprep.formats.holes import mark_zero_holes
from pcprep.formats.library import blaming_the_file
from pcprep.formats.names import require_name_for_each, suggestion
from pcprep.shape import Shape

_MAX_HEADER_BYTES = 1 << 16  # More than NumPy's loader accepts.


def parse(data: bytes, wanted: Wanted = None, names: Sequence[str] = ()) -> Shape:
    return cloud_from_array(view_array(data), names, wanted)


def parse_table_row(data: bytes, wanted: Wanted = None, names: Sequence[str] = ()) -> Shape:
    """Read a cloud that was repacked from an HDF5 table. The table's `normal` array is its columns 4 to 6."""
    array = view_array(data)
    return cloud_from_array(array, ("x", "y", "z", "nx", "ny", "nz") if array.shape[1:] == (6,) else (), wanted)


def view_array(data: bytes, kinds: str = "fiuV") -> np.ndarray:
    """View the array in an NPY file, whose type must be of one of `kinds`.

    Only the header goes through NumPy's loader, so nothing is unpickled or allocated on its word.
    """
    with blaming_the_file("NumPy array"):
        shape, fortran_order, dtype, start = read_header(data)
        if dtype.hasobject or dtype.kind not in kinds:
            raise ShapeError(f"the array holds {dtype}, and a shape needs real numbers")
        if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize > len(data) - start:
            raise ShapeError(f"the file is cut off: {len(data):,} bytes cannot hold a {shape} array of {dtype}")
        values = np.frombuffer(data, dtype, math.prod(shape), start)
        return values.reshape(shape, order="F" if fortran_order else "C")


def read_header(data: bytes) -> tuple[tuple[int, ...], bool, np.dtype, int]:
    """Return an NPY file's shape, whether it is in Fortran's order, its type, and where its values start."""
    length_end = 10 if data[6:7] == b"\1" else 12  # The header's length takes two bytes in version 1, then four.
    start = length_end + int.from_bytes(data[8:length_end], "little")
    return *_parse_header(data[: min(start, _MAX_HEADER_BYTES)]), start


@lru_cache(maxsize=256)
def _parse_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, order and type. A dataset's files share a few headers, which cost more to parse than a small cloud."""
    stream = io.BytesIO(header)
    old = npy_format.read_magic(stream) == (1, 0)
    return (npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0)(stream)


def cloud_from_array(array: np.ndarray, names: Sequence[str] = (), wanted: Wanted = None) -> Shape:
    """Return the cloud in records, or in a table whose columns `names` may name.

    Records of shape (H, W) and a table of shape (H, W, columns) are an organized scan.
    """
    if array.dtype.kind == "V":
        grid, cloud = array.shape, cloud_from_records(array.reshape(-1), wanted)
    else:
        _require_table(array, names)
        grid = array.shape[:-1]
        cloud = _cloud_from_table(array.reshape(math.prod(grid), array.shape[-1]), names, wanted)
    return mark_zero_holes(cloud) if len(grid) == 2 and min(grid) > 1 else cloud


def _require_table(array: np.ndarray, names: Sequence[str]) -> None:
    is_grid = array.ndim == 3 and (array.itemsize > 1 or bool(names))  # Bytes in a grid are an image, or voxels.
    if not (array.ndim == 2 or is_grid) or not (names or 3 <= array.shape[-1] <= MAX_UNNAMED_COLUMNS):
        raise ShapeError(
            f"the array has shape {array.shape}, and a cloud has a row for each point, "
            f"of 3 to {MAX_UNNAMED_COLUMNS} numbers or of those that --columns names"
        )
    if is_grid and not names and _may_be_batch(array):
        raise ShapeError(
            f"the array has shape {array.shape}, and may be {len(array):,} clouds. Save each in a file of its own, "
            f"or, if it is one organized scan, name its columns, as in {suggestion(array.shape[-1])}"
        )


def _may_be_batch(array: np.ndarray) -> bool:
    """Whether rows have a usual number of points for a cloud, and do not lie beside each other as a scan's do."""
    rows, width = array.shape[:2]
    if rows < 2 or width == 0 or (width % 256 and width % 500):
        return False
    above, below = array[rows // 2 - 1 : rows // 2 + 1, :, :3].astype(np.float64)
    near, far = (np.nansum(abs(above - other)) for other in (below, np.roll(below, width // 2, axis=0)))
    return bool(2 * near > far)


def _cloud_from_table(table: np.ndarray, names: Sequence[str], wanted: Wanted) -> Shape:
    if names:
        require_name_for_each(names, table.shape[1])
        return cloud_from_named(names, list(table.T), wanted)
    if table.shape[1] == 3:
        return Shape(np.require(table, np.float64, ["C", "W"]))
    names = plain_names(lambda count: np.array(table[:count], np.float64, order="C"))
    cloud, spare = cloud_from_named(names, list(table.T), wanted), spare_triple(names, wanted)
    return with_byte_colors(cloud, table[:, spare[0] : spare[0] + 3]) if spare else cloud
