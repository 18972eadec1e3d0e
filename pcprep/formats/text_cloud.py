"""Point clouds as text (TXT, CSV, XYZ): a row for each point, below any title, header or count."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats.attributes import Wanted
from pcprep.formats.columns import split_table
from pcprep.formats.guess import MAX_UNNAMED_COLUMNS, plain_columns
from pcprep.formats.names import given_columns, named_columns, roles_of, suggestion
from pcprep.formats.preamble import (
    COUNT,
    FORMULA_ERRORS,
    Preamble,
    cells_of,
    is_number,
    names_in,
    read_preamble,
    separator_of,
    unknown_header,
    without_comment,
)
from pcprep.formats.text import Columns, Text
from pcprep.shape import Shape

_DECIMAL_COMMA = re.compile(rb"(?<![\d,])0,\d|\d{4},\d|,\d{1,2}(?!\d)|,\d{4}")  # No group of thousands looks so.
_ERROR_NAMES = "|".join(re.escape(error[1:]) for error in FORMULA_ERRORS).encode()
_FAILED_FORMULA = re.compile(rb"#(?<![^\r\n\xbf]#)(?:" + _ERROR_NAMES + rb")")  # BF ends a BOM.
_TOTALS = re.compile(rb'\n[ \t",;]*(?:grand total|totals?|sum|mean|average)\b[^\n]*\s*\Z', re.IGNORECASE)
_SPLIT_NUMBERS = re.compile(rb"(?:-?\d++,\d[-,\d]*+\s++)*+[-,\d]*+")  # `1,5,2,25,3,75` may be 1.5, 2.25 and 3.75.
_GLUED_HASH = re.compile(rb"#(?<![^\r\n\xbf]#)[^ #\r\n][^\r\n]{0,4096}")
_NUMBER_OR_COLOUR = re.compile(r"#(?:\d+|[0-9a-fA-F]{6})")
_LAST_ROW_BYTES = 512
_SAMPLE_BYTES = 1 << 16


def parse_pts(data: bytes, wanted: Wanted = None, given: Sequence[str] = ()) -> Shape:
    return parse(data, wanted, given, is_pts=True)


def parse_xyzn(data: bytes, wanted: Wanted = None, given: Sequence[str] = ()) -> Shape:
    return parse(data, wanted, given or ("x", "y", "z", "nx", "ny", "nz"))


def parse_xyzrgb(data: bytes, wanted: Wanted = None, given: Sequence[str] = ()) -> Shape:
    return parse(data, wanted, given or ("x", "y", "z", "r", "g", "b"))


def parse(data: bytes, wanted: Wanted = None, given: Sequence[str] = (), is_pts: bool = False) -> Shape:
    """Read a cloud whose header, or the names `given`, and first row settle how all rows are written."""
    text = Text(data)
    has_hash = b"#" in data
    _refuse_spreadsheet_rows(text, has_hash)
    preamble = read_preamble(text, given)
    if has_hash and (unmasked := _unmask_rows(text, preamble, given)):
        preamble = read_preamble(text := unmasked, given)
    if not preamble.row:
        raise ShapeError("the file has no points")
    if given:
        columns = _given_columns(text, preamble, given)
    else:
        names, separator = _names_and_separator(text, preamble)
        if names:
            columns = _header_columns(text, preamble, names, separator)
        else:
            columns = _unnamed_columns(text, preamble, separator, is_pts and preamble.count is not None)
    if preamble.count is None:
        table = text.read_rest(columns)
    else:
        # Other readers of PTS stop at the count, so files that are one row too long go unnoticed and are in use.
        table = _read_counted(text, preamble.count, columns, spare_rows=int(is_pts))
    points, normals = split_table(table)
    return Shape(points, normals=normals)


def _refuse_spreadsheet_rows(text: Text, has_hash: bool) -> None:
    """A row that opens with `#N/A` would pass for a comment, and a row of totals for a point."""
    if failed := has_hash and _FAILED_FORMULA.search(text.data):
        text.position = failed.start()
        raise text.error(f"expected a number, but the row opens with the spreadsheet error {failed[0].decode()}")
    if total := _TOTALS.search(text.data, max(len(text.data) - _LAST_ROW_BYTES, 0)):
        text.position = total.start() + 1
        raise text.error("expected a point, and not a row of totals")


def _unmask_rows(text: Text, preamble: Preamble, given: Sequence[str]) -> Text | None:
    """A copy of the text in which rows named like `#1` or `#ff0000` do not pass for comments, if it has any."""
    names = given or (names_in(preamble.header or preamble.comment) or [()])[0]
    roles = roles_of(names)
    if not names or roles[0] is not None:
        return None
    first_is_text = not preamble.row or not is_number(cells_of(preamble.row, separator_of(preamble.row))[0])
    starts = []
    for match in _GLUED_HASH.finditer(text.data):
        cells = cells_of(line := match[0].decode(errors="replace"), separator_of(line))
        axes = [cell for cell, role in zip(cells, roles, strict=False) if role in (0, 1, 2)]
        if len(axes) == 3 and all(map(is_number, axes)):
            if not (first_is_text and _NUMBER_OR_COLOUR.fullmatch(cells[0])):
                text.position = match.start()
                raise text.error("expected quotes around a name that opens with #, or a blank after a comment's #")
            starts.append(match.start())
    if not starts:
        return None
    copy = text.array.copy()
    copy[starts] = ord("_")
    return Text(copy.tobytes())


def _names_and_separator(text: Text, preamble: Preamble) -> tuple[list[str], str]:
    """A comment, or a title that mentions x, y and z, names the columns only if it has as many as the rows."""
    row = without_comment(preamble.row)
    separator = separator_of(row)
    named = names_in(preamble.header or preamble.comment) if preamble.header or preamble.comment else None
    if named is None:
        return [], separator
    names, between_names = named
    if between_names == "\t" and "\t" in row and "\t\t" not in preamble.header:
        separator = "\t"
    widths = {len(cells_of(line, separator)) for line in {row, preamble.row}}
    if len(names) in widths or (preamble.header and between_names == separator != " "):
        return names, separator
    order = [role for role in roles_of(names) if role is not None]
    if order[:3] != [0, 1, 2] or (preamble.header and len(cells_of(row, separator)) != 3):
        raise text.error(f"expected {len(names)} columns, one for each name in the header, or --columns")
    return [], separator


def _given_columns(text: Text, preamble: Preamble, given: Sequence[str]) -> Columns:
    """The columns that the user named. A header, even pandas' row of column numbers, is passed over."""
    row = without_comment(preamble.row)
    separator = separator_of(row)
    if "\t" in row and separator == " " and row.count("\t") == len(given) - 1:
        separator = "\t"
    cells = cells_of(row, separator)
    width = len(cells)
    if len(given) == len(cells_of(preamble.row, separator)) or (
        separator != " " and width < len(given) <= row.count(separator) + 1
    ):
        width = len(given)  # The row ends in cells that are empty, or that look like a comment.
    wanted = given_columns(given, width)
    if _are_column_numbers(text, cells, separator):
        text.position += len(text.peek_row())
    return _written(text, wanted, width, separator)


