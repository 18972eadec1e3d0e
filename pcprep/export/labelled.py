"""A copy of a user's file with a class for every point. PLY, LAS and LAZ keep all else, and the others become PLY."""

import gzip
import io
import os
import re
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from pcprep import formats
from pcprep.errors import InputError, ShapeError
from pcprep.formats import ply, ply_writer
from pcprep.formats.attributes import sources_of
from pcprep.formats.names import plain_name
from pcprep.formats.ply_header import read_header
from pcprep.report.coloring import Coloring
from pcprep.shape import Shape
from pcprep.store.atomic import write_bytes

_SIGNATURE = "labelled by pcprep"  # A PLY's first comment, and the generating software of a LAS.
_KEPT_FORMATS = (".ply", ".las", ".laz")
_CHANNELS = ("red", "green", "blue")
_TEXT_ROW = re.compile(rb"(?<![^\r\n])[ \t]*[^\s#][^\r\n#]*")
_WIDER_FORMAT = {0: 6, 1: 6, 2: 7, 3: 7, 4: 9, 5: 10}  # LAS point formats, from classes up to 31 to those up to 255.
_DEGREES_A_STEP = 0.006  # Of the wider formats' scan angle. The others count whole degrees.


def labelled_name(source: str | os.PathLike[str]) -> str:
    """Return the name of a file's labelled copy: its own, with `.ply` in place of a format that cannot be kept."""
    name = Path(source).name
    return name if formats.suffix_of(name) in _KEPT_FORMATS else f"{formats.stem_of(name)}.ply"


def write_labelled(
    source: str | os.PathLike[str], segment: np.ndarray, folder: str | os.PathLike[str], columns: str | None = None
) -> Path:
    """Copy a file into a folder with these classes, whole or not at all, and return the copy's path.

    PLY gets the property `segment`, and its colours as `red`, `green` and `blue` or, if the file has its own, as
    `segment_red` and so on. A property that has such a name already gets `source_` before it. In LAS and LAZ the
    classes replace `classification`. The copy is signed, and replaces only a file that is.

    Args:
        segment: (N,) whole numbers: one for each point or vertex of the file, holes included. -1 is no class.
        columns: As for `read`.

    Raises:
        InputError: The copy would replace the file, or another that is no earlier copy.
        ShapeError: The file cannot be read, has another number of points, or cannot hold the classes.
    """
    source, target = Path(source), Path(folder, labelled_name(source))
    if target.exists() and target.samefile(source):
        raise InputError(f"{source} would be replaced by its labelled copy. Choose another folder")
    if target.exists() and not _is_signed(target):
        raise InputError(f"{target} exists, and is not an earlier labelled copy. Move it, or choose another folder")
    suffix, is_gzipped = formats.suffix_of(source.name), target.name.lower().endswith(".gz")
    data = source.read_bytes() if suffix in _KEPT_FORMATS else _as_ply(formats.read(source, columns))
    try:
        label = _labelled_las if suffix in (".las", ".laz") else _labelled_ply
        content = label(formats.content_of(data, target.name), np.asarray(segment))
    except ShapeError as error:
        raise ShapeError(f"{source}: {error}") from None
    target.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(target, gzip.compress(content, 1) if is_gzipped else content, sync=False)
    return target


def _is_signed(path: Path) -> bool:
    is_gzipped = path.name.lower().endswith(".gz")
    with suppress(OSError, EOFError, zlib.error), gzip.open(path) if is_gzipped else path.open("rb") as file:
        return _SIGNATURE.encode() in file.read(1024)
    return False


def _as_ply(shape: Shape) -> bytes:
    """Return a shape as binary PLY, with its holes back in their rows as NaN."""
    if (rows := shape.rows) is not None:

        def spread(array: np.ndarray, filler: float) -> np.ndarray:
            whole = np.full((len(array) + shape.dropped, *array.shape[1:]), filler, array.dtype)
            whole[rows] = array
            return whole

        attributes = {name: spread(array, 0) for name, array in shape.attributes.items()}
        faces = None if shape.faces is None else rows[shape.faces]
        shape = replace(shape, points=spread(shape.points, np.nan), faces=faces, attributes=attributes)
    ply_writer.write(stream := io.BytesIO(), shape, [])
    return stream.getvalue()


