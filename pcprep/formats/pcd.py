"""The Point Cloud Library's PCD: text, binary or compressed. `VIEWPOINT` is the sensor's pose, and moves no point."""

import re
import struct

import lzf
import numpy as np
from pypcd4 import Encoding, MetaData

from pcprep.errors import ShapeError
from pcprep.formats.attributes import Wanted
from pcprep.formats.columns import cloud_from_named, cloud_from_records, split_table
from pcprep.formats.holes import mark_zero_holes
from pcprep.formats.library import blaming_the_file
from pcprep.formats.limits import require_modest_count, require_modest_expansion, require_room
from pcprep.formats.names import named_columns
from pcprep.formats.text import Columns, Text
from pcprep.shape import Shape

MAX_VALUES_A_POINT = 1 << 16
_MAX_HEADER_BYTES = 1 << 20
_LAST_LINE = re.compile(rb"\nDATA [^\n]*\n")
_SIZES = struct.Struct("<II")
_LZF_BEST_RATIO = 88  # Three bytes stand for at most 264.


def parse(data: bytes, wanted: Wanted = None) -> Shape:
    last_line = _LAST_LINE.search(data, 0, _MAX_HEADER_BYTES)
    if last_line is None:
        raise ShapeError("not a PCD file: its header has no DATA line")
    start = last_line.end()
    with blaming_the_file("PCD"):
        header = _read_header(data[:start])
        record = header.build_dtype()
    if header.points == 0:
        raise ShapeError("the file has no points")
    cloud = _read_points(data, start, header, record)
    return mark_zero_holes(cloud) if min(header.width, header.height) > 1 else cloud


def _read_points(data: bytes, start: int, header: MetaData, record: np.dtype) -> Shape:
    if header.data == Encoding.ASCII:
        return _read_text(data, start, header.points, record.names or ())
    if header.data == Encoding.BINARY:
        require_room(header.points, "points", record.itemsize, len(data) - start)
        if len(spare := data[start + header.points * record.itemsize :].rstrip(b"\0")) >= record.itemsize:
            raise ShapeError(f"the header counts {header.points:,} points, but {len(spare):,} more bytes follow them")
        return cloud_from_records(np.frombuffer(data, record, header.points, start))
    with blaming_the_file("PCD"):
        return _read_compressed(data, start, header.points, record)


def _read_header(text: bytes) -> MetaData:
    """pypcd4 takes only version 0.7 and needs COUNT. Older versions differ in nothing that is read here."""
    lines = [line.strip() for line in text.decode("utf-8-sig", "replace").split("\n") if not line.startswith("VERSION")]
    ones = ["COUNT" + " 1" * (len(line.split()) - 1) for line in lines if line.startswith("FIELDS")]
    header = MetaData.parse_header(ones + lines)
    require_modest_count(sum(header.count), "values for each point", MAX_VALUES_A_POINT)
    return header


def _read_text(data: bytes, start: int, count: int, names: tuple[str, ...]) -> Shape:
    text = Text(data, start)
    table = text.read_exactly(count, Columns(named_columns(names), len(names), holes=True), "points")
    if text.peek_row():
        raise text.error(f"expected the end after {count:,} points")
    points, normals = split_table(table)
    return Shape(points, normals=normals)


def _read_compressed(data: bytes, start: int, count: int, record: np.dtype) -> Shape:
    """The expanded bytes hold one field after another, so each column is read where it lies."""
    packed, expanded = _SIZES.unpack_from(data, start)
    start += _SIZES.size
    require_room(packed, "compressed bytes", 1, len(data) - start)
    if not count * record.itemsize == expanded <= packed * _LZF_BEST_RATIO:
        raise ShapeError(f"the counts are wrong: {packed:,} compressed bytes do not hold {count:,} points")
    require_modest_expansion(expanded, len(data))
    body = lzf.decompress(data[start : start + packed], expanded)
    if body is None or len(body) != expanded:
        raise ShapeError("the compressed points are damaged")
    fields = dict(record.fields or {})
    return cloud_from_named(list(fields), [np.frombuffer(body, f[0], count, count * f[1]) for f in fields.values()])
