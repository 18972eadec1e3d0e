"""The container of a glTF scene, `.glb` or `.gltf`: its JSON header, its buffers, and the arrays in them."""

import base64
import json
import re
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats.library import blaming_the_file
from pcprep.formats.limits import require_modest_expansion, require_room, require_within_limit

type Table = dict[str, Any]

_START = struct.Struct("<4sIII4s")  # The magic word, the version, the length, and the first chunk's length and type.
_CHUNK_HEADER_BYTES = 8
_VALUES_OF = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT2": 4, "MAT3": 9, "MAT4": 16}
_TYPE_OF = {
    code: np.dtype(name)
    for code, name in {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}.items()
}
_UNSUPPORTED = {"EXT_meshopt_compression", "KHR_meshopt_compression", "EXT_mesh_gpu_instancing"}
# A root, a drive or a URL's scheme, or a step up. Windows takes ".. " for "..".
_LEAVES_THE_FOLDER = re.compile(r"^/|:|\0|(^|/)\.\.[. ]*(/|$)")


def companions(data: bytes) -> list[str]:
    """The files that hold a glTF's buffers, relative to its folder."""
    with blaming_the_file("glTF"):
        return _companions(_split(data)[0])


def dequantized(values: np.ndarray, accessor: Table) -> np.ndarray:
    """Turn a normalized accessor's whole numbers into fractions of their type's largest."""
    if not accessor.get("normalized") or values.dtype.kind == "f":
        return values
    return np.maximum(values / np.iinfo(_TYPE_OF[accessor["componentType"]]).max, -1)


class GltfFile:
    """Reads arrays on demand, so a fault in textures or animations is no fault of the shape."""

    def __init__(self, data: bytes) -> None:
        self.header, self._chunk = _split(data)
        self._companions, self._size, self._expanded = _companions(self.header), len(data), 0
        self._files: dict[str, bytes] | None = None
        self._inline: dict[int, bytes] = {}
        self._arrays: dict[int, np.ndarray] = {}
        extensions = self.header.get("extensionsUsed", []) + self.header.get("extensionsRequired", [])
        if used := _UNSUPPORTED.intersection(extensions):
            raise ShapeError(f"the extension {min(used)} is not supported. Export the file without it")

    def load_companions(self, beside: Callable[[str], bytes]) -> None:
        self._files = {}
        for name in self._companions:
            with suppress(FileNotFoundError, KeyError):
                self._files[name] = beside(name)
                self._size += len(self._files[name])
                require_within_limit(self._size)

    def entry(self, table: str, index: int) -> Table:
        """One of the header's `nodes`, `meshes` and so on. A negative index is a fault, and not one from the end."""
        entries = self.header.get(table, [])
        if not 0 <= index < len(entries):
            raise ShapeError(f"the file refers to number {index} of its {len(entries):,} {table}")
        return entries[index]

    def expand(self, size: int) -> None:
        """Count `size` more bytes of decoded arrays against the file's limit."""
        self._expanded += size
        require_modest_expansion(self._expanded, self._size)

    def array(self, index: int) -> np.ndarray:
        """An accessor as (count, values), with its sparse rows and its normalization applied. Do not write to it."""
        if index not in self._arrays:
            self._arrays[index] = self._read(self.entry("accessors", index))
        return self._arrays[index]

    def view(self, index: int) -> memoryview:
        view = self.entry("bufferViews", index)
        buffer, start, length = self._buffer(view["buffer"]), view.get("byteOffset", 0), view["byteLength"]
        if min(start, length) < 0:
            raise ShapeError(f"buffer view {index} has a negative offset or length")
        require_room(length, f"bytes of buffer view {index}", 1, len(buffer) - start)
        return buffer[start : start + length]

    def _read(self, accessor: Table) -> np.ndarray:
        shape, kind = (accessor["count"], _VALUES_OF[accessor["type"]]), _TYPE_OF[accessor["componentType"]]
        values = self._rows(accessor, shape, kind) if "bufferView" in accessor else np.broadcast_to(kind.type(), shape)
        self.expand(values.nbytes)
        if sparse := accessor.get("sparse"):
            rows = self._rows(sparse["indices"], (sparse["count"], 1), _TYPE_OF[sparse["indices"]["componentType"]])
            self.expand(rows.nbytes)
            values = values.copy()
            values[rows[:, 0]] = self._rows(sparse["values"], (sparse["count"], shape[1]), kind)
        return dequantized(values, accessor)

    def _rows(self, source: Table, shape: tuple[int, int], kind: np.dtype) -> np.ndarray:
        view, start, row_bytes = self.view(source["bufferView"]), source.get("byteOffset", 0), shape[1] * kind.itemsize
        require_room(shape[0], "values", row_bytes, len(view) - start)
        stride = self.entry("bufferViews", source["bufferView"]).get("byteStride") or row_bytes
        return np.ndarray(shape, kind, view, start, (stride, kind.itemsize))

    def _buffer(self, index: int) -> memoryview:
        if (uri := self.entry("buffers", index).get("uri")) is None:
            return self._chunk
        if uri.startswith("data:"):
            if index not in self._inline:
                self._inline[index] = base64.b64decode(uri.partition(",")[2])
            return memoryview(self._inline[index])
        name = _file_name(uri)
        if self._files is None:
            raise ShapeError(f"the data is in another file, {name[:60]!r}. Export one self-contained GLB")
        if name not in self._files:
            raise ShapeError(f"its buffer {name[:60]!r} is missing from its folder")
        return memoryview(self._files[name])


def _split(data: bytes) -> tuple[Table, memoryview]:
    """The JSON header, and the binary chunk, which only a GLB has."""
    if not data.startswith(b"glTF"):
        header = json.loads(data)
        if not str(header["asset"]["version"]).startswith("2"):
            raise ShapeError("not a file of glTF version 2")
        return header, memoryview(b"")
    _, version, length, json_length, kind = _START.unpack_from(data)
    if (version, kind) != (2, b"JSON"):
        raise ShapeError("not a GLB file of glTF version 2")
    require_room(length, "bytes", 1, len(data))
    end = _START.size + json_length
    return json.loads(data[_START.size : end]), memoryview(data)[end + _CHUNK_HEADER_BYTES :]


def _companions(header: Table) -> list[str]:
    names = []
    for buffer in header.get("buffers", []):
        if not buffer.get("uri", "data:").startswith("data:"):
            with suppress(ShapeError):  # It is raised again if the shape needs that buffer.
                names.append(_file_name(buffer["uri"]))
    return list(dict.fromkeys(names))


def _file_name(uri: str) -> str:
    """`./parts/a%20b.bin` -> `parts/a b.bin`."""
    name = unquote(uri).replace("\\", "/")
    if _LEAVES_THE_FOLDER.search(name):
        raise ShapeError(f"its buffer {uri[:60]!r} is outside its folder. Export the file with its buffers beside it")
    return "/".join(step for step in name.split("/") if step not in ("", "."))
