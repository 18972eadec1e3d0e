import base64
import gzip
import json

import DracoPy
import numpy as np
import pytest
import trimesh

from pcprep import formats
from pcprep.errors import ShapeError
from pcprep.formats import parse
from tests.pcprep.formats.files import NORMALS, POINTS, TRIANGLES, glb
from tests.pcprep.formats.hostile import CAPPABLE, causes_under_a_cap, damaged

BODY = glb()[-156:]
HEADER = json.loads(glb()[20:-164]) | {"asset": {"version": "2.0"}}
BYTES = (np.arange(20).reshape(5, 4) * 13).astype("u1")


def gltf(uri, **changes):
    return json.dumps(HEADER | {"buffers": [{"uri": uri, "byteLength": len(BODY)}]} | changes).encode()


def with_attribute(name, values, component, parts=1, **more):
    """The usual mesh, whose first part has one more attribute, or another in place of one."""
    kind = "SCALAR" if values.ndim == 1 else f"VEC{values.shape[1]}"
    accessor = {"bufferView": 0, "byteOffset": 156, "componentType": component, "count": len(values), "type": kind}
    [usual] = HEADER["meshes"][0]["primitives"]
    meshes = [{"primitives": [usual | {"attributes": usual["attributes"] | {name: 3}}, *[usual] * (parts - 1)]}]
    return glb(more=values.tobytes(), meshes=meshes, accessors=[*HEADER["accessors"], accessor | more])


def compressed(stream, ids, mode=4, **changes):
    vectors = {"componentType": 5126, "count": 5, "type": "VEC3"}
    extensions = {"KHR_draco_mesh_compression": {"bufferView": 0, "attributes": ids}}
    part = {"attributes": {name: int(name == "COLOR_0") for name in ids}, "mode": mode, "extensions": extensions}
    return glb(
        more=stream,
        meshes=[{"primitives": [part]}],
        accessors=[vectors, vectors | {"componentType": 5121, "normalized": True}],
        bufferViews=[{"buffer": 0, "byteOffset": 156, "byteLength": len(stream)}],
        extensionsRequired=list(extensions),
        **changes,
    )


def encoded(faces=TRIANGLES, **options):
    """A Draco stream, and the ids of its arrays."""
    faces = None if faces is None else np.array(faces)
    stream = DracoPy.encode(POINTS, faces, quantization_bits=16, normals=NORMALS, colors=BYTES[:, :3].copy(), **options)
    names = ["POSITION", "NORMAL", "COLOR_0"]
    return stream, {names[one["attribute_type"]]: one["unique_id"] for one in DracoPy.decode(stream).attributes}


def test_a_gltf_may_hold_its_buffer_inline():
    data = b"\xef\xbb\xbf" + gltf("data:application/octet-stream;base64," + base64.b64encode(BODY).decode())
    shape = parse(data, "a.gltf")
    assert (shape.points.tolist(), shape.faces.tolist()) == (POINTS.tolist(), TRIANGLES)
    assert (formats.companions(data, "a.gltf"), formats.up_of("a.GLTF.gz")) == ([], "y")


