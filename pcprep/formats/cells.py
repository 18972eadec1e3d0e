"""The kernels that read chosen cells of rows of text. `Text` is their only caller.

`scan_plain_rows` reads most files whole. `scan_rows` reads any row, but takes seconds to compile, so it is called only
from the first row that is not plain.
"""

import numpy as np
from numpy import uint64

from pcprep.formats.scanner import (
    byte_at,
    ends_row,
    ends_word,
    find_row,
    is_blank,
    scan_number,
    scanning,
    skip_blanks,
    skip_line,
    skip_word,
    spells,
)
from pcprep.kernels.jit import kernel

BLANKS = -1  # The separator that stands for any run of spaces and tabs.
# A number that the scanner leaves to Python is stored as a NaN whose spare bits hold its position, plus one.
NAN_BITS = 0x7FF8 << 48
_INFINITY_BITS = 0x7FF0 << 48
_RETURN, _LINE_FEED, _SPACE, _QUOTE, _HASH, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _OPEN, _CLOSE, _A, _Z = (
    b'\r\n "#+-.09()az'
)
_NAN, _INF, _IND, _QNAN = (np.frombuffer(word, np.uint8) for word in (b"nan", b"inf", b"ind", b"qnan"))
_MAX_MISSES = 16  # After so many rows in a run that are not plain, the fast loop is not tried again.
_INITY = np.frombuffer(b"inity", np.uint8)


@kernel
def scan_plain_rows(
    text: np.ndarray,
    position: int,
    table: np.ndarray,
    row: int,
    slots: np.ndarray,
    keyword: np.ndarray,
    separator: int,
    decimal_mark: int,
) -> tuple[int, int]:
    """`_scan_plain_rows` for a caller in Python. `scan_rows` inlines that one, since a call would slow its loop."""
    return _scan_plain_rows(text, position, table, row, slots, keyword, separator, decimal_mark)


@kernel
def scan_rows(
    text: np.ndarray,
    position: int,
    table: np.ndarray,
    row: int,
    slots: np.ndarray,
    keyword: np.ndarray,
    separator: int,
    decimal_mark: int,
    required: int,
    ragged: bool,
    holes: bool,
) -> tuple[int, int, bool]:
    """Fill `table` from `row` up to the first bad row.

    A row's cell `i` goes to column `slots[i]`, or nowhere if that is -1. Columns from `required` on take any cell; see
    `Columns.optional`. Returns the rows done, the position, and whether numbers were left to Python.
    """
    bits = table.view(np.int64)
    undecided = False
    usual_separator = _SPACE if separator == BLANKS else separator
    misses = 0
    while True:
        if misses < _MAX_MISSES:
            first = row
            row, position = _scan_plain_rows(text, position, table, row, slots, keyword, usual_separator, decimal_mark)
            misses = misses + 1 if row == first else 0
        if row == len(table):
            return row, position, undecided
        position = _find_cells(text, position, keyword, separator)
        if position == len(text):
            return row, position, undecided
        position = _skip_padding(text, position + len(keyword), separator)
        parted, empty_coordinates = True, 0
        for cell in range(len(slots)):
            slot = slots[cell]
            if not parted:
                return row, position, undecided
            if slot < 0:
                end = _skip_cell(text, position, separator, cell == len(slots) - 1)
                if end == position and separator == BLANKS:
                    return row, position, undecided
            else:
                quoted = byte_at(text, position) == _QUOTE
                start = position + 1 if quoted else position
                value, end = scan_number(text, start, decimal_mark)
                table[uint64(row), uint64(slot)] = value
                if np.isnan(value):
                    bits[row, slot], undecided = NAN_BITS + start + 1, True
                after = byte_at(text, end)
                if slot >= required:
                    number_end = _skip_padding(text, end + (quoted and after == _QUOTE), separator)
                    is_number, end = end > start, _skip_cell(text, position, separator, cell == len(slots) - 1)
                    if end == position and separator == BLANKS:
                        return row, position, undecided
                    if not is_number or number_end < end:
                        bits[row, slot] = _INFINITY_BITS if _has_digit(text, start, end) else NAN_BITS
                else:
                    if end == start or after == _HASH:
                        number_end, end = end, _skip_non_finite(text, start, end)
                        if end == start or end > number_end:
                            if not holes or (end == position and separator == BLANKS):
                                return row, position, undecided
                            bits[row, slot] = NAN_BITS
                            empty_coordinates += (end == start) & (slot < 3)
                    if quoted:
                        if byte_at(text, end) != _QUOTE:
                            return row, position, undecided
                        end += 1
            if byte_at(text, end) == usual_separator and not is_blank(byte_at(text, end + 1)):
                position = end + 1
                continue
            position = _skip_padding(text, end, separator)
            if byte_at(text, position) == separator:
                position = _skip_padding(text, position + 1, separator)
            else:
                parted = separator == BLANKS and position > end
        position = _skip_empty_cells(text, position, separator)
        if 0 < empty_coordinates < 3 or not (ends_row(byte_at(text, position)) or (ragged and parted)):
            return row, position, undecided
        row, position = row + 1, skip_line(text, position)


