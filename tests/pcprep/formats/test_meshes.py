import numpy as np
import pytest

from pcprep.errors import ShapeError
from pcprep.formats import parse
from tests.pcprep.formats import files
from tests.pcprep.formats.files import NORMALS, PLY_ENCODINGS, POINTS, SURVEY, TRIANGLES, glb, ply, ply_of, rows

OBJ = files.obj()
VERTICES = rows(POINTS, "v ").encode()
BINARY_PLY = ply("binary_little_endian")


def short(value):
    return value if isinstance(value, str) else ""


@pytest.mark.parametrize(
    ("name", "data"),
    [
        *(("a.ply", ply(encoding)) for encoding in PLY_ENCODINGS),
        ("a.ply", ply("ascii").replace(b"\n", b"\r\n")),
        ("a.obj", OBJ),
        ("a.obj", b"mtllib absent.mtl\n" + OBJ.replace(b"\n", b" # f 9\r\nusemtl v\r\nvt 0 0\r\n")),
        ("a.obj", VERTICES + b"f 1/1 2// 3/1/2 \\\n 4//1\nl 1 2\nf -2 -3 -1"),
        ("a.obj", rows(POINTS[:4], "v\t").encode() + b"f -4 -3 -2 -1\no next\nv 1 3 .5 1 0 0\nf 4 3 -1"),
        ("a.obj", b"# C:\\v2\\\n" + VERTICES + b"f 1 2\\\n3\\ \r\n 4\nf 4 3 5"),
        ("a.obj", OBJ.replace(b".", b",")),
        ("a.obj", OBJ.replace(b".0", b"").replace(b".", b",")),
        ("a.stl", files.text_stl()),
        ("a.stl", files.text_stl().upper()),
        ("a.stl", files.binary_stl()),
        ("a.glb", glb()),
        ("a.npz", files.npz(vertices=POINTS, faces=TRIANGLES)),
    ],
    ids=short,
)
def test_one_mesh_in_every_format(name, data):
    shape = parse(data, name)
    np.testing.assert_array_equal(shape.points[shape.faces], POINTS[TRIANGLES], strict=True)
    assert shape.faces.dtype == np.int32


@pytest.mark.parametrize("encoding", PLY_ENCODINGS)
def test_a_ply_without_faces_is_a_cloud_with_its_precision_and_named_normals(encoding):
    shape = parse(ply(encoding, np.hstack([NORMALS, POINTS, SURVEY]), "nx ny nz red green blue x y z", []), "a.ply")
    assert (shape.points.tolist(), shape.normals.tolist(), shape.faces) == (SURVEY.tolist(), NORMALS.tolist(), None)


def test_an_obj_keeps_normals_that_belong_to_its_vertices():
    data = (rows(SURVEY, "v ") + rows(NORMALS, "vn ")).encode()
    shape = parse(data, "a.obj")
    assert (shape.points.tolist(), shape.normals.tolist(), shape.faces) == (SURVEY.tolist(), NORMALS.tolist(), None)
    assert parse(data + b"f 1//1 2//2 3//3", "a.obj").normals.tolist() == NORMALS.tolist()
    assert parse(data + b"f 1//2 2//2 3//2", "a.obj").normals is None


def test_a_concave_face_is_not_cut_as_a_fan():
    shape = parse(b"v 0 0 0\nv 2 1 0\nv 4 0 0\nv 2 3 0\nf 1 2 3 4", "a.obj")
    assert all({1, 3} < set(face) for face in shape.faces.tolist())


def test_a_hole_that_no_face_uses_is_left_out():
    shape = parse(b"v nan nan nan\n" + VERTICES + b"f 2 3 4", "a.obj")
    assert (shape.points.tolist(), shape.faces.tolist(), shape.dropped) == (POINTS.tolist(), [[0, 1, 2]], 1)


@pytest.mark.parametrize("word", ["-nan(ind)", "nan(snan)", "-1.#IND00", "1.#QNAN", "1.#INF", "-inf", "Infinity"])
def test_any_spelling_of_a_failed_number_is_a_hole_or_a_placeholder(word):
    shape = parse(f"v 1 2 {word}\nv 1 2 3\nvn 0 0 1\nvn {word} {word} {word}\n".encode(), "a.obj")
    assert (shape.points.tolist(), np.isnan(shape.normals).tolist()) == ([[1, 2, 3]], [[True] * 3])


@pytest.mark.parametrize("encoding", PLY_ENCODINGS)
@pytest.mark.parametrize("hole", [np.nan, np.inf])
def test_a_face_that_uses_a_hole_goes_with_it(encoding, hole):
    shape = parse(ply(encoding, np.insert(POINTS, 5, hole, axis=0), polygons=[[0, 1, 5], *files.POLYGONS]), "a.ply")
    assert (shape.points.tolist(), shape.faces.tolist(), shape.dropped) == (POINTS.tolist(), TRIANGLES, 1)
    assert shape.face_attributes["flags"].tolist() == [-7] * 3


