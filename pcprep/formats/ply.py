"""Stanford PLY, text or binary: the `vertex` element, and the `face` element if there is one."""

from dataclasses import replace

import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats.attributes import Wanted
from pcprep.formats.columns import cloud_from_records, split_table
from pcprep.formats.face_rows import read_faces
from pcprep.formats.holes import mark_zero_holes
from pcprep.formats.limits import require_room
from pcprep.formats.names import named_columns
from pcprep.formats.ply_header import Element, Header, read_header
from pcprep.formats.polygons import triangulate
from pcprep.formats.scanner import byte_at, scanning
from pcprep.formats.text import Columns, Text
from pcprep.kernels.geometry import require_indices
from pcprep.kernels.jit import kernel
from pcprep.shape import Shape

_INDEX_LISTS = ("vertex_indices", "vertex_index")


def parse(data: bytes, wanted: Wanted = None) -> Shape:
    header = read_header(data)
    elements = [element for element in header.elements if element.count and element.properties]
    geometry = [element.name for element in elements if element.name in ("vertex", "face", "tristrips")]
    if "vertex" not in geometry:
        raise ShapeError("the file has no points")
    if geometry not in (["vertex"], ["vertex", "face"]):
        raise ShapeError(f"the file has the elements {', '.join(geometry)}, and only vertex, then face, can be read")
    body = _TextBody(data, header) if header.encoding == "ascii" else _BinaryBody(data, header)
    for element in elements:
        if element.name == "vertex":
            shape = body.read_vertices(element)
        elif element.name == "face":
            shape = replace(shape, faces=body.read_faces(element, shape.points))
        else:
            body.skip(element)
    body.require_end()
    return mark_zero_holes(shape) if shape.faces is None and header.grid_size == len(shape.points) else shape


def _place_of_indices(faces: Element) -> int:
    for place, item in enumerate(faces.properties):
        if item.name in _INDEX_LISTS and item.length_type is not None and item.type.kind in "iu":
            return place
    raise ShapeError("the faces have no list of whole numbers named vertex_indices")


class _TextBody:
    def __init__(self, data: bytes, header: Header) -> None:
        self.text = Text(data, header.size)

    def read_vertices(self, element: Element) -> Shape:
        names = [item.name for item in element.leading_values]
        columns = Columns(named_columns(names), len(names), ragged=len(names) < len(element.properties), holes=True)
        points, normals = split_table(self.text.read_exactly(element.count, columns, "vertices"))
        return Shape(points, normals=normals)

    def read_faces(self, element: Element, points: np.ndarray) -> np.ndarray:
        if _place_of_indices(element) != len(element.leading_values):
            raise ShapeError("in a text file, vertex_indices must be the first list of a face")
        return read_faces(self.text, element.count, points, len(element.leading_values))

    def skip(self, element: Element) -> None:
        self.text.read_exactly(element.count, Columns((), 0, ragged=True), f"rows of {element.name}")

    def require_end(self) -> None:
        if self.text.peek_row().strip(b"\0\x1a"):
            raise self.text.error("expected the end after the rows that the header counts")


class _BinaryBody:
    def __init__(self, data: bytes, header: Header) -> None:
        self.data, self.position, self.big_endian = data, header.size, header.encoding == "binary_big_endian"

    def read_vertices(self, element: Element) -> Shape:
        fields = {item.name: item.type for item in element.leading_values}
        if len(fields) != len(element.properties):
            raise ShapeError("the vertices have a list, or two properties of one name")
        record = np.dtype(list(fields.items()))
        require_room(element.count, "vertices", record.itemsize, len(self.data) - self.position)
        records = np.frombuffer(self.data, record, element.count, self.position)
        self.position += records.nbytes
        return cloud_from_records(records)

    def read_faces(self, element: Element, points: np.ndarray) -> np.ndarray:
        sizes, corners = self._walk(element, "faces", _place_of_indices(element))
        require_indices(corners, len(points))
        return triangulate(points, sizes, corners)

    def skip(self, element: Element) -> None:
        self._walk(element, f"rows of {element.name}", -1)

    def require_end(self) -> None:
        if self.data[self.position :].strip(b"\0\r\n"):
            raise ShapeError(f"{len(self.data) - self.position:,} bytes follow the rows that the header counts")

    def _walk(self, element: Element, what: str, wanted: int) -> tuple[np.ndarray, np.ndarray]:
        """Step over an element, and give the lengths and the values of its list at place `wanted`."""
        layout = np.array(
            [
                (0 if item.length_type is None else item.length_type.itemsize, item.type.itemsize)
                for item in element.properties
            ]
        )
        available = len(self.data) - self.position
        require_room(element.count, what, sum(length or value for length, value in layout.tolist()), available)
        sizes = np.empty(element.count, np.int32)
        corners = np.empty(available // layout[wanted, 1] if wanted >= 0 else 0, np.int32)
        array = np.frombuffer(self.data, np.uint8)
        done, self.position, stored = _walk(array, self.position, layout, wanted, self.big_endian, sizes, corners)
        if done < element.count:
            raise ShapeError(f"the file is cut off after {done:,} of its {element.count:,} {what}")
        return sizes, corners[:stored]


@kernel
def _walk(
    data: np.ndarray,
    position: int,
    layout: np.ndarray,
    wanted: int,
    big_endian: bool,
    sizes: np.ndarray,
    corners: np.ndarray,
) -> tuple[int, int, int]:
    """`layout` is (properties, 2): the bytes of a list's length, or 0 for a single value, and of each value.

    Gives the rows that the data held, the position, and the number of values stored.
    """
    stored = 0
    for row in range(len(sizes)):
        for place in range(len(layout)):
            length_bytes, value_bytes = layout[place, 0], layout[place, 1]
            if position + length_bytes > len(data):
                return row, position, stored
            length = _whole_number(data, position, length_bytes, big_endian) if length_bytes else 1
            position += length_bytes
            if length < 0 or position + length * value_bytes > len(data):
                return row, position, stored
            if place == wanted:
                sizes[row] = length
                for item in range(length):
                    corners[stored] = _whole_number(data, position + item * value_bytes, value_bytes, big_endian)
                    stored += 1
            position += length * value_bytes
    return len(sizes), position, stored


@scanning
def _whole_number(data: np.ndarray, position: int, size: int, big_endian: bool) -> int:
    """The unsigned number in `size` bytes, or -1 if it does not fit in an int32."""
    value = 0
    for byte in range(size):
        value = value << 8 | byte_at(data, position + (byte if big_endian else size - 1 - byte))
    return value if 0 <= value < 1 << 31 else -1
