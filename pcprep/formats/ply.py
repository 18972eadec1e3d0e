"""Stanford PLY, text or binary: the element `vertex`, and any `face` or `tristrips`, in any order."""

from typing import NamedTuple

import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats.attributes import Wanted, sources_of, with_faces
from pcprep.formats.columns import UNREAD, as_declared, cloud_from_named, cloud_from_table, places_to_read
from pcprep.formats.face_rows import NUMBER, OTHER_LIST, OTHER_VALUE, POLYGON, STRIP, read_list_rows
from pcprep.formats.holes import mark_zero_holes
from pcprep.formats.limits import require_room
from pcprep.formats.ply_header import Element, Header, read_header
from pcprep.formats.polygons import for_each_triangle, triangulate, triangulate_strips
from pcprep.formats.scanner import byte_at, scanning
from pcprep.formats.text import Columns, Text
from pcprep.kernels.geometry import require_indices
from pcprep.kernels.jit import kernel
from pcprep.shape import Shape

_INDEX_LISTS = ("vertex_indices", "vertex_index")
_FACE_KINDS = {"face": POLYGON, "tristrips": STRIP}


class _Rows(NamedTuple):
    """An element's lists of indices, as in `ListRows`, and a column for each property that is no list."""

    sizes: np.ndarray
    corners: np.ndarray
    columns: list[np.ndarray]


def parse(data: bytes, wanted: Wanted = None) -> Shape:
    header = read_header(data)
    elements = [element for element in header.elements if element.count and element.properties]
    names = [element.name for element in elements]
    if "vertex" not in names:
        raise ShapeError("the file has no points")
    if repeated := [name for name in ("vertex", *_FACE_KINDS) if names.count(name) > 1]:
        raise ShapeError(f"the file has two elements named {repeated[0]}")
    vertex_count = elements[names.index("vertex")].count
    body = _TextBody(data, header) if header.encoding == "ascii" else _BinaryBody(data, header)
    surfaces = []
    for element in elements:
        if element.name == "vertex":
            cloud = body.read_vertices(element, wanted)
        elif element.name in _FACE_KINDS:
            surfaces.append((element, body.read_faces(element, vertex_count, wanted)))
        else:
            body.skip(element)
    body.require_end()
    if not surfaces:
        return mark_zero_holes(cloud) if header.grid_size == len(cloud.points) else cloud
    faces, columns = zip(*(_triangles(cloud.points, *surface) for surface in surfaces), strict=True)
    if len(faces) == 1:
        return with_faces(cloud, faces[0], columns[0], wanted)
    return with_faces(cloud, np.concatenate(faces), {})


def find_vertices(data: bytes, header: Header) -> tuple[Element, int]:
    """Return the element `vertex`, and the position in `data` at which its rows start."""
    body = _TextBody(data, header) if header.encoding == "ascii" else _BinaryBody(data, header)
    for element in (element for element in header.elements if element.count and element.properties):
        if element.name == "vertex":
            return element, body.text.position if isinstance(body, _TextBody) else body.position
        body.skip(element)
    raise ShapeError("the file has no points")


def _triangles(points: np.ndarray, element: Element, rows: _Rows) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """An element's triangles, and its columns by name with a row for each triangle."""
    columns = {item.name: column for item, column in zip(element.values, rows.columns, strict=True) if len(column)}
    if element.name == "tristrips":
        faces, owners = triangulate_strips(rows.sizes, rows.corners)
        return faces, {name: column[owners] for name, column in columns.items()}
    faces = triangulate(points, rows.sizes, rows.corners)
    return faces, {name: for_each_triangle(column, rows.sizes) for name, column in columns.items()}


def _place_of_indices(faces: Element) -> int:
    for place, item in enumerate(faces.properties):
        if item.name in _INDEX_LISTS and item.is_list and item.type.kind in "iu":
            return place
    raise ShapeError("the faces have no list of whole numbers named vertex_indices")


def _wanted_values(faces: Element, wanted: Wanted) -> list[int]:
    sources = sources_of([item.name for item in faces.values], wanted)
    return [place for name, places in sources.items() if name != "normals" for place in places]


class _TextBody:
    def __init__(self, data: bytes, header: Header) -> None:
        self.text = Text(data, header.size)

    def read_vertices(self, element: Element, wanted: Wanted) -> Shape:
        values = element.values
        names = [item.name for item in values]
        geometry, others = places_to_read(names, wanted)
        width = next((place for place, item in enumerate(element.properties) if item.is_list), len(values))
        if max(geometry + others) >= width:  # A column stands after a list.
            return cloud_from_named(names, self._read_rows(element, geometry, others).columns, wanted)
        layout = Columns(geometry, width, ragged=width < len(element.properties), holes=True, optional=others)
        table = self.text.read_exactly(element.count, layout, "vertices")
        return cloud_from_table(table, layout.places, names, wanted, [item.type for item in values])

    def read_faces(self, element: Element, vertex_count: int, wanted: Wanted) -> _Rows:
        return self._read_rows(element, [], _wanted_values(element, wanted), vertex_count)

    def skip(self, element: Element) -> None:
        self.text.read_exactly(element.count, Columns((), 0, ragged=True), f"rows of {element.name}")

    def require_end(self) -> None:
        if self.text.peek_row().strip(b"\0\x1a"):
            raise self.text.error("expected the end after the rows that the header counts")

    def _read_rows(self, element: Element, geometry: list[int], others: list[int], vertex_count: int = 0) -> _Rows:
        """Read rows that have lists. `geometry` and `others` are places among the properties that are no lists."""
        values, kept = element.values, {*geometry, *others}
        value_parts = (NUMBER if place in kept else OTHER_VALUE for place in range(len(values)))
        parts = [OTHER_LIST if item.is_list else next(value_parts) for item in element.properties]
        if element.name in _FACE_KINDS:
            parts[_place_of_indices(element)] = _FACE_KINDS[element.name]
        while parts[-1] in (OTHER_VALUE, OTHER_LIST):
            parts.pop()
        what = "vertices" if geometry else "faces"
        sizes, corners, numbers = read_list_rows(self.text, element.count, parts, vertex_count, what)
        columns = [UNREAD] * len(values)
        for place, column in zip(sorted(kept), numbers.T, strict=True):
            columns[place] = column if place in geometry else as_declared(column, values[place].type)
        return _Rows(sizes, corners, columns)