@pytest.mark.parametrize("encoding", PLY_ENCODINGS)
def test_strips_become_triangles_that_face_one_way(encoding):
    strips = {"vertex_indices": [[0, 1, 3, 2, 4, -1, 0, 1, 2, -1], [4, 4, 3, 2]], "label": np.uint8([7, 8])}
    shape = parse(ply_of(encoding, vertex=dict(zip("xyz", POINTS.T, strict=True)), tristrips=strips), "a.ply")
    assert shape.faces.tolist() == [[0, 1, 3], [3, 1, 2], [3, 2, 4], [0, 1, 2], [3, 4, 2]]
    assert shape.face_attributes["segment"].tolist() == [7, 7, 7, 7, 8]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    ("name", "data"),
    [("a.obj", OBJ), ("a.ply", ply("ascii")), ("a.pcd", files.pcd("ascii")), ("a.off", b"OFF\n1 0 0\n1 2 3\n")],
    ids=short,
)
def test_utf16_is_refused_by_name(name, data, encoding):
    with pytest.raises(ShapeError, match=r"UTF-16 text. Save it as UTF-8"):
        parse(data.decode().encode(encoding), name)


def test_a_scene_is_joined_with_its_nodes_applied_in_float64():
    quarter_turn = [0, 0, 0.5**0.5, 0.5**0.5]
    nodes = [
        {"translation": SURVEY[0].tolist(), "children": [1, 2], "camera": 0},
        {"mesh": 0, "rotation": quarter_turn},
        {"mesh": 0, "scale": [-2, 1, 1]},
    ]
    shape = parse(glb(nodes=nodes, cameras=[{"perspective": {"yfov": 1, "aspectRatio": 1, "znear": 1}}]), "a.glb")
    turn = np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1]])
    np.testing.assert_allclose(shape.points - SURVEY[0], np.vstack([POINTS * [-2, 1, 1], POINTS @ turn]), atol=1e-8)
    np.testing.assert_allclose(shape.normals, np.vstack([NORMALS * [-1, 1, 1], NORMALS @ turn]), atol=1e-12)
    a, b, c = shape.points[shape.faces.T]
    assert (np.cross(b - a, c - a)[:, 2] > 0).tolist() == [True] * 6, "a mirrored part must still face outwards"


def test_a_glb_of_points_is_a_cloud():
    shape = parse(glb(mode=0), "a.glb")
    assert (shape.points.tolist(), shape.normals.tolist(), shape.faces) == (POINTS.tolist(), NORMALS.tolist(), None)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.ply", b"<html>", "not a PLY file"),
        ("a.ply", BINARY_PLY[:-10], "cut off after 1 of its 2 faces"),
        ("a.ply", BINARY_PLY + b"more", "4 bytes follow"),
        ("a.ply", BINARY_PLY.replace(b"double z", b"quad z"), "'property quad z' is not understood"),
        ("a.ply", BINARY_PLY.replace(b"double z", b"double w"), "one column each for x, y and z"),
        ("a.ply", BINARY_PLY.replace(b"element edge", b"element face"), "two elements named face"),
        *(("a.ply", ply(encoding, polygons=[[0, 1, 5]]), "0 to 4") for encoding in PLY_ENCODINGS),
        *(("a.ply", ply(encoding, polygons=[[0, 1, -1]]), "0 to 4") for encoding in PLY_ENCODINGS),
        ("a.ply", ply("ascii") + b"3\n", "line 23: expected the end"),
        ("a.obj", OBJ + b"f 1 2 6", "line 8: expected a face with indices from 1 to 5"),
        ("a.obj", OBJ + b"f 0 1 2", "line 8: expected a face"),
        ("a.obj", OBJ + b"f 1 2 -6", "line 8: expected a face"),
        ("a.obj", OBJ + b"v 1,5 2 3", "line 8: expected a number with a decimal point in column 1"),
        ("a.obj", VERTICES + b"v nan 2 3\nf 1 2 6", "every face uses a vertex that is NaN"),
        ("a.obj", VERTICES + b"surf 0 1 0 1 1 2 3 4", "free-form"),
        ("a.stl", files.text_stl()[:-30], "cut off"),
        ("a.stl", files.text_stl().replace(b"endloop", b"vertex 1 1 1"), "12 vertices for 3 facets"),
        ("a.stl", files.binary_stl()[:-1], "cannot hold 3 triangles"),
        ("a.stl", files.patched(files.binary_stl(), 80, "<I", 1), "100 more bytes"),
        ("a.glb", glb()[:-1], "cut off"),
        ("a.glb", glb(count=4), "0 to 3"),
        ("a.glb", glb(buffers=[{"uri": "other.bin"}]), "in another file, 'other.bin'"),
        ("a.glb", glb(extensionsRequired=["EXT_meshopt_compression"]), "EXT_meshopt_compression is not"),
        ("a.glb", glb(nodes=[{"mesh": 0, "children": [0]}]), "not a tree"),
        ("a.glb", glb(nodes=[{"mesh": 7}]), "number 7 of its 1 meshes"),
        ("a.npz", files.npz(points=POINTS, faces=[[0, 1, 5]]), "0 to 4"),
    ],
    ids=short,
)
def test_a_bad_mesh_names_its_cause(name, data, cause):
    with pytest.raises(ShapeError, match=cause):
        parse(data, name)
