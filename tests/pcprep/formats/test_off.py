import numpy as np
import pytest

from pcprep.errors import ShapeError
from pcprep.formats import parse
from pcprep.formats.polygons import MAX_CONCAVE_CORNERS

VERTICES = "0 0 0\n1.5 0 0\n0 -2 6e11\n"
PLAIN = f"OFF\n3 1 0\n{VERTICES}3 0 1 2\n"


def off(text):
    return parse(text.encode(), "shape.off")


def polygon(corners):
    rows = "".join(f"{x} {y} 0\n" for x, y in corners)
    return f"OFF\n{len(corners)} 1 0\n{rows}{len(corners)} {' '.join(map(str, range(len(corners))))}\n"


def signed_areas(shape):
    a, b, c = shape.points[shape.faces.T]
    return np.cross(b - a, c - a)[:, 2] / 2


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(PLAIN, id="plain"),
        pytest.param(PLAIN.replace("OFF\n", "OFF"), id="glued counts"),
        pytest.param(PLAIN.replace("OFF\n", "  off "), id="counts beside a lower-case keyword"),
        pytest.param(PLAIN.replace("3 1 0", "3 1"), id="no edge count"),
        pytest.param(PLAIN.replace("\n", "\r\n"), id="CRLF"),
        pytest.param(PLAIN.replace("\n", "\r"), id="CR"),
        pytest.param(PLAIN.replace(" ", " \t").replace("\n", " \n\n\t"), id="blanks"),
        pytest.param("# größe\n" + PLAIN.replace("\n", "# 1 2\n#3\n"), id="comments"),
        pytest.param("\ufeff" + PLAIN, id="byte-order mark"),
        pytest.param(PLAIN.removeprefix("OFF\n"), id="no keyword"),
        pytest.param(PLAIN.replace("3 0 1 2", "3 0 # a\n1\n\n2"), id="a wrapped face"),
        pytest.param(PLAIN.replace("\n", " "), id="one line"),
        pytest.param(PLAIN.replace(" ", "\n"), id="a line for each number"),
        pytest.param(PLAIN.rstrip(), id="no last line end"),
        pytest.param(PLAIN.replace("0 1 2", "0 1 2 0.5 .5 1"), id="face colour"),
        pytest.param("COFF\n3 1 0\n" + VERTICES.replace("\n", " 255 0 0 255\n") + "3 0 1 2", id="COFF"),
        pytest.param(f"OFF\n3 3 0\n{VERTICES}1 0\n3 0 1 2\n2 0 1\n", id="a point and an edge as faces"),
    ],
)
def test_one_mesh_however_it_was_saved(text):
    shape = off(text)
    assert shape.points.tolist() == [[0, 0, 0], [1.5, 0, 0], [0, -2, 6e11]]
    assert shape.faces.tolist() == [[0, 1, 2]]
    assert (shape.points.dtype, shape.faces.dtype, shape.normals) == (np.float64, np.int32, None)


@pytest.mark.parametrize(("keyword", "extra"), [("NOFF", " 0 0 -1"), ("CNOFF", " 0 0 -1 1 0 0 1")])
def test_vertices_with_normals_and_no_faces_are_a_cloud(keyword, extra):
    shape = off(f"{keyword}\n3 0 0\n" + VERTICES.replace("\n", extra + "\n"))
    assert shape.faces is None
    assert shape.points.tolist() == off(PLAIN).points.tolist()
    assert shape.normals.tolist() == [[0, 0, -1]] * 3


