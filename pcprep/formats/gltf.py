"""glTF, as `.glb` or `.gltf`: the parts of the default scene, each where its nodes put it, joined into one shape."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats import draco
from pcprep.formats.attributes import Wanted, attributes_of, sources_of
from pcprep.formats.gltf_file import GltfFile, Table, dequantized
from pcprep.formats.gltf_pose import Poser
from pcprep.formats.library import blaming_the_file
from pcprep.formats.limits import require_modest_count
from pcprep.formats.placing import join
from pcprep.kernels.geometry import require_indices
from pcprep.shape import Shape

MAX_PARTS = 1_000_000
_POINTS, _TRIANGLES, _STRIP, _FAN = 0, 4, 5, 6
_DRACO = "KHR_draco_mesh_compression"


def parse(data: bytes, wanted: Wanted = None, beside: Callable[[str], bytes] | None = None) -> Shape:
    """If any part has faces, the parts that are only points are passed over. Lines always are."""
    kind = "GLB" if data.startswith(b"glTF") else "glTF"
    with blaming_the_file(kind):
        file = GltfFile(data)
    if beside is not None:
        file.load_companions(beside)  # A disk that fails here is not the file's fault.
    with blaming_the_file(kind):
        poser = Poser(file)
        parts = _parts(file, list(poser.place_of))
        shapes = _read_all(file, [primitive for _, _, primitive in parts], wanted)
        joined = join([poser.posed(shape, *part) for shape, part in zip(shapes, parts, strict=True)])
        if not joined.attributes.keys() - {"normals"}:
            return joined
        attributes, blank = attributes_of(joined.attributes, wanted)
        return replace(joined, attributes=attributes, blank=blank)


def _parts(file: GltfFile, nodes: list[int]) -> list[tuple[int | None, Table, Table]]:
    """The node, mesh and primitive of each part. A file with no nodes gives all its meshes."""
    meshes: list[tuple[int | None, Table]] = [
        (index, file.entry("meshes", node["mesh"])) for index in nodes if "mesh" in (node := file.entry("nodes", index))
    ]
    if not nodes:
        meshes = [(None, mesh) for mesh in file.header.get("meshes", [])]
    require_modest_count(sum(len(mesh["primitives"]) for _, mesh in meshes), "parts", MAX_PARTS)
    for modes in ((_TRIANGLES, _STRIP, _FAN), (_POINTS,)):
        if parts := [
            (node, mesh, primitive)
            for node, mesh in meshes
            for primitive in mesh["primitives"]
            if "POSITION" in primitive["attributes"] and primitive.get("mode", _TRIANGLES) in modes
        ]:
            return parts
    raise ShapeError("the file has no points")


def _read_all(file: GltfFile, primitives: list[Table], wanted: Wanted) -> list[Shape]:
    """Each primitive is read once, however many nodes use it, and all uses are counted before any is posed."""
    read: dict[int, Shape] = {}
    points = faces = 0
    for primitive in primitives:
        if id(primitive) not in read:
            read[id(primitive)] = _read_primitive(file, primitive, wanted)
        shape = read[id(primitive)]
        require_modest_count(points := points + len(shape.points), "points or more")
        require_modest_count(faces := faces + (0 if shape.faces is None else len(shape.faces)), "faces or more")
    return [read[id(primitive)] for primitive in primitives]


def _read_primitive(file: GltfFile, primitive: Table, wanted: Wanted) -> Shape:
    """A part as the file stores it. Its attributes include the joints and weights of a skin."""
    accessors, mode = primitive["attributes"], primitive.get("mode", _TRIANGLES)
    decoded, faces = _decompress(file, primitive) if _DRACO in primitive.get("extensions", {}) else ({}, None)
    arrays = {
        name: decoded[key] if key in decoded else file.array(accessors[key])
        for key, name in _names_of(accessors, wanted).items()
    }
    points = arrays.pop("POSITION")
    if "POSITION" not in decoded and not file.entry("accessors", accessors["POSITION"]).keys() & {
        "bufferView",
        "sparse",
    }:
        raise ShapeError("a part's positions are in no buffer")
    if points.shape[1] != 3 or arrays.get("normals", points).shape[1] != 3:
        raise ShapeError("a part does not have three numbers for each position and normal")
    if uneven := [name for name, array in arrays.items() if len(array) != len(points)]:
        raise ShapeError(f"a part has {len(points):,} positions, and {len(arrays[uneven[0]]):,} rows of {uneven[0]!r}")
    if (colors := arrays.get("colors")) is not None:
        full = 1 if colors.dtype.kind == "f" else np.iinfo(colors.dtype).max  # Some exporters omit `normalized`.
        arrays["colors"] = (colors[:, :3].astype(np.float32) / np.float32(full)).clip(0, 1)
        file.expand(arrays["colors"].nbytes)
    attributes = {name: array[:, 0] if array.shape[1] == 1 else array for name, array in arrays.items()}
    if faces is None and mode != _POINTS:
        corners = file.array(primitive["indices"]).reshape(-1) if "indices" in primitive else np.arange(len(points))
        faces = _triangles(corners, mode)
        file.expand(faces.nbytes)
    if faces is not None:
        require_indices(faces, len(points))
    return Shape(points, None if mode == _POINTS else faces, attributes=attributes)


def _names_of(accessors: Table, wanted: Wanted) -> dict[str, str]:
    """Our name for each of a primitive's attributes that is needed. A file's own start with an underscore."""
    names = {key: key for key in accessors if key.startswith(("POSITION", "JOINTS_", "WEIGHTS_"))}
    others = {key: key[1:].lower() for key in accessors if key.startswith("_")}
    others |= {key: name for key, name in (("NORMAL", "normals"), ("COLOR_0", "colors")) if key in accessors}
    pairs = list(others.items())
    return names | dict(pairs[place] for places in sources_of([*others.values()], wanted).values() for place in places)


def _decompress(file: GltfFile, primitive: Table) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
    extension = primitive["extensions"][_DRACO]
    stream = bytes(file.view(extension["bufferView"]))
    file.expand(draco.decoded_size(stream))
    by_id, faces = draco.decode(stream)
    accessors = {key: file.entry("accessors", index) for key, index in primitive["attributes"].items()}
    ids = {key: number for key, number in extension["attributes"].items() if key in accessors}
    return {key: dequantized(by_id[number], accessors[key]) for key, number in ids.items()}, faces


def _triangles(corners: np.ndarray, mode: int) -> np.ndarray:
    if mode == _TRIANGLES:
        return corners.reshape(-1, 3)
    faces = np.stack([corners[:-2], corners[1:-1], corners[2:]], axis=1)
    if mode == _FAN:
        faces[:, 0] = corners[:1]
    else:
        faces[1::2] = faces[1::2, ::-1]  # Every other triangle of a strip is wound the other way.
    return faces
