import laspy
import numpy as np
import pytest

from pcprep.errors import ShapeError
from pcprep.formats import parse
from tests.pcprep.formats import files
from tests.pcprep.formats.files import PCD_ENCODINGS, PLY_ENCODINGS, npy, npz, pcd_of, ply_of, rows

RANDOM = np.random.default_rng(0)
COUNT = 100
POINTS = RANDOM.integers(-999, 999, (COUNT, 3)) / 8
BYTES = RANDOM.integers(0, 256, (COUNT, 3)).astype(np.uint8)
COLORS = BYTES / np.float32(255)
PACKED = (BYTES.astype(np.uint32) << np.uint32([16, 8, 0])).sum(axis=1, dtype=np.uint32)
INTENSITY = RANDOM.integers(1, 4000, COUNT).astype(np.uint16)
LABELS = RANDOM.integers(0, 20, COUNT).astype(np.uint8)
CURVATURE = (RANDOM.integers(1, 99, COUNT) / 64).astype(np.float32)
EXPECTED = {"colors": COLORS, "intensity": INTENSITY, "segment": LABELS, "curvature": CURVATURE}


def columns_of(points=POINTS, colors=None, **more):
    colors = dict(zip(["red", "green", "blue"], BYTES.T, strict=True)) if colors is None else colors
    return dict(zip("xyz", points.T, strict=True)) | colors | more


def csv_of(columns, separator=","):
    return (" ".join(columns) + "\n" + rows(np.column_stack(list(columns.values())))).replace(" ", separator).encode()


def las_of(compressed, point_format, columns, scales=None):
    import laspy

    survey = laspy.create(point_format=point_format)
    survey.header.scales = np.full(3, 1 / 8)
    for name, column in columns.items():
        if name not in ("x", "y", "z", *survey.point_format.dimension_names):
            scaling = {"scales": [scales], "offsets": [-1.0]} if scales else {}
            survey.add_extra_dim(laspy.ExtraBytesParams(name, np.int16 if scales else column.dtype, **scaling))
    for name, column in columns.items():
        setattr(survey, name, column)
    return files.written(lambda stream: survey.write(stream, do_compress=compressed))


def scans(points=POINTS):
    """One scan in every format, with a blank field."""
    others = {"intensity": INTENSITY, "Curvature": CURVATURE, "user_data": 0 * LABELS}
    columns = columns_of(points, label=LABELS, **others)
    for encoding in PLY_ENCODINGS:
        yield f"{encoding}.ply", ply_of(encoding, vertex=columns)
        yield f"list-{encoding}.ply", ply_of(encoding, vertex={"views": [[7] * n for n in LABELS % 3]} | columns)
    for encoding in PCD_ENCODINGS:
        yield (
            f"{encoding}.pcd",
            pcd_of(encoding, columns_of(points, {"rgba": PACKED | 0xFF000000}, label=LABELS, **others)),
        )
    yield "a.csv", csv_of(columns)
    yield "german.csv", csv_of(columns, ";").replace(b".", b",")
    yield "a.asc", b"//" + csv_of({name.replace("int", "scalar_Int"): value for name, value in columns.items()}, " ")
    yield "a.npy", npy(np.rec.fromarrays(list(columns.values()), names=list(columns)))
    yield "columns.npz", npz(**columns)
    yield "arrays.npz", npz(points=points, colors=COLORS, segment=LABELS, name="scan", pose=np.eye(4), **others)
    if np.isfinite(points).all():
        for suffix, point_format in [("las", 2), ("laz", 3), ("laz", 7)]:
            survey = columns_of(classification=LABELS, **others)
            yield f"{point_format}.{suffix}", las_of(suffix == "laz", point_format, survey)


SCANS = dict(scans())
IS_HOLE = LABELS % 5 == 0
SCANS_WITH_HOLES = dict(scans(np.where(IS_HOLE[:, None], [np.inf, -np.inf, np.nan], POINTS)))


def assert_attributes(found, expected):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, err_msg=name)


