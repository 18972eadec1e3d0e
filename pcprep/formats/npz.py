"""An archive of NumPy arrays: the points, and perhaps normals and triangles, each found by its name."""

import io
import zipfile
from collections.abc import Sequence

import numpy as np
from isal import isal_zlib
from numpy.lib.recfunctions import structured_to_unstructured

from pcprep.errors import ShapeError
from pcprep.formats.attributes import Wanted
from pcprep.formats.columns import cloud_from_named
from pcprep.formats.library import blaming_the_file
from pcprep.formats.limits import require_modest_expansion
from pcprep.formats.npy import cloud_from_array, view_array
from pcprep.formats.zip_member import METHODS, read_member
from pcprep.kernels.geometry import require_indices
from pcprep.shape import Shape

_POINTS = ("points", "xyz", "vertices", "verts", "pos", "positions", "coords", "pointcloud", "point_cloud", "cloud")
_NORMALS = ("normals", "normal", "vertex_normals")
_FACES = ("faces", "triangles", "mesh")
_COLUMNS = ("x", "y", "z", "nx", "ny", "nz")


def parse(data: bytes, wanted: Wanted = None, names: Sequence[str] = ()) -> Shape:
    with blaming_the_file("NPZ"):
        archive = _Archive(data)
        cloud = _read_cloud(archive, names)
        normals, faces = archive.find(_NORMALS), archive.find(_FACES)
        return Shape(
            cloud.points,
            None if faces is None else _checked_faces(faces, len(cloud.points)),
            cloud.normals if normals is None else _checked_normals(normals, cloud.points),
        )


class _Archive:
    """Expands only the arrays that are asked for, and only as far as their stated size."""

    def __init__(self, data: bytes) -> None:
        members = zipfile.ZipFile(io.BytesIO(data)).infolist()
        self.members = {member.filename.removesuffix(".npy").lower(): member for member in members}
        self.data, self.expanded = data, 0

    def find(self, names: Sequence[str]) -> np.ndarray | None:
        """The one array that has any of these names."""
        found = [name for name in names if name in self.members]
        if len(found) > 1:
            raise ShapeError(f"the arrays {' and '.join(found)} could each be the {names[0]}. Keep one of them")
        return self.read(found[0]) if found else None

    def read(self, name: str) -> np.ndarray:
        member = self.members[name]
        self.expanded += member.file_size
        require_modest_expansion(self.expanded, len(self.data))
        if member.compress_type not in METHODS:
            raise ShapeError(f"the array {name!r} is compressed in a way that NumPy does not write")
        place = member.header_offset, member.compress_size, member.compress_type, member.file_size
        body = read_member(io.BytesIO(self.data), *place)
        if isal_zlib.crc32(body) != member.CRC:
            raise ShapeError(f"the array {name!r} is damaged")
        return view_array(body)


def _read_cloud(archive: _Archive, given: Sequence[str]) -> Shape:
    points = archive.find(list(archive.members) if len(archive.members) == 1 else _POINTS)
    if points is not None:
        return cloud_from_array(points, given)
    names = [name for name in _COLUMNS if name in archive.members]
    if len(names) < 3:
        raise ShapeError(f"none of the arrays {list(archive.members)[:20]} is named points")
    return cloud_from_named(names, [archive.read(name) for name in names])


def _checked_normals(normals: np.ndarray, points: np.ndarray) -> np.ndarray:
    if normals.shape != points.shape:
        raise ShapeError(f"the normals have shape {normals.shape}, and the points {points.shape}")
    return np.array(normals, np.float64, order="C")


def _checked_faces(faces: np.ndarray, point_count: int) -> np.ndarray | None:
    if faces.size == 0:
        return None
    if faces.dtype.names:
        faces = structured_to_unstructured(faces)
    if faces.dtype.kind not in "iu" or faces.shape[1:] != (3,):
        raise ShapeError(f"the faces are a {faces.shape} array of {faces.dtype}, and must be (F, 3) whole numbers")
    require_indices(faces, point_count)
    return np.array(faces, np.int32, order="C")