@scanning
def _scan_plain_rows(
    text: np.ndarray,
    position: int,
    table: np.ndarray,
    row: int,
    slots: np.ndarray,
    keyword: np.ndarray,
    separator: int,
    decimal_mark: int,
) -> tuple[int, int]:
    """Fill `table` from `row` while rows are bare numbers with one separator between them, as nearly all are.

    This loop has few branches. It starts at a row, or at the end of the line before it. Returns the next row, and the
    position after the last that was read.
    """
    first, last = row, len(slots) - 1
    while row < len(table) and position + 2 < len(text) and last >= 0:
        end = position + (byte_at(text, position) == _RETURN)
        if byte_at(text, end) != _LINE_FEED:
            if row > first:
                break
            end -= 1
        if len(keyword):
            if not spells(text, end + 1, keyword) or byte_at(text, end + 1 + len(keyword)) != separator:
                break
            end += 1 + len(keyword)
        for cell in range(last + 1):
            start = end + 1
            slot = slots[uint64(cell)]
            if slot < 0:
                end = start
                while _MINUS <= byte_at(text, end) <= _NINE:
                    end += 1
            else:
                value, end = scan_number(text, start, decimal_mark)
                table[uint64(row), uint64(slot)] = value
                if np.isnan(value):
                    return row, position
            if end == start or (cell < last and byte_at(text, end) != separator):
                return row, position
        end += byte_at(text, end) == _SPACE
        if byte_at(text, end) != _LINE_FEED and byte_at(text, end) != _RETURN:
            break
        row, position = row + 1, end
    return row, position


@scanning
def _find_cells(text: np.ndarray, position: int, keyword: np.ndarray, separator: int) -> int:
    """The start of the next row that opens with `keyword`, if one is given, and has something in it."""
    while True:
        position = find_row(text, position) if separator == BLANKS else _find_line(text, position)
        if position == len(text):
            return position
        if len(keyword):
            if spells(text, position, keyword) and ends_word(byte_at(text, position + len(keyword))):
                return position
        elif _has_cells(text, position, separator):
            return position
        position = skip_line(text, position)


@scanning
def _has_cells(text: np.ndarray, position: int, separator: int) -> bool:
    """Whether a line holds more than empty cells and a comment. In `,#7,1,2,3`, the `#` opens a cell."""
    end = _skip_empty_cells(text, position, separator)
    if byte_at(text, end) != _HASH:
        return not ends_row(byte_at(text, end))
    return end > _skip_padding(text, position, separator) and not ends_word(byte_at(text, end + 1))


@scanning
def _find_line(text: np.ndarray, position: int) -> int:
    """Unlike `find_row`, this stops at a tab, which may close an empty first cell."""
    while position < len(text) and ends_row(byte_at(text, position)):
        position = skip_line(text, position) + 1
    return position


@scanning
def _skip_padding(text: np.ndarray, position: int, separator: int) -> int:
    while is_blank(byte_at(text, position)) and byte_at(text, position) != separator:
        position += 1
    return position


@scanning
def _skip_empty_cells(text: np.ndarray, position: int, separator: int) -> int:
    while True:
        position = skip_blanks(text, position)
        if byte_at(text, position) == separator:
            position += 1
        elif byte_at(text, position) == _QUOTE and byte_at(text, position + 1) == _QUOTE:
            position += 2
        else:
            return position


@scanning
def _skip_non_finite(text: np.ndarray, start: int, number_end: int) -> int:
    """The end of `nan`, `inf` or `infinity`, or of MSVC's `-nan(ind)` or `1.#QNAN`. For anything else, `number_end`."""
    if number_end > start:
        word = number_end + 1
        is_msvc = spells(text, word, _QNAN) or spells(text, word, _IND) or spells(text, word, _INF)
        return _skip_alphanumerics(text, word) if is_msvc and byte_at(text, number_end - 1) == _POINT else number_end
    word = start + ((byte_at(text, start) == _MINUS) | (byte_at(text, start) == _PLUS))
    end = word + 3
    if spells(text, word, _INF):
        return end + len(_INITY) * spells(text, end, _INITY)
    if not spells(text, word, _NAN):
        return start
    if byte_at(text, end) == _OPEN:
        closing = _skip_alphanumerics(text, end + 1)
        return closing + 1 if byte_at(text, closing) == _CLOSE else end
    return end


@scanning
def _skip_alphanumerics(text: np.ndarray, position: int) -> int:
    while _ZERO <= byte_at(text, position) <= _NINE or _A <= byte_at(text, position) | _SPACE <= _Z:
        position += 1
    return position


@scanning
def _has_digit(text: np.ndarray, start: int, end: int) -> bool:
    """Whether a cell has a digit, and is no spreadsheet's error such as `#DIV/0!`."""
    position = start
    while position < end and not _ZERO <= byte_at(text, position) <= _NINE:
        position += 1
    return position < end and byte_at(text, start) != _HASH


@scanning
def _skip_cell(text: np.ndarray, position: int, separator: int, is_last: bool) -> int:
    """The end of a cell with any text in it, as in `#ff0000` or `Target #1`.

    A `#` opens a comment only after a blank in the row's last cell, or as a word of its own between blanks.
    """
    while byte_at(text, position) == _QUOTE:
        position += 1
        while byte_at(text, position) != _QUOTE:
            if ends_row(byte_at(text, position)) and byte_at(text, position) != _HASH:
                return position
            position += 1
        position += 1
    if separator == BLANKS:
        end = position
        while byte_at(text, end) > _HASH:  # One test for nearly every byte, since none of these ends a word.
            end += 1
        end = skip_word(text, end)
        while byte_at(text, end) == _HASH and (end > position or not ends_word(byte_at(text, end + 1))):
            end = skip_word(text, end + 1)
        return end
    after_blank = False
    while byte_at(text, position) != separator:
        byte = byte_at(text, position)
        if ends_row(byte) and (byte != _HASH or (after_blank and is_last)):
            break
        position, after_blank = position + 1, is_blank(byte)
    return position
