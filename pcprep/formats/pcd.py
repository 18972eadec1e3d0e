"""The Point Cloud Library's PCD: text, binary or compressed. `VIEWPOINT` is the sensor's pose, and moves no point."""

import re
import struct
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import lzf
import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats.attributes import Wanted
from pcprep.formats.columns import UNREAD, as_declared, cloud_from_named, places_to_read
from pcprep.formats.holes import mark_zero_holes
from pcprep.formats.library import blaming_the_file
from pcprep.formats.limits import require_modest_count, require_modest_expansion, require_room
from pcprep.formats.text import Columns, Text, require_single_bytes
from pcprep.shape import Shape

MAX_VALUES_A_POINT = 1 << 16
_MAX_HEADER_BYTES = 1 << 20
_LAST_LINE = re.compile(rb"\nDATA [^\n]*\n")
_ENTRY = re.compile(r"^[ \t]*+([A-Za-z]++)[ \t]++([^#\n]+)", re.MULTILINE)
_TYPES = {code: np.dtype(f"<{code.lower()}") for code in ["F4", "F8", "I1", "I2", "I4", "I8", "U1", "U2", "U4", "U8"]}
_SIZES = struct.Struct("<II")
_LZF_BEST_RATIO = 88  # Three bytes stand for at most 264.
_OPAQUE = 0xFF000000


class _Header(NamedTuple):
    """A field has a name, a type, a count of values and an offset in the record, whose size ends `offsets`.

    `size` is the header's own, in bytes.
    """

    names: Sequence[str]
    types: Sequence[np.dtype]
    counts: Sequence[int]
    offsets: Sequence[int]
    points: int
    is_organized: bool
    encoding: str
    size: int


def parse(data: bytes, wanted: Wanted = None) -> Shape:
    header = _read_header(data)
    if header.points <= 0:
        raise ShapeError("the file has no points")
    cloud = _read_text(data, header, wanted) if header.encoding == "ascii" else _read_binary(data, header, wanted)
    return mark_zero_holes(cloud) if header.is_organized else cloud


def _read_header(data: bytes) -> _Header:
    """Any version is read. COUNT is optional, and so is either POINTS or WIDTH."""
    last_line = _LAST_LINE.search(data, 0, _MAX_HEADER_BYTES)
    if last_line is None:
        require_single_bytes(data)
        raise ShapeError("not a PCD file: its header has no DATA line")
    text = data[: last_line.end()].decode("utf-8-sig", "replace")
    entries = {key.upper(): value for key, value in _ENTRY.findall(text)}
    with blaming_the_file("PCD"):
        fields = _parse_fields(entries["FIELDS"], entries["TYPE"], entries["SIZE"], entries.get("COUNT"))
        width, height = int(entries.get("WIDTH", 1)), int(entries.get("HEIGHT", 1))
        points = int(entries["POINTS"]) if "POINTS" in entries else int(entries["WIDTH"]) * height
        [encoding, *_] = entries["DATA"].split()
    if encoding not in ("ascii", "binary", "binary_compressed", "binaryscompressed"):
        raise ShapeError(f"the encoding {encoding[:60]!r} is not ascii, binary or binary_compressed")
    return _Header(*fields, points, min(width, height) > 1, encoding, last_line.end())


@lru_cache(maxsize=64)  # The files of a dataset share their fields.
def _parse_fields(
    names: str, kinds: str, sizes: str, counts: str | None
) -> tuple[Sequence[str], Sequence[np.dtype], Sequence[int], Sequence[int]]:
    """Return the names, types, counts and offsets of `_Header`. A field of no values is left out."""
    types = [_TYPES[kind + size] for kind, size in zip(kinds.split(), sizes.split(), strict=True)]
    numbers = [1] * len(types) if counts is None else [int(count) for count in counts.split()]
    if not len(names.split()) == len(types) == len(numbers) or min(numbers) < 0 or not any(numbers):
        raise ShapeError("not a valid PCD file: each field needs a size, a type and a count that is not negative")
    require_modest_count(sum(numbers), "values for each point", MAX_VALUES_A_POINT)
    kept = [field for field in zip(names.split(), types, numbers, strict=True) if field[2]]
    kept_names, kept_types, kept_counts = zip(*kept, strict=True)
    return kept_names, kept_types, kept_counts, [0, *accumulate(kind.itemsize * count for _, kind, count in kept)]


