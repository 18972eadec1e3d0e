"""Draco-compressed meshes, as glTF files embed them.

The decoder allocates on the word of the stream's counts, so those are read here first. Their places are in the Draco
Bitstream Specification, version 2.2.
"""

import io
import struct

import DracoPy
import numpy as np

from pcprep.errors import ShapeError

_HEADER = struct.Struct("<5sBBBBH")  # The magic word, the version's two parts, the geometry, the method and flags.
_CLOUD, _SEQUENTIAL, _HAS_METADATA = 0, 0, 0x8000
_ROW_BYTES = 12  # Of a position, and of a triangle.


def decoded_size(data: bytes) -> int:
    """The bytes that the stream's positions and triangles will take."""
    stream = io.BytesIO(data)
    magic, major, minor, geometry, method, flags = _HEADER.unpack(stream.read(_HEADER.size))
    if magic != b"DRACO":
        raise ShapeError("a compressed part is not a Draco stream")
    if (major, minor) < (2, 2):
        raise ShapeError(f"a part has Draco version {major}.{minor}, and glTF takes 2.2. Export the file again")
    if flags & _HAS_METADATA:
        for _ in range(_varint(stream)):
            _varint(stream)  # The attribute that it describes.
            _skip_metadata(stream)
        _skip_metadata(stream)
    if geometry == _CLOUD:
        return int.from_bytes(stream.read(4), "little") * _ROW_BYTES
    if method != _SEQUENTIAL:
        stream.read(1)  # Edgebreaker's kind of traversal.
    return (_varint(stream) + _varint(stream)) * _ROW_BYTES


def decode(data: bytes) -> tuple[dict[int, np.ndarray], np.ndarray | None]:
    """The (N, values) arrays by their ids in the stream, and the (F, 3) triangles of a mesh."""
    try:
        decoded = DracoPy.decode(data)
    except (DracoPy.FileTypeException, TypeError, ValueError):
        raise ShapeError("a Draco-compressed part is damaged") from None
    return {one["unique_id"]: one["data"] for one in decoded.attributes}, getattr(decoded, "faces", None)


def _varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 35, 7):
        [byte] = stream.read(1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ShapeError("a Draco-compressed part is damaged")


def _skip_metadata(stream: io.BytesIO) -> None:
    for _ in range(_varint(stream)):
        stream.read(stream.read(1)[0])  # An entry's name, and then its value.
        stream.read(_varint(stream))
    for _ in range(_varint(stream)):
        stream.read(stream.read(1)[0])
        _skip_metadata(stream)
