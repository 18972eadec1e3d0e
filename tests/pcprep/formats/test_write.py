import laspy
import numpy as np
import pytest
import trimesh

from pcprep import formats
from pcprep.errors import InputError, ShapeError
from pcprep.shape import Shape
from tests.pcprep.formats.files import NORMALS, POINTS, SURVEY, TRIANGLES

BYTES = np.array([[255, 0, 0], [0, 128, 0], [1, 2, 3], [9, 9, 9], [255, 255, 255]], np.uint8)
COLORS = BYTES / np.float32(255)
ATTRIBUTES = {
    "normals": NORMALS,
    "colors": COLORS,
    "intensity": np.array([0, 7, 300, 65535, 2], np.uint16),
    "segment": np.array([0, 2, 40, 255, 2]),
    "gps_time": 3e8 + np.arange(5) / 1e6,
    "return_number": np.array([1, 2, 15, 1, 1], np.uint8),
    "curvature": np.array([0.1, -2, np.nan, 4, 5], np.float32),
}
FACES = np.array(TRIANGLES, np.int32)
AWKWARD = ["a b", "a\nb", "a_b", "x", "pos_x", "red", "größe", "", "end_header", "z" * 300, "z" * 301, "bit_fields"]


def written(tmp_path, name, points=POINTS, faces=None, comments=(), **attributes):
    formats.write(tmp_path / name, Shape(points, faces, attributes=attributes), comments=comments)
    return tmp_path / name


@pytest.mark.parametrize("name", ["a.ply", "a.las", "a.LAZ"])
def test_a_survey_comes_back_with_its_attributes(tmp_path, name):
    shape = formats.read(written(tmp_path, name, SURVEY, **ATTRIBUTES))
    np.testing.assert_allclose(shape.points, SURVEY, rtol=0, atol=0 if name == "a.ply" else 2e-9)
    assert shape.attributes.keys() == ATTRIBUTES.keys()
    for key, array in ATTRIBUTES.items():
        np.testing.assert_array_equal(shape.attributes[key], array)


def test_a_mesh_comes_back_with_its_face_colors_and_trimesh_agrees(tmp_path):
    on_faces = {"colors": COLORS[:3], "segment": np.array([4, -1, 4])}
    formats.write(tmp_path / "a.ply", Shape(POINTS, FACES, face_attributes=on_faces), comments=["end_header\nä\0"])
    with (tmp_path / "a.ply").open("rb") as stream:
        shape, theirs = formats.read(tmp_path / "a.ply"), trimesh.exchange.ply.load_ply(stream)
    assert shape.faces.tolist() == theirs["faces"].tolist() == TRIANGLES
    assert shape.points.tolist() == theirs["vertices"].tolist() == POINTS.tolist()
    np.testing.assert_array_equal(theirs["face_colors"], BYTES[:3])
    np.testing.assert_array_equal(shape.face_attributes["colors"], COLORS[:3])
    assert b"\ncomment end-header\ncomment \\xe4\\x00\n" in (tmp_path / "a.ply").read_bytes()


@pytest.mark.parametrize(("last", "kind"), [(0.5, b"float"), (0.1, b"double")])
def test_points_take_float64_only_if_one_needs_it(tmp_path, last, kind):
    points = np.arange(60_000.0).reshape(-1, 3)
    points[-1, -1] = last
    path = written(tmp_path, "a.ply", points, colors=np.tile(COLORS, (4000, 1)))
    assert b"property %s z" % kind in path.read_bytes()[:200]
    theirs = trimesh.load(path)
    np.testing.assert_array_equal(theirs.vertices, points)
    np.testing.assert_array_equal(theirs.colors[:, :3], np.tile(BYTES, (4000, 1)))


@pytest.mark.parametrize("name", ["a.ply", "a.las"])
def test_values_of_any_type_are_written_exactly(tmp_path, name):
    arrays = {
        "flag": np.arange(5) > 2,
        "half": np.arange(5, dtype=np.float16) / 3,
        "swapped": np.arange(5, dtype=">i2") - 2,
        "large": np.arange(5) + 2**31,
        "larger": np.arange(5) - 2**53,
        "unsigned": np.arange(5, dtype=np.uint64) * np.uint64(2**61),
    }
    shape = formats.read(written(tmp_path, name, wide=POINTS[:, :2], **arrays))
    arrays |= {"wide_0": POINTS[:, 0], "wide_1": POINTS[:, 1]}
    assert {key: array.tolist() for key, array in shape.attributes.items()} == {
        key: array.tolist() for key, array in arrays.items()
    }


