"""What stands above the points of a text cloud, and how its rows are written."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

from pcprep.formats.names import named_columns, plain_name, roles_of
from pcprep.formats.text import SEPARATOR_NAMES, Text, cells_of

MAX_TITLE_LINES = 1000
MAX_LINE_BYTES = 1 << 16
FORMULA_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!")
COUNT = re.compile(r'[\s"]*([0-9]{1,18})[\s",;|]*')

_LINE = re.compile(rb"[^\r\n]+")
_COMMENTS_AND_EMPTY_ROWS = re.compile(rb'(?:[ \t",;|]*+[\r\n]|[ \t]*+#[^\r\n]*+)*+')
_COMMENT_MARK = re.compile(r"\s*(?:#+|//|%) *(?:\w+: +)?")
_NUMBER = re.compile(r"[-+]?(?:\d[\d.,]*|[.,]\d+)(?:e[-+]?\d+)?|-?nan", re.IGNORECASE)
_COLUMN_NAME = re.compile(
    r"(?:lat|lon|lng|long|az|el|rho|theta|phi)(?:deg|rad)?|.*(?:latitude|longitude|azimuth).*|range|radius|depth"
    r"|[xyzrgbt]|red|green|blue|(?:point|node)?id|index|frame|time.*|label|class|intensity"
)
_DIGITS = re.compile(r"(?<![\w.])(?<![eE][-+])[\d.]+")
_COMMENT_AFTER_CELLS = re.compile(r"(?<=\d)\s*#|\s#\s")


@dataclass
class Preamble:
    """The lines of a text cloud, up to its first point.

    Attributes:
        row: The first row of points, which is empty if there are none.
        header: A line that names x, y and z.
        count: The number of points, if a line states it.
        title: The last line that is none of these, nor a comment.
        comment: The last comment that lists columns.
        last_comment: The last comment of any kind.
    """

    row: str = ""
    header: str = ""
    count: int | None = None
    title: str = ""
    comment: str = ""
    last_comment: str = ""


def read_preamble(text: Text, given: Sequence[str] = ()) -> Preamble:
    """Read up to the first row of points. Only a line that cannot be such a row is passed over."""
    found, first_title = Preamble(), None
    for _ in range(MAX_TITLE_LINES):
        for comment in _skip_comments(text):
            found.comment, found.last_comment = comment if _lists_columns(comment) else found.comment, comment
        match = _LINE.search(text.data, text.position)
        if match is None:
            break
        text.position, line = match.start(), _decode(match[0][: MAX_LINE_BYTES + 1])
        if len(match[0]) > MAX_LINE_BYTES or "\0" in line:
            raise text.error(f"expected a line of at most {MAX_LINE_BYTES:,} bytes")
        count = COUNT.fullmatch(line)
        if count and found.count is None and (line.strip() == count[1] or not found.header):  # Else `0,,,` is a hole.
            found.count = int(count[1])
        elif any(_is_row(row, found.header, given) for row in dict.fromkeys((without_comment(line), line))):
            found.row = line
            return found
        elif names_in(line):
            found.header = line
        else:
            found.title = line
            first_title = text.position if first_title is None else first_title
        text.position = match.end()
    if first_title is None or (match is None and (found.header or given) and found.last_comment):
        return found
    text.position = first_title
    raise text.error("expected rows of numbers")


def without_comment(row: str) -> str:
    """A row up to its comment. Before the third number, a `#` is part of a name."""
    for mark in _COMMENT_AFTER_CELLS.finditer(row) if "#" in row else ():
        if len(_DIGITS.findall(row, 0, mark.start())) >= 3:
            return row[: mark.start()]
    return row


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


@lru_cache(maxsize=4)  # Each step of settling a file's columns asks about its first row.
def separator_of(row: str) -> str:
    """The separator that gives the most numbers: the blank in `1,5 2,5 3,5`, and the comma in `1, 5, 2`."""
    present = [separator for separator in SEPARATOR_NAMES if separator in row or separator == " "]
    return max(present, key=lambda separator: _count_numbers(row, separator))


def names_in(line: str) -> tuple[list[str], str] | None:
    """The names in a line and their separator, if two or more of x, y and z are among them."""
    mark = _COMMENT_MARK.match(line)
    for separator in ";,|\t ":
        names = cells_of(line[mark.end() :] if mark else line, separator)
        if len({0, 1, 2}.intersection(roles_of(names))) >= 2 and not any(map(is_number, names)):
            return names, separator
    return None


def unknown_header(preamble: Preamble, width: int, separator: str) -> str:
    """The line above the points that may name their `width` columns, though not as x, y and z; or nothing.

    A title may if it is written like the rows. Any other line needs a column's name among as many words.
    """
    for line, between in product(filter(None, (preamble.title, preamble.last_comment)), SEPARATOR_NAMES):
        mark = _COMMENT_MARK.match(line)
        names = cells_of(line[mark.end() :] if mark else line, between)
        like_rows = not mark and between == ("\t" if "\t" in preamble.row and separator == " " else separator)
        if len(names) == width and (like_rows or any(_COLUMN_NAME.fullmatch(plain_name(name)) for name in names)):
            return line
    return ""


def _count_numbers(row: str, separator: str) -> int:
    """Count the cells that are numbers. One with several commas, such as `1,2,3`, is none."""
    return sum(is_number(cell) and cell.count(",") < 2 and cell[-1] != "," for cell in cells_of(row, separator))


def _is_row(line: str, header: str, given: Sequence[str]) -> bool:
    """Whether a line is meant as a point, though it may be a damaged one."""
    if _COMMENT_MARK.match(line):
        return False
    cells = cells_of(line, separator_of(line))
    if given and len(cells) == len(given) and any(is_number(cells[place]) for place in named_columns(given)):
        return True
    cells = [cell for cell in cells if cell]
    numbers = [is_number(cell) or cell in FORMULA_ERRORS for cell in cells]
    if not cells or (cells[0].endswith((":", "=")) and not header):
        return False
    return any(numbers) if header else 2 * sum(numbers) > len(cells) or numbers[:3] == [True] * 3


def _skip_comments(text: Text) -> list[str]:
    """Move past comments and empty rows, and give the comments."""
    skipped = _COMMENTS_AND_EMPTY_ROWS.match(text.data, text.position)
    assert skipped is not None
    text.position = skipped.end()
    lines = _decode(skipped[0][-MAX_LINE_BYTES:]).splitlines()
    return [line for line in lines if "#" in line]


def _lists_columns(comment: str) -> bool:
    """Whether a comment is a header and not prose: x, y and z stand together, after only usual names of columns."""
    names, _ = names_in(comment) or ([], "")
    roles = roles_of(names)
    for first, (name, role) in enumerate(zip(names, roles, strict=True)):
        if set(roles[first : first + 3]) == {0, 1, 2}:
            return True
        if role is None and not _COLUMN_NAME.fullmatch(plain_name(name)):
            break
    return False


def _decode(line: bytes) -> str:
    return line.decode(errors="replace")