@pytest.mark.parametrize("name", SCANS)
def test_one_scan_has_the_same_attributes_in_every_format(name):
    shape = parse(SCANS[name], name)
    np.testing.assert_array_equal(shape.points, POINTS)
    assert_attributes(shape.attributes, EXPECTED)
    assert (shape.attributes["colors"].dtype, shape.attributes["segment"].dtype.kind in "iu") == (np.float32, True)
    assert "user_data" in shape.blank


@pytest.mark.parametrize("name", SCANS)
@pytest.mark.parametrize("wanted", [[], ["segment", "absent"], ["colors", "intensity"], ["curvature"]])
def test_a_job_gets_only_the_attributes_that_it_names(name, wanted):
    shape = parse(SCANS[name], name, attributes=wanted)
    np.testing.assert_array_equal(shape.points, POINTS)
    assert_attributes(shape.attributes, {name: EXPECTED[name] for name in wanted if name in EXPECTED})
    assert shape.blank == ()


@pytest.mark.parametrize("name", SCANS_WITH_HOLES)
def test_attributes_stay_with_their_points_when_holes_are_left_out(name):
    shape = parse(SCANS_WITH_HOLES[name], name)
    np.testing.assert_array_equal(shape.points, POINTS[~IS_HOLE])
    assert_attributes(shape.attributes, {name: array[~IS_HOLE] for name, array in EXPECTED.items()})
    assert shape.dropped == IS_HOLE.sum()


@pytest.mark.parametrize(
    "colors",
    [
        BYTES.astype(">u2") * 257,
        BYTES.astype(np.uint16),
        BYTES.astype(np.int64),
        BYTES.astype(np.float16),
        BYTES / 255,
        np.column_stack([BYTES, LABELS]),
        PACKED,
        PACKED.view(np.float32),
    ],
    ids=["16 bits", "8 bits in 16", "int64", "floats to 255", "floats to 1", "alpha", "packed", "packed in a float"],
)
def test_colours_run_from_0_to_1_at_any_depth(colors):
    np.testing.assert_allclose(parse(npz(points=POINTS, rgb=colors), "a.npz").attributes["colors"], COLORS, atol=1e-7)


@pytest.mark.parametrize("encoding", PLY_ENCODINGS)
def test_dark_bytes_are_not_taken_for_fractions(encoding):
    data = ply_of(encoding, vertex=columns_of(colors=dict(zip("rgb", BYTES.T % 2, strict=True))))
    np.testing.assert_array_equal(parse(data, "a.ply").attributes["colors"], BYTES % 2 / np.float32(255))


@pytest.mark.parametrize("value", [float(np.uint32(0x010101).view(np.float32)), 0xFF010101])
def test_a_text_pcd_may_declare_a_packed_colour_a_float(value):
    data = f"FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F F\nPOINTS 2\nDATA ascii\n1 2 3 {value}\nnan nan nan nan"
    assert (parse(data.encode(), "a.pcd").attributes["colors"] * 255).tolist() == [[1, 1, 1]]


def test_values_that_do_not_suit_their_name_keep_their_own():
    shape = parse(npz(points=POINTS, label=CURVATURE, colors=POINTS, color=LABELS), "a.npz")
    assert_attributes(shape.attributes, {"label": CURVATURE, "colors_raw": POINTS, "color": LABELS})


def test_zeros_are_a_label_except_in_a_survey():
    zeros = dict.fromkeys(["red", "green", "blue", "intensity", "classification"], 0 * LABELS)
    shape = parse(csv_of(columns_of(colors=zeros)), "a.csv")
    assert (list(shape.attributes), shape.blank) == (["segment"], ("colors", "intensity"))
    survey = parse(las_of(False, 2, columns_of(colors=zeros)), "a.las")
    assert (survey.attributes, survey.blank[:3]) == ({}, ("colors", "intensity", "segment"))


