"""Geomview's Object File Format: a keyword, the counts, a row for each vertex and a row for each face."""

import re

import numpy as np
from numpy import uint64

from pcprep.errors import ShapeError
from pcprep.formats.polygons import recut_concave
from pcprep.formats.scanner import (
    byte_at,
    ends_row,
    find_row,
    is_blank,
    scan_digits,
    scanning,
    skip_blanks,
    skip_line,
)
from pcprep.formats.text import Text
from pcprep.kernels.jit import kernel
from pcprep.shape import Shape

# The prefixes announce texture coordinates, colours, Normals, and a fourth or an nth dimension.
_KEYWORD = re.compile(rb"(?:ST)?C?(?P<normals>N)?C?(?P<dimensions>4?n?)(?i:OFF)(?P<binary> +BINARY)?")
_COUNTS = re.compile(rb"(\d{1,18})\s+(\d{1,18})(?:\s+\d+)?\s*")
_MAX_INDEX_DIGITS = 18


def parse(data: bytes) -> Shape:
    """Polygons become triangles, colours are passed over, and a file with no faces is a cloud."""
    text = Text(data)
    width = _read_keyword(text)
    vertex_count, face_count = _read_counts(text, width)
    table = text.read_table(vertex_count, width, ragged=True)
    if len(table) < vertex_count:
        raise ShapeError(f"the file is cut off after {len(table):,} of its {vertex_count:,} vertices")
    points = np.ascontiguousarray(table[:, :3])
    faces = _read_faces(text, face_count, points) if face_count else None
    if text.peek_row():
        raise text.error(f"expected the end after {vertex_count:,} vertices and {face_count:,} faces")
    normals = np.ascontiguousarray(table[:, 3:]) if width == 6 else None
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


def _read_faces(text: Text, face_count: int, points: np.ndarray) -> np.ndarray:
    start, vertex_count = text.position, len(points)
    sizes, triangles = np.empty(face_count, np.int32), np.empty((face_count, 3), np.int32)
    done, text.position, needed = _scan_faces(text.array, start, vertex_count, sizes, triangles)
    if done < face_count and not text.remaining:
        raise ShapeError(f"the file is cut off after {done:,} of its {face_count:,} faces")
    if done < face_count:
        raise text.error(f"expected a face: a count, then that many indices from 0 to {vertex_count - 1}")
    if needed > face_count:
        triangles = np.empty((needed, 3), np.int32)
        _scan_faces(text.array, start, vertex_count, sizes, triangles)
    if sizes.max() > 3:
        recut_concave(points, triangles, sizes)
    return triangles[:needed]


@kernel
def _scan_faces(
    text: np.ndarray, position: int, vertex_count: int, sizes: np.ndarray, triangles: np.ndarray
) -> tuple[int, int, int]:
    """Store each face's size, and its fan as far as `triangles` has room, up to the first bad row.

    Gives the number of faces done, the position, and the number of triangles needed.
    """
    needed = 0
    for face in range(len(sizes)):
        position = find_row(text, position)
        if position == len(text):
            return face, position, needed
        corners, position = _scan_index(text, position)
        if corners < 1:
            return face, position, needed
        first = previous = 0
        for corner in range(corners):
            index, position = _scan_index(text, skip_blanks(text, position))
            if not 0 <= index < vertex_count:
                return face, position, needed
            if corner == 0:
                first = index
            elif corner >= 2:
                if needed < len(triangles):
                    triangles[needed, 0], triangles[needed, 1], triangles[needed, 2] = first, previous, index
                needed += 1
            previous = index
        sizes[face], position = corners, skip_line(text, position)
    return len(sizes), position, needed


@scanning
def _scan_index(text: np.ndarray, start: int) -> tuple[int, int]:
    """The whole number at `start`, or -1 if the word there is something else, and the position after it."""
    value, end = scan_digits(text, start, uint64(0))
    after = byte_at(text, end)
    if 0 < end - start <= _MAX_INDEX_DIGITS and (is_blank(after) or ends_row(after)):
        return int(np.int64(value)), end
    return -1, end