@pytest.mark.parametrize("name", ["a.ply", "a.las"])
def test_any_name_gets_a_column_of_its_own(tmp_path, name):
    arrays = {key: np.arange(5.0) + place for place, key in enumerate(AWKWARD)}
    shape = formats.read(written(tmp_path, name, colors=COLORS, **arrays))
    assert shape.points.tolist() == POINTS.tolist()
    np.testing.assert_array_equal(shape.attributes.pop("colors"), COLORS)
    assert [array[0] for array in shape.attributes.values()] == list(range(len(AWKWARD)))
    assert list(shape.attributes)[:4] == ["a_b", "a_b_2", "a_b_3", "x_2"]


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
def test_laspy_finds_the_standard_dimensions_and_the_comments(tmp_path, name):
    survey = laspy.read(written(tmp_path, name, SURVEY.round(2), comments=["one", "two"], **ATTRIBUTES))
    assert (survey.header.are_points_compressed, survey.point_format.id) == (name == "a.laz", 7)
    assert survey.header.scales.tolist() == [0.01] * 3
    np.testing.assert_allclose(survey.xyz, SURVEY.round(2), rtol=0, atol=2e-9)
    np.testing.assert_allclose([survey.header.mins, survey.header.maxs], [SURVEY.min(0), SURVEY.max(0)], 0, 0.01)
    assert list(survey.point_format.extra_dimension_names) == ["nx", "ny", "nz", "curvature"]
    assert survey.classification.tolist() == ATTRIBUTES["segment"].tolist()
    assert survey.green.tolist() == (BYTES[:, 1].astype(int) * 257).tolist()
    for key in ("intensity", "gps_time", "return_number", "curvature"):
        np.testing.assert_array_equal(survey[key], ATTRIBUTES[key])
    assert survey.vlrs.get_by_id("LASF_Spec", [3])[0].record_data == b"one\ntwo\0"


@pytest.mark.parametrize(("size", "error"), [(0, 1e-9), (1e-3, 1e-9), (1, 1e-8), (1e3, 1e-6), (4e6, 6e-4)])
def test_las_keeps_points_off_any_grid_as_finely_as_it_can(tmp_path, size, error):
    points = np.random.default_rng(0).uniform(0, size, (300, 3)) + np.array([-7e5, 6e6, 0.3])
    np.testing.assert_allclose(laspy.read(written(tmp_path, "a.las", points)).xyz, points, rtol=0, atol=error * 4)


def test_an_intensity_from_0_to_1_takes_the_range_of_las(tmp_path):
    survey = laspy.read(written(tmp_path, "a.las", intensity=np.array([0, 0.2, 0.4, 1, 1], np.float32)))
    assert survey.intensity.tolist() == [0, 13107, 26214, 65535, 65535]


@pytest.mark.parametrize(
    ("name", "arrays", "cause"),
    [
        ("a.las", {"segment": np.arange(5) + 252}, "segment as whole numbers from 0 to 255.* to 256"),
        ("a.las", {"segment": np.arange(5) - 1}, "from -1 to 3"),
        ("a.las", {"intensity": np.arange(5) + 0.5}, "fractions from 0.5"),
        ("a.laz", {"return_number": np.arange(5) + 12}, "return_number as whole numbers from 0 to 15"),
        ("a.las", {"faces": FACES}, "no faces"),
        ("a.las", {"points": SURVEY * [[1], [1], [1], [1], [9]]}, "x runs from"),
        ("a.las", {"wide": np.ones((5, 342))}, "342 extra dimensions"),
        ("a.las", {"comments": ["a" * 70_000]}, "70,000 characters"),
        ("a.ply", {"serial": np.arange(5) + 2**53}, "no type of PLY holds the int64 values of 'serial'"),
        ("a.ply", {"colors": BYTES}, "from 0 to 1"),
        ("a.ply", {"intensity": np.ones(4)}, r"'intensity' must be \(5,\) numbers"),
        ("a.ply", {"faces": FACES + 1}, "outside 0 to 4"),
        ("a.ply", {"points": np.full((5, 3), np.nan)}, "point 0 is not finite"),
    ],
)
def test_what_does_not_fit_is_refused_and_the_old_file_stays(tmp_path, name, arrays, cause):
    (tmp_path / name).write_text("old")
    with pytest.raises(ShapeError, match=f"{name}: .*{cause}"):
        written(tmp_path, name, **arrays)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("name", "cause"), [("a.ply.gz", "suffix '.gz'"), ("own.ply", "is a folder"), ("no/a.ply", "does not exist")]
)
def test_a_path_that_cannot_be_written_is_refused(tmp_path, name, cause):
    (tmp_path / "own.ply").mkdir()
    with pytest.raises(InputError, match=cause):
        written(tmp_path, name)
    assert [path.is_dir() for path in tmp_path.iterdir()] == [True]
