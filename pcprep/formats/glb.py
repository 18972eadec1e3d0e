"""Binary glTF: the parts of the default scene, each where its nodes put it, joined into one shape."""

import json
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from trimesh.exchange.gltf import load_glb

from pcprep.errors import ShapeError
from pcprep.formats.attributes import Wanted
from pcprep.formats.glb_pose import TYPE_OF, VALUES_OF, Poser, Table, mapped
from pcprep.formats.library import blaming_the_file
from pcprep.formats.limits import require_modest_count, require_modest_expansion, require_room
from pcprep.kernels.geometry import require_indices
from pcprep.shape import Shape

MAX_PARTS = 1_000_000
_START = struct.Struct("<4sIII4s")  # The magic word, the version, the length, and the first chunk's length and type.
_POINTS, _TRIANGLES, _FAN = 0, 4, 6
_IDENTITY = np.eye(4)
_LINES = (1, 2, 3)
# trimesh would give zeros for the first three, and one copy for the last.
_UNSUPPORTED = {
    "KHR_draco_mesh_compression",
    "EXT_meshopt_compression",
    "KHR_meshopt_compression",
    "EXT_mesh_gpu_instancing",
}


@dataclass
class _Spliced:
    """A file of two parts. trimesh slices what it reads, and slices of a view copy nothing."""

    head: bytes
    rest: memoryview
    position: int = 0

    def read(self, size: int) -> bytes | memoryview:
        start, self.position = self.position - len(self.head), self.position + size
        return self.head[start:][:size] if start < 0 else self.rest[start : start + size]

    def tell(self) -> int:
        return self.position


@dataclass
class _Part:
    """One use of a primitive: trimesh's arrays, the mesh and primitive they come from, a node, and its (4, 4) place."""

    arrays: Table
    source: tuple[Table, Table]
    node: Table
    place: np.ndarray


def parse(data: bytes, wanted: Wanted = None) -> Shape:
    """If any part has faces, the parts that are only points are passed over. Lines always are."""
    with blaming_the_file("GLB"):
        header, rest = _read_header(data)
        scene = load_glb(cast(Any, _geometry_only(header, rest)), skip_materials=True)
        place_of = {scene["base_frame"]: _IDENTITY}
        for edge in scene["graph"]:  # It lists a parent before its children.
            place_of[edge["frame_to"]] = place_of[edge["frame_from"]] @ edge["matrix"]
        parts = list(_placed_parts(header, scene, place_of))
        parts = [part for part in parts if "faces" in part.arrays] or parts
        if not parts:
            raise ShapeError("the file has no points")
        require_modest_count(sum(len(part.arrays["vertices"]) for part in parts), "points")
        require_modest_count(sum(len(part.arrays.get("faces", ())) for part in parts), "faces")
        poser = Poser(header, rest, place_of)
        return _join([_posed(part, poser) for part in parts])


def _read_header(data: bytes) -> tuple[Table, memoryview]:
    """The JSON chunk, with its counts checked and without lines, and the bytes after it."""
    magic, version, length, json_length, kind = _START.unpack_from(data)
    if (magic, version, kind) != (b"glTF", 2, b"JSON"):
        raise ShapeError("not a GLB file of glTF version 2")
    require_room(length, "bytes", 1, len(data))
    header = json.loads(data[_START.size : _START.size + json_length])
    _require_self_contained(header, len(data))
    _require_modest_tree(header)
    for mesh in header.get("meshes", []):
        parts = [part for part in mesh["primitives"] if "POSITION" in part["attributes"]]
        mesh["primitives"] = [part for part in parts if part.get("mode") not in _LINES]
    return header, memoryview(data)[_START.size + json_length :]


def _geometry_only(header: Table, rest: memoryview) -> _Spliced:
    """The file again, with all but positions, normals and indices taken out."""
    meshes = [{"primitives": [_bare(part, header) for part in mesh["primitives"]]} for mesh in header.get("meshes", [])]
    # trimesh would lose what hangs from a camera. It calls a node without a name by its index.
    nodes = [{key: node[key] for key in node.keys() - {"camera", "name"}} for node in header.get("nodes", [])]
    text = json.dumps(header | {"meshes": meshes, "nodes": nodes}).encode()
    return _Spliced(_START.pack(b"glTF", 2, _START.size + len(text) + len(rest), len(text), b"JSON") + text, rest)


def _require_self_contained(header: Table, size: int) -> None:
    if used := _UNSUPPORTED.intersection(header.get("extensionsUsed", []) + header.get("extensionsRequired", [])):
        raise ShapeError(f"the extension {min(used)} is not supported. Export the file without it")
    for buffer in header.get("buffers", []):
        if not buffer.get("uri", "data:").startswith("data:"):
            raise ShapeError(f"the data is in another file, {buffer['uri'][:60]!r}. Export one self-contained GLB")
    views = header.get("bufferViews", [])
    require_modest_expansion(sum(abs(view["byteLength"]) for view in views), size)
    expanded = 0
    for accessor in header.get("accessors", []):
        count, each = abs(accessor["count"]), VALUES_OF[accessor["type"]] * TYPE_OF[accessor["componentType"]].itemsize
        if "bufferView" in accessor:
            require_room(count, "values", each, min(views[accessor["bufferView"]]["byteLength"], size))
        expanded += count * each
    require_modest_expansion(expanded, size)