@pytest.mark.parametrize(("suffix", "point_format"), [("las", 1), ("laz", 6)])
def test_a_survey_gives_its_bit_fields_and_scaled_extra_bytes(suffix, point_format):
    late = np.arange(COUNT) == COUNT - 1
    fields = {"return_number": LABELS % 3, "number_of_returns": LABELS % 7, "key_point": late, "height": CURVATURE}
    data = las_of(suffix == "laz", point_format, columns_of(colors={}, **fields), scales=1 / 64)
    assert_attributes(parse(data, f"a.{suffix}").attributes, fields)


@pytest.mark.parametrize("point_format", [5, 10])
def test_each_dimension_of_a_survey_is_told_from_its_blank_neighbours(point_format):
    known = {"X", "Y", "Z", "withheld", "classification", "red", "green", "blue"}
    for dimension in (one for one in laspy.PointFormat(point_format).dimensions if one.name not in known):
        values = np.resize([0, 1, min(int(dimension.max), 127)], COUNT)
        data = las_of(False, point_format, columns_of(colors={}, **{dimension.name: values}))
        assert list(parse(data, "a.las").attributes) == [dimension.name]


@pytest.mark.parametrize("cell", ["", "n/a", "#DIV/0!", "NaN"])
def test_a_cell_without_a_number_is_a_missing_value(cell):
    shape = parse(f'label,x,y,z,intensity\n4,1,2,3,{cell}\n"{cell}",1,2,3, 7 \n'.encode(), "a.csv")
    assert_attributes(shape.attributes, {"intensity": [np.nan, 7], "segment": [4, -1]})


@pytest.mark.parametrize("cells", [("wall", "door"), ("P1", "7"), ("999", '"12 m"'), ("1", "1e999"), ("", "")])
def test_a_column_of_text_is_left_out(cells):
    shape = parse("x,y,z,label,note\n1.5,2,3,{0},{0}\n1,2,3,{1},{1}\n".format(*cells).encode(), "a.csv")
    assert (len(shape.points), shape.attributes, shape.blank) == (2, {}, ())


@pytest.mark.parametrize("row", ['1.5,2,3,"1,234"', "1,5;2;3;1.234,5", "1;2;3;1.234", "1;2;3;1\xa0234"])
def test_thousands_in_an_intensity_are_neither_misread_nor_lost(row):
    data = ("x;y;z;intensity\n1;2;3;\n".replace(";", ";" if ";" in row else ",") + row).encode()
    with pytest.raises(ShapeError, match="line 3: expected no thousands separators in column 4"):
        parse(data, "a.csv")
    assert len(parse(data, "a.csv", "x,y,z,_").points) == len(parse(data, "a.csv", attributes=[]).points) == 2


def test_decimal_commas_may_stand_in_an_attribute_alone():
    assert parse(b"x\ty\tz\tintensity\n1\t2\t3\t0,5\n", "a.txt").attributes["intensity"].tolist() == [0.5]


@pytest.mark.parametrize(
    ("name", "extras", "columns", "expected"),
    [
        ("a.pts", [INTENSITY], None, ["intensity"]),
        ("a.pts", [INTENSITY, BYTES], None, ["colors", "intensity"]),
        ("a.xyzrgb", [BYTES], None, ["colors"]),
        ("a.xyzrgb", [COLORS], None, ["colors"]),
        *((name, [BYTES], None, ["colors"]) for name in ("a.pts", "a.xyz", "a.npy")),
        *((name, [COLORS], None, []) for name in ("a.xyz", "a.npy")),
        *((name, [np.vstack([BYTES[1:], [0, 0, 256]])], None, []) for name in ("a.xyz", "a.npy")),
        ("a.xyz", [LABELS], None, []),
        ("a.xyz", [INTENSITY, BYTES], None, []),
        *(
            (name, [BYTES, LABELS, INTENSITY, LABELS, CURVATURE], "x,y,z,r,g,b,_,intensity,segment,curvature", EXPECTED)
            for name in ("a.xyz", "a.npy")
        ),
    ],
)
def test_unnamed_columns_are_attributes_only_if_named_or_plain(name, extras, columns, expected):
    table = np.column_stack([POINTS, *extras])
    data = npy(table) if name == "a.npy" else (f"{COUNT}\n" * (name == "a.pts") + rows(table)).encode()
    assert_attributes(parse(data, name, columns).attributes, {name: EXPECTED[name] for name in expected})


