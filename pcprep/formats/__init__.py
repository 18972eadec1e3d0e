"""The bytes of one file -> one shape. A format is a function `parse(data, wanted) -> Shape`, and a line below.

`wanted` names the attributes to read, or is None for all. A format whose columns have no names also takes the user's:
`parse(data, wanted, names)`.
"""

import os
import re
from collections.abc import Callable, Collection, Sequence
from importlib import import_module

import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats.holes import without_holes
from pcprep.formats.limits import require_within_limit
from pcprep.formats.names import check_columns
from pcprep.parameters import Up
from pcprep.shape import Shape

__all__ = ["SUFFIXES", "VERSIONS", "check_columns", "parse", "read", "require_within_limit", "takes_columns", "up_of"]

# Imported on first use, so that listing a dataset's files loads neither numba nor the other libraries.
_READER_OF = {
    ".asc": "text_cloud:parse",
    ".csv": "text_cloud:parse",
    ".glb": "glb:parse",
    ".las": "las:parse",
    ".laz": "las:parse",
    ".npy": "npy:parse",
    ".npz": "npz:parse",
    ".obj": "obj:parse",
    ".off": "off:parse",
    ".pcd": "pcd:parse",
    ".ply": "ply:parse",
    ".pts": "text_cloud:parse_pts",
    ".stl": "stl:parse",
    ".txt": "text_cloud:parse",
    ".xyz": "text_cloud:parse",
    ".xyzn": "text_cloud:parse_xyzn",
    ".xyzrgb": "text_cloud:parse_xyzrgb",
}
_WITH_UNNAMED_COLUMNS = {".asc", ".csv", ".npy", ".npz", ".pts", ".txt", ".xyz", ".xyzn", ".xyzrgb"}
_TABLE_ROW = re.compile(r"\.h5/\d+\.npy$")
_UP_OF: dict[str, Up] = {".glb": "y"}
SUFFIXES = tuple(_READER_OF)
VERSIONS = dict.fromkeys(SUFFIXES, 1) | dict.fromkeys(set(SUFFIXES) - {".obj", ".off", ".stl"}, 2)
"""Each reader's version, which goes up whenever a file would give another shape. Cache keys and runs hold it."""


def read(
    path: str | os.PathLike[str], columns: str | Sequence[str] | None = None, attributes: Collection[str] | None = None
) -> Shape:
    """Read a mesh or a point cloud, in the file's own units and axes.

    Args:
        path: The file. Its suffix gives the format.
        columns: A name for each column of a text cloud or an array, as in `"_,x,y,z,nx,ny,nz"`, where `_` skips one.
            They override a header. Formats that name their own fields ignore them.
        attributes: The attributes to read, as in `["colors"]`, or None for all. Normals are always read. One that the
            file lacks is no error.

    Raises:
        InputError: `columns` cannot describe a cloud.
        ShapeError: The file is not a usable shape. The message names the file and the cause.
        OSError: The file cannot be opened.
    """
    file = os.fspath(path)
    try:
        with open(file, "rb", buffering=0) as stream:  # noqa: PTH123 (pathlib costs as much as parsing a small file)
            _require_readable(file, os.fstat(stream.fileno()).st_size)
            return parse(stream.readall(), file, columns, attributes)
    except ShapeError as error:
        raise ShapeError(f"{file}: {error}") from None


def parse(
    data: bytes, name: str, columns: str | Sequence[str] | None = None, attributes: Collection[str] | None = None
) -> Shape:
    """The shape in `data`, in the format that the suffix of `name` gives. A ShapeError has the cause only."""
    _require_readable(name, len(data))
    names = [] if columns is None else check_columns(columns).split(",")
    wanted = attributes.split(",") if isinstance(attributes, str) else attributes
    reader = _load("npy:parse_table_row" if _TABLE_ROW.search(name) else _READER_OF[_suffix(name)])
    with np.errstate(all="ignore"):  # What overflows is refused below, with a better message.
        shape = reader(data, wanted, names) if takes_columns(name) else reader(data, wanted)
    if len(shape.points) == 0:
        raise ShapeError("the file has no points")
    return without_holes(shape)


def takes_columns(name: str) -> bool:
    """Whether `columns` applies to this file's format. The other formats name their fields, and ignore it."""
    return _suffix(name) in _WITH_UNNAMED_COLUMNS


def up_of(name: str, otherwise: Up = "z") -> Up:
    """The up axis that the file's format prescribes, if it does."""
    return _UP_OF.get(_suffix(name), otherwise)


def _load(reader: str) -> Callable[..., Shape]:
    module, function = reader.split(":")
    found: Callable[..., Shape] = getattr(import_module(f"{__name__}.{module}"), function)
    return found


def _suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()  # noqa: PTH122


def _require_readable(name: str, size: int) -> None:
    if _suffix(name) not in _READER_OF:
        raise ShapeError(f"the suffix {_suffix(name)!r} is not one that can be read: {', '.join(SUFFIXES)}")
    if size == 0:
        raise ShapeError("the file is empty")
    require_within_limit(size)
