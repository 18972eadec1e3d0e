"""E57 (ASTM E2807): all of a file's scans, each where its pose puts it, joined into one cloud."""

import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.parsers import expat

import numpy as np

from pcprep.errors import ShapeError
from pcprep.extras import optional
from pcprep.formats.attributes import Wanted, attributes_of, is_wanted, side_by_side, sources_of
from pcprep.formats.holes import mark_zero_holes
from pcprep.formats.library import blaming_the_file
from pcprep.formats.limits import require_modest_count, require_room
from pcprep.formats.placing import join, mapped, rotation_of
from pcprep.shape import Shape

MAX_FIELDS = 64
MAX_DEPTH = 64
_HEADER = struct.Struct("<8s8xQQQQ")  # The magic word, the file's length, the XML's offset and length, a page's length.
_PAGE_BYTES, _CHECKSUM_BYTES = 1024, 4
_BLOCK_POINTS = 1 << 16
_CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
_STATE_OF = {_CARTESIAN: "cartesianInvalidState", _SPHERICAL: "sphericalInvalidState"}
_COLORS = ("colorRed", "colorGreen", "colorBlue")
_NORMALS = ("nor:normalX", "nor:normalY", "nor:normalZ")
_FLAG_OF = {"colors": "isColorInvalid", "intensity": "isIntensityInvalid", "timestamp": "isTimeStampInvalid"}
_SPECIAL = {*_CARTESIAN, *_SPHERICAL, *_STATE_OF.values(), *_COLORS, *_NORMALS, *_FLAG_OF.values()}

type Node = Any


def parse(data: bytes, wanted: Wanted = None) -> Shape:
    """An attribute is kept if every scan has it."""
    library = optional("pye57.libe57")
    with blaming_the_file("E57"):
        _require_plain_xml(data)
        with _opened(library, data) as file:
            listed = file.root()["data3D"] if file.root().isDefined("data3D") else []
            scans = [_Scan(library, file, listed[place]) for place in range(len(listed))]
            count = sum(scan.count for scan in scans)
            require_modest_count(count, "points")
            require_room(count, "points", 1, len(data))
            if count == 0:
                raise ShapeError("the file has no points")
            joined = join([block for scan in scans if scan.count for block in scan.read(wanted)])
    attributes, blank = attributes_of(joined.attributes, wanted)
    return replace(joined, attributes=attributes, blank=blank)