def _read_text(data: bytes, header: _Header, wanted: Wanted) -> Shape:
    geometry, others = places_to_read(header.names, wanted)
    starts = [0, *accumulate(header.counts)]
    required, optional = (
        [cell for field in fields for cell in range(starts[field], starts[field + 1])] for fields in (geometry, others)
    )
    text = Text(data, header.size)
    table = text.read_exactly(header.points, Columns(required, starts[-1], holes=True, optional=optional), "points")
    if text.peek_row():
        raise text.error(f"expected the end after {header.points:,} points")
    if table.shape[1] == 3:
        return Shape(table)
    columns, first = [UNREAD] * len(header.names), 0
    for field in geometry + others:
        count, kind = header.counts[field], header.types[field]
        column = table[:, first] if count == 1 else table[:, first : first + count]
        if header.names[field] in ("rgb", "rgba") and count == 1:
            column = _packed_colors(column, kind, is_hole=np.isnan(table[:, 0]))
        elif field not in geometry:
            column = as_declared(column, kind)
        columns[field], first = column, first + count
    return cloud_from_named(header.names, columns, wanted)


def _packed_colors(column: np.ndarray, kind: np.dtype, is_hole: np.ndarray) -> np.ndarray:
    """The 32 bits of each colour in a text file, where they are written as a whole number or as a float."""
    column = np.where(is_hole, _OPAQUE, column)
    if np.isnan(column).any():  # As a float, an opaque reddish colour is NaN, and is lost in writing.
        return UNREAD
    if (column >= _OPAQUE).all():  # Some versions of PCL declare these whole numbers as floats.
        kind = _TYPES["U4"]
    return as_declared(np.where(is_hole, 0, column), kind)


def _read_binary(data: bytes, header: _Header, wanted: Wanted) -> Shape:
    """Each field is viewed where it lies: in records, or, if they were compressed, one whole field after another."""
    *offsets, size = header.offsets
    is_plain = header.encoding == "binary"
    if is_plain:
        require_room(header.points, "points", size, len(data) - header.size)
        if len(spare := data[header.size + header.points * size :].rstrip(b"\0")) >= size:
            raise ShapeError(f"the header counts {header.points:,} points, but {len(spare):,} more bytes follow them")
    else:
        data = _expand(data, header.size, header.points, size)
    columns: list[np.ndarray] = []
    for kind, count, offset in zip(header.types, header.counts, offsets, strict=True):
        start, step = (header.size + offset, size) if is_plain else (header.points * offset, count * kind.itemsize)
        shape, strides = ((header.points,), (step,)) if count == 1 else ((header.points, count), (step, kind.itemsize))
        columns.append(np.ndarray(shape, kind, data, start, strides))
    return cloud_from_named(header.names, columns, wanted)


def _expand(data: bytes, start: int, count: int, size: int) -> bytes:
    with blaming_the_file("PCD"):
        packed, expanded = _SIZES.unpack_from(data, start)
        start += _SIZES.size
        require_room(packed, "compressed bytes", 1, len(data) - start)
        if not count * size == expanded <= packed * _LZF_BEST_RATIO:
            raise ShapeError(f"the counts are wrong: {packed:,} compressed bytes do not hold {count:,} points")
        require_modest_expansion(expanded, len(data))
        body: bytes | None = lzf.decompress(data[start : start + packed], expanded)
    if body is None or len(body) != expanded:
        raise ShapeError("the compressed points are damaged")
    return body