def _require_modest_tree(header: Table) -> None:
    nodes = header.get("nodes", [])
    children = [child for node in nodes for child in node.get("children", [])]
    roots = header["scenes"][header.get("scene", 0)].get("nodes", []) if "scenes" in header else []
    if len({*roots, *children}) < len(roots) + len(children):
        raise ShapeError("a node has two parents, so the scene is not a tree")
    parts = sum(len(header["meshes"][node["mesh"]]["primitives"]) for node in nodes if "mesh" in node)
    require_modest_count(parts, "parts", MAX_PARTS)


def _bare(part: Table, header: Table) -> Table:
    mode, attributes = part.get("mode", _TRIANGLES), part["attributes"]
    indices = {"indices": part["indices"]} if "indices" in part else {}
    for accessor in (header["accessors"][index] for index in (attributes["POSITION"], *indices.values())):
        if "sparse" in accessor or "bufferView" not in accessor or accessor.get("normalized") or mode == _FAN:
            raise ShapeError("sparse or normalized positions and triangle fans are not supported")
    kept = {"POSITION": attributes["POSITION"]}
    if "NORMAL" in attributes:  # Of bare points, trimesh hands on the colours and not the normals.
        kept["COLOR_0" if mode == _POINTS else "NORMAL"] = attributes["NORMAL"]
    return {"mode": mode, "attributes": kept, **indices}


def _placed_parts(header: Table, scene: Table, place_of: dict[str, np.ndarray]) -> Iterator[_Part]:
    """The parts of the default scene, or all of the file's if it has no scene."""
    primitives = [(mesh, primitive) for mesh in header.get("meshes", []) for primitive in mesh["primitives"]]
    source_of = dict(zip(scene["geometry"], primitives, strict=True))
    node_of = {str(index): node for index, node in enumerate(header.get("nodes", []))}
    if not scene["graph"]:
        yield from (_Part(arrays, source_of[name], {}, _IDENTITY) for name, arrays in scene["geometry"].items())
    for edge in scene["graph"]:
        if name := edge.get("geometry"):
            # Each primitive of a mesh that has several gets a frame of its own, below the node's.
            node = node_of.get(edge["frame_to"]) or node_of[edge["frame_from"]]
            yield _Part(scene["geometry"][name], source_of[name], node, place_of[edge["frame_to"]])


def _posed(part: _Part, poser: Poser) -> Shape:
    """A part in the world: morphed, and then moved by its skin's joints or else by its node."""
    points, faces = part.arrays["vertices"].astype(np.float64), part.arrays.get("faces")
    normals = part.arrays.get("vertex_normals", part.arrays.get("vertex_colors"))
    if points.shape[1:] != (3,) or (normals is not None and normals.shape != points.shape):
        raise ShapeError("a part does not have three numbers for each position and normal")
    mesh, primitive = part.source
    weights = part.node.get("weights") or mesh.get("weights") or []
    points = poser.morphed(points, "POSITION", primitive, weights)
    if normals is not None:
        normals = poser.morphed(normals, "NORMAL", primitive, weights)
    if "skin" in part.node and "JOINTS_0" in primitive["attributes"]:
        points, normals, mirrored = poser.skinned(points, normals, primitive, part.node["skin"])
    else:
        linear = part.place[:3, :3]
        if moves := not np.array_equal(part.place, _IDENTITY):
            points = mapped(points, linear) + part.place[:3, 3]
        normals = None if normals is None else mapped(normals, np.linalg.pinv(linear).T)
        mirrored = moves and np.linalg.det(linear) < 0
    if normals is not None:
        normals /= np.sqrt(np.einsum("ni,ni->n", normals, normals))[:, None]
    if faces is not None:
        require_indices(faces, len(points))
        faces = (faces[:, ::-1] if mirrored else faces).astype(np.int32, order="C")
    return Shape(points, faces, normals)


def _join(parts: list[Shape]) -> Shape:
    if len(parts) == 1:
        return parts[0]
    starts = np.cumsum([0] + [len(part.points) for part in parts[:-1]]).tolist()
    faces = [part.faces + start for part, start in zip(parts, starts, strict=True) if part.faces is not None]
    normals = [part.normals for part in parts if part.normals is not None]
    return Shape(
        np.concatenate([part.points for part in parts]),
        np.concatenate(faces) if faces else None,
        np.concatenate(normals) if len(normals) == len(parts) else None,
    )
