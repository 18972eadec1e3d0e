"""A shape as binary PLY, in the types and under the names that viewers know."""

from collections.abc import Mapping, Sequence
from typing import BinaryIO

import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats.writable import columns_of, comment_lines, whole_colors
from pcprep.shape import Shape

type Columns = dict[str, np.ndarray]

_TYPE_NAMES = {"i1": "char", "u1": "uchar", "i2": "short", "u2": "ushort", "i4": "int", "u4": "uint"}
_TYPE_NAMES |= {"f4": "float", "f8": "double"}
_STAND_INS = {"b": "u1", "f": "f4 f8", "i": "i4 u4 f8", "u": "u4 f8"}  # For the types that PLY lacks, by kind.
_CHANNELS = ("red", "green", "blue")
_RESERVED = (*_CHANNELS, "vertex_indices", "vertex_index")
_MAX_NAME, _MAX_COMMENT = 200, 1000  # rply, which Open3D and CloudCompare use, takes words of 255 and lines of 1,023.
_BLOCK_ROWS = 1 << 14  # Columns are interleaved in blocks that stay in the cache.


def write(stream: BinaryIO, shape: Shape, comments: Sequence[str]) -> None:
    vertices = dict(zip("xyz", _shortest_floats(shape.points).T, strict=True)) | _columns(shape.attributes)
    header = ["ply", "format binary_little_endian 1.0", *_comments(comments)]
    header += [f"element vertex {len(shape.points)}", *_properties(vertices)]
    elements = [vertices]
    if shape.faces is not None:
        columns = _columns(shape.face_attributes)
        header += [f"element face {len(shape.faces)}", "property list uchar int vertex_indices", *_properties(columns)]
        corners = [np.broadcast_to(np.uint8(3), len(shape.faces)), *shape.faces.astype(np.int32, copy=False).T]
        elements.append({f"corners {place}": column for place, column in enumerate(corners)} | columns)
    stream.write("\n".join([*header, "end_header\n"]).encode("ascii"))
    for element in elements:
        _write_rows(stream, element)


def _comments(comments: Sequence[str]) -> list[str]:
    """Many readers take the first `end_header` for the end, wherever it stands."""
    lines = [line.replace("end_header", "end-header") for line in comment_lines(comments)]
    return [f"comment {line[at : at + _MAX_COMMENT]}" for line in lines for at in range(0, len(line), _MAX_COMMENT)]


def _columns(attributes: Mapping[str, np.ndarray]) -> Columns:
    """Colours are bytes, which every viewer takes, unless some are missing. Nothing else is rounded."""
    arrays = {name: _in_ply_type(name, array) for name, array in attributes.items() if name != "colors"}
    columns = dict(columns_of(arrays, _RESERVED, _MAX_NAME))
    if (colors := attributes.get("colors")) is not None:
        colors = colors.astype(np.float32) if np.isnan(colors).any() else whole_colors(colors, np.uint8)
        columns |= zip(_CHANNELS, colors.T, strict=True)
    return columns


def _in_ply_type(name: str, array: np.ndarray) -> np.ndarray:
    if name == "normals":
        return _shortest_floats(array)
    if array.dtype.str[1:] in _TYPE_NAMES:
        return array
    for dtype in _STAND_INS[array.dtype.kind].split():
        cast = array.astype(dtype)
        # Each comparison alone misses a loss: one rounds to float64, and the other wraps back.
        if all(np.array_equal(copy, array, equal_nan=True) for copy in (cast, cast.astype(array.dtype))):
            return cast
    raise ShapeError(f"no type of PLY holds the {array.dtype} values of {name!r} exactly")


def _shortest_floats(array: np.ndarray) -> np.ndarray:
    """The array as float32 if that changes no value, and otherwise as float64. The first rows nearly always tell."""
    for rows in (array[:_BLOCK_ROWS], array):
        single = rows.astype(np.float32, copy=False)
        if not ((single == rows) | (rows != rows)).all():
            return array.astype(np.float64, copy=False)
    return single


def _properties(columns: Columns) -> list[str]:
    return [f"property {_TYPE_NAMES[column.dtype.str[1:]]} {name}" for name, column in columns.items()]


def _write_rows(stream: BinaryIO, columns: Columns) -> None:
    [count] = {len(column) for column in columns.values()}
    block = np.empty(min(count, _BLOCK_ROWS), [(name, f"<{column.dtype.str[1:]}") for name, column in columns.items()])
    for start in range(0, count, _BLOCK_ROWS):
        rows = block[: count - start]
        for name, column in columns.items():
            rows[name] = column[start : start + _BLOCK_ROWS]
        stream.write(rows.data)
