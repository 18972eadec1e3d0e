"""Rows of numbers in a text file, and errors that name the line."""

import codecs
import csv
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats.cells import BLANKS, NAN_BITS, scan_plain_rows, scan_rows
from pcprep.formats.limits import require_room
from pcprep.formats.scanner import find_row
from pcprep.kernels.jit import kernel

SEPARATOR_NAMES = {";": "semicolons", ",": "commas", "|": "bars", " ": "blanks", "\t": "tabs"}
_ROW = re.compile(rb"[^\r\n#]*")
_LINE = re.compile(rb"[^\r\n]*")
_LAST_LINE_END = re.compile(rb"\r?\n\Z")
_NUMBER = {".": re.compile(rb"[-+.\deE]+"), ",": re.compile(rb"[-+,\deE]+")}
_THOUSANDS = re.compile(r"""(?:^|[\s;"])-?\d{1,3}(?:[.,'\xa0]\d{3})+[.,]\d+(?:$|[\s;"])""")
_WORD = re.compile(r'"([^"]*)"|(\S+(?: [(\[][^\s()\[\]]*[)\]])?)')  # A unit stays with its name: `x (m)`.
_CELL = {
    mark: re.compile(rf"[-+]?(?:(?:\d+[{mark}]?\d*+|[{mark}]\d+)(?:e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
    for mark in ".,"
}
_UTF16_WITHOUT_MARK = re.compile(rb"\0?(?:[\t-~]\0){4}")
_MAX_EXPLAINED_BYTES = 1 << 12
_QUOTED_BYTES = 60
_BLOCK_ROWS = 1 << 14
_SAMPLE_BYTES = 1 << 11


@dataclass(frozen=True)
class Columns:
    """What to take from each row.

    Attributes:
        wanted: The cells to read as numbers, counted from 0, in the order of the table's columns.
        width: How many cells a row has. The ones that are not wanted may hold anything.
        separator: A key of `SEPARATOR_NAMES`.
        ragged: Whether a row may go on after those cells.
        holes: Whether `nan`, `inf` and empty cells are allowed. Of the first three wanted, all or none must be empty.
        keyword: If given, only rows that open with this lower-case word are read, and the others passed over.
        optional: More cells, for the table's last columns, which never make a row fail. One that is no number gives
            NaN, which means missing, or infinity if it has a digit, as `P7` or `1,234` have, which means text.
    """

    wanted: Sequence[int]
    width: int
    separator: str = " "
    decimal_mark: str = "."
    ragged: bool = False
    holes: bool = False
    keyword: bytes = b""
    optional: Sequence[int] = ()

    @property
    def places(self) -> list[int]:
        """The cell of each of the table's columns."""
        return [*self.wanted, *self.optional]

    def __str__(self) -> str:
        cells = "numbers" if len(self.wanted) == self.width else "columns"
        mark = ", with decimal commas" if self.decimal_mark == "," else ""
        return f"{self.width} {cells} separated by {SEPARATOR_NAMES[self.separator]}{mark}"


def require_single_bytes(data: bytes) -> None:
    """Refuse UTF-16, which Excel and PowerShell write, by name."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or _UTF16_WITHOUT_MARK.match(data):
        raise ShapeError("the file is UTF-16 text. Save it as UTF-8")


def cells_of(line: str, separator: str) -> list[str]:
    """A line's cells without their quotes and padding, and without the empty ones at its end."""
    if separator == " ":
        return [quoted or bare for quoted, bare in _WORD.findall(line)]
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    while cells and not cells[-1]:
        cells.pop()
    return cells


class Text:
    """A position in a text file. Blank lines and `#` comments are passed over; LF, CRLF and CR end a line."""

    def __init__(self, data: bytes, position: int = 0) -> None:
        require_single_bytes(data)
        self.data = data if data.endswith(b"\n") else data + b"\n"
        self.array = np.frombuffer(self.data, np.uint8)
        self.position = position or (len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0)

    @property
    def remaining(self) -> int:
        return len(self.data) - self.position

    @property
    def line(self) -> str:
        """The start of the line that holds the position."""
        return self._match(_LINE, self._line_start())[:_MAX_EXPLAINED_BYTES].decode("utf-8-sig", "replace")

    def peek_row(self) -> bytes:
        """Move to the start of the next row and give its text, which is empty only at the end of the file."""
        self.position = _find_row(self.array, self.position)
        return self._match(_ROW, self.position)

    def read_exactly(self, rows: int, columns: Columns, what: str) -> np.ndarray:
        """The `rows` rows that a header promised, as (rows, len(columns.places)) float64."""
        require_room(rows, what, 2 * max(columns.width, 1), self.remaining)  # A digit and a separator a cell.
        table = self._read(rows, columns)
        if len(table) < rows:
            raise ShapeError(f"the file is cut off after {len(table):,} of its {rows:,} {what}")
        return table

    def read_rest(self, columns: Columns) -> np.ndarray:
        """All rows that are left, as (rows, len(columns.places)) float64."""
        blocks = [self._read(_BLOCK_ROWS if columns.keyword else self._estimate_rows(columns.width), columns)]
        while self.remaining:
            blocks.append(self._read(_BLOCK_ROWS, columns))
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    def peek_rows(self, rows: int | None, columns: Columns) -> np.ndarray:
        """Up to `rows` rows, or all for None, without moving on. They end before the first that cannot be read."""
        start = self.position
        if rows is None:
            rows = max(self.data.count(end, start) for end in (b"\n", b"\r"))
            rows = min(rows, self.remaining // columns.width)
        table = self._read(rows, columns, strict=False)
        self.position = start
        return table

    def error(self, cause: str) -> ShapeError:
        """An error that gives the number of the current line, and quotes it."""
        start = self._line_start()
        feeds, returns, pairs = (self.data.count(end, 0, start) for end in (b"\n", b"\r", b"\r\n"))
        row = self._match(_LINE, start).strip()
        quote = row[:_QUOTED_BYTES].decode("utf-8-sig", "replace") + "..." * (len(row) > _QUOTED_BYTES)
        if "\0" in quote:
            cause = "expected UTF-8 or ASCII text"
        elif "thousands" not in cause and _THOUSANDS.search(quote):
            cause += ", and no thousands separators"
        return ShapeError(f"line {1 + feeds + returns - pairs}: {cause}, found {quote!r}")

    def _estimate_rows(self, width: int) -> int:
        """Rather too many rows than too few: unused pages cost nothing, and joining blocks costs as much as a scan."""
        lines = self.data.count(b"\n", self.position, self.position + _SAMPLE_BYTES)
        return 1 + min(lines * (1 + self.remaining // _SAMPLE_BYTES) * 5 // 4, self.remaining // (2 * width))

    def _line_start(self) -> int:
        return 1 + max(self.data.rfind(end, 0, self.position) for end in (b"\n", b"\r"))

    def _expectation(self, columns: Columns) -> str:
        """What the current row lacks: a number in one cell, if it has enough cells, and otherwise those."""
        cells = cells_of(self.line, columns.separator)[bool(columns.keyword) :]
        if len(cells) == columns.width or (columns.ragged and len(cells) > columns.width):
            for place in sorted(columns.wanted):
                if not _CELL[columns.decimal_mark].fullmatch(cell := cells[place]):
                    other, name = (",", "point") if columns.decimal_mark == "." else (".", "comma")
                    mark = f" with a decimal {name}" if _CELL[other].fullmatch(cell) else ""
                    return f"expected a number{mark} in column {place + 1}, which holds {cell[:_QUOTED_BYTES]!r}"
        return f"expected {columns}"

    def _match(self, pattern: re.Pattern[bytes], position: int) -> bytes:
        match = pattern.match(self.data, position)
        return match[0] if match else b""

    def _read(self, rows: int, columns: Columns, strict: bool = True) -> np.ndarray:
        places = tuple(columns.places)
        table, slots = np.empty((rows, len(places))), _slots(places, columns.width)
        keyword = np.frombuffer(columns.keyword, np.uint8)
        separator, mark = ord(columns.separator), ord(columns.decimal_mark)
        done, self.position = scan_plain_rows(self.array, self.position, table, 0, slots, keyword, separator, mark)
        if done == rows:
            return table
        if _LAST_LINE_END.match(self.data, self.position):
            self.position = len(self.data)
            return table[:done]
        separator = BLANKS if columns.separator == " " else separator
        layout = slots, keyword, separator, mark, len(columns.wanted), columns.ragged, columns.holes
        done, self.position, undecided = scan_rows(self.array, self.position, table, done, *layout)
        if done < rows and self.remaining and (strict or done == 0):
            raise self.error(self._expectation(columns))
        if undecided:
            self.finish_numbers(table[:done], len(columns.wanted), columns.decimal_mark)
        return table[:done]

    def finish_numbers(self, table: np.ndarray, required: int, decimal_mark: str = ".") -> None:
        """Parse the numbers that a kernel left to Python. One that overflows is an error in the `required` columns."""
        values = table.reshape(-1)
        slots = np.flatnonzero(np.isnan(values) & (values.view(np.int64) != NAN_BITS))
        for slot, position in zip(slots, values.view(np.int64)[slots] - NAN_BITS - 1, strict=True):
            values[slot] = float(self._match(_NUMBER[decimal_mark], position).replace(b",", b"."))
            if slot % table.shape[1] < required and not math.isfinite(values[slot]):
                self.position = int(position)
                raise self.error("expected numbers that fit in float64")


@lru_cache(maxsize=64)
def _slots(places: tuple[int, ...], width: int) -> np.ndarray:
    """The table's column for each of a row's cells, or -1."""
    slots = np.full(width, -1)
    slots[list(places)] = range(len(places))
    return slots


@kernel
def _find_row(text: np.ndarray, position: int) -> int:
    return find_row(text, position)
