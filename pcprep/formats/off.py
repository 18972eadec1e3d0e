"""Geomview's Object File Format: a keyword, the counts, a row for each vertex and a row for each face."""

import re
from contextlib import suppress

import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats.attributes import Wanted, is_wanted, with_faces
from pcprep.formats.columns import cloud_from_table
from pcprep.formats.face_rows import NUMBER, POLYGON, read_list_rows
from pcprep.formats.polygons import for_each_triangle, triangulate
from pcprep.formats.text import Columns, Text
from pcprep.kernels.geometry import require_indices
from pcprep.kernels.jit import kernel
from pcprep.shape import Shape

# The prefixes announce texture coordinates, Colours, Normals, and a fourth or an nth dimension.
_KEYWORD = re.compile(rb"(?P<prefixes>(?:ST)?C?N?C?)(?P<dimensions>4?n?)(?i:OFF)(?P<binary> +BINARY)?")
_COUNTS = re.compile(rb"(\d{1,18})\s+(\d{1,18})(?:\s+\d+)?\s*")
_COMMENT = re.compile(rb"#[^\r\n]*")
_BLANKS_TO_LINE_FEEDS = bytes.maketrans(b" \t", b"\n\n")
_NAMES = ("x", "y", "z", "nx", "ny", "nz")


def parse(data: bytes, wanted: Wanted = None) -> Shape:
    """Read a mesh, or a cloud if there are no faces. Colours are kept if every vertex, or every face, has one."""
    text = Text(data)
    prefixes = _read_keyword(text)
    start, names = text.position, _NAMES[: 6 if b"N" in prefixes else 3]
    try:
        return _read_rows(text, names, prefixes, wanted)
    except ShapeError:
        with suppress(ShapeError):
            return _read_free_layout(text.data[start:], names)
        raise


def _read_keyword(text: Text) -> bytes:
    """Return the keyword's prefixes. Stops right after `OFF`, since ModelNet glues the counts on. It is optional."""
    row = text.peek_row()
    keyword = _KEYWORD.match(row)
    if keyword is None:
        if _COUNTS.fullmatch(row):
            return b""
        raise text.error("expected the keyword OFF")
    if keyword["dimensions"] or keyword["binary"]:
        raise ShapeError(f"{keyword[0].decode()} is not supported: only text OFF in three dimensions is")
    text.position += keyword.end()
    return keyword["prefixes"]


def _read_rows(text: Text, names: tuple[str, ...], prefixes: bytes, wanted: Wanted) -> Shape:
    vertex_count, face_count = _read_counts(text, len(names))
    wants_colors = is_wanted("colors", wanted)
    if wants_colors and b"C" in prefixes and len(text.peek_row().split()) >= len(names) + 3 + 2 * (b"ST" in prefixes):
        start = text.position
        try:
            shape = _read_vertices(text, vertex_count, (*names, "r", "g", "b"))
        except ShapeError:
            text.position = start
            shape = _read_vertices(text, vertex_count, names)
    else:
        shape = _read_vertices(text, vertex_count, names)
    if face_count:
        shape = _read_faces(text, face_count, shape, wants_colors)
    if text.peek_row():
        raise text.error(f"expected the end after {vertex_count:,} vertices and {face_count:,} faces")
    return shape


def _read_counts(text: Text, width: int) -> tuple[int, int]:
    counts = _COUNTS.fullmatch(text.peek_row())
    if counts is None:
        raise text.error("expected the counts of vertices, faces and edges")
    text.position += counts.end()
    vertex_count, face_count = int(counts[1]), int(counts[2])
    # A number takes a digit and a separator at the least, and a face has two numbers or more.
    if 2 * (width * vertex_count + 2 * face_count) > text.remaining:
        raise ShapeError(
            f"the file is cut off or its counts are wrong: {text.remaining:,} bytes cannot hold "
            f"{vertex_count:,} vertices and {face_count:,} faces"
        )
    return vertex_count, face_count


def _read_vertices(text: Text, count: int, names: tuple[str, ...]) -> Shape:
    places = range(len(names))
    table = text.read_exactly(count, Columns(places, len(names), ragged=True, holes=True), "vertices")
    return cloud_from_table(table, places, names, None)


def _read_faces(text: Text, count: int, cloud: Shape, wants_colors: bool) -> Shape:
    has_colors = wants_colors and _may_have_colors(text, count)
    sizes, corners, colors = read_list_rows(
        text, count, [POLYGON, NUMBER, NUMBER, NUMBER] if has_colors else [POLYGON], len(cloud.points)
    )
    columns = {"colors": for_each_triangle(colors, sizes)} if has_colors and np.isfinite(colors).all() else {}
    return with_faces(cloud, triangulate(cloud.points, sizes, corners), columns)


def _may_have_colors(text: Text, count: int) -> bool:
    """Whether three or four values follow the first face's indices, and the file has room for as many on each."""
    size, *rest = text.peek_row().split() or [b""]
    return size in (b"%d" % (len(rest) - 3), b"%d" % (len(rest) - 4)) and int(text.remaining) >= 6 * count


def _read_free_layout(body: bytes, names: tuple[str, ...]) -> Shape:
    """Read numbers that break across lines anywhere. There must be just as many as the counts call for."""
    numbers = Text(_COMMENT.sub(b"", body).translate(_BLANKS_TO_LINE_FEEDS)).read_rest(Columns([0], 1)).reshape(-1)
    counts = [int(count) for count in numbers[:2] if count.is_integer() and 0 <= count < len(numbers)]
    if len(counts) < 2 or (end := 3 + counts[0] * len(names)) > len(numbers):
        raise ShapeError("the counts are wrong")
    cloud = cloud_from_table(numbers[3:end].reshape(-1, len(names)), range(len(names)), names, None)
    lists = numbers[end:].astype(np.int32)
    starts = np.empty(counts[1], np.int64)
    if (lists != numbers[end:]).any() or _find_lists(lists, starts) != len(lists):
        raise ShapeError("the counts are wrong")
    if len(starts) == 0:
        return cloud
    corners = np.delete(lists, starts)
    require_indices(corners, len(cloud.points))
    return with_faces(cloud, triangulate(cloud.points, lists[starts], corners), {})


@kernel
def _find_lists(lists: np.ndarray, starts: np.ndarray) -> int:
    """Store where each list's count stands. Returns the end of the last list, or -1 if there are too few."""
    position = 0
    for row in range(len(starts)):
        if position >= len(lists) or lists[position] < 1:
            return -1
        starts[row] = position
        position += 1 + int(lists[position])
    return position