@pytest.mark.parametrize(
    ("uri", "name"),
    [("a.bin", "a.bin"), ("./my%20parts/ä..bin", "my parts/ä..bin"), ("parts\\a.bin", "parts/a.bin")],
)
def test_a_gltf_finds_its_buffer_in_its_folder(tmp_path, uri, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(BODY)
    (tmp_path / "a.gltf.gz").write_bytes(data := gzip.compress(gltf(uri)))
    assert formats.companions(data, "a.gltf.gz") == [name]
    for shape in (formats.read(tmp_path / "a.gltf.gz"), parse(gltf(uri), "a.gltf", beside={name: BODY}.__getitem__)):
        assert shape.points.tolist() == POINTS.tolist()


@pytest.mark.parametrize(
    "uri",
    ["../a.bin", "b/../../a.bin", "%2e%2e%2fa.bin", "..\\a.bin", "/a.bin", "C:\\a.bin", "file:a.bin", "//b/a.bin"],
)
def test_a_buffer_outside_the_folder_is_never_asked_for(uri):
    asked = []
    with pytest.raises(ShapeError, match="is outside its folder"):
        parse(gltf(uri), "a.gltf", beside=asked.append)
    assert asked == formats.companions(gltf(uri), "a.gltf") == []


def test_a_buffer_that_cannot_be_read_is_not_called_a_damaged_file():
    def denied(name):
        raise PermissionError(name)

    with pytest.raises(PermissionError):
        parse(gltf("a.bin"), "a.gltf", beside=denied)


def test_a_link_may_lead_to_the_whole_model_but_not_out_of_its_folder(tmp_path):
    for folder in ("model", "linked", "leaky"):
        (tmp_path / folder).mkdir()
    (tmp_path / "model/a.bin").write_bytes(BODY)
    for folder in ("model", "leaky"):
        (tmp_path / folder / "a.gltf").write_bytes(gltf("a.bin"))
    with pytest.raises(ShapeError, match=r"its buffer 'a\.bin' is missing"):
        formats.read(tmp_path / "leaky/a.gltf")
    for link in ("linked/a.gltf", "linked/a.bin", "leaky/a.bin"):
        (tmp_path / link).symlink_to(tmp_path / "model" / link.partition("/")[2])
    assert len(formats.read(tmp_path / "linked/a.gltf").points) == 5
    with pytest.raises(ShapeError, match="a link that leaves its folder"):
        formats.read(tmp_path / "leaky/a.gltf")


@pytest.mark.parametrize("options", [{"compression_level": 0}, {"compression_level": 10, "create_metadata": True}])
@pytest.mark.parametrize("faces", [TRIANGLES, None])
def test_a_draco_part_keeps_each_points_normal_and_color(faces, options):
    data = compressed(*encoded(faces, **options), 4 if faces else 0, nodes=[{"mesh": 0, "translation": [0, 0, 1]}])
    shape = parse(data, "a.glb")
    distances = abs(shape.points[:, None] - [0, 0, 1] - POINTS).max(axis=2)
    source = distances.argmin(axis=1)
    assert (sorted(source), distances.min(axis=1).max() < 1e-4) == ([0, 1, 2, 3, 4], True)
    np.testing.assert_allclose(shape.attributes["colors"], BYTES[source, :3] / 255, atol=1e-6)
    assert (shape.faces is None) == (faces is None)
    if faces:  # The encoder keeps no normals of a cloud.
        np.testing.assert_allclose(shape.normals, NORMALS[source], atol=1e-6)
        assert sorted(map(sorted, source[shape.faces].tolist())) == sorted(map(sorted, faces))


@pytest.mark.parametrize(("normalized", "unit"), [(True, 32767), (False, 1)])
def test_quantized_positions_are_scaled(normalized, unit):
    steps = (POINTS * [-9, 8, 10]).astype("<i2")
    shape = parse(with_attribute("POSITION", steps, 5122, normalized=normalized), "a.glb")
    assert shape.points.tolist() == (steps / unit).tolist()


@pytest.mark.parametrize(
    ("values", "component"), [(BYTES, 5121), (BYTES.astype("<u2") * 257, 5123), (BYTES[:, :3] / np.float32(255), 5126)]
)
def test_vertex_colors_of_any_depth_are_from_0_to_1(values, component):
    data = with_attribute("COLOR_0", values, component, normalized=component != 5126)
    np.testing.assert_allclose(parse(data, "a.glb").attributes["colors"], BYTES[:, :3] / 255, atol=1e-7)
    assert list(parse(data, "a.glb", attributes=[]).attributes) == ["normals"]
    assert list(parse(with_attribute("COLOR_0", values, component, parts=2), "a.glb").attributes) == ["normals"]


def test_a_files_own_attributes_go_by_their_names():
    shape = parse(with_attribute("_CLASSIFICATION", BYTES[:, 0], 5121), "a.glb", attributes=["segment"])
    assert shape.attributes["segment"].tolist() == BYTES[:, 0].tolist()


@pytest.mark.parametrize(("roots", "lift"), [([1], 1), ([0, 1], 9), ([1, 1], 1), (None, 9)])
def test_a_parent_counts_only_if_it_is_in_the_scene(roots, lift):
    nodes = [{"children": [1], "translation": [0, 0, 8]}, {"mesh": 0, "translation": [0, 0, 1]}]
    shape = parse(glb(nodes=nodes, scenes=[{"nodes": roots}] if roots else []), "a.glb")
    assert shape.points.tolist() == (POINTS + np.array([0, 0, lift])).tolist()


@pytest.mark.parametrize(
    ("mode", "faces"), [(5, [[0, 1, 2], [3, 2, 1], [2, 3, 4]]), (6, [[0, 1, 2], [0, 2, 3], [0, 3, 4]])]
)
def test_strips_and_fans_become_triangles(mode, faces):
    meshes = [{"primitives": [{"attributes": {"POSITION": 0}, "mode": mode}]}]
    assert parse(glb(meshes=meshes), "a.glb").faces.tolist() == faces


def test_a_random_tree_of_nodes_puts_its_parts_where_trimesh_does():
    random, scene = np.random.default_rng(0), trimesh.Scene()
    for node in range(12):
        matrix = np.vstack([random.normal(size=(3, 4)), [0, 0, 0, 1]])
        parent = str(random.integers(node)) if node else None
        scene.add_geometry(trimesh.Trimesh(POINTS, TRIANGLES, process=False), str(node), None, parent, matrix)
    files = scene.export(file_type="gltf")
    shape = parse(files["model.gltf"], "a.gltf", beside=files.__getitem__)
    theirs = np.vstack([trimesh.transform_points(POINTS, scene.graph[str(node)][0]) for node in range(12)])
    np.testing.assert_allclose(np.sort(shape.points, axis=0), np.sort(theirs, axis=0), atol=1e-9)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"<html>", "not a valid glTF file"),
        (gltf("a.bin", asset={"version": "1.0"}), "version 2"),
        (gltf("b.bin"), "'b.bin' is missing"),
        (gltf("short.bin"), "cut off"),
        (gltf("a.bin", nodes=[{"children": [1, 1]}, {"mesh": 0}]), "node 1 has two parents"),
        (gltf("a.bin", nodes=[{"mesh": -1}]), "number -1 of its 1 meshes"),
        (with_attribute("COLOR_0", BYTES[:4], 5121), "5 positions, and 4 rows of 'colors'"),
        (glb(accessors=[{"componentType": 5126, "count": 5, "type": "VEC3"}] * 3), "in no buffer"),
        (compressed(encoded()[0][:-9], encoded()[1]), "Draco-compressed part is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_gltf_names_its_cause(data, cause):
    with pytest.raises(ShapeError, match=cause):
        parse(data, "a.gltf", beside={"a.bin": BODY, "short.bin": BODY[:-1]}.__getitem__)
    assert formats.companions(data, "a.gltf") in ([], ["a.bin"], ["b.bin"], ["short.bin"])


@CAPPABLE
def test_overstated_and_damaged_files_are_refused_within_two_gigabytes(tmp_path):
    billions = b"\x80\x80\x80\x80\x07"
    starts = [b"\1\0\0\0" + billions, b"\1\1\0\0\0\5" + billions, b"\0\0\0\0\0\0\0\x70"]
    starts.append(b"\1\0\0\x80" + b"\0\1\1k\1v\0" + billions)  # After metadata.
    files = [compressed(b"DRACO\2\2" + start + bytes(99), {"POSITION": 0}) for start in starts]
    zeros = {"bufferView": 0, "componentType": 5126, "count": 90_000, "type": "VEC3"}
    instances = {"nodes": [{"mesh": 0}] * 3000, "scenes": []}
    files.append(glb(0, more=bytes(1_080_000), accessors=[zeros, zeros], **instances))
    for stream, ids in (encoded(compression_level=0), encoded(compression_level=10), encoded(None)):
        files += [compressed(copy, ids) for copy in damaged(stream, 200)]
    causes = causes_under_a_cap(tmp_path, [("glb", data) for data in files])
    assert ["would expand" in cause for cause in causes[:4]] == [True] * 4
    assert "the limit is 200,000,000" in causes[4]
    assert sum("Draco" in cause for cause in causes) > 100
