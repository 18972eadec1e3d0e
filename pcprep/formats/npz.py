"""An archive of NumPy arrays: the points, and perhaps triangles and attributes, each found by its name."""

import io
import math
import zipfile
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from isal import isal_zlib
from numpy.lib.recfunctions import structured_to_unstructured

from pcprep.errors import ShapeError
from pcprep.formats.attributes import Wanted, attributes_of, sources_of, with_faces
from pcprep.formats.columns import UNREAD, cloud_from_named
from pcprep.formats.library import blaming_the_file
from pcprep.formats.limits import require_modest_expansion
from pcprep.formats.npy import cloud_from_array, read_header, view_array
from pcprep.formats.zip_member import METHODS, read_member
from pcprep.kernels.geometry import require_indices
from pcprep.shape import Shape

_POINTS = ("points", "xyz", "vertices", "verts", "pos", "positions", "coords", "pointcloud", "point_cloud", "cloud")
_NORMALS = ("normals", "normal", "vertex_normals")
_FACES = ("faces", "triangles", "mesh")
_PLAIN_HEADER_BYTES = 512  # NumPy writes 128 for an array without fields.
_AXES = ("x", "y", "z")


def parse(data: bytes, wanted: Wanted = None, names: Sequence[str] = ()) -> Shape:
    """Any other array with a row for each point is an attribute, and so is `face_<name>` with a row for each face."""
    with blaming_the_file("NPZ"):
        archive = _Archive(data)
        cloud, grid = _read_cloud(archive, names, wanted)
        normals, faces = archive.find(_NORMALS), archive.find(_FACES)
        normals = None if normals is None else _checked_normals(normals, grid)
        faces = None if faces is None else _checked_faces(faces, len(cloud.points))
        face_columns = {} if faces is None else archive.read_columns((len(faces),), wanted, prefix="face_")
        attributes, blank = attributes_of(archive.read_columns(grid, wanted), wanted)
    cloud = Shape(cloud.points, None, normals, attributes=cloud.attributes | attributes, blank=cloud.blank + blank)
    return cloud if faces is None else with_faces(cloud, faces, face_columns, wanted)


class _Archive:
    """Expands only the arrays that are asked for, and only as far as their stated size."""

    def __init__(self, data: bytes) -> None:
        self.zip = zipfile.ZipFile(io.BytesIO(data))
        self.members = {member.filename.removesuffix(".npy").lower(): member for member in self.zip.infolist()}
        self.data, self.expanded = data, 0

    def find(self, names: Sequence[str]) -> np.ndarray | None:
        """The one array that has any of these names."""
        found = [name for name in names if name in self.members]
        if len(found) > 1:
            raise ShapeError(f"the arrays {' and '.join(found)} could each be the {names[0]}. Keep one of them")
        return self.read(found[0]) if found else None

    def read_columns(self, grid: tuple[int, ...], wanted: Wanted, prefix: str = "") -> dict[str, np.ndarray]:
        """The wanted arrays with a row for each cell of `grid`, as (N,) or (N, width), by name without `prefix`."""
        count = math.prod(grid)
        names = [name.removeprefix(prefix) for name in self.members if name.startswith(prefix)]
        if not sources_of(names, wanted):
            return {}
        names = [name for name in names if self._has_rows(prefix + name, grid)]
        columns: dict[str, np.ndarray] = dict.fromkeys(names, UNREAD)
        for name in (names[place] for places in sources_of(names, wanted).values() for place in places):
            array = self.read(prefix + name, kinds="fiub")
            columns[name] = array.reshape(count) if array.shape in (grid, (count,)) else array.reshape(count, -1)
        return columns

    def _has_rows(self, name: str, grid: tuple[int, ...]) -> bool:
        """Whether a member is an array of numbers with a row for each cell. Only its header is expanded."""
        if self.members[name].compress_type in METHODS:
            with suppress(ShapeError), blaming_the_file("NumPy array"), self.zip.open(self.members[name]) as stream:
                shape, _, dtype, _ = read_header(stream.read(_PLAIN_HEADER_BYTES))
                has_rows = shape[: len(grid)] == grid or shape[:1] == (math.prod(grid),)
                return has_rows and dtype.kind in "fiub" and 0 not in shape
        return False

    def read(self, name: str, kinds: str = "fiuV") -> np.ndarray:
        """Expand an array, and strike it from `members`."""
        member = self.members.pop(name)
        self.expanded += member.file_size
        require_modest_expansion(self.expanded, len(self.data))
        if member.compress_type not in METHODS:
            raise ShapeError(f"the array {name!r} is compressed in a way that NumPy does not write")
        place = member.header_offset, member.compress_size, member.compress_type, member.file_size
        body = read_member(io.BytesIO(self.data), *place)
        if isal_zlib.crc32(body) != member.CRC:
            raise ShapeError(f"the array {name!r} is damaged")
        return view_array(body, kinds)


def _read_cloud(archive: _Archive, given: Sequence[str], wanted: Wanted) -> tuple[Shape, tuple[int, ...]]:
    """Return the cloud, and the shape in which its points are stored: (N,), or (H, W) for an organized scan."""
    points = archive.find(list(archive.members) if len(archive.members) == 1 else _POINTS)
    if points is not None:
        return cloud_from_array(points, given, wanted), points.shape if points.dtype.names else points.shape[:-1]
    if not set(_AXES) <= set(archive.members):
        raise ShapeError(f"none of the arrays {list(archive.members)[:20]} is named points")
    cloud = cloud_from_named(_AXES, [archive.read(name) for name in _AXES])
    return cloud, (len(cloud.points),)


def _checked_normals(normals: np.ndarray, grid: tuple[int, ...]) -> np.ndarray:
    if normals.shape not in ((*grid, 3), (math.prod(grid), 3)):
        raise ShapeError(f"the normals have shape {normals.shape}, and the points {(*grid, 3)}")
    return np.array(normals, np.float64, order="C").reshape(-1, 3)


def _checked_faces(faces: np.ndarray, point_count: int) -> np.ndarray | None:
    if faces.size == 0:
        return None
    if faces.dtype.names:
        faces = structured_to_unstructured(faces)
    if faces.dtype.kind not in "iu" or faces.shape[1:] != (3,):
        raise ShapeError(f"the faces are a {faces.shape} array of {faces.dtype}, and must be (F, 3) whole numbers")
    require_indices(faces, point_count)
    return np.array(faces, np.int32, order="C")