@pytest.mark.parametrize("last", ["3 0 1 2", "3 0 1 2 ", "3 0  1 2", "3 0 1 2 # end", "03 0 1 2", "4 0 1 2 2"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_last_face_that_is_written_otherwise_changes_none_before_it(last, line_end):
    faces = np.random.default_rng(0).integers(1200, size=(50, 3)).tolist()
    rows = ["OFF", "1200 51 0", *["0 0 0"] * 1200, *(f"3 {a} {b} {c}" for a, b, c in faces), last, ""]
    assert off(line_end.join(rows)).faces.tolist()[:51] == [*faces, [0, 1, 2]]


def test_quads_and_pentagons_are_triangulated():
    shape = off("OFF\n5 3 0\n0 0 0\n2 0 0\n2 2 0\n1 3 0\n0 2 0\n4 0 1 2 4\n3 4 2 3\n5 0 1 2 3 4 9 9 9\n")
    assert shape.faces.tolist() == [[0, 1, 2], [0, 2, 4], [4, 2, 3], [0, 1, 2], [0, 2, 3], [0, 3, 4]]


@pytest.mark.parametrize(
    ("corners", "area"),
    [
        ([(0, 0), (2, 1), (4, 0), (2, 3)], 4),
        ([(0, 0), (1, 0), (3, 0), (3, 3), (2, 3), (2, 1), (1, 1), (1, 3), (0, 3)], 7),
        ([(0, 0), (3, 0), (3, 3), (0, 3), (0, 0), (1, 1), (1, 2), (2, 2), (2, 1), (1, 1)], 8),
    ],
    ids=["dart", "U", "keyhole"],
)
def test_a_concave_face_keeps_its_area_from_any_corner_and_in_either_direction(corners, area):
    for first in range(len(corners)):
        for direction in (1, -1):
            areas = direction * signed_areas(off(polygon((corners[first:] + corners[:first])[::direction])))
            assert areas.min() >= 0
            assert areas.sum() == area


def star(corners, seed):
    turns = np.exp(2j * np.pi * np.arange(corners) / corners) * np.random.default_rng(seed).uniform(1, 9, corners)
    return np.stack([turns.real, turns.imag], axis=1)


@pytest.mark.parametrize("corners", [5, 8, 30, 200])
def test_random_stars_keep_their_area(corners):
    outline = star(corners, seed=corners)
    x, y = outline.T
    shoelace = (x * np.roll(y, -1) - y * np.roll(x, -1)).sum() / 2
    assert np.abs(signed_areas(off(polygon(outline)))).sum() == pytest.approx(shoelace)


def test_a_face_that_crosses_itself_still_gives_its_triangles():
    assert off(polygon(np.random.default_rng(0).random((40, 2)))).faces.shape == (38, 3)


def test_a_concave_face_past_the_limit_is_refused():
    with pytest.raises(ShapeError, match="a concave face has 4,097 corners"):
        off(polygon(star(MAX_CONCAVE_CORNERS + 1, seed=0)))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ply\nformat ascii 1.0\n", "line 1: expected the keyword OFF, found 'ply'"),
        ("4" + PLAIN, "4OFF is not supported"),
        ("nOFF\n5\n", "nOFF is not supported"),
        ("OFF BINARY\n", "OFF BINARY is not supported"),
        ("OFF\n-3 1 0\n", "line 2: expected the counts"),
        ("OFF\n0 0 0\n", "no points"),
        (PLAIN.replace("3 1 0", "999999999999 1 0"), "cannot hold 999,999,999,999 vertices"),
        (PLAIN.replace("3 1 0", "3 999999999999 0"), "cannot hold 3 vertices and 999,999,999,999 faces"),
        ("OFF\n3 0 0\n0.000 0.000 0.000\n1.000 1.000 1.000\n", "cut off after 2 of its 3 vertices"),
        (PLAIN.replace("3 1 0", "3 2 0"), "cut off after 1 of its 2 faces"),
        (PLAIN[:-3], "line 6: expected a face"),
        (PLAIN.replace("0 1 2", "0 1 3"), "line 6: .* indices from 0 to 2, found '3 0 1 3'"),
        (PLAIN.replace("0 1 2", "0 1 -1"), "line 6: expected a face"),
        (PLAIN.replace("0 1 2", "0 1 2.5"), "line 6: expected a face"),
        (PLAIN.replace("0 1 2", f"0 1 {2**64 + 2}"), "line 6: expected a face"),
        (PLAIN.replace("1.5", "1,5").replace("\n", "\r\n"), "line 4: .* decimal point .* '1,5 0 0'"),
        (PLAIN.replace("1.5", "nan"), "every face uses a vertex that is NaN"),
        (PLAIN.replace("1.5 0 0", "1.5 0"), "line 4: expected 3 numbers"),
        (PLAIN.replace("0 1 2", "0\n1 2 0"), "line 6: expected a face"),
        (PLAIN.replace("0 1 2", "0\n1 3"), "line 6: expected a face"),
        (PLAIN + "3 2 1 0\n", "line 7: expected the end after 3 vertices and 1 faces"),
    ],
)
def test_a_bad_file_names_its_cause(text, cause):
    with pytest.raises(ShapeError, match=cause):
        off(text)
