"""The header of a PLY file: its encoding, and the elements that follow it."""

import math
import re
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats.text import require_single_bytes

MAX_HEADER_BYTES = 1 << 20
_END = re.compile(rb"[\r\n]end_header[ \t]*(?:\r\n|\n|\r)")
_BYTE_ORDER = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_NAMES_OF_TYPE = {
    "i1": "char int8",
    "u1": "uchar uint8 bool",
    "i2": "short int16",
    "u2": "ushort uint16",
    "i4": "int int32",
    "u4": "uint uint32",
    "i8": "int64",
    "u8": "uint64",
    "f2": "half float16",
    "f4": "float float32",
    "f8": "double float64",
}
_TYPE_OF = {name: code for code, names in _NAMES_OF_TYPE.items() for name in names.split()}


@dataclass(frozen=True)
class Property:
    """One value, or a list of them if there is a `length_type`."""

    name: str
    type: np.dtype
    length_type: np.dtype | None = None

    @property
    def is_list(self) -> bool:
        return self.length_type is not None


@dataclass(frozen=True)
class Element:
    name: str
    count: int
    properties: list[Property] = field(default_factory=list)

    @cached_property
    def values(self) -> list[Property]:
        """The properties that are no lists."""
        return [item for item in self.properties if not item.is_list]


@dataclass(frozen=True)
class Header:
    """`grid_size` is the rows times the columns of an organized scan, and 0 for any other file."""

    encoding: str
    elements: list[Element]
    size: int
    grid_size: int


def read_header(data: bytes) -> Header:
    end = _END.search(data, 0, MAX_HEADER_BYTES)
    lines = data[: end.start()].decode("utf-8-sig", "replace") if end else ""
    if end is None or lines[:3].lower() != "ply":
        require_single_bytes(data)
        raise ShapeError("not a PLY file: it must open with ply and have a line end_header")
    encoding, elements, grid = "", [], {"num_rows": 0, "num_cols": 0}
    for line in re.split(r"[\r\n]+", lines):
        match line.split():
            case ["format", name, *_] if name in _BYTE_ORDER:
                encoding = name
            case ["element", name, count] if encoding and count.isdecimal() and len(count) < 19:
                elements.append(Element(name, int(count)))
            case ["property", *_] if elements and (item := _property(line, encoding)):
                elements[-1].properties.append(item)
            case ["obj_info", side, count] if side in grid and count.isdecimal() and len(count) < 19:
                grid[side] = int(count)
            case ["format" | "element" | "property", *_]:
                raise ShapeError(f"the header's line {line[:60]!r} is not understood")
    return Header(encoding, elements, end.end(), math.prod(grid.values()) if min(grid.values()) > 1 else 0)


@lru_cache(maxsize=256)  # The files of a dataset share these lines.
def _property(line: str, encoding: str) -> Property | None:
    match line.split():
        case [_, kind, name] if kind in _TYPE_OF:
            return Property(name, _dtype(kind, encoding))
        case [_, "list", length, kind, name] if {length, kind} <= _TYPE_OF.keys():
            return Property(name, _dtype(kind, encoding), _dtype(length, encoding))
    return None


def _dtype(kind: str, encoding: str) -> np.dtype:
    return np.dtype(_BYTE_ORDER[encoding] + _TYPE_OF[kind])