def _header_columns(text: Text, preamble: Preamble, names: list[str], separator: str) -> Columns:
    """The columns that a header names, and plain normals under names that mean nothing here."""
    wanted = named_columns(names)
    if wanted == [0, 1, 2] and 6 <= len(names) <= MAX_UNNAMED_COLUMNS:
        with suppress(ShapeError):
            return _plain_columns(text, cells_of(preamble.row, separator), len(names), separator, axes_known=True)
    return _written(text, wanted, len(names), separator)


def _unnamed_columns(text: Text, preamble: Preamble, separator: str, axes_known: bool) -> Columns:
    """The columns of a file that names none, if they are plain."""
    cells = cells_of(without_comment(preamble.row), separator)
    width = len(cells)
    if _are_column_numbers(text, cells, separator):
        option = suggestion(width, int(not cells[0]))
        raise text.error(f"expected a point, but these may be column numbers, which {option} passes over")
    if not (3 <= width <= MAX_UNNAMED_COLUMNS and all(map(is_number, cells[:3]))):
        raise text.error(f"expected 3 to {MAX_UNNAMED_COLUMNS} columns that start with x, y and z, or --columns")
    if header := unknown_header(preamble, width, separator):
        raise ShapeError(
            f"the line {header[:60]!r} does not say which columns are x, y and z. "
            f"If three of them are lengths along axes, name them, as in {suggestion(width)}"
        )
    if width == 3:
        return _written(text, [0, 1, 2], width, separator)
    if separator == "," and not axes_known and _SPLIT_NUMBERS.fullmatch(text.data, text.position, text.position + 4096):
        raise text.error(f"expected {suggestion(width)} or the like, since commas may mark decimals or thousands")
    return _plain_columns(text, cells, width, separator, axes_known)


