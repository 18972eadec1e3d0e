import numpy as np
import pytest

from pcprep.errors import InputError, ShapeError
from pcprep.formats import check_columns, parse, takes_columns
from tests.pcprep.formats import files

RANDOM = np.random.default_rng(0)
COUNT = 300
POINTS = RANDOM.uniform(-1, 1, (COUNT, 3))
NORMALS = POINTS / np.linalg.norm(POINTS, axis=1, keepdims=True)
SURVEY = POINTS * 50 + [665187, 5648349, 241]
SORTED = POINTS[POINTS[:, 0].argsort()]
MILLIMETRES = (POINTS * 1000).round()
BYTES = RANDOM.integers(0, 256, (COUNT, 3))
LABELS = RANDOM.integers(0, 4, COUNT)
FRACTIONS = RANDOM.random((COUNT, 3))
STEPS = np.arange(COUNT)
WRITERS = {
    "a.npy": files.npy,
    "a.npz": lambda table: files.npz(points=table),
    "a.xyz": lambda table: files.rows(table).encode(),
    "a.csv": lambda table: files.rows(table).replace(" ", ",").encode(),
}


@pytest.mark.parametrize("columns", ["_,x,y,z,_,label", " _, X,Y ,Z,_,Label", ["_", "x", "y", "z", "_", "label"]])
def test_columns_have_one_spelling(columns):
    assert check_columns(columns) == "_,x,y,z,_,label"


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ("x,y", "x, y and z are required"),
        ("x y z", "commas between"),
        ("x,y,z,nx,ny", "go together"),
        ("x,y,z,X", "repeated"),
        ("x,y,z,nx,ny,nz,normal_x", "repeated"),
        ("x,y,z,,r", "needs a name"),
        (3, "must be names"),
    ],
)
def test_columns_that_cannot_describe_a_cloud_are_refused(columns, cause):
    with pytest.raises(InputError, match=cause):
        check_columns(columns)


def test_only_text_and_arrays_take_columns():
    assert [takes_columns(name) for name in ("a.CSV", "a.npz", "a.ply", "a.docx")] == [True, True, False, False]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    ("points", "rest", "has_normals"),
    [
        pytest.param(POINTS, [NORMALS, LABELS], True, id="normals and a label"),
        pytest.param(SORTED, [BYTES, NORMALS], True, id="colours and normals"),
        pytest.param(MILLIMETRES, [NORMALS], True, id="whole numbers and normals"),
        pytest.param(SURVEY, [BYTES], False, id="colours"),
        pytest.param(SURVEY, [FRACTIONS], False, id="colours from 0 to 1"),
        pytest.param(SURVEY, [FRACTIONS[:, 0]], False, id="an intensity"),
        pytest.param(POINTS, [FRACTIONS[:, 0] * 99], False, id="an intensity over 1"),
        pytest.param(SORTED, [LABELS, FRACTIONS[:, 0]], False, id="a label and a confidence"),
        pytest.param(POINTS, [0 * LABELS], False, id="one label"),
        pytest.param(MILLIMETRES + 1000, [BYTES], False, id="whole numbers and colours"),
    ],
)
def test_a_plain_table_needs_no_option(name, points, rest, has_normals):
    shape = parse(WRITERS[name](np.column_stack([points, *rest])), name)
    np.testing.assert_array_equal(shape.points, points)
    np.testing.assert_array_equal(shape.normals, NORMALS if has_normals else None)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("points", [POINTS, SURVEY, FRACTIONS, MILLIMETRES], ids=["centred", "survey", "cube", "mm"])
@pytest.mark.parametrize(
    "first",
    [STEPS / 1000, 1.7e9 + FRACTIONS[:, 0], 0 * STEPS, LABELS, LABELS - 1, STEPS, RANDOM.permutation(STEPS)],
    ids=["time", "shuffled time", "batch", "label", "label from -1", "index", "shuffled index"],
)
def test_a_leading_column_never_becomes_x(name, points, first):
    data = WRITERS[name](np.column_stack([first, points]))
    with pytest.raises(ShapeError, match="--columns _,x,y,z"):
        parse(data, name)
    np.testing.assert_array_equal(parse(data, name, "_,x,y,z").points, points)


