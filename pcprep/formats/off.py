"""Geomview's Object File Format: a keyword, the counts, a row for each vertex and a row for each face."""

import re

from pcprep.errors import ShapeError
from pcprep.formats.attributes import Wanted
from pcprep.formats.columns import split_table
from pcprep.formats.face_rows import read_faces
from pcprep.formats.text import Columns, Text
from pcprep.shape import Shape

# The prefixes announce texture coordinates, colours, Normals, and a fourth or an nth dimension.
_KEYWORD = re.compile(rb"(?:ST)?C?(?P<normals>N)?C?(?P<dimensions>4?n?)(?i:OFF)(?P<binary> +BINARY)?")
_COUNTS = re.compile(rb"(\d{1,18})\s+(\d{1,18})(?:\s+\d+)?\s*")


def parse(data: bytes, wanted: Wanted = None) -> Shape:
    """Polygons become triangles, colours are passed over, and a file with no faces is a cloud."""
    text = Text(data)
    width = _read_keyword(text)
    vertex_count, face_count = _read_counts(text, width)
    columns = Columns(range(width), width, ragged=True, holes=face_count == 0)
    points, normals = split_table(text.read_exactly(vertex_count, columns, "vertices"))
    faces = read_faces(text, face_count, points) if face_count else None
    if text.peek_row():
        raise text.error(f"expected the end after {vertex_count:,} vertices and {face_count:,} faces")
    return Shape(points, faces, normals)


def _read_keyword(text: Text) -> int:
    """How many numbers of a vertex's row are kept. Stops right after `OFF`: ModelNet glues the counts on."""
    keyword = _KEYWORD.match(text.peek_row())
    if keyword is None:
        raise text.error("expected the keyword OFF")
    if keyword["dimensions"] or keyword["binary"]:
        raise ShapeError(f"{keyword[0].decode()} is not supported: only text OFF in three dimensions is")
    text.position += keyword.end()
    return 6 if keyword["normals"] else 3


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
