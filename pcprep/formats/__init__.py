"""The bytes of one file -> one shape. A format is a module with `parse(data) -> Shape`, and a line below.

A format whose columns have no names also takes the user's: `parse(data, names)`.
"""

import os
import re
from collections.abc import Sequence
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
_MODULE_OF = {
    ".csv": "pcprep.formats.txt",
    ".glb": "pcprep.formats.glb",
    ".las": "pcprep.formats.las",
    ".laz": "pcprep.formats.las",
    ".npy": "pcprep.formats.npy",
    ".npz": "pcprep.formats.npz",
    ".obj": "pcprep.formats.obj",
    ".off": "pcprep.formats.off",
    ".pcd": "pcprep.formats.pcd",
    ".ply": "pcprep.formats.ply",
    ".pts": "pcprep.formats.pts",
    ".stl": "pcprep.formats.stl",
    ".txt": "pcprep.formats.txt",
    ".xyz": "pcprep.formats.txt",
}
_WITH_UNNAMED_COLUMNS = {".csv", ".npy", ".npz", ".pts", ".txt", ".xyz"}
_TABLE_ROW = re.compile(r"\.h5/\d+\.npy$")
_UP_OF: dict[str, Up] = {".glb": "y"}
SUFFIXES = tuple(_MODULE_OF)
VERSIONS = dict.fromkeys(SUFFIXES, 1) | dict.fromkeys(set(SUFFIXES) - {".obj", ".off", ".stl"}, 2)
"""Each reader's version, which goes up whenever a file would give another shape. Cache keys and runs hold it."""


def read(path: str | os.PathLike[str], columns: str | Sequence[str] | None = None) -> Shape:
    """Read a mesh or a point cloud, in the file's own units and axes.

    Args:
        path: The file. Its suffix gives the format.
        columns: A name for each column of a text cloud or an array, as in `"_,x,y,z,nx,ny,nz"`, where `_` skips one.
            They override a header. Formats that name their own fields ignore them.

    Raises:
        InputError: `columns` cannot describe a cloud.
        ShapeError: The file is not a usable shape. The message names the file and the cause.
        OSError: The file cannot be opened.
    """
    file = os.fspath(path)
    try:
        with open(file, "rb", buffering=0) as stream:  # noqa: PTH123 (pathlib costs as much as parsing a small file)
            _require_readable(file, os.fstat(stream.fileno()).st_size)
            return parse(stream.readall(), file, columns)
    except ShapeError as error:
        raise ShapeError(f"{file}: {error}") from None


def parse(data: bytes, name: str, columns: str | Sequence[str] | None = None) -> Shape:
    """The shape in `data`, in the format that the suffix of `name` gives. A ShapeError has the cause only."""
    _require_readable(name, len(data))
    names = [] if columns is None else check_columns(columns).split(",")
    module = import_module(_MODULE_OF[_suffix(name)])
    with np.errstate(all="ignore"):  # What overflows is refused below, with a better message.
        if _TABLE_ROW.search(name):
            shape: Shape = module.parse_table_row(data)
        else:
            shape = module.parse(data, names) if takes_columns(name) else module.parse(data)
    if len(shape.points) == 0:
        raise ShapeError("the file has no points")
    return without_holes(shape)


def takes_columns(name: str) -> bool:
    """Whether `columns` applies to this file's format. The other formats name their fields, and ignore it."""
    return _suffix(name) in _WITH_UNNAMED_COLUMNS


def up_of(name: str, otherwise: Up = "z") -> Up:
    """The up axis that the file's format prescribes, if it does."""
    return _UP_OF.get(_suffix(name), otherwise)


def _suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()  # noqa: PTH122


def _require_readable(name: str, size: int) -> None:
    if _suffix(name) not in _MODULE_OF:
        raise ShapeError(f"the suffix {_suffix(name)!r} is not one that can be read: {', '.join(SUFFIXES)}")
    if size == 0:
        raise ShapeError("the file is empty")
    require_within_limit(size)