def _labelled_ply(data: bytes, segment: np.ndarray) -> bytes:
    """Return the file with four more values at the end of each vertex. No other byte of its body changes."""
    header = read_header(data)
    vertices, start = ply.find_vertices(data, header)
    _require_count(segment, vertices.count)
    prefix = "segment_" if "colors" in sources_of([item.name for item in vertices.values]) else ""
    added = {"segment": "int"} | {prefix + channel: "uchar" for channel in _CHANNELS}
    head = _with_properties(data[: header.size], added) + data[header.size : start]
    numbers, inverse = np.unique_inverse(segment)
    colors = np.rint(255 * Coloring("segment", "class").colors_of(numbers)).astype(np.uint8)
    if header.encoding == "ascii":
        texts = [b" %d %d %d %d" % (number, *color) for number, color in zip(numbers, colors, strict=True)]
        rest = map(texts.__getitem__, inverse.tolist())
        return head + _TEXT_ROW.sub(lambda row: row[0].rstrip() + next(rest), data[start:], len(segment))
    if len(vertices.values) < len(vertices.properties):
        raise ShapeError("its vertices have a list, and can be labelled only in a text PLY. Save it as text")
    records = np.ndarray((len(segment), sum(item.type.itemsize for item in vertices.values)), np.uint8, data, start)
    numbers = numbers.astype(">i4" if header.encoding == "binary_big_endian" else "<i4")
    endings = np.hstack([numbers[:, None].view(np.uint8), colors])
    return b"".join([head, np.hstack([records, endings[inverse]]).data, data[start + records.size :]])


def _with_properties(header: bytes, added: dict[str, str]) -> bytes:
    """Return a PLY header with these types, by name, as the last properties of a vertex, and with the signature."""
    lines, is_vertex, last = header.splitlines(keepends=True), False, 0
    for place, line in enumerate(lines):
        match line.split():
            case [b"format", *_] if _SIGNATURE.encode() not in header[:1024]:
                lines[place] += f"comment {_SIGNATURE}".encode() + _ending_of(line)
            case [b"element", name, count]:
                is_vertex = name == b"vertex" and int(count) > 0
            case [b"property", *_, name] if is_vertex:
                last, renamed = place, name
                if plain_name(name.decode(errors="replace")).removeprefix("scalar") in map(plain_name, added):
                    while renamed in header.split():
                        renamed = b"source_" + renamed
                lines[place] = renamed.join(line.rsplit(name, 1))
    ending = _ending_of(lines[last])
    lines[last] += b"".join(f"property {kind} {name}".encode() + ending for name, kind in added.items())
    return b"".join(lines)


def _ending_of(line: bytes) -> bytes:
    return line[len(line.rstrip(b"\r\n")) :]


def _labelled_las(data: bytes, segment: np.ndarray) -> bytes:
    """Return the survey with these classes. A withheld point keeps its own."""
    import laspy

    from pcprep.formats.las import laz_backend
    from pcprep.formats.library import blaming_the_file

    if (highest := segment.max()) > 255:
        raise ShapeError(f"LAS holds classes up to 255, and not {highest}. Save the file as PLY")
    with blaming_the_file("LAS"):
        survey = laspy.read(io.BytesIO(data), laz_backend=laz_backend())
        _require_count(segment, len(survey.points))
        is_compressed = survey.header.are_points_compressed
        for records in filter(None, (survey.vlrs, survey.evlrs)):  # COPC's index would not fit the new chunks.
            records[:] = [record for record in records if record.user_id != "copc"]
        if highest > 31 and (wider := _WIDER_FORMAT.get(survey.point_format.id)):
            angles, survey = survey.scan_angle_rank, laspy.convert(survey, point_format_id=wider, file_version="1.4")
            survey.scan_angle = np.rint(angles / _DEGREES_A_STEP).astype(np.int16)
        survey.classification = np.where(segment < 0, survey.classification, segment).astype(np.uint8)
        survey.header.generating_software = _SIGNATURE
        survey.write(stream := io.BytesIO(), do_compress=is_compressed, laz_backend=laz_backend())
    return stream.getvalue()


def _require_count(segment: np.ndarray, count: int) -> None:
    if segment.shape != (count,):
        raise ShapeError(f"it has {count:,} points, and the classes have the shape {segment.shape}")
