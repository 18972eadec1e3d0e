"""STL, binary or text: three vertices of its own for each triangle. The facets' normals are passed over."""

import re

import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats.attributes import Wanted
from pcprep.formats.limits import require_room
from pcprep.formats.text import Columns, Text, require_single_bytes
from pcprep.shape import Shape

_HEADER_BYTES = 84
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", 9), ("attribute", "<u2")])
_SOLID = re.compile(rb"(?:\xef\xbb\xbf)?\s*solid", re.IGNORECASE)
_UTF16_SOLID = tuple("\ufeffsolid".encode(encoding) for encoding in ("utf-16-le", "utf-16-be"))
_TAIL_BYTES = 1024


def parse(data: bytes, wanted: Wanted = None) -> Shape:
    """Many binary files open with `solid` too, so the length decides first."""
    count = int.from_bytes(data[_HEADER_BYTES - 4 : _HEADER_BYTES], "little")
    fits = len(data) == _HEADER_BYTES + count * _FACET.itemsize
    if not fits and data.startswith(_UTF16_SOLID):
        require_single_bytes(data)
    is_text = not fits and _SOLID.match(data) and b"\0" not in data[_HEADER_BYTES - 4 : 2 * _HEADER_BYTES]
    points = _read_text(data) if is_text else _read_binary(data, count)
    return Shape(points, np.arange(len(points), dtype=np.int32).reshape(-1, 3))


def _read_binary(data: bytes, count: int) -> np.ndarray:
    body = len(data) - _HEADER_BYTES
    require_room(count, "triangles", _FACET.itemsize, body)
    spare = data[_HEADER_BYTES + count * _FACET.itemsize :]
    if len(spare.rstrip(b"\0")) >= _FACET["corners"].itemsize:
        raise ShapeError(f"the header counts {count:,} triangles, but {len(spare):,} more bytes follow them")
    return np.frombuffer(data, _FACET, count, _HEADER_BYTES)["corners"].astype(np.float64).reshape(-1, 3)


def _read_text(data: bytes) -> np.ndarray:
    if b"endsolid" not in data[-_TAIL_BYTES:].lower().replace(b" ", b""):
        raise ShapeError("the file is cut off: it does not close with endsolid")
    points = Text(data).read_rest(Columns(range(3), 3, keyword=b"vertex"))
    facets = len(Text(data).read_rest(Columns((), 0, ragged=True, keyword=b"facet")))
    if len(points) != 3 * facets:
        raise ShapeError(f"the file has {len(points):,} vertices for {facets:,} facets, and each must have 3")
    return points
