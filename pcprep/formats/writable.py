"""What the writers share: a shape's arrays as checked columns, under names that no header can trip over."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from urllib.parse import quote

from pcprep.errors import ShapeError
from pcprep.formats.names import roles_of
from pcprep.lazy import np
from pcprep.shape import Shape

_WIDTH_OF = {"normals": (3,), "colors": (3,), "intensity": (), "segment": ()}


def require_writable(shape: Shape) -> None:
    """Refuse a shape whose arrays disagree. A reader gives none such, but a program may build one."""
    points, faces = shape.points, shape.faces
    if points.shape[1:] != (3,) or len(points) == 0 or points.dtype.kind not in "fiu":
        raise ShapeError(f"the points must be (N, 3) numbers with N at least 1, not {points.shape} of {points.dtype}")
    if not np.isfinite(points).all():
        raise ShapeError(f"point {np.isfinite(points).all(axis=1).argmin()} is not finite")
    if faces is not None:
        if faces.shape[1:] != (3,) or faces.dtype.kind not in "iu":
            raise ShapeError(f"the faces must be (F, 3) whole numbers, not {faces.shape} of {faces.dtype}")
        if faces.size and not 0 <= faces.min() <= faces.max() < len(points):
            raise ShapeError(f"a face has an index outside 0 to {len(points) - 1}")
    for rows, arrays in ((len(points), shape.attributes), (0 if faces is None else len(faces), shape.face_attributes)):
        for name, array in arrays.items():
            expected = (rows, *_WIDTH_OF.get(name, array.shape[1:2]))
            if array.shape != expected or array.dtype.kind not in "bfiu":
                raise ShapeError(f"{name!r} must be {expected} numbers, not {array.shape} of {array.dtype}")


def whole_colors(colors: np.ndarray, dtype: type[np.unsignedinteger]) -> np.ndarray:
    """Colours from 0 to 1 as the nearest whole numbers out of the type's largest."""
    if colors.size and not 0 <= colors.min() <= colors.max() <= 1:
        raise ShapeError(f"colors must be from 0 to 1, and these are from {colors.min()} to {colors.max()}")
    return np.rint(colors * np.float32(np.iinfo(dtype).max)).astype(dtype)


def columns_of(
    attributes: Mapping[str, np.ndarray], reserved: Iterable[str], max_length: int
) -> Iterator[tuple[str, np.ndarray]]:
    """Give each attribute as (N,) columns: normals as `nx`, `ny` and `nz`, and another wide one as `name_0` and on.

    Names are one ASCII word of at most `max_length` letters. One that is reserved, used already, or that a reader
    would take for a coordinate, gets `_2` or the next free number.
    """
    taken = {name.lower() for name in reserved}
    for name, array in attributes.items():
        if name == "normals":
            yield from zip(("nx", "ny", "nz"), array.T, strict=True)
            continue
        word = quote(re.sub(r"\s", "_", name), safe="()[]+", errors="backslashreplace") or "unnamed"
        word = word.replace("end_header", "end-header")
        for place, column in enumerate(array.T if array.ndim > 1 else [array]):
            for attempt in count(1):
                ending = (f"_{place}" if array.ndim > 1 else "") + (f"_{attempt}" if attempt > 1 else "")
                own = word[: max_length - len(ending)] + ending
                if own.lower() not in taken and roles_of(["x", "y", "z", own])[3] is None:
                    break
            taken.add(own.lower())
            yield own, column


def comment_lines(comments: Iterable[str]) -> list[str]:
    """The comments as lines of printable ASCII. Other characters are escaped as Python does."""
    lines = (line for comment in comments for line in comment.splitlines())
    return [re.sub(r"[^ -~]", lambda found: ascii(found[0])[1:-1], line) for line in lines]