def _require_plain_xml(data: bytes) -> None:
    """Check the file's description before the library does. Its parser would open any file or address named there."""
    magic, length, start, xml_length, page = _HEADER.unpack_from(data)
    if (magic, page) != (b"ASTM-E57", _PAGE_BYTES):
        raise ShapeError("not an E57 file")
    require_room(length, "bytes", 1, len(data))
    require_room(xml_length, "bytes of XML", 1, len(data) - start)
    pages = np.frombuffer(data, np.uint8, len(data) // page * page).reshape(-1, page)[start // page :]
    text = pages[: xml_length // (page - _CHECKSUM_BYTES) + 2, :-_CHECKSUM_BYTES].tobytes()[start % page :][:xml_length]
    depth = 0

    def refuse(*_: object) -> None:
        raise ShapeError("its XML has a document type or a schema's location, and E57 has no use for either")

    def enter(_: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        require_modest_count(depth := depth + 1, "levels of XML", MAX_DEPTH)
        if any(name.lower().endswith("schemalocation") for name in attributes):
            refuse()

    def leave(_: str) -> None:
        nonlocal depth
        depth -= 1

    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler, parser.StartElementHandler, parser.EndElementHandler = refuse, enter, leave
    parser.Parse(text, True)


@contextmanager
def _opened(library: Any, data: bytes) -> Iterator[Any]:
    """The library reads only by path, and `data` may come from an archive."""
    with tempfile.TemporaryDirectory(prefix="pcprep-") as folder:
        (path := Path(folder, "scan.e57")).write_bytes(data)
        file = library.ImageFile(str(path), "r")
        try:
            yield file
        finally:
            file.close()


class _Scan:
    def __init__(self, library: Any, file: Any, node: Node) -> None:
        self.library, self.file, self.node, self.count = library, file, node, node["points"].childCount()
        if self.count < 0:
            raise ShapeError(f"a scan counts {self.count:,} points")
        prototype = library.StructureNode(node["points"].prototype())
        require_modest_count(prototype.childCount(), "fields for each point", MAX_FIELDS)
        fields = (prototype[place] for place in range(prototype.childCount()))
        numbers = library.FloatNode, library.IntegerNode, library.ScaledIntegerNode
        self.fields = {field.elementName(): field for field in fields if isinstance(field, numbers)}

    def read(self, wanted: Wanted) -> Iterator[Shape]:
        """Give the points block by block, so that memory is spent only on those that are really there."""
        axes = next((names for names in _STATE_OF if self._has(names)), None)
        if axes is None:
            raise ShapeError("a scan has neither Cartesian nor spherical coordinates")
        plain = {name: name.rpartition(":")[2].lower() for name in self.fields if name not in _SPECIAL}
        pairs = list(plain.items())
        plain = dict(pairs[place] for places in sources_of([*plain.values()], wanted).values() for place in places)
        colors = _COLORS if is_wanted("colors", wanted) else ()
        names = [*axes, _STATE_OF[axes], *_NORMALS, *colors, *_FLAG_OF.values(), *plain]
        rotation = rotation_of(self._numbers("pose/rotation", "xyzw"))
        translation = self._numbers("pose/translation", "xyz")
        for columns in self._blocks([name for name in names if name in self.fields]):
            points = mapped(self._points(columns, axes), rotation, translation)
            attributes = {own: columns[name].astype(self._type_of(name)) for name, own in plain.items()}
            if self._has(_NORMALS):
                attributes["normals"] = mapped(side_by_side([columns[name] for name in _NORMALS]), rotation)
            if colors and self._has(colors):
                attributes["colors"] = np.stack([self._channel(name, columns[name]) for name in colors], axis=1)
            for name, flag in _FLAG_OF.items():
                if name in attributes and flag in columns and columns[flag].any():
                    attributes[name] = attributes[name].astype(np.result_type(attributes[name], np.float32))
                    attributes[name][columns[flag] != 0] = np.nan
            yield Shape(points, attributes=attributes)

    def _blocks(self, names: list[str]) -> Iterator[dict[str, np.ndarray]]:
        """Columns of float64, which the next block overwrites."""
        table = np.empty((len(names), min(self.count, _BLOCK_POINTS)))
        buffers = self.library.VectorSourceDestBuffer()
        for name, column in zip(names, table, strict=True):
            buffers.append(self.library.SourceDestBuffer(self.file, name, column, len(column), True, True))
        reader, done = self.node["points"].reader(buffers), 0
        try:
            while done < self.count:
                if not (rows := reader.read()):
                    raise ShapeError(f"a scan is cut off after {done:,} of its {self.count:,} points")
                done += rows
                yield dict(zip(names, table[:, :rows], strict=True))
        finally:
            reader.close()

    def _points(self, columns: dict[str, np.ndarray], axes: tuple[str, str, str]) -> np.ndarray:
        """(N, 3) in the scanner's frame, with NaN where it measured nothing, or only a direction."""
        x, y, z = (columns[name] for name in axes)
        if axes == _SPHERICAL:
            distance, azimuth, elevation = x, y, z
            level = distance * np.cos(elevation)
            x, y, z = level * np.cos(azimuth), level * np.sin(azimuth), distance * np.sin(elevation)
        points = side_by_side([x, y, z])
        if _STATE_OF[axes] in columns:
            points[columns[_STATE_OF[axes]] != 0] = np.nan
        is_organized = axes == _SPHERICAL or self._has(("rowIndex", "columnIndex"))
        return mark_zero_holes(Shape(points)).points if is_organized else points

    def _channel(self, name: str, values: np.ndarray) -> np.ndarray:
        """A colour from 0 to 1 between the scan's limits, or else its field's. Floats may have neither."""
        least, most = self._numbers("colorLimits", (f"{name}Minimum", f"{name}Maximum"))
        if least >= most and isinstance(field := self.fields[name], self.library.IntegerNode):
            least, most = field.minimum(), field.maximum()
        is_known = 0 < most - least <= 0xFFFF
        return ((values - least).clip(0, most - least) / (most - least) if is_known else values).astype(np.float32)

    def _type_of(self, name: str) -> np.dtype:
        field = self.fields[name]
        if isinstance(field, self.library.IntegerNode):
            return np.result_type(np.min_scalar_type(field.minimum()), np.min_scalar_type(field.maximum()))
        is_single = isinstance(field, self.library.FloatNode) and field.precision() == self.library.E57_SINGLE
        return np.dtype(np.float32 if is_single else np.float64)

    def _numbers(self, path: str, names: str | tuple[str, ...]) -> list[float]:
        """The numbers of these names under `path`, with 0 for any that is missing."""
        nodes = [self.node[f"{path}/{name}"] if self.node.isDefined(f"{path}/{name}") else None for name in names]
        scaled = self.library.ScaledIntegerNode
        return [
            0 if node is None else node.scaledValue() if isinstance(node, scaled) else node.value() for node in nodes
        ]

    def _has(self, names: tuple[str, ...]) -> bool:
        return all(name in self.fields for name in names)
