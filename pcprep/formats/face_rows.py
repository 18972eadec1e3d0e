"""Faces as text OFF and text PLY write them: a row with a count, and then that many indices."""

import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats.limits import require_room
from pcprep.formats.polygons import triangulate
from pcprep.formats.scanner import byte_at, ends_word, find_row, scan_index, skip_blanks, skip_line, skip_word
from pcprep.formats.text import Text
from pcprep.kernels.jit import kernel


def read_faces(text: Text, count: int, points: np.ndarray, words_before: int = 0) -> np.ndarray:
    """The next `count` rows as (F, 3) int32 triangles. What follows a row's indices is passed over."""
    require_room(count, "faces", 4, text.remaining)
    start = text.position
    sizes, corners = np.empty(count, np.int32), np.empty(3 * count, np.int32)
    done, text.position, needed = _scan_faces(text.array, start, words_before, len(points), sizes, corners)
    if done < count and not text.remaining:
        raise ShapeError(f"the file is cut off after {done:,} of its {count:,} faces")
    if done < count:
        raise text.error(f"expected a face: a count, then that many indices from 0 to {len(points) - 1}")
    if needed > len(corners):
        corners = np.empty(needed, np.int32)
        _scan_faces(text.array, start, words_before, len(points), sizes, corners)
    return triangulate(points, sizes, corners[:needed])


@kernel
def _scan_faces(
    text: np.ndarray, position: int, words_before: int, vertex_count: int, sizes: np.ndarray, corners: np.ndarray
) -> tuple[int, int, int]:
    """Store each face's size, and its indices as far as `corners` has room, up to the first bad row.

    Gives the number of faces done, the position, and the number of corners.
    """
    needed = 0
    for face in range(len(sizes)):
        position = find_row(text, position)
        if position == len(text):
            return face, position, needed
        for _ in range(words_before):
            position = skip_blanks(text, skip_word(text, position))
        size, position = scan_index(text, position)
        if size < 1:
            return face, position, needed
        for _ in range(size):
            index, position = scan_index(text, skip_blanks(text, position))
            if not (0 <= index < vertex_count and ends_word(byte_at(text, position))):
                return face, position, needed
            if needed < len(corners):
                corners[needed] = index
            needed += 1
        sizes[face], position = size, skip_line(text, position)
    return len(sizes), position, needed
