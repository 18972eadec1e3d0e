"""A cloud as LAS 1.4 or LAZ, in point format 6, 7 or 8: those hold classes up to 255."""

import math
from collections.abc import Sequence
from typing import BinaryIO

import laspy
import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats.las import laz_backend
from pcprep.formats.writable import columns_of, comment_lines, whole_colors
from pcprep.shape import Shape

_CHANNELS = ("red", "green", "blue")
_FILLED_BY_NAME = {name.lower() for name in laspy.PointFormat(8).dimension_names} - {
    *"xyz",
    *_CHANNELS,
    "classification",
}
_MAX_NAME = 31
_MAX_RECORD_BYTES, _BYTES_PER_EXTRA = 65535, 192  # A header's record, and the description of one extra dimension in it.
_TEXT_AREA = "LASF_Spec", 3
_MAX_STEPS = 2**31 - 1
_FEWEST_DECIMALS, _MILLIMETRES, _MOST_DECIMALS = 2, 3, 12
_HEAD_ROWS = 256


def write(stream: BinaryIO, shape: Shape, comments: Sequence[str], compress: bool = False) -> None:
    if shape.faces is not None:
        raise ShapeError("LAS holds no faces. Write the mesh as .ply")
    standard, others = _dimensions(shape)
    point_format = laspy.PointFormat(8 if "nir" in standard else 7 if "red" in standard else 6)
    for name, values in standard.items():
        _require_fit("segment" if name == "classification" else name, values, point_format.dimension_by_name(name))
    reserved = [*laspy.PointFormat(8).dimension_names, *point_format.dtype().names]
    extra = {name: _in_las_type(column) for name, column in columns_of(others, reserved, _MAX_NAME)}
    if len(extra) > (most := _MAX_RECORD_BYTES // _BYTES_PER_EXTRA):
        raise ShapeError(f"the attributes need {len(extra):,} extra dimensions, and LAS holds {most}")
    header = _header(point_format, extra, comments)
    header.scales, header.offsets, steps = zip(*map(_on_grid, "xyz", shape.points.T), strict=True)
    records = laspy.PackedPointRecord.zeros(len(shape.points), header.point_format)
    for name, values in (dict(zip("XYZ", steps, strict=True)) | extra).items():
        records.array[name] = values
    for name, values in standard.items():
        records[name] = values.astype(point_format.dimension_by_name(name).dtype or np.uint8, copy=False)
    with laspy.LasWriter(stream, header, do_compress=compress, laz_backend=laz_backend(), closefd=False) as writer:
        writer.write_points(records)


def write_compressed(stream: BinaryIO, shape: Shape, comments: Sequence[str]) -> None:
    write(stream, shape, comments, compress=True)


def _dimensions(shape: Shape) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The attributes that have a standard dimension, by its name, and the others."""
    standard: dict[str, np.ndarray] = {}
    others = {}
    for name, array in shape.attributes.items():
        if name == "colors":
            standard |= zip(_CHANNELS, whole_colors(array, np.uint16).T, strict=True)
        elif name == "segment":
            standard["classification"] = array
        elif name == "intensity" and array.dtype.kind == "f" and 0 <= array.min() <= array.max() <= 1:
            standard[name] = np.rint(array.astype(np.float64) * 65535)  # The specification scales a sensor's range so.
        elif name in _FILLED_BY_NAME and array.ndim == 1:
            standard[name] = array
        else:
            others[name] = array
    return standard, others


def _require_fit(name: str, values: np.ndarray, dimension: laspy.DimensionInfo) -> None:
    if dimension.kind == laspy.DimensionKind.FloatingPoint:
        return
    is_whole = values.dtype.kind != "f" or (values == np.rint(values)).all()
    if not (is_whole and dimension.min <= values.min().item() <= values.max().item() <= dimension.max):
        raise ShapeError(
            f"LAS holds {name} as whole numbers from {dimension.min} to {dimension.max}, and the values are "
            f"{'' if is_whole else 'fractions '}from {values.min()} to {values.max()}. Convert them, or write .ply"
        )


def _in_las_type(column: np.ndarray) -> np.ndarray:
    code = column.dtype.str[1:]
    return column.astype({"b1": "u1", "f2": "f4", "f16": "f8"}.get(code, code), copy=False)


def _header(point_format: laspy.PointFormat, extra: dict[str, np.ndarray], comments: Sequence[str]) -> laspy.LasHeader:
    header = laspy.LasHeader(version="1.4", point_format=point_format)
    header.generating_software = "pcprep"
    header.global_encoding.wkt = True  # These point formats require it.
    header.add_extra_dims([laspy.ExtraBytesParams(name, column.dtype) for name, column in extra.items()])
    if text := "\n".join(comment_lines(comments)):
        if len(text) >= _MAX_RECORD_BYTES:
            raise ShapeError(f"the comments have {len(text):,} characters, and LAS holds {_MAX_RECORD_BYTES - 1:,}")
        header.vlrs.append(laspy.VLR(*_TEXT_AREA, "Text area description", text.encode() + b"\0"))
    return header


def _on_grid(axis: str, values: np.ndarray) -> tuple[float, float, np.ndarray]:
    """The scale, the offset and the int32 steps of one axis.

    The scale is the coarsest power of ten that all values are multiples of, so a survey keeps its own and compresses
    well. Failing that, it is the finest at which the steps fit.
    """
    values = values.astype(np.float64)
    least, most = values.min().item(), values.max().item()
    offset = float(round(least / 2 + most / 2))
    reach, rounding = max(most - offset, offset - least, 1e-3), 4 * math.ulp(max(-least, most))
    finest = min(math.floor(math.log10(_MAX_STEPS / reach)), _MOST_DECIMALS)
    values -= offset
    for decimals in range(_FEWEST_DECIMALS, finest + 1):
        per_unit = 10.0**decimals
        if (decimals == finest and decimals >= _MILLIMETRES) or all(
            abs(np.rint(rows * per_unit) / per_unit - rows).max() <= rounding for rows in (values[:_HEAD_ROWS], values)
        ):
            return 1 / per_unit, offset, np.rint(values * per_unit).astype(np.int32)
    raise ShapeError(f"{axis} runs from {least} to {most}, which is too far for LAS to hold to 0.001. Write .ply")
