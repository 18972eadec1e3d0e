"""A copy of a user's file with a class for every point. PLY, LAS and LAZ keep all else, and the others become PLY."""

import gzip
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from xxhash import xxh32_hexdigest

from pcprep import formats
from pcprep.errors import InputError, ShapeError
from pcprep.export.labels import CONFIDENCE, Labels
from pcprep.formats import ply, ply_writer
from pcprep.formats.attributes import sources_of
from pcprep.formats.labelled_copies import COPY_FORMATS, SIGNATURE, is_labelled_copy
from pcprep.formats.names import plain_name
from pcprep.formats.ply_header import read_header
from pcprep.report.coloring import Coloring
from pcprep.shape import Shape
from pcprep.store.atomic import UNFINISHED, replacing

_CHANNELS = ("red", "green", "blue")
_TEXT_ROW = re.compile(rb"(?<![^\r\n])[ \t]*[^\s#][^\r\n#]*")


def labelled_name(source: str | os.PathLike[str]) -> str:
    """Return the name of a file's labelled copy: its own, with `.ply` in place of a format that cannot be kept."""
    name = Path(source).name
    return name if formats.suffix_of(name) in COPY_FORMATS else f"{formats.stem_of(name)}.ply"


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
    segment = np.asarray(segment)
    if segment.ndim != 1:
        raise ShapeError(f"{source}: the classes must have the shape (N,), not {segment.shape}")
    labels = Labels(len(segment), int(segment.max(initial=0)), False, lambda start, stop: (segment[start:stop], None))
    return write_copy(Path(source), labels, Path(folder), columns)


def labelled_path(source: str | os.PathLike[str], folder: str | os.PathLike[str]) -> Path:
    """Return the path of a file's labelled copy in a folder, or raise if that would replace a file of the user's."""
    target = Path(folder, labelled_name(source))
    if target.exists() and target.samefile(source):
        raise InputError(f"{source} would be replaced by its labelled copy. Choose another folder")
    if target.exists() and not is_labelled_copy(target):
        raise InputError(f"{target} exists, and is not an earlier labelled copy. Move it, or choose another folder")
    return target


def write_copy(source: Path, labels: Labels, folder: Path, columns: str | None = None) -> Path:
    """Do what `write_labelled` does, with labels that are fetched as they are needed. LAS and LAZ are streamed."""
    target, suffix = labelled_path(source, folder), formats.suffix_of(source.name)
    if suffix not in COPY_FORMATS:
        data = _as_ply(formats.read(source, columns))
    is_gzipped = target.name.lower().endswith(".gz")
    try:
        with _replacing(target) as file:
            copy = io.BytesIO() if is_gzipped else file
            if suffix in formats.SURVEYS:
                from pcprep.export.labelled_las import copy_survey

                with formats.open_survey(source) as survey:
                    copy_survey(survey, labels, copy, SIGNATURE)
            else:
                data = formats.content_of(source.read_bytes(), source.name) if suffix in COPY_FORMATS else data
                copy.write(_labelled_ply(data, labels))
            if isinstance(copy, io.BytesIO):
                file.write(gzip.compress(copy.getbuffer(), 1))
    except ShapeError as error:
        raise ShapeError(f"{source}: {error}") from None
    return target


@contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    """Open a hidden file that becomes `target` once it is whole. One that a kill has left of it is removed first."""
    target.parent.mkdir(parents=True, exist_ok=True)
    mark = xxh32_hexdigest(os.fsencode(target.name))
    for leftover in target.parent.glob(f"{UNFINISHED}-{mark}"):
        leftover.unlink(missing_ok=True)
    with replacing(target, f"-{mark}") as private, private.open("wb") as file:
        yield file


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


def _labelled_ply(data: bytes, labels: Labels) -> bytes:
    """Return the file with four or five more values at the end of each vertex. No other byte of its body changes."""
    header = read_header(data)
    vertices, start = ply.find_vertices(data, header)
    labels.require_count(vertices.count)
    segment, confidence = labels.between(0, vertices.count)
    prefix = "segment_" if "colors" in sources_of([item.name for item in vertices.values]) else ""
    added = {"segment": "int"} | {prefix + channel: "uchar" for channel in _CHANNELS}
    added |= {} if confidence is None else {CONFIDENCE: "float"}
    head = _with_properties(data[: header.size], added) + data[header.size : start]
    numbers, inverse = np.unique_inverse(segment)
    colors = np.rint(255 * Coloring("segment", "class").colors_of(numbers)).astype(np.uint8)
    if header.encoding == "ascii":
        texts = [b" %d %d %d %d" % (number, *color) for number, color in zip(numbers, colors, strict=True)]
        rest = map(texts.__getitem__, inverse.tolist())
        if confidence is not None:
            rest = map(b"%b %.4g".__mod__, zip(rest, confidence.tolist(), strict=True))
        return head + _TEXT_ROW.sub(lambda row: row[0].rstrip() + next(rest), data[start:], len(segment))
    if len(vertices.values) < len(vertices.properties):
        raise ShapeError("its vertices have a list, and can be labelled only in a text PLY. Save it as text")
    records = np.ndarray((len(segment), sum(item.type.itemsize for item in vertices.values)), np.uint8, data, start)
    order = ">" if header.encoding == "binary_big_endian" else "<"
    endings = [np.hstack([numbers.astype(f"{order}i4")[:, None].view(np.uint8), colors])[inverse]]
    endings += [] if confidence is None else [confidence.astype(f"{order}f4")[:, None].view(np.uint8)]
    return b"".join([head, np.hstack([records, *endings]).data, data[start + records.size :]])


def _with_properties(header: bytes, added: dict[str, str]) -> bytes:
    """Return a PLY header with these types, by name, as the last properties of a vertex, and with the signature."""
    lines, is_vertex, last = header.splitlines(keepends=True), False, 0
    for place, line in enumerate(lines):
        match line.split():
            case [b"format", *_] if SIGNATURE.encode() not in header[:1024]:
                lines[place] += f"comment {SIGNATURE}".encode() + _ending_of(line)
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
