"""Point clouds as text: a row of `x y z` or `x y z nx ny nz` for each point, split by commas or by blanks."""

import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats.columns import WIDTHS, cloud_from_columns
from pcprep.formats.text import Text
from pcprep.shape import Shape

_BLOCK_ROWS = 1 << 14


def parse(data: bytes) -> Shape:
    """The first row sets the separator and the number of columns, and every other row must agree with it."""
    text = Text(data)
    first = text.peek_row().rstrip(b" \t,")
    if not text.remaining:
        raise ShapeError("the file has no points")
    commas = b"," in first
    width = len(first.split(b"," if commas else None, max(WIDTHS)))
    if width not in WIDTHS:
        raise text.error("expected 3 or 6 numbers separated by commas or by blanks")
    blocks = []
    while text.remaining:
        blocks.append(text.read_table(_BLOCK_ROWS, width, commas=commas))
    return cloud_from_columns(blocks[0] if len(blocks) == 1 else np.concatenate(blocks))
