"""Where a glTF mesh is before any animation: its default morph weights, its skin, and the nodes above it."""

import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats.gltf_file import GltfFile, Table
from pcprep.formats.limits import require_modest_count
from pcprep.formats.placing import mapped, rotation_of
from pcprep.shape import Shape

_IDENTITY = np.eye(4)
_SKIN = ("JOINTS_", "WEIGHTS_")


class Poser:
    """Poses the parts of one file. `place_of` has the (4, 4) world matrix of each node of the default scene."""

    def __init__(self, file: GltfFile) -> None:
        self.file, self.place_of = file, _places(file)
        self.skins: dict[int, np.ndarray] = {}
        self.rows_used = 0

    def posed(self, part: Shape, node_index: int | None, mesh: Table, primitive: Table) -> Shape:
        """Return a part in the world: morphed, and then moved by its skin's joints or else by its node."""
        node = {} if node_index is None else self.file.entry("nodes", node_index)
        place = _IDENTITY if node_index is None else self.place_of[node_index]
        weights = node.get("weights") or mesh.get("weights") or []
        points = self._morphed(part.points, "POSITION", primitive, weights)
        normals = None if part.normals is None else self._morphed(part.normals, "NORMAL", primitive, weights)
        mirrored = False
        if "skin" in node and "JOINTS_0" in part.attributes:
            points, normals, mirrored = self._skinned(points, normals, part.attributes, node["skin"])
        elif place is not _IDENTITY:
            linear = place[:3, :3]
            points = mapped(points, linear, place[:3, 3])
            normals = None if normals is None else mapped(normals, np.linalg.pinv(linear).T)
            mirrored = np.linalg.det(linear) < 0
        if normals is not None:
            normals /= np.sqrt(np.einsum("ni,ni->n", normals, normals))[:, None]
        faces = part.faces
        if faces is not None:
            faces = (faces[:, ::-1] if mirrored else faces).astype(np.int32, order="C")
        others = {name: array for name, array in part.attributes.items() if not name.startswith(_SKIN)}
        return Shape(points, faces, normals, attributes=others)

    def _morphed(self, vectors: np.ndarray, attribute: str, primitive: Table, weights: list[float]) -> np.ndarray:
        """A float64 copy of (N, 3) `vectors`, plus the weighted displacements that the morph targets hold for them."""
        vectors = vectors.astype(np.float64, order="C")
        for weight, target in zip(weights, primitive.get("targets", []), strict=False):
            if weight and attribute in target:
                self._count(len(vectors))
                vectors += np.float64(weight) * self.file.array(target[attribute]).reshape(vectors.shape)
        return vectors

    def _skinned(
        self, points: np.ndarray, normals: np.ndarray | None, arrays: dict[str, np.ndarray], skin: int
    ) -> tuple[np.ndarray, np.ndarray | None, bool]:
        """The points and normals under the weighted sum of their joints' matrices, and whether most are mirrored."""
        matrices = self._joint_matrices(skin)
        blend, total = np.zeros((len(points), 3, 4)), np.zeros(len(points))
        for group in range(sum(name.startswith("JOINTS_") for name in arrays)):
            self._count(len(points))
            for joint, weight in zip(arrays[f"JOINTS_{group}"].T, arrays[f"WEIGHTS_{group}"].T, strict=True):
                blend += weight[:, None, None] * matrices[np.where(weight != 0, joint, 0).astype(np.intp)]
                total += weight
        if not (total > 0).all():
            raise ShapeError(f"vertex {(total > 0).argmin()} of a skinned mesh has no weight for any joint")
        blend /= total[:, None, None]  # Rounded weights do not quite sum to 1.
        linear = blend[:, :, :3]
        # The cofactors are the inverse transpose times the determinant, and exist for a singular matrix too.
        cofactors = np.cross(linear[:, [1, 2, 0]], linear[:, [2, 0, 1]])
        sign = np.where((cofactors[:, 0] * linear[:, 0]).sum(axis=1) < 0, -1.0, 1.0)
        if normals is not None:
            normals = mapped(normals, cofactors) * sign[:, None]
        return mapped(points, linear) + blend[:, :, 3], normals, bool(sign.sum() < 0)

    def _joint_matrices(self, index: int) -> np.ndarray:
        """(joints, 3, 4): each joint's place in the world times its inverse bind matrix."""
        if index not in self.skins:
            skin = self.file.entry("skins", index)
            if outside := [joint for joint in skin["joints"] if joint not in self.place_of]:
                raise ShapeError(f"node {outside[0]} is a joint of a skin, but is not in the default scene")
            places = np.array([self.place_of[joint][:3] for joint in skin["joints"]])
            if "inverseBindMatrices" in skin:
                by_column = self.file.array(skin["inverseBindMatrices"])[: len(places)].reshape(len(places), 4, 4)
                places = (places[:, :, None] * by_column[:, None]).sum(axis=3)
            self.skins[index] = places
        return self.skins[index]

    def _count(self, rows: int) -> None:
        self.rows_used += rows
        require_modest_count(self.rows_used, "rows of skins and morph targets")


def _places(file: GltfFile) -> dict[int, np.ndarray]:
    """Each node's world matrix. A scene's node is a root even if it has a parent, unless that is in the scene too."""
    nodes = file.header.get("nodes", [])
    if file.header.get("scenes"):
        listed = file.entry("scenes", file.header.get("scene", 0)).get("nodes", [])
    else:
        listed = range(len(nodes))
    below = _descendants(file, listed)
    waiting = [(root, _IDENTITY) for root in dict.fromkeys(listed) if root not in below]
    places = {}
    while waiting:
        index, above = waiting.pop()
        places[index] = _place(nodes[index], above)
        waiting += [(child, places[index]) for child in nodes[index].get("children", [])]
    if not below <= places.keys():
        raise ShapeError("a node is its own ancestor, so the scene is not a tree")
    return places


def _descendants(file: GltfFile, roots: list[int]) -> set[int]:
    starts, below = set(roots), set()
    waiting = list(starts)
    while waiting:
        for child in file.entry("nodes", waiting.pop()).get("children", []):
            if child in below:
                raise ShapeError(f"node {child} has two parents, so the scene is not a tree")
            below.add(child)
            if child not in starts:
                waiting.append(child)
    return below


def _place(node: Table, above: np.ndarray) -> np.ndarray:
    """The node's own transform, and then its parent's."""
    own = np.array(node["matrix"], np.float64).reshape(4, 4).T if "matrix" in node else _IDENTITY
    if node.keys() & {"translation", "rotation", "scale"}:
        moved = np.eye(4)
        moved[:3, :3] = rotation_of(node.get("rotation", (0, 0, 0, 0))) * node.get("scale", 1)
        moved[:3, 3] = node.get("translation", 0)
        own = _product(own, moved)
    return above if own is _IDENTITY or (own == _IDENTITY).all() else _product(above, own)


def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ right` without BLAS, as in `mapped`."""
    return right if left is _IDENTITY else (left[:, :, None] * right).sum(axis=1)