@pytest.mark.parametrize("name", ["a.npy", "a.xyz"])
@pytest.mark.parametrize("points", [POINTS, SURVEY, FRACTIONS, MILLIMETRES], ids=["centred", "survey", "cube", "mm"])
@pytest.mark.parametrize(
    "intensity",
    [
        RANDOM.random(COUNT),
        RANDOM.uniform(0, 255, COUNT),
        RANDOM.uniform(-25, -1, COUNT),
        RANDOM.integers(-2048, 2048, COUNT),
    ],
    ids=["0 to 1", "0 to 255", "decibels", "Leica's"],
)
def test_a_leading_intensity_never_becomes_x(name, points, intensity):
    with pytest.raises(ShapeError, match=r"an intensity.*--columns _,x,y,z"):
        parse(WRITERS[name](np.column_stack([intensity, points])), name)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    "vectors",
    [np.eye(3)[LABELS % 3], np.full((COUNT, 3), 148 / 255), [0.745, 0.549, 0.373] + POINTS / 200, NORMALS * 0.3],
    ids=["primaries", "grey", "wood", "short normals"],
)
def test_vectors_that_may_be_normals_or_colours_need_names(name, vectors):
    data = WRITERS[name](np.hstack([POINTS, vectors]))
    with pytest.raises(ShapeError, match="--columns x,y,z,nx,ny,nz or --columns x,y,z,_,_,_"):
        parse(data, name)
    assert parse(data, name, "x,y,z,r,g,b").normals is None
    np.testing.assert_array_equal(parse(data, name, ["x", "y", "z", "nx", "ny", "nz"]).normals, vectors)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("start", [[1, 1, 1], [0, 0, 0], [0, 0, 1]])
def test_normals_are_found_after_a_long_run_of_placeholders_or_of_floor(name, start):
    normals = np.where(STEPS[:, None] < 250, start, NORMALS)
    np.testing.assert_array_equal(parse(WRITERS[name](np.hstack([POINTS, normals])), name).normals, normals)


@pytest.mark.parametrize(
    "header",
    ["range,azimuth,elevation", "latitude,longitude,altitude", "Breite,Länge,Höhe", "# r theta phi", "# lat,lon,alt"],
)
def test_a_header_of_other_coordinates_is_refused_until_columns_override_it(header):
    data = f"{header}\n1.5,2,3\n".encode()
    with pytest.raises(ShapeError, match="--columns x,y,z"):
        parse(data, "a.csv")
    assert parse(data, "a.csv", "y,x,z").points.tolist() == [[2, 1.5, 3]]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("z,y,x\n1.5,2,3\n", "x,y,z"),
        ("0,1,2\n1.5,2,3\n", "x,y,z"),
        (",0,1,2\n0,1.5,2,3\n", "_,x,y,z"),
        ("Scan 3 of 12\nold,oak,dining,chair,1.5,2,3\n", "_,_,_,label,x,y,z"),
        ("old chair\t1.5\t2\t3\n", "label,x,y,z"),
        ("1.5,2,3,\n", "x,y,z,label"),
        ("#1;1,5;2;3\n", "_,x,y,z"),
        ("1.5 2 3" + " 7" * 20, "x,y,z" + ",_" * 20),
    ],
)
def test_columns_read_what_a_header_or_the_values_do_not_say(text, columns):
    assert parse(text.encode(), "a.txt", columns).points.tolist() == [[1.5, 2, 3]]


@pytest.mark.parametrize("name", WRITERS)
def test_a_wrong_count_of_names_gives_both_counts(name):
    with pytest.raises(ShapeError, match="names 4 columns, and the file has 3"):
        parse(WRITERS[name](POINTS), name, "_,x,y,z")


@pytest.mark.parametrize(
    ("name", "data"),
    [("a.ply", files.ply("ascii")), ("a.npy", files.npy(np.rec.fromarrays(files.POINTS.T, names="x,y,z")))],
    ids=["ply", "records"],
)
def test_named_fields_ignore_columns(name, data):
    np.testing.assert_array_equal(parse(data, name, "_,z,y,x").points, files.POINTS)


def test_a_pts_file_opens_with_its_axes():
    assert parse(b"2\n1 2 3 0.5\n2 2 3 7.5\n", "a.pts").points.tolist() == [[1, 2, 3], [2, 2, 3]]


def test_a_header_is_taken_at_its_word():
    data = b"x,y,z,vx,vy,vz\n1,2,3,0.48,-0.64,0.6"
    assert list(parse(data, "a.csv").attributes) == ["vx", "vy", "vz"]
    assert parse(data, "a.csv", "x,y,z,nx,ny,nz").normals.tolist() == [[0.48, -0.64, 0.6]]


def test_decimal_commas_between_commas_are_not_taken_for_coloured_points():
    with pytest.raises(ShapeError, match="decimals or thousands"):
        parse(b"1,5,2,25,3,75\n4,5,-1,5,2,5\n2,25,3,5,1,75\n", "a.csv")


def test_a_row_that_an_older_cache_repacked_from_hdf5_keeps_its_normals():
    data = files.npy(np.hstack([POINTS, abs(NORMALS)]))
    np.testing.assert_array_equal(parse(data, "ply_data_train0.h5/12.npy").normals, abs(NORMALS))
