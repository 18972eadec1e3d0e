"""Reading the table of `--labels`, as a spreadsheet saves it. Every error names the table, and the line if it can."""

import csv
import io
import re
import unicodedata
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pcprep.errors import InputError
from pcprep.progress import printable

MAX_BYTES = 256 << 20
_MOST_TITLE_LINES = 100
_SEPARATORS = ",;\t|"
# The headings of each column, in lower case and without punctuation. The first wins over the others.
_HEADINGS = {
    "file": ("file", "filename", "filepath", "path"),
    "class": ("class", "classname", "label", "category"),
    "split": ("split",),
    "group": ("group", "groupid"),
}


class Row(NamedTuple):
    """A row's line, and its cells. A cell is "" if it is blank, or if the table lacks its column."""

    line: int
    file: str
    class_name: str
    split: str
    group: str


class Table(NamedTuple):
    rows: list[Row]
    unused: list[str]  # The headings of its other columns.


def table_bytes(path: Path, option: str = "--labels TABLE") -> bytes:
    if not path.is_file():
        raise InputError(printable(f"there is no table {path}. Put it there, or import again with {option}"))
    if (size := path.stat().st_size) > MAX_BYTES:
        raise InputError(printable(f"{path} has {size:,} bytes, and the limit for a table is {MAX_BYTES:,}"))
    return path.read_bytes()


def parse_table(data: bytes, name: str) -> Table:
    lines = io.StringIO(_text(data, name), newline="").readlines()
    start, separator = _find_header(lines, name)
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    rows, line = [], start + 1
    try:
        header = _stripped(next(reader))
        places = [_place_of(column, header, name) for column in _HEADINGS]
        line = start + reader.line_num + 1
        for cells in map(_stripped, reader):
            if len(cells) > len(header):
                raise InputError(
                    f"{name}, line {line}: it has {len(cells)} cells, and the header {len(header)}. "
                    f"Give every column a heading, and put a cell that holds {separator!r} in quotes"
                )
            if cells and cells != header:
                rows.append(Row(line, *(cells[place] if 0 <= place < len(cells) else "" for place in places)))
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{name}, line {line}: its quotes are not paired, or not around a whole cell ({error})"
        ) from None
    return Table(rows, [heading for place, heading in enumerate(header) if heading and place not in places])


def _text(data: bytes, name: str) -> str:
    advice = 'Save it as "CSV UTF-8"'
    if b"\0" in data:
        raise InputError(f"{name} is not UTF-8 text: it may be a workbook, or UTF-16. {advice}")
    try:
        return unicodedata.normalize("NFC", data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"{name}, line {line}: the text is not UTF-8. {advice}") from None


def _find_header(lines: list[str], name: str) -> tuple[int, str]:
    """Return the index of the first line that has headings for `file` and `class`, and its separator."""
    for index, line in enumerate(islice(lines, _MOST_TITLE_LINES)):
        for separator in _SEPARATORS:
            headings = set(map(_plain, line.split(separator)))
            if headings.intersection(_HEADINGS["file"]) and headings.intersection(_HEADINGS["class"]):
                return index, separator
    first = next((line.strip()[:80] for line in lines if line.strip()), "")
    raise InputError(f"{name} has no header with the columns file and class, as in file,class. It starts {first!r}")


def _place_of(column: str, header: list[str], name: str) -> int:
    """Return where a column is in the header, or -1."""
    plain = list(map(_plain, header))
    wanted = (column,) if column in plain else _HEADINGS[column]
    places = [place for place, heading in enumerate(plain) if heading in wanted]
    if len(places) > 1:
        found = " and ".join(repr(header[place]) for place in places)
        raise InputError(f"{name}: the columns {found} could each be the {column}. Name only one of them {column}")
    return places[0] if places else -1


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def _stripped(cells: list[str]) -> list[str]:
    """The cells without blanks around them, and without the empty ones at the end."""
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells
