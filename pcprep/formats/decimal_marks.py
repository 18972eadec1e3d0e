"""Whether the numbers of a text cloud have decimal points or commas. Marks between thousands are refused."""

import re
from collections.abc import Sequence

import numpy as np

from pcprep.formats.preamble import is_number, without_comment
from pcprep.formats.text import Columns, Text, cells_of

_SAMPLE_BYTES = 1 << 16
# A mark that cannot stand between thousands: after a lone 0 or four digits, or before other than three digits.
_DECIMAL_POINT, _DECIMAL_COMMA = (
    re.compile(rf"(?<![\d{mark}])0[{mark}]\d|\d{{4}}[{mark}]\d|[{mark}](?:\d\d?(?!\d)|\d{{4}})") for mark in ".,"
)
_GROUPED_NUMBER = re.compile(r"-?\d{1,3}(?:[.,'\s]\d{3})+(?:[.,]\d+)?")


def decimal_mark(text: Text, separator: str, required: Sequence[int]) -> str:
    """Return the mark of the first `required` cell that has one, or else that of the other numbers.

    The other mark is then an error in a required cell, so they cannot be mixed.
    """
    sample = text.data[text.position : text.position + _SAMPLE_BYTES]
    may_have_commas = b"," in sample and (separator != "," or b'"' in sample)
    if not (may_have_commas or (separator == ";" and b"." in sample)):
        return "."
    others = ""
    for line in sample.splitlines():
        cells = [] if line.lstrip()[:1] == b"#" else cells_of(without_comment(line.decode(errors="replace")), separator)
        numbers = "".join(cells[place] for place in required if place < len(cells))
        if "." in numbers:
            return "."
        if "," in numbers:
            if separator != ";" and not _DECIMAL_COMMA.search(sample.decode(errors="replace")):
                raise text.error("expected decimal points, since these commas may mark either decimals or thousands")
            return ","
        others += " ".join([*filter(is_number, cells), ""])
    has_commas = _DECIMAL_COMMA.search(others) or (separator == ";" and not _DECIMAL_POINT.search(others))
    return "," if has_commas else "."


def refuse_thousands(text: Text, start: int, table: np.ndarray, columns: Columns, places: Sequence[int]) -> None:
    """Refuse a number like `1,234` in the cells at `places`. It would pass for text, and its column would be lost.

    `table` holds the rows that `columns` read from position `start`.
    """
    for place, column in zip(columns.places, table.T, strict=True):
        if place in places and (is_text := np.isinf(column)).any():
            text.position = start
            text.read_exactly(int(is_text.argmax()) + 1, columns, "points")
            if any(map(_GROUPED_NUMBER.fullmatch, cells_of(text.line, columns.separator)[place : place + 1])):
                raise text.error(f"expected no thousands separators in column {place + 1}, or _ for it in --columns")
