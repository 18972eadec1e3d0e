"""One shape of a source, and reading it as the stages see it: upright, and with its labels."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pcprep.errors import ShapeError
from pcprep.fields import SEGMENT, Up
from pcprep.shape import Shape
from pcprep.sources.files import File, read_file, read_shape


class Member(NamedTuple):
    """One shape of the source. It can be pickled, and needs no record to be read."""

    id: str
    label: int
    file: File
    up: Up
    parts: tuple[int, ...] = ()  # The dataset's numbers of its category's parts, if they are published.

    def read(
        self,
        container: Path,
        columns: str | None,
        attributes: Collection[str] | None = None,
        read: Callable[[File], bytes] | None = None,
    ) -> Shape:
        """Return the shape with Z up, and with the dataset's numbers as its `segment`.

        `read` stands in for `read_file`. A ShapeError leaves it to the caller to name the shape's file.
        """
        from pcprep.kernels.frame import z_up

        read = read or partial(read_file, container)
        shape = read_shape(container, self.file, columns, attributes, read)
        if (seg := self.file.seg) and (attributes is None or SEGMENT.name in attributes):
            shape = self._with_seg(shape, seg, read)
        elif self.parts and SEGMENT.name in shape.attributes:
            _require_between(shape, self.parts[0], self.parts[-1])
        return z_up(shape, self.up)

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