class _BinaryBody:
    def __init__(self, data: bytes, header: Header) -> None:
        self.data, self.position, self.big_endian = data, header.size, header.encoding == "binary_big_endian"

    def read_vertices(self, element: Element, wanted: Wanted) -> Shape:
        names = [item.name for item in element.values]
        if len(names) < len(element.properties):
            return cloud_from_named(names, self._walk(element, "vertices", keep_values=True).columns, wanted)
        size = sum(item.type.itemsize for item in element.properties)
        require_room(element.count, "vertices", size, len(self.data) - self.position)
        columns = _columns(element, self.data, self.position, size)
        self.position += element.count * size
        return cloud_from_named(names, columns, wanted)

    def read_faces(self, element: Element, vertex_count: int, wanted: Wanted) -> _Rows:
        place = _place_of_indices(element)
        rows = self._walk(element, "faces", place, keep_values=bool(_wanted_values(element, wanted)))
        corners, index_type = rows.corners, element.properties[place].type
        if element.name == "tristrips":
            if index_type.kind == "i" and index_type.itemsize < corners.itemsize:  # They were read as unsigned.
                corners[:] = corners.astype(index_type)
            corners = corners[corners != -1]
        require_indices(corners, vertex_count)
        return rows

    def skip(self, element: Element) -> None:
        self._walk(element, f"rows of {element.name}")

    def require_end(self) -> None:
        if self.data[self.position :].strip(b"\0\r\n"):
            raise ShapeError(f"{len(self.data) - self.position:,} bytes follow the rows that the header counts")

    def _walk(self, element: Element, what: str, indices: int = -1, keep_values: bool = False) -> _Rows:
        """Step over an element. Keeps its list at place `indices`, if any, and if asked its single values."""
        layout = np.array(
            [
                (0 if item.length_type is None else item.length_type.itemsize, item.type.itemsize)
                for item in element.properties
            ]
        )
        available = len(self.data) - self.position
        require_room(element.count, what, sum(length or value for length, value in layout.tolist()), available)
        size = sum(item.type.itemsize for item in element.values) if keep_values else 0
        sizes, values = np.empty(element.count, np.int32), np.empty(element.count * size, np.uint8)
        corners = np.empty(available // layout[indices, 1] if indices >= 0 else 0, np.int32)
        array = np.frombuffer(self.data, np.uint8)
        done, self.position, stored = _walk(
            array, self.position, layout, indices, self.big_endian, sizes, corners, values
        )
        if done < element.count:
            raise ShapeError(f"the file is cut off after {done:,} of its {element.count:,} {what}")
        columns = _columns(element, values, 0, size) if size else [UNREAD] * len(element.values)
        return _Rows(sizes, corners[:stored], columns)


def _columns(element: Element, records: bytes | np.ndarray, start: int, size: int) -> list[np.ndarray]:
    """A view of each single value in records of `size` bytes."""
    columns: list[np.ndarray] = []
    for item in element.values:
        columns.append(np.ndarray(element.count, item.type, records, start, (size,)))
        start += item.type.itemsize
    return columns


@kernel
def _walk(
    data: np.ndarray,
    position: int,
    layout: np.ndarray,
    indices: int,
    big_endian: bool,
    sizes: np.ndarray,
    corners: np.ndarray,
    values: np.ndarray,
) -> tuple[int, int, int]:
    """`layout` is (properties, 2): the bytes of a list's length, or 0 for a single value, and of each value.

    The list at place `indices` goes to `sizes` and `corners`. The bytes of single values go to `values`, unless
    that is empty. Returns the rows that the data held, the position, and the number of corners.
    """
    stored = copied = 0
    for row in range(len(sizes)):
        for place in range(len(layout)):
            length_bytes, value_bytes = layout[place, 0], layout[place, 1]
            if position + length_bytes > len(data):
                return row, position, stored
            length = _whole_number(data, position, length_bytes, big_endian) if length_bytes else 1
            position += length_bytes
            if length < 0 or position + length * value_bytes > len(data):
                return row, position, stored
            if place == indices:
                sizes[row] = length
                for item in range(length):
                    corners[stored] = _whole_number(data, position + item * value_bytes, value_bytes, big_endian)
                    stored += 1
            elif len(values) and not length_bytes:
                for byte in range(value_bytes):
                    values[copied] = byte_at(data, position + byte)
                    copied += 1
            position += length * value_bytes
    return len(sizes), position, stored


@scanning
def _whole_number(data: np.ndarray, position: int, size: int, big_endian: bool) -> int:
    """The unsigned number in `size` bytes, or -1 if it does not fit in an int32."""
    value = 0
    for byte in range(size):
        value = value << 8 | byte_at(data, position + (byte if big_endian else size - 1 - byte))
    return value if 0 <= value < 1 << 31 else -1
