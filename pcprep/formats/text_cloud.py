"""Point clouds as text (TXT, CSV, XYZ, PTS and the like): a row for each point, below any title, header or count."""

import re
from collections.abc import Sequence

import numpy as np

from pcprep.errors import ShapeError
from pcprep.fields import ATTRIBUTES
from pcprep.formats.attributes import Wanted
from pcprep.formats.columns import cloud_from_table, places_to_read
from pcprep.formats.decimal_marks import decimal_mark, refuse_thousands
from pcprep.formats.guess import MAX_UNNAMED_COLUMNS, plain_names, spare_triple, with_byte_colors
from pcprep.formats.names import require_name_for_each, roles_of, suggestion
from pcprep.formats.preamble import (
    COUNT,
    FORMULA_ERRORS,
    Preamble,
    is_number,
    names_in,
    read_preamble,
    separator_of,
    unknown_header,
    without_comment,
)
from pcprep.formats.text import Columns, Text, cells_of
from pcprep.shape import Shape

_ERROR_NAMES = "|".join(re.escape(error[1:]) for error in FORMULA_ERRORS).encode()
_FAILED_FORMULA = re.compile(rb"#(?<![^\r\n\xbf]#)(?:" + _ERROR_NAMES + rb")")  # BF ends a BOM.
_TOTALS = re.compile(rb'\n[ \t",;]*(?:grand total|totals?|sum|mean|average)\b[^\n]*\s*\Z', re.IGNORECASE)
_SPLIT_NUMBERS = re.compile(rb"(?:-?\d++,\d[-,\d]*+\s++)*+[-,\d]*+")  # `1,5,2,25,3,75` may be 1.5, 2.25 and 3.75.
_GLUED_HASH = re.compile(rb"#(?<![^\r\n\xbf]#)[^ #\r\n][^\r\n]{0,4096}")
_NUMBER_OR_COLOUR = re.compile(r"#(?:\d+|[0-9a-fA-F]{6})")
_BARE_POINT = re.compile(rb"-?\d{1,20}\.\d{1,20} -?\d{1,20}\.\d{1,20} -?\d{1,20}\.\d{1,20}\r?\n")
_BARE_COLUMNS = Columns(range(3), 3, holes=True)
_PTS_EXTRAS = {1: ["intensity"], 4: ["intensity", "r", "g", "b"]}  # By their number.
_LAST_ROW_BYTES = 512
_SAMPLE_BYTES = 1 << 16


def parse_pts(data: bytes, wanted: Wanted = None, given: Sequence[str] = ()) -> Shape:
    """Read Leica's PTS: below a count, x, y and z, and then perhaps an intensity and a colour."""
    return parse(data, wanted, given, is_pts=True)


def parse_xyzn(data: bytes, wanted: Wanted = None, given: Sequence[str] = ()) -> Shape:
    return parse(data, wanted, given, usual=("x", "y", "z", "nx", "ny", "nz"))


def parse_xyzrgb(data: bytes, wanted: Wanted = None, given: Sequence[str] = ()) -> Shape:
    return parse(data, wanted, given, usual=("x", "y", "z", "r", "g", "b"))


def parse(
    data: bytes, wanted: Wanted = None, given: Sequence[str] = (), usual: Sequence[str] = (), is_pts: bool = False
) -> Shape:
    """Read a cloud whose first row settles how all rows are written.

    The columns' names are the first of these to be there: those `given` by the user, a header, the format's `usual`
    ones, and those that the values make plain.
    """
    text = Text(data)
    has_hash = b"#" in data
    _refuse_spreadsheet_rows(text, has_hash)
    if not (given or has_hash) and _BARE_POINT.match(data):  # Settling this would take as long as a small file's scan.
        return Shape(text.read_rest(_BARE_COLUMNS))
    preamble = read_preamble(text, given)
    if has_hash and (escaped := _escape_hash_names(text, preamble, given)):
        preamble = read_preamble(text := escaped, given)
    if not preamble.row:
        raise ShapeError("the file has no points")
    spare: list[int] = []
    names, separator = _given_names(text, preamble, given) if given else _header_names(text, preamble)
    if not names:
        names = _unnamed_columns(text, preamble, separator, usual, is_pts and preamble.count is not None)
        spare = spare_triple(names, wanted)
    geometry, others = places_to_read(names, wanted)
    columns = _layout(text, geometry, others + spare, len(names), separator)
    if preamble.count is None:
        start, table = text.position, text.read_rest(columns)
        if others:
            refuse_thousands(text, start, table, columns, places_to_read(names, ATTRIBUTES)[1])
    else:
        # Other readers of PTS stop at the count, so files that are one row too long go unnoticed and are in use.
        table = _read_counted(text, preamble.count, columns, spare_rows=int(is_pts))
    cloud = cloud_from_table(table, columns.places, names, wanted)
    return with_byte_colors(cloud, table[:, -3:]) if spare else cloud


