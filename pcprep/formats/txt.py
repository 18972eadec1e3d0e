"""Point clouds as text (TXT, CSV, XYZ): a row for each point, below any title, header or count."""

import re

import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats.columns import MAX_UNNAMED_COLUMNS, are_normals, cloud_from_unnamed, split_table
from pcprep.formats.names import named_columns, plain_name, roles_of
from pcprep.formats.preamble import (
    COUNT,
    Preamble,
    cells_of,
    hints_at_other_columns,
    is_number,
    names_in,
    read_preamble,
    separator_of,
)
from pcprep.formats.text import Columns, Text
from pcprep.shape import Shape

_COLOUR = re.compile(r"[rgbhsv]|.*(?:red|green|blue|rgb|colou?r).*|[rgb]f")
_DECIMAL_COMMA = re.compile(rb"(?<![\d,])0,\d|\d{4},\d|,\d{1,2}(?!\d)|,\d{4}")  # No group of thousands looks so.
_FAILED_FORMULA = re.compile(rb"#(?<![^\r\n\xbf]#)(?:N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)")  # BF ends a BOM.
_TOTALS = re.compile(rb'\n[ \t",;]*(?:grand total|totals?|sum|mean|average)\b[^\n]*\s*\Z', re.IGNORECASE)
# A whole number, and then one with a leading zero, among a row's first cells: `1,05` or `500 001` was cut in two.
_CUT_NUMBER = {
    ",": re.compile(rb"^(?:[-\d.]++,){0,2}-?\d++,0\d", re.MULTILINE),
    " ": re.compile(rb"^(?:[-\d.,]++[ \t]){0,2}-?\d{1,3} 0\d\d(?!\d)", re.MULTILINE),
}
_LAST_ROW_BYTES = 512
_SAMPLE_BYTES = 1 << 16


def parse(data: bytes, spare_rows: int = 0) -> Shape:
    """The header and the first row settle how the file is written, and every other row must agree with them.

    Up to `spare_rows` rows beyond a count are passed over.
    """
    text = Text(data)
    _refuse_spreadsheet_rows(text)
    preamble = read_preamble(text)
    names, separator = _names_and_separator(text, preamble)
    cells = cells_of(preamble.row if names else preamble.row.partition("#")[0], separator)
    wanted = named_columns(names) if names else _unnamed_columns(text, cells, separator, preamble.last_comment)
    normals_are_named = len(wanted) == 6
    width = len(names or cells)
    if wanted == [0, 1, 2] and width >= 6 and _may_be_normals(names[3:6], cells[3:6]):
        wanted += [3, 4, 5]
    columns = Columns(wanted, width, separator, _decimal_mark(text, separator, wanted), holes=True)
    if preamble.count is None:
        table = text.read_rest(columns)
    else:
        table = _read_counted(text, preamble.count, columns, spare_rows)
    if not names:
        return _unnamed_cloud(table, columns, preamble.titles[-1] if preamble.titles else "")
    points, rest = split_table(table)
    return Shape(
        points, normals=rest if rest is not None and (normals_are_named or are_normals(points, rest)) else None
    )


def _refuse_spreadsheet_rows(text: Text) -> None:
    """A row that opens with `#N/A` would pass for a comment, and a row of totals for a point."""
    if failed := b"#" in text.data and _FAILED_FORMULA.search(text.data):
        text.position = failed.start()
        raise text.error(f"expected a number, but the row opens with the spreadsheet error {failed[0].decode()}")
    if total := _TOTALS.search(text.data, max(len(text.data) - _LAST_ROW_BYTES, 0)):
        text.position = total.start() + 1
        raise text.error("expected a point, and not a row of totals")


def _names_and_separator(text: Text, preamble: Preamble) -> tuple[list[str], str]:
    """A comment, or a title that mentions x, y and z, names the columns only if it has as many as the rows."""
    row = preamble.row.partition("#")[0]
    separator = separator_of(row)
    named = names_in(preamble.header or preamble.comment) if preamble.header or preamble.comment else None
    if named is None:
        return [], separator
    names, between_names = named
    if between_names == "\t" and "\t" in row and "\t\t" not in preamble.header:
        separator = "\t"
    if len(names) == len(cells_of(row, separator)) or (preamble.header and between_names == separator != " "):
        return names, separator
    order = [role for role in roles_of(names) if role is not None]
    if order[:3] != [0, 1, 2] or (preamble.header and len(cells_of(row, separator)) != 3):
        raise text.error(f"expected {len(names)} columns, one for each name in the header")
    return [], separator


def _unnamed_columns(text: Text, cells: list[str], separator: str, comment: str) -> list[int]:
    if not (3 <= len(cells) <= MAX_UNNAMED_COLUMNS and all(map(is_number, cells[:3]))):
        raise text.error(f"expected 3 to {MAX_UNNAMED_COLUMNS} columns that start with x, y and z, or a header")
    if separator == "," and _looks_like_column_numbers(text, cells):
        raise text.error("expected a header that names x, y and z, since this row may be a point or column numbers")
    if hints_at_other_columns(comment, separator, len(cells)):
        raise ShapeError(f"the comment {comment[:60]!r} may name the columns. Make it a header with x, y and z")
    if len(cells) > 3 and separator in _CUT_NUMBER and any(cell.lstrip("-").isdecimal() for cell in cells[:3]):
        _refuse_cut_numbers(text, separator)
    return [0, 1, 2]


def _refuse_cut_numbers(text: Text, separator: str) -> None:
    if cut := _CUT_NUMBER[separator].search(text.data, text.position, text.position + _SAMPLE_BYTES):
        text.position = cut.start()
        raise text.error("expected a separator that does not also mark decimals or thousands")


def _unnamed_cloud(table: np.ndarray, columns: Columns, line_above: str) -> Shape:
    """Below names that mean nothing here, the first three columns are the points only if normals confirm it."""
    cloud = cloud_from_unnamed(table, columns.width)
    if cloud.normals is None and len(cells_of(line_above, columns.separator)) == columns.width > 3:
        raise ShapeError(f"the header {line_above[:60]!r} does not say which columns are x, y and z")
    return cloud


def _looks_like_column_numbers(text: Text, cells: list[str]) -> bool:
    """pandas writes `0,1,2` above columns that have no names."""
    if [cell for cell in cells if cell] != [str(number) for number in range(len(cells))]:
        return False
    return b"." in b"".join(text.data[text.position : text.position + _SAMPLE_BYTES].splitlines()[1:2])


def _may_be_normals(names: list[str], cells: list[str]) -> bool:
    coloured = any(_COLOUR.fullmatch(plain_name(name)) for name in names)
    return len(cells) == 3 and all(map(is_number, cells)) and not coloured


def _decimal_mark(text: Text, separator: str, wanted: list[int]) -> str:
    """The mark of the first number that has one. The other mark is then an error, so they cannot be mixed."""
    sample = text.data[text.position : text.position + _SAMPLE_BYTES]
    if b"," not in sample or (separator == "," and b'"' not in sample):
        return "."
    for line in sample.splitlines():
        cells = cells_of(line.decode(errors="replace").partition("#")[0], separator)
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
