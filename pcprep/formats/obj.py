"""Wavefront OBJ: the `v`, `vn` and `f` rows of all objects. Materials and the files they name are never opened."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats.attributes import Wanted, is_wanted
from pcprep.formats.columns import cloud_from_table
from pcprep.formats.polygons import triangulate
from pcprep.formats.scanner import (
    byte_at,
    ends_row,
    ends_word,
    find_row,
    scan_index,
    scanning,
    skip_blanks,
    skip_line,
)
from pcprep.formats.text import Columns, Text
from pcprep.kernels.jit import kernel
from pcprep.shape import Shape

_VERTICES = Columns(range(3), 3, ragged=True, holes=True, keyword=b"v")
_COMMA_VERTICES = replace(_VERTICES, decimal_mark=",")
_NAMES = ("x", "y", "z", "r", "g", "b")
_FIRST_VERTEX = re.compile(rb"(?:\A|[\r\n\xbf])[ \t]*+[vV][ \t]([^\r\n#]*)")  # BF ends a BOM.
# Only rows of geometry are joined. A comment or a path may end in a backslash too.
_CONTINUED_ROW = re.compile(
    rb"^(?:\xef\xbb\xbf)?[ \t]*+(?:vn?|f)\b(?:[^\\\n#]*+\\[ \t]*+\r?\n)++", re.MULTILINE | re.IGNORECASE
)
_CONTINUATION_TO_BLANKS = bytes.maketrans(b"\\\r\n", b"   ")
_V, _F, _SLASH, _MINUS = b"vf/-"
_LOWER_CASE = 0x20


def parse(data: bytes, wanted: Wanted = None) -> Shape:
    """Read a mesh, or a cloud if there are no faces.

    Colours are kept if every vertex has one. Normals are kept if there is one for each vertex, and no face pairs
    them otherwise.
    """
    if b"\\" in data:
        data = _CONTINUED_ROW.sub(lambda row: row[0].translate(_CONTINUATION_TO_BLANKS), data)
    text = Text(data)
    start = text.position
    cloud, vertices = _read_vertices(text, wanted)
    points = cloud.points
    # A face takes four bytes at the least, and a corner two. Pages that are never written cost nothing.
    sizes, corners = np.empty(len(data) // 4 + 1, np.int32), np.empty(len(data) // 2 + 1, np.int32)
    text.position, face_count, corner_count, paired = _scan_faces(text.array, start, len(points), sizes, corners)
    if text.remaining:
        raise text.error(f"expected a face with indices from 1 to {len(points)}")
    if not face_count and b"\nsurf " in data:
        raise ShapeError("the file has free-form surfaces and no faces. Export it as a polygon mesh")
    faces = triangulate(points, sizes[:face_count], corners[:corner_count].copy()) if face_count else None
    text.position = start
    normals = text.read_rest(replace(vertices, keyword=b"vn")) if paired and b"vn" in data else None
    normals = normals if normals is not None and len(normals) == len(points) else None
    return Shape(points, faces, normals, attributes=cloud.attributes, blank=cloud.blank)


def _read_vertices(text: Text, wanted: Wanted) -> tuple[Shape, Columns]:
    """Return the vertices, and the layout that read them: with decimal points, or else with decimal commas."""
    start = text.position
    errors: dict[int, ShapeError] = {}
    for layout in (_VERTICES, _COMMA_VERTICES):
        text.position = start
        try:
            return _read_colored(text, layout, wanted), layout
        except ShapeError as error:
            errors.setdefault(text.position, error)
    raise errors[max(errors)]  # The layout that got further is the file's.


def _read_colored(text: Text, layout: Columns, wanted: Wanted) -> Shape:
    start = text.position
    first = _FIRST_VERTEX.search(text.data) if is_wanted("colors", wanted) else None
    if first and len(first[1].split()) in (6, 7):
        with suppress(ShapeError):
            return cloud_from_table(text.read_rest(replace(layout, wanted=range(6), width=6)), range(6), _NAMES, None)
    text.position = start
    return Shape(text.read_rest(layout))


@kernel
def _scan_faces(
    text: np.ndarray, position: int, vertex_count: int, sizes: np.ndarray, corners: np.ndarray
) -> tuple[int, int, int, bool]:
    """Store the faces up to the first bad one.

    Returns the position, the numbers of faces and corners, and whether each normal's index is its vertex's.
    """
    faces = stored = vertices_so_far = 0
    paired = True
    while True:
        position = find_row(text, position)
        if position == len(text):
            return position, faces, stored, paired
        kind = byte_at(text, position) | _LOWER_CASE if ends_word(byte_at(text, position + 1)) else 0
        vertices_so_far += kind == _V
        if kind == _F:
            first, position = stored, skip_blanks(text, position + 1)
            while stored == first or not ends_row(byte_at(text, position)):
                index, normal, position = _scan_corner(text, position, vertices_so_far)
                if not (0 <= index < vertex_count and ends_word(byte_at(text, position))):
                    return position, faces, stored, paired
                corners[stored], paired = index, paired and normal == index
                stored, position = stored + 1, skip_blanks(text, position)
            sizes[faces] = stored - first
            faces += 1
        position = skip_line(text, position)


@scanning
def _scan_corner(text: np.ndarray, position: int, vertices_so_far: int) -> tuple[int, int, int]:
    """`v`, `v/vt`, `v//vn` or `v/vt/vn` -> the vertex and the normal counted from 0, and the position after them."""
    vertex = normal = -1
    for part in range(3):
        backwards = byte_at(text, position) == _MINUS
        number, position = scan_index(text, position + backwards)
        index = -1 if number < 1 else vertices_so_far - number if backwards else number - 1
        if part == 0:
            vertex = normal = index
        elif part == 2 and number > 0:
            normal = index
        if byte_at(text, position) != _SLASH:
            break
        position += 1
    return vertex, normal, position
