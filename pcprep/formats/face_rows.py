"""Rows with lists, as text OFF and text PLY write them: a list is a count, and then that many values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import uint64

from pcprep.errors import ShapeError
from pcprep.formats.cells import NAN_BITS
from pcprep.formats.limits import require_room
from pcprep.formats.scanner import (
    byte_at,
    ends_word,
    find_row,
    scan_index,
    scan_number,
    skip_blanks,
    skip_line,
    skip_word,
)
from pcprep.formats.text import Text
from pcprep.kernels.jit import kernel

# What a row is made of: a number to keep, a value or a list to pass over, and a list of indices. Those of a
# strip may be -1.
NUMBER, OTHER_VALUE, OTHER_LIST, POLYGON, STRIP = range(5)
_LINE_FEED, _RETURN, _SPACE, _MINUS, _THREE = b"\n\r -3"
_POINT = np.int64(ord("."))  # For a plain int, numba would compile `scan_number` once more, for that very value.


class ListRows(NamedTuple):
    """`sizes` is the length of each row's list of indices, and `corners` those lists joined; both are int32.

    `numbers` is (rows, kept numbers) float64, with NaN where a row has none.
    """

    sizes: np.ndarray
    corners: np.ndarray
    numbers: np.ndarray


def read_list_rows(text: Text, count: int, parts: Sequence[int], vertex_count: int, what: str = "faces") -> ListRows:
    """Read the next `count` rows, each of which opens with `parts`. The rest of a row is passed over."""
    require_room(count, what, max(4, 2 * parts.count(NUMBER)), text.remaining)
    start, layout = text.position, np.array(parts)
    corners, numbers = np.empty(3 * count, np.int32), np.empty((count, parts.count(NUMBER)))
    may_be_triangles = count and list(parts) == [POLYGON] and text.peek_row()
    if may_be_triangles and (end := _scan_triangles(text.array, text.position, vertex_count, corners)):
        text.position = end
        return ListRows(np.full(count, 3, np.int32), corners, numbers)
    sizes, kept = np.zeros(count, np.int32), numbers if NUMBER in parts else None
    done, text.position, needed = _scan_list_rows(text.array, start, layout, vertex_count, sizes, corners, kept)
    if done < count and not text.remaining:
        raise ShapeError(f"the file is cut off after {done:,} of its {count:,} {what}")
    if done < count and (POLYGON in parts or STRIP in parts):
        raise text.error(f"expected a face: a count, then that many indices from 0 to {vertex_count - 1}")
    if done < count:
        raise text.error("expected a list: a count, then that many values")
    if needed > len(corners):
        corners = np.empty(needed, np.int32)
        _scan_list_rows(text.array, start, layout, vertex_count, sizes, corners, kept)
    if numbers.size:
        text.finish_numbers(numbers, required=0)
    return ListRows(sizes, corners[:needed], numbers)


@kernel
def _scan_triangles(text: np.ndarray, position: int, vertex_count: int, corners: np.ndarray) -> int:
    """Fill `corners` from rows that are all just like `3 17 18 5`, and return the end of the last. Otherwise give 0."""
    for row in range(len(corners) // 3):
        if position == len(text) or byte_at(text, position) != _THREE:
            return 0
        position += 1
        for corner in range(3):
            if byte_at(text, position) != _SPACE:
                return 0
            index, position = scan_index(text, position + 1)
            if not 0 <= index < vertex_count:
                return 0
            corners[uint64(3 * row + corner)] = index
        while byte_at(text, position) != _LINE_FEED:
            if byte_at(text, position) != _RETURN and byte_at(text, position) != _SPACE:
                return 0
            position += 1
        position += 1
    return position - 1


@kernel
def _scan_list_rows(
    text: np.ndarray,
    position: int,
    parts: np.ndarray,
    vertex_count: int,
    sizes: np.ndarray,
    corners: np.ndarray,
    numbers: np.ndarray | None,
) -> tuple[int, int, int]:
    """Store each row's numbers, and its indices as far as `corners` has room, up to the first bad row.

    `numbers` is None if there are none to keep, so that numba does not compile the code for them.
    Returns the number of rows done, the position, and the number of corners.
    """
    if numbers is not None:
        bits = numbers.view(np.int64)
    needed = 0
    for row in range(len(sizes)):
        position = find_row(text, position)
        if position == len(text):
            return row, position, needed
        column = 0
        for place in range(len(parts)):
            part = parts[place]
            if part >= POLYGON:
                size, position = scan_index(text, position)
                if size < 1:
                    return row, position, needed
                for _ in range(size):
                    index, position = scan_index(text, skip_blanks(text, position))
                    if not (0 <= index < vertex_count and ends_word(byte_at(text, position))):
                        if part != STRIP or index >= 0 or byte_at(text, position) != _MINUS:
                            return row, position, needed
                        index, position = -1, skip_word(text, position)
                    if needed < len(corners):
                        corners[needed] = index
                    needed += 1
                sizes[row] = size
            elif part == OTHER_LIST:
                size, position = scan_index(text, position)
                while size > 0 and not ends_word(byte_at(text, skip_blanks(text, position))):
                    size, position = size - 1, skip_word(text, skip_blanks(text, position))
                if size:
                    return row, position, needed
            else:
                start, position = position, skip_word(text, position)
                if numbers is not None and part == NUMBER:
                    numbers[row, column], end = scan_number(text, start, _POINT)
                    if not start < end == position:
                        bits[row, column] = NAN_BITS
                    elif np.isnan(numbers[row, column]):
                        bits[row, column] = NAN_BITS + start + 1
                    column += 1
            position = skip_blanks(text, position)
        position = skip_line(text, position)
    return len(sizes), position, needed
