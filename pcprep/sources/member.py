"""One shape of a source, and reading it as the stages see it: upright, and with its labels."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pcprep.errors import ShapeError
from pcprep.fields import SEGMENT, Up
from pcprep.formats import SURVEYS, parse, stem_of
from pcprep.lazy import np
from pcprep.shape import Shape
from pcprep.sources.areas import Area
from pcprep.sources.files import File, read_file, read_shape
from pcprep.sources.layouts import LAYOUTS, SceneFolders
from pcprep.sources.legend import Legend


class Member(NamedTuple):
    """One shape of the source. It can be pickled, and needs no record to be read."""

    id: str
    label: int
    file: File
    up: Up
    parts: tuple[int, ...] = ()  # The dataset's numbers of its category's parts, if they are published.
    legend: Legend | None = None  # The classes of its points, if it is a scene.
    area: Area | None = None  # The part of its file that it is, if not all.
    layout: str | None = None  # The one that assembles it, if it is a scene of several files.

    @property
    def content(self) -> tuple[object, ...]:
        """All that decides what `read` gives, but for the format and the columns."""
        scene = (self.legend.content, self.area) if self.legend else ()
        names = [stem_of(part.name) for part in self.file.parts] if self.layout else []  # They say what each holds.
        return (self.id, self.label, *self.file.content, self.up, *self.parts, *scene, *names)

    def survey(self, container: Path) -> Path | None:
        """Return the path of its file if that is a LAS or LAZ that can be read in chunks, each then `prepared`."""
        is_plain = self.file.offset < 0 and not self.file.buffers and self.file.name.lower().endswith(SURVEYS)
        return container / self.file.name if is_plain else None

    def read(
        self,
        container: Path,
        columns: str | None,
        attributes: Collection[str] | None = None,
        read: Callable[[File], bytes] | None = None,
    ) -> Shape:
        """Return the shape with Z up, and with the dataset's numbers, or its legend's indices, as its `segment`.

        `read` stands in for `read_file`. A ShapeError leaves it to the caller to name the shape's file.
        """
        read = read or partial(read_file, container)
        if self.layout:
            return self.prepared(self._assembled(columns, attributes, read))
        shape = read_shape(container, self.file, columns, attributes, read)
        if (seg := self.file.seg) and (attributes is None or SEGMENT.name in attributes):
            shape = self._with_seg(shape, seg, read)
        elif self.parts and SEGMENT.name in shape.attributes:
            _require_between(shape, self.parts[0], self.parts[-1])
        return self.prepared(shape)

    def prepared(self, shape: Shape) -> Shape:
        """Return some or all of its file's points with Z up, cut to its area, and with its legend's indices."""
        from pcprep.kernels.frame import z_up

        shape = z_up(shape, self.up)
        if self.area:
            shape = shape.take(self.area.holds(shape.points))
        if self.legend and (SEGMENT.name in shape.attributes or SEGMENT.name in shape.blank):
            numbers = shape.attributes.get(SEGMENT.name, np.zeros(len(shape.points), np.uint8))
            blank = tuple(name for name in shape.blank if name != SEGMENT.name)
            attributes = shape.attributes | {SEGMENT.name: self.legend.indices(numbers)}
            shape = replace(shape, attributes=attributes, blank=blank)
        return shape

    def _assembled(self, columns: str | None, wanted: Collection[str] | None, read: Callable[[File], bytes]) -> Shape:
        layout = LAYOUTS[str(self.layout)]
        assert isinstance(layout, SceneFolders)
        shape = layout.assemble(self.file, read, partial(parse, columns=columns), self.legend or Legend())
        kept = shape.attributes.keys() if wanted is None else {"normals", *wanted}
        return replace(shape, attributes={name: array for name, array in shape.attributes.items() if name in kept})

    def _with_seg(self, shape: Shape, seg: File, read: Callable[[File], bytes]) -> Shape:
        """Where the parts are published, a `.seg` counts those of its category from 1."""
        from pcprep.formats.seg import parse_labels, with_labels

        try:
            shape = with_labels(shape, parse_labels(read(seg)))
            if self.parts:
                _require_between(shape, 1, len(self.parts))
                shape.attributes[SEGMENT.name] += self.parts[0] - 1
        except ShapeError as error:
            raise type(error)(f"its labels are in {seg.name}: {error}") from None
        return shape


def _require_between(shape: Shape, first: int, last: int) -> None:
    labels = shape.attributes[SEGMENT.name]
    for label in (labels.min(), labels.max()):
        if not first <= label <= last:
            raise ShapeError(f"it has the label {label}, and the parts of its category are {first} to {last}")