def _plain_columns(text: Text, cells: list[str], width: int, separator: str, axes_known: bool) -> Columns:
    """Choose among the columns that hold a number in the first row, whose `cells` are given."""
    numeric = [place for place, cell in enumerate(cells[:width]) if place < 3 or is_number(cell)]
    numbers = _written(text, numeric, width, separator)

    def read_rows(count: int | None) -> np.ndarray:
        rows = text.peek_rows(count, numbers)
        if len(numeric) == width:
            return rows
        table = np.full((len(rows), width), np.nan)
        table[:, numeric] = rows
        return table

    return replace(numbers, wanted=plain_columns(read_rows, axes_known))


def _are_column_numbers(text: Text, cells: list[str], separator: str) -> bool:
    """Whether the first row is the `0,1,2` that pandas writes above columns without names."""
    numbers = cells[1:] if cells[:1] == [""] else cells
    if separator == " " or len(numbers) < 3 or numbers != [str(number) for number in range(len(numbers))]:
        return False
    return b"." in b"".join(text.data[text.position : text.position + _SAMPLE_BYTES].splitlines()[1:2])


def _written(text: Text, wanted: list[int], width: int, separator: str) -> Columns:
    return Columns(wanted, width, separator, _decimal_mark(text, separator, wanted), holes=True)


def _decimal_mark(text: Text, separator: str, wanted: list[int]) -> str:
    """The mark of the first number that has one. The other mark is then an error, so they cannot be mixed."""
    sample = text.data[text.position : text.position + _SAMPLE_BYTES]
    if b"," not in sample or (separator == "," and b'"' not in sample):
        return "."
    for line in sample.splitlines():
        cells = [] if line.lstrip()[:1] == b"#" else cells_of(without_comment(line.decode(errors="replace")), separator)
        numbers = "".join(cells[place] for place in wanted if place < len(cells))
        if "." in numbers:
            return "."
        if "," in numbers:
            break
    else:
        return "," if separator == ";" else "."
    if separator != ";" and not _DECIMAL_COMMA.search(sample):
        raise text.error("expected decimal points, since these commas may mark either decimals or thousands")
    return ","


def _read_counted(text: Text, count: int, columns: Columns, spare_rows: int) -> np.ndarray:
    """PTS files may hold several scans, each below its own count."""
    tables = [text.read_exactly(count, columns, "points")]
    while another := COUNT.fullmatch((row := text.peek_row()).decode(errors="replace")):
        text.position += len(row)
        tables.append(text.read_exactly(int(another[1]), columns, "points"))
    end = text.position
    if text.remaining and len(text.read_rest(columns)) > spare_rows:
        text.position = end
        raise text.error(f"expected the end after the {len(tables[-1]):,} points that the file counts")
    return tables[0] if len(tables) == 1 else np.concatenate(tables)
