"""The bytes of one file -> one shape. A format is a module with `parse(data) -> Shape`, and a line below."""

import os
from importlib import import_module
from pathlib import Path, PurePath

from pcprep.errors import ShapeError
from pcprep.parameters import Up
from pcprep.shape import Shape

# Imported on first use, so that listing a dataset's files does not load numba.
_MODULE_OF = {
    ".npy": "pcprep.formats.npy",
    ".off": "pcprep.formats.off",
    ".txt": "pcprep.formats.txt",
}
SUFFIXES = tuple(_MODULE_OF)
MAX_FILE_BYTES = 2 << 30


def read(path: str | os.PathLike[str]) -> Shape:
    """Read a mesh or a point cloud, in the file's own units and axes.

    Raises:
        ShapeError: The file is not a usable shape. The message names the file and the cause.
        OSError: The file cannot be opened.
    """
    file = Path(path)
    try:
        _require_readable(file.name, file.stat().st_size)
        return parse(file.read_bytes(), file.name)
    except ShapeError as error:
        raise ShapeError(f"{file}: {error}") from None


def parse(data: bytes, name: str) -> Shape:
    """The shape in `data`, in the format that the suffix of `name` gives. A ShapeError has the cause only."""
    _require_readable(name, len(data))
    shape: Shape = import_module(_MODULE_OF[_suffix(name)]).parse(data)
    if len(shape.points) == 0:
        raise ShapeError("the file has no points")
    return shape


def up_of(name: str) -> Up | None:
    """The up axis that the file's format prescribes, if it does."""
    return "y" if _suffix(name) == ".glb" else None


def require_within_limit(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ShapeError(f"the file has {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}")


def _suffix(name: str) -> str:
    return PurePath(name).suffix.lower()


def _require_readable(name: str, size: int) -> None:
    if _suffix(name) not in _MODULE_OF:
        raise ShapeError(f"the suffix {_suffix(name)!r} is not one that can be read: {', '.join(SUFFIXES)}")
    if size == 0:
        raise ShapeError("the file is empty")
    require_within_limit(size)