def test_the_suffix_names_normals_unless_a_header_does():
    assert parse(b"1 2 3 0 0 2\n", "a.xyzn").normals.tolist() == [[0, 0, 2]]
    assert parse(b"x y z b g r\n1 2 3 0 0 255\n", "a.xyzrgb").attributes["colors"].tolist() == [[1, 0, 0]]


@pytest.mark.parametrize("encoding", PCD_ENCODINGS)
def test_a_pcd_field_may_have_several_values(encoding):
    shape = parse(pcd_of(encoding, columns_of(colors={"fpfh": BYTES}, intensity=INTENSITY)), "a.pcd")
    assert_attributes(shape.attributes, {"fpfh": BYTES, "intensity": INTENSITY})


CORNERS, FACES = BYTES[:5], BYTES[5:7]
OFF_FACES = [f"{len(face)} {' '.join(map(str, face))} " for face in files.POLYGONS]


def meshes():
    vertices = columns_of(files.POINTS, dict(zip("rgb", CORNERS.T, strict=True)))
    faces = {"red": FACES[:, 0], "vertex_indices": files.POLYGONS, "uv": [[1, 2], []]}
    faces |= {"green": FACES[:, 1], "blue": FACES[:, 2]}
    for encoding in PLY_ENCODINGS:
        yield f"{encoding}.ply", ply_of(encoding, vertex=vertices, face=faces)
        yield f"faces-first-{encoding}.ply", ply_of(encoding, face=faces, vertex=vertices)
    for depth in (1, 255):
        body = rows(np.hstack([files.POINTS, CORNERS / depth, np.ones((5, 1))]))
        body += "".join(face + rows([color / depth]) for face, color in zip(OFF_FACES, FACES, strict=True))
        yield f"{depth}.off", f"COFF\n5 2 0\n{body}".encode()
    yield "a.npz", npz(points=files.POINTS, faces=files.TRIANGLES, colors=CORNERS, face_colors=FACES[[0, 0, 1]])


@pytest.mark.parametrize(("name", "data"), dict(meshes()).items(), ids=dict(meshes()))
def test_a_mesh_keeps_its_vertex_and_face_colours_through_triangulation(name, data):
    shape = parse(data, name)
    assert shape.faces.tolist() == files.TRIANGLES
    assert_attributes(shape.attributes, {"colors": COLORS[:5]})
    assert_attributes(shape.face_attributes, {"colors": COLORS[[5, 5, 6]]})
    bare = parse(data, name, attributes=[])
    assert (bare.faces.tolist(), bare.attributes, bare.face_attributes) == (files.TRIANGLES, {}, {})


def test_colours_that_only_some_vertices_or_faces_have_are_left_out():
    coloured = rows(np.hstack([files.POINTS, COLORS[:5]]), "v ")
    assert_attributes(parse(f"# a\n{coloured}f 1 2 3".encode(), "a.obj").attributes, {"colors": COLORS[:5]})
    assert parse(f"{coloured}v 1 2 3\nf 1 2 3".encode(), "a.obj").attributes == {}
    off = f"OFF\n5 2 0\n{rows(files.POINTS)}{OFF_FACES[0]}255 0 0\n{OFF_FACES[1]}\n"
    assert parse(off.encode(), "a.off").face_attributes == {}


def test_an_npz_gives_arrays_of_any_width_and_passes_over_the_rest():
    features, mask = RANDOM.random((COUNT, 7)), LABELS > 3
    extras = {"names": np.array(["a"] * COUNT), "meta": np.array([{}] * COUNT), "grid": np.zeros(70 << 20, bool)}
    shape = parse(npz(points=POINTS, features=features, mask=mask, column=LABELS[:, None], **extras), "a.npz")
    assert_attributes(shape.attributes, {"features": features, "mask": mask, "column": LABELS[:, None]})
