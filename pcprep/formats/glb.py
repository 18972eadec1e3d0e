"""Binary glTF: the parts of the default scene, each where its nodes put it, joined into one shape."""

import json
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from trimesh.exchange.gltf import load_glb

from pcprep.errors import ShapeError
from pcprep.formats.columns import side_by_side
from pcprep.formats.library import blaming_the_file
from pcprep.formats.limits import require_modest_count, require_modest_expansion, require_room
from pcprep.kernels.geometry import require_indices
from pcprep.shape import Shape

MAX_PARTS = 1_000_000
_START = struct.Struct("<4sIII4s")  # The magic word, the version, the length, and the first chunk's length and type.
_POINTS, _TRIANGLES, _FAN = 0, 4, 6
_VALUES_OF = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT2": 4, "MAT3": 9, "MAT4": 16}
_BYTES_OF = {5120: 1, 5121: 1, 5122: 2, 5123: 2, 5125: 4, 5126: 4}
# trimesh would give zeros for the first three, and one copy for the last.
_UNSUPPORTED = {
    "KHR_draco_mesh_compression",
    "EXT_meshopt_compression",
    "KHR_meshopt_compression",
    "EXT_mesh_gpu_instancing",
}

Table = dict[str, Any]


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


def parse(data: bytes) -> Shape:
    """If any part has faces, the parts that are only points are passed over. Lines always are."""
    with blaming_the_file("GLB"):
        scene = load_glb(cast(Any, _geometry_only(data)), skip_materials=True)
        parts = [(part, matrix) for part, matrix in _placed_parts(scene) if "entities" not in part]
        parts = [(part, matrix) for part, matrix in parts if "faces" in part] or parts
        if not parts:
            raise ShapeError("the file has no points")
        require_modest_count(sum(len(part["vertices"]) for part, _ in parts), "points")
        require_modest_count(sum(len(part.get("faces", ())) for part, _ in parts), "faces")
        return _join([_moved(part, matrix) for part, matrix in parts])


def _geometry_only(data: bytes) -> _Spliced:
    """The file again, once its counts are checked, with all but positions, normals and indices taken out."""
    magic, version, length, json_length, kind = _START.unpack_from(data)
    if (magic, version, kind) != (b"glTF", 2, b"JSON"):
        raise ShapeError("not a GLB file of glTF version 2")
    require_room(length, "bytes", 1, len(data))
    header = json.loads(data[_START.size : _START.size + json_length])
    _require_self_contained(header, len(data))
    _require_modest_tree(header)
    for mesh in header.get("meshes", []):
        mesh["primitives"] = [_bare(part, header) for part in mesh["primitives"] if "POSITION" in part["attributes"]]
    for node in header.get("nodes", []):
        node.pop("camera", None)  # trimesh would lose what hangs from a camera.
    text = json.dumps(header).encode()
    start = _START.pack(magic, version, length, len(text), kind)
    return _Spliced(start + text, memoryview(data)[_START.size + json_length :])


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
        count, each = abs(accessor["count"]), _VALUES_OF[accessor["type"]] * _BYTES_OF[accessor["componentType"]]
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


def _placed_parts(scene: Table) -> Iterator[tuple[Table, np.ndarray]]:
    """Each part with its (4, 4) float64 place in the world. The graph lists a parent before its children."""
    if not scene["graph"]:
        yield from ((part, np.eye(4)) for part in scene["geometry"].values())
    place_of = {scene["base_frame"]: np.eye(4)}
    for edge in scene["graph"]:
        place = place_of[edge["frame_to"]] = place_of[edge["frame_from"]] @ edge["matrix"]
        if "geometry" in edge:
            yield scene["geometry"][edge["geometry"]], place


def _moved(part: Table, place: np.ndarray) -> Shape:
    points, faces = part["vertices"].astype(np.float64), part.get("faces")
    normals = part.get("vertex_normals", part.get("vertex_colors"))
    if points.shape[1:] != (3,) or (normals is not None and normals.shape != points.shape):
        raise ShapeError("a part does not have three numbers for each position and normal")
    linear = place[:3, :3]
    if not np.array_equal(place, np.eye(4)):
        points = _mapped(points, linear) + place[:3, 3]
    if normals is not None:
        normals = _mapped(normals, np.linalg.pinv(linear).T)
        normals /= np.sqrt(np.einsum("ni,ni->n", normals, normals))[:, None]
    if faces is not None:
        require_indices(faces, len(points))
        mirrored = np.linalg.det(linear) < 0
        faces = (faces[:, ::-1] if mirrored else faces).astype(np.int32, order="C")
    return Shape(points, faces, normals)


def _mapped(vectors: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`vectors @ matrix.T` without BLAS, whose rounding depends on the CPU."""
    return side_by_side([vectors[:, 0] * x + vectors[:, 1] * y + vectors[:, 2] * z for x, y, z in matrix])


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
