"""`.seg` files: a whole number for each point of the shape that they belong to, in that file's order."""

import re
from dataclasses import replace

import numpy as np

from pcprep.errors import ShapeError
from pcprep.fields import SEGMENT
from pcprep.formats.preamble import is_number, separator_of
from pcprep.formats.text import Columns, Text, cells_of
from pcprep.progress import counted
from pcprep.shape import Shape

_ONE_ROW = re.compile(rb"\s*+[^\r\n]++\s*+")
_LARGEST = 2**53


def parse_labels(data: bytes) -> np.ndarray:
    """Return (N,) int64 labels, which are in one column, perhaps below a heading, or in one row."""
    if len(data) % 2 == 0:  # One digit a line is the usual case: each line is then one 16-bit number.
        digits = np.frombuffer(data, "<u2") - np.uint16(int.from_bytes(b"0\n", "little"))
        if digits.max(initial=0) <= 9:
            return digits.astype(np.int64)
    text = Text(data)
    row = text.peek_row().decode(errors="replace")
    cells = cells_of(row, separator := separator_of(row))
    columns = Columns([0], 1, separator)
    if len(cells) == 1 and not is_number(cells[0]) and cells[0].isidentifier():
        text.position += len(text.peek_row())
    elif len(cells) > 1 and _ONE_ROW.fullmatch(text.data, text.position):
        columns = Columns(range(len(cells)), len(cells), separator)
    elif len(cells) > 1:
        raise text.error("expected one label on each line")
    values = text.read_rest(columns).reshape(-1)
    if not (is_whole := (values == np.floor(values)) & (abs(values) < _LARGEST)).all():
        place = int(is_whole.argmin())
        raise ShapeError(f"label {place + 1:,} is {values[place]:g}, and not a whole number")
    return values.astype(np.int64)


def with_labels(shape: Shape, labels: np.ndarray) -> Shape:
    """Return a shape with these labels as its `segment`: one for each of its file's points, or else for each triangle.

    Raises:
        ShapeError: Their count fits neither, or the shape has other labels of its own.
    """
    points, faces = len(shape.points) + shape.dropped, 0 if shape.faces is None else len(shape.faces)
    of_points, of_faces = dict(shape.attributes), dict(shape.face_attributes)
    own = [arrays.pop(SEGMENT.name) for arrays in (of_points, of_faces) if SEGMENT.name in arrays]
    if len(labels) == points:
        labels = of_points[SEGMENT.name] = labels if shape.rows is None else labels[shape.rows]
    elif len(labels) == faces > 0 and not shape.dropped_faces:
        of_faces[SEGMENT.name] = labels
    else:
        size = f"{counted(points, 'vertex', 'vertices')} and {counted(faces, 'triangle')}" if faces else None
        raise ShapeError(f"it has {counted(len(labels), 'label')} for {size or counted(points, 'point')}")
    # One label throughout is a placeholder, as in a scan that nobody has classified.
    if any(before.min() < before.max() and not np.array_equal(before, labels) for before in own):
        raise ShapeError("it differs from the labels that the shape's own file has. Remove one of the two")
    return replace(shape, attributes=of_points, face_attributes=of_faces)
