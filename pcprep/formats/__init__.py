"""One file <-> one shape. A reader is a function `parse(data, wanted) -> Shape`, and a line below.

`wanted` names the attributes to read, or is None for all. A format whose columns have no names also takes the user's:
`parse(data, wanted, names)`. Any of them may be gzipped. A writer is `write(stream, shape, comments)`.
"""

import io
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pcprep.errors import InputError, ShapeError
from pcprep.fields import Up
from pcprep.formats.holes import without_holes
from pcprep.formats.limits import require_within_limit
from pcprep.formats.names import check_columns
from pcprep.formats.writable import require_writable
from pcprep.lazy import np
from pcprep.shape import Shape
from pcprep.store.atomic import replacing

if TYPE_CHECKING:
    from pcprep.formats.las import LasStream

__all__ = [
    "HAS_COMPANIONS",
    "SUFFIXES",
    "SURVEYS",
    "VERSIONS",
    "check_columns",
    "companions",
    "content_of",
    "open_survey",
    "parse",
    "read",
    "require_within_limit",
    "stem_of",
    "suffix_of",
    "takes_columns",
    "up_of",
    "write",
]

# Imported on first use, so that listing a dataset's files loads neither numba nor the other libraries.
_READER_OF = {
    ".asc": "text_cloud:parse",
    ".bin": "kitti:parse",
    ".csv": "text_cloud:parse",
    ".e57": "e57:parse",
    ".glb": "gltf:parse",
    ".gltf": "gltf:parse",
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
_WRITER_OF = {".las": "las_writer:write", ".laz": "las_writer:write_compressed", ".ply": "ply_writer:write"}
_WITH_UNNAMED_COLUMNS = {".asc", ".bin", ".csv", ".npy", ".npz", ".pts", ".txt", ".xyz", ".xyzn", ".xyzrgb"}
SURVEYS = (".las", ".laz")
"""The formats that `open_survey` reads."""
_TABLE_ROW = re.compile(r"\.h5/\d+\.npy$")
_NUSCENES = (".pcd.bin", ".pcd.bin.gz")
_GZIP = ".gz"
_UP_OF: dict[str, Up] = {".glb": "y", ".gltf": "y"}
SUFFIXES = (*_READER_OF, *(suffix + _GZIP for suffix in _READER_OF))
"""How the name of a file that can be read ends, in lower case."""
SURVEYS = (".las", ".laz")
"""The formats that have a standard for classes, and that can be read in chunks."""
HAS_COMPANIONS = (".gltf",)
"""The formats whose files may keep their data in others beside them."""
VERSIONS = dict.fromkeys(_READER_OF, 2) | {".stl": 1}
"""Each reader's version, which goes up whenever a file would give another shape. Cache keys and runs hold it."""


def read(
    path: str | os.PathLike[str], columns: str | Sequence[str] | None = None, attributes: Collection[str] | None = None
) -> Shape:
    """Read a mesh or a point cloud, in the file's own units and axes.

    Args:
        path: The file. Its suffix gives the format, and may be followed by `.gz`.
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
            _require_readable(suffix_of(file), os.fstat(stream.fileno()).st_size)
            return parse(stream.readall(), file, columns, attributes, partial(_read_beside, file))
    except ShapeError as error:
        raise ShapeError(f"{file}: {error}") from None


@contextmanager
def open_survey(path: str | os.PathLike[str]) -> Iterator["LasStream"]:
    """Open a LAS or LAZ file to be read in chunks. Only a gzipped one is read whole, and has a limit on its size."""
    from pcprep.formats.las import LasStream

    name = os.fspath(path)
    with Path(path).open("rb") as file:
        size, is_gzipped = os.fstat(file.fileno()).st_size, name.lower().endswith(_GZIP)
        if size == 0 or is_gzipped:
            _require_readable(suffix_of(name), size)
        yield LasStream(io.BytesIO(content_of(file.read(), name)) if is_gzipped else file)


def parse(
    data: bytes,
    name: str,
    columns: str | Sequence[str] | None = None,
    attributes: Collection[str] | None = None,
    beside: Callable[[str], bytes] | None = None,
) -> Shape:
    """Return the shape in `data`, in the format that the suffix of `name` gives. A ShapeError has the cause only.

    `beside` gives the bytes of one of the file's `companions`, and raises FileNotFoundError or KeyError for one that
    is missing.
    """
    _require_readable(suffix := suffix_of(name), len(data))
    names = [] if columns is None else check_columns(columns).split(",")
    wanted = attributes.split(",") if isinstance(attributes, str) else attributes
    more = [names] if suffix in _WITH_UNNAMED_COLUMNS else [beside] if suffix in HAS_COMPANIONS else []
    with np.errstate(all="ignore"):  # What overflows is refused below, with a better message.
        shape: Shape = _load(_reader_of(name, suffix))(content_of(data, name), wanted, *more)
    if len(shape.points) == 0:
        raise ShapeError("the file has no points")
    return shape if suffix in SURVEYS else without_holes(shape)  # Their reader has dropped any.


def write(path: str | os.PathLike[str], shape: Shape, *, comments: Sequence[str] = ()) -> None:
    """Write a shape and all its attributes as `.ply`, `.las` or `.laz`. The file is replaced whole, or not at all.

    Args:
        path: The file. Its suffix gives the format.
        comments: Lines of text for the header.

    Raises:
        InputError: The suffix is another, the path is a folder, or its own folder does not exist.
        ShapeError: The format cannot hold the shape. The message names the file and the cause.
        OSError: The file cannot be written.
    """
    target = Path(path)
    if target.suffix.lower() not in _WRITER_OF:
        raise InputError(f"{target}: the suffix {target.suffix!r} is not one that can be written: .las, .laz, .ply")
    if target.is_dir() or not target.parent.is_dir():
        raise InputError(f"{target}: {'this is a folder' if target.is_dir() else 'its folder does not exist'}")
    writer = _load(_WRITER_OF[target.suffix.lower()])
    try:
        require_writable(shape)
        with replacing(target) as private, private.open("wb") as stream, np.errstate(all="ignore"):
            writer(stream, shape, [comments] if isinstance(comments, str) else comments)
    except ShapeError as error:
        raise ShapeError(f"{target}: {error}") from None


def companions(data: bytes, name: str) -> list[str]:
    """Return the other files that this one needs, relative to its folder and with `/` between folders.

    None is outside that folder. A damaged file has none, and `parse` says what is wrong with it.
    """
    if suffix_of(name) not in HAS_COMPANIONS:
        return []
    try:
        return _load("gltf_file:companions")(content_of(data, name))
    except ShapeError:
        return []


def suffix_of(name: str) -> str:
    """Return a file's format, as in `VERSIONS` if it can be read: `.ply` for `scans/a.PLY.gz`."""
    if (suffix := name[name.rfind(".") :]) in _READER_OF:  # The usual case is kept quick: it is asked of every file.
        return suffix
    return _split(name)[1].lower()


def stem_of(name: str) -> str:
    """Return a file's name without its folder and its format: `a` for `scans/a.PLY.gz`."""
    return os.path.basename(_split(name)[0])  # noqa: PTH119


def takes_columns(name: str) -> bool:
    """Whether `columns` applies to this file's format. The other formats name their fields, and ignore it."""
    return suffix_of(name) in _WITH_UNNAMED_COLUMNS


def up_of(name: str, otherwise: Up = "z") -> Up:
    """The up axis that the file's format prescribes, if it does."""
    return _UP_OF.get(suffix_of(name), otherwise)


def _split(name: str) -> tuple[str, str]:
    """The name before its format's suffix, and that suffix. A name may be nothing but a suffix."""
    is_gzipped = name[-len(_GZIP) :].lower() == _GZIP and name.lower().endswith(SUFFIXES)
    stem, dot, suffix = (name[: -len(_GZIP)] if is_gzipped else name).rpartition(".")
    return (stem, dot + suffix) if dot and "/" not in suffix and os.sep not in suffix else (name, "")


def content_of(data: bytes, name: str) -> bytes:
    """Return a file's bytes, unpacked if its name says that it is gzipped."""
    if not name.lower().endswith(_GZIP):
        return data
    if not (content := _load("gzipped:decompress")(data)):
        raise ShapeError("the file is empty")
    return content


def _reader_of(name: str, suffix: str) -> str:
    if suffix == ".npy" and _TABLE_ROW.search(name):
        return "npy:parse_table_row"
    if suffix == ".bin" and name.lower().endswith(_NUSCENES):
        return "kitti:parse_nuscenes"
    return _READER_OF[suffix]


@cache
def _load(function: str) -> Callable[..., Any]:
    module, name = function.split(":")
    return getattr(import_module(f"{__name__}.{module}"), name)


def _read_beside(file: str, name: str) -> bytes:
    """The bytes of a companion. Where `file` is a link, those of its target's folder count too."""
    folders = Path(file).parent.resolve(), Path(file).resolve().parent
    for folder in folders:
        if os.path.isfile(path := folder / name):  # noqa: PTH113 (pathlib raises at a name that is too long)
            if not any(path.resolve().is_relative_to(own) for own in folders):
                raise ShapeError(f"its buffer {name[:60]!r} is a link that leaves its folder")
            require_within_limit(path.stat().st_size)
            return path.read_bytes()
    raise FileNotFoundError(name)


def _require_readable(suffix: str, size: int) -> None:
    if suffix not in _READER_OF:
        raise ShapeError(f"the suffix {suffix!r} is not one that can be read: {', '.join(_READER_OF)}")
    if size == 0:
        raise ShapeError("the file is empty")
    require_within_limit(size)
