"""The pose of a glTF mesh before any animation: its default morph weights, and its skin. trimesh applies neither."""

import base64
from itertools import count
from typing import Any

import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats.columns import side_by_side
from pcprep.formats.limits import require_modest_count

VALUES_OF = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT2": 4, "MAT3": 9, "MAT4": 16}
TYPE_OF = {
    code: np.dtype(name)
    for code, name in {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}.items()
}
_CHUNK_HEADER_BYTES = 8

Table = dict[str, Any]


def mapped(vectors: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`vectors @ matrix.T` without BLAS, whose rounding depends on the CPU. `matrix` is (3, 3), or (3, 3, N)."""
    return side_by_side([vectors[:, 0] * x + vectors[:, 1] * y + vectors[:, 2] * z for x, y, z in matrix])


class Poser:
    """Poses the parts of one file. `rest` follows the JSON chunk, and `place_of` has each node's world matrix."""

    def __init__(self, header: Table, rest: memoryview, place_of: dict[str, np.ndarray]) -> None:
        self.header, self.rest, self.place_of = header, rest, place_of
        self.buffers: dict[int, bytes | memoryview] = {}
        self.skins: dict[int, np.ndarray] = {}
        self.rows_read = 0

    def morphed(self, vectors: np.ndarray, attribute: str, primitive: Table, weights: list[float]) -> np.ndarray:
        """(N, 3) `vectors` plus the weighted displacements that the morph targets hold for `attribute`."""
        for weight, target in zip(weights, primitive.get("targets", []), strict=False):
            if weight and attribute in target:
                vectors = vectors + weight * self._read(target[attribute]).reshape(vectors.shape)
        return vectors

    def skinned(
        self, points: np.ndarray, normals: np.ndarray | None, primitive: Table, skin: int
    ) -> tuple[np.ndarray, np.ndarray | None, bool]:
        """The points and normals under the weighted sum of their joints' matrices, and whether most are mirrored."""
        matrices, attributes = self._joint_matrices(skin), primitive["attributes"]
        blend, total = np.zeros((len(points), 3, 4)), np.zeros(len(points))
        for group in count():
            if f"JOINTS_{group}" not in attributes:
                break
            joints = self._read(attributes[f"JOINTS_{group}"]).reshape(len(points), 4).astype(np.intp)
            weights = self._read(attributes[f"WEIGHTS_{group}"]).reshape(len(points), 4)
            for joint, weight in zip(joints.T, weights.T, strict=True):
                blend += weight[:, None, None] * matrices[np.where(weight != 0, joint, 0)]
                total += weight
        if not (total > 0).all():
            raise ShapeError(f"vertex {(total > 0).argmin()} of a skinned mesh has no weight for any joint")
        blend /= total[:, None, None]  # Rounded weights do not quite sum to 1.
        linear = blend[:, :, :3]
        # The cofactors are the inverse transpose times the determinant, and exist for a singular matrix too.
        cofactors = np.cross(linear[:, [1, 2, 0]], linear[:, [2, 0, 1]])
        sign = np.where((cofactors[:, 0] * linear[:, 0]).sum(axis=1) < 0, -1.0, 1.0)
        if normals is not None:
            normals = mapped(normals, cofactors.transpose(1, 2, 0)) * sign[:, None]
        return mapped(points, linear.transpose(1, 2, 0)) + blend[:, :, 3], normals, bool(sign.sum() < 0)

    def _joint_matrices(self, index: int) -> np.ndarray:
        """(joints, 3, 4): each joint's place in the world times its inverse bind matrix."""
        if index not in self.skins:
            skin = self.header["skins"][index]
            if outside := [joint for joint in skin["joints"] if str(joint) not in self.place_of]:
                raise ShapeError(f"node {outside[0]} is a joint of a skin, but is not in the default scene")
            places = np.array([self.place_of[str(joint)][:3] for joint in skin["joints"]])
            if "inverseBindMatrices" in skin:
                by_column = self._read(skin["inverseBindMatrices"])[: len(places)].reshape(len(places), 4, 4)
                places = (places[:, :, None] * by_column[:, None]).sum(axis=3)
            self.skins[index] = places
        return self.skins[index]

    def _read(self, index: int) -> np.ndarray:
        """An accessor as (count, values) float64, with its sparse rows and its normalization applied."""
        accessor = self.header["accessors"][index]
        shape, kind = (accessor["count"], VALUES_OF[accessor["type"]]), TYPE_OF[accessor["componentType"]]
        self.rows_read += shape[0]
        require_modest_count(self.rows_read, "rows of skins and morph targets")
        values = self._view(accessor, shape, kind).astype(np.float64) if "bufferView" in accessor else np.zeros(shape)
        if sparse := accessor.get("sparse"):
            rows = self._view(sparse["indices"], (sparse["count"], 1), TYPE_OF[sparse["indices"]["componentType"]])
            values[rows[:, 0]] = self._view(sparse["values"], (sparse["count"], shape[1]), kind)
        return np.maximum(values / np.iinfo(kind).max, -1) if accessor.get("normalized") else values

    def _view(self, source: Table, shape: tuple[int, int], kind: np.dtype) -> np.ndarray:
        view = self.header["bufferViews"][source["bufferView"]]
        if (buffer := view["buffer"]) not in self.buffers:
            uri = self.header["buffers"][buffer].get("uri")
            self.buffers[buffer] = base64.b64decode(uri.partition(",")[2]) if uri else self.rest[_CHUNK_HEADER_BYTES:]
        start = view.get("byteOffset", 0) + source.get("byteOffset", 0)
        strides = view.get("byteStride", shape[1] * kind.itemsize), kind.itemsize
        return np.ndarray(shape, kind, self.buffers[buffer], start, strides)
