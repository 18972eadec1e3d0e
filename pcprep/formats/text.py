"""Rows of numbers in a text file, and errors that name the line."""

import codecs
import math
import re

import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats.scanner import byte_at, ends_row, find_row, scan_number, skip_blanks, skip_line
from pcprep.kernels.jit import kernel

_COMMA = ord(",")
_ROW = re.compile(rb"[^\r\n#]*")
_NUMBER = re.compile(rb"[-+.\deE]+")
_QUOTED_BYTES = 60
# A number that the scanner leaves to Python is stored as a NaN whose spare bits hold its position.
_NAN_BITS = 0x7FF8 << 48


class Text:
    """A position in a text file. Blank lines and `#` comments are passed over; LF, CRLF and CR end a line."""

    def __init__(self, data: bytes) -> None:
        self.data = data if data.endswith(b"\n") else data + b"\n"
        self.array = np.frombuffer(self.data, np.uint8)
        self.position = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0

    @property
    def remaining(self) -> int:
        return len(self.data) - self.position

    def peek_row(self) -> bytes:
        """Move to the start of the next row and give its text, which is empty only at the end of the file."""
        self.position = _find_row(self.array, self.position)
        return self._match(_ROW, self.position)

    def read_table(self, rows: int, width: int, *, commas: bool = False, ragged: bool = False) -> np.ndarray:
        """The next `rows` rows, or all that are left if those are fewer, as (rows, width) finite float64.

        Blanks separate the numbers, or `commas` do. If `ragged`, a row may go on after its numbers.
        """
        table = np.empty((rows, width))
        done, self.position, undecided = _scan_table(self.array, self.position, table, commas, ragged)
        if done < rows and self.remaining:
            raise self.error(f"expected {width} numbers separated by {'commas' if commas else 'blanks'}")
        if undecided:
            self._settle(table[:done].reshape(-1))
        return table[:done]

    def error(self, cause: str) -> ShapeError:
        """An error that gives the number of the current line, and quotes it."""
        start = 1 + max(self.data.rfind(end, 0, self.position) for end in (b"\n", b"\r"))
        feeds, returns, pairs = (self.data.count(end, 0, start) for end in (b"\n", b"\r", b"\r\n"))
        row = self._match(_ROW, start).strip()
        quote = row[:_QUOTED_BYTES].decode("utf-8-sig", "replace") + "..." * (len(row) > _QUOTED_BYTES)
        return ShapeError(f"line {1 + feeds + returns - pairs}: {cause}, found {quote!r}")

    def _match(self, pattern: re.Pattern[bytes], position: int) -> bytes:
        match = pattern.match(self.data, position)
        return match[0] if match else b""

    def _settle(self, values: np.ndarray) -> None:
        slots = np.flatnonzero(np.isnan(values))
        for slot, position in zip(slots, values.view(np.int64)[slots] - _NAN_BITS, strict=True):
            values[slot] = float(self._match(_NUMBER, position))
            if not math.isfinite(values[slot]):
                self.position = int(position)
                raise self.error("expected numbers that fit in float64")


@kernel
def _find_row(text: np.ndarray, position: int) -> int:
    return find_row(text, position)


@kernel
def _scan_table(
    text: np.ndarray, position: int, table: np.ndarray, commas: bool, ragged: bool
) -> tuple[int, int, bool]:
    """Fill `table` up to the first bad row. Gives the rows done, the position, and whether NaNs were left."""
    rows, width = table.shape
    bits = table.view(np.int64)
    undecided = False
    for row in range(rows):
        position = find_row(text, position)
        if position == len(text):
            return row, position, undecided
        for column in range(width):
            value, end = scan_number(text, position)
            if end == position:
                return row, position, undecided
            table[row, column] = value
            if np.isnan(value):
                bits[row, column], undecided = _NAN_BITS + position, True
            position = skip_blanks(text, end)
            if commas and byte_at(text, position) == _COMMA:
                position = skip_blanks(text, position + 1)
            elif (commas or position == end) and not ends_row(byte_at(text, position)):
                return row, position, undecided
        if not ends_row(byte_at(text, position)):
            if not ragged:
                return row, position, undecided
            position = skip_line(text, position)
    return rows, position, undecided