def _refuse_spreadsheet_rows(text: Text, has_hash: bool) -> None:
    """Refuse a row that opens with `#N/A`, which would pass for a comment, and a last row of totals."""
    if failed := has_hash and _FAILED_FORMULA.search(text.data):
        text.position = failed.start()
        raise text.error(f"expected a number, but the row opens with the spreadsheet error {failed[0].decode()}")
    if total := _TOTALS.search(text.data, max(len(text.data) - _LAST_ROW_BYTES, 0)):
        text.position = total.start() + 1
        raise text.error("expected a point, and not a row of totals")


def _escape_hash_names(text: Text, preamble: Preamble, given: Sequence[str]) -> Text | None:
    """Return a copy in which rows that open with a name like `#1` are no comments, or None if there are none."""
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


def _header_names(text: Text, preamble: Preamble) -> tuple[Sequence[str], str]:
    """Return the names in a header, or none, and the rows' separator. A comment must have a name for each cell."""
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


def _given_names(text: Text, preamble: Preamble, given: Sequence[str]) -> tuple[Sequence[str], str]:
    """Check the user's names, and return them with the rows' separator. Skips pandas' row of column numbers."""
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
    require_name_for_each(given, width)
    if _are_column_numbers(text, cells, separator):
        text.position += len(text.peek_row())
    return given, separator


def _unnamed_columns(
    text: Text, preamble: Preamble, separator: str, usual: Sequence[str], is_pts: bool
) -> Sequence[str]:
    """Name the columns of a file that names none, if its format or its values make them plain."""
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
    if width in (3, len(usual)):
        return usual if width > 3 else ("x", "y", "z")
    if separator == "," and not is_pts and _SPLIT_NUMBERS.fullmatch(text.data, text.position, text.position + 4096):
        raise text.error(f"expected {suggestion(width)} or the like, since commas may mark decimals or thousands")
    columns = _layout(text, range(3), range(3, width), width, separator)
    names = plain_names(lambda count: text.peek_rows(count, columns), axes_known=is_pts)
    extras = _PTS_EXTRAS.get(names.count("_"), []) if is_pts else []
    if names[3 : 3 + len(extras)] == ["_"] * len(extras):
        names[3 : 3 + len(extras)] = extras
    return names


def _are_column_numbers(text: Text, cells: list[str], separator: str) -> bool:
    """Whether the first row is the `0,1,2` that pandas writes above columns without names."""
    numbers = cells[1:] if cells[:1] == [""] else cells
    if separator == " " or len(numbers) < 3 or numbers != [str(number) for number in range(len(numbers))]:
        return False
    return b"." in b"".join(text.data[text.position : text.position + _SAMPLE_BYTES].splitlines()[1:2])


def _layout(text: Text, required: Sequence[int], optional: Sequence[int], width: int, separator: str) -> Columns:
    return Columns(required, width, separator, decimal_mark(text, separator, required), holes=True, optional=optional)


def _read_counted(text: Text, count: int, columns: Columns, spare_rows: int) -> np.ndarray:
    """Read the rows below a count, and any further scans below counts of their own."""
    tables = [text.read_exactly(count, columns, "points")]
    while another := COUNT.fullmatch((row := text.peek_row()).decode(errors="replace")):
        text.position += len(row)
        tables.append(text.read_exactly(int(another[1]), columns, "points"))
    end = text.position
    if text.remaining and len(text.read_rest(columns)) > spare_rows:
        text.position = end
        raise text.error(f"expected the end after the {len(tables[-1]):,} points that the file counts")
    return tables[0] if len(tables) == 1 else np.concatenate(tables)
