"""A scene's points in chunks, which can be gone through again. LAS and LAZ are streamed, and all else is in memory."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcprep import formats
from pcprep.fields import SEGMENT, Up
from pcprep.formats import las
from pcprep.formats.attributes import is_wanted
from pcprep.formats.las_units import unit_of
from pcprep.kernels.frame import z_up
from pcprep.kernels.grid_sample import bounds_of
from pcprep.shape import Shape
from pcprep.sources.files import require_as_listed
from pcprep.sources.member import Member

NO_POINTS = "it has no points that are not holes or withheld"


class Chunks(NamedTuple):
    """Upright points in their file's order. A chunk's `rows` and `dropped` are its own, and it may be empty."""

    read: Callable[[], Iterator[Shape]]
    points: int  # In the file.
    corner: np.ndarray | None = None  # What is probably the least x, y and z.
    unit: float | None = None  # In metres, if the file states it.

    def lowest_corner(self) -> np.ndarray:
        return np.min([bounds_of(chunk.points)[0] for chunk in self.read()], axis=0)


def chunks_of_shape(shape: Shape, wanted: Collection[str]) -> Chunks:
    arrays = {name: array for name, array in shape.attributes.items() if is_wanted(name, wanted)}

    def read() -> Iterator[Shape]:
        edges = [*range(0, len(shape.points), las.CHUNK_POINTS), len(shape.points)]
        for start, stop in pairwise(edges):
            attributes = {name: array[start:stop] for name, array in arrays.items()}
            chunk = Shape(shape.points[start:stop], attributes=attributes, blank=shape.blank)
            if shape.rows is not None:
                first = shape.rows[start - 1] + 1 if start else 0
                end = shape.rows[stop - 1] + 1 if stop < edges[-1] else stop + shape.dropped
                chunk = replace(chunk, rows=shape.rows[start:stop] - first, dropped=int(end - first) - (stop - start))
            yield chunk

    return Chunks(read, len(shape.points) + shape.dropped, bounds_of(shape.points)[0])


def chunks_of_survey(path: Path, attributes: Collection[str], up: Up) -> Chunks:
    def read() -> Iterator[Shape]:
        with formats.open_survey(path) as survey:
            yield from map(partial(z_up, up=up), survey.chunks(attributes))

    with formats.open_survey(path) as survey:
        survey.require_all_counted()
        return Chunks(read, survey.count, survey.corner if up == "z" else None, unit_of(survey.header))


def chunks_of_member(
    member: Member,
    container: Path,
    columns: str | None,
    attributes: Collection[str],
) -> Chunks:
    """Return a scene of a source, with its legend's indices as `segment`, and with no record of its holes' rows."""
    if (path := member.survey(container)) is None:
        shape = replace(member.read(container, columns, attributes), rows=None)
        if member.legend:  # One file with no classes must not cost the others theirs.
            shape.attributes.setdefault(SEGMENT.name, np.full(len(shape.points), -1, SEGMENT.dtype))
        return chunks_of_shape(shape, attributes)
    require_as_listed(container, member.file)
    whole = chunks_of_survey(path, attributes, "z")
    corner = whole.corner if member.up == "z" and member.area is None else None
    return whole._replace(
        read=lambda: (replace(member.prepared(one), rows=None) for one in whole.read()), corner=corner
    )
