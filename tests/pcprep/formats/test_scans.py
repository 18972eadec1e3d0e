import io
import struct

import laspy
import numpy as np
import pytest

from pcprep.errors import ShapeError
from pcprep.formats import parse
from tests.pcprep.formats import files
from tests.pcprep.formats.files import NORMALS, PCD_ENCODINGS, POINTS, SURVEY, las, npy, npz, pcd

ORGANIZED = np.tile(np.insert(np.hstack([SURVEY, NORMALS]), [0, 3], np.nan, axis=0), (9, 1))


def short(value):
    return value if isinstance(value, str) else ""


@pytest.mark.parametrize(
    ("name", "data"),
    [
        *(("a.pcd", pcd(encoding, ORGANIZED, "x y z normal_x normal_y normal_z")) for encoding in PCD_ENCODINGS),
        *(("a.ply", files.ply(encoding, ORGANIZED, "x y z nx ny nz", [])) for encoding in files.PLY_ENCODINGS),
        ("a.xyz", files.rows(ORGANIZED).encode()),
        ("a.off", f"NOFF\n63 0 0\n{files.rows(ORGANIZED)}".encode()),
        ("a.npy", npy(ORGANIZED)),
        ("a.npy", npy(np.rec.fromarrays(ORGANIZED.T[::-1], names="nz,ny,nx,Z,Y,X").reshape(9, 7))),
        ("a.npy", npy(ORGANIZED.reshape(9, 7, 6))),
        ("a.npz", npz(points=ORGANIZED[:, :3].reshape(9, 7, 3), normals=ORGANIZED[:, 3:].reshape(9, 7, 3))),
        ("a.npz", npz(anything=ORGANIZED)),
        ("a.npz", npz(np.savez, label=3, normals=ORGANIZED[:, 3:], points=ORGANIZED[:, :3])),
        ("a.npz", npz(**dict(zip(["x", "y", "z", "nx", "ny", "nz"], ORGANIZED.T, strict=True)))),
    ],
    ids=short,
)
def test_an_organized_survey_keeps_its_precision_and_normals_and_counts_its_holes(name, data):
    shape = parse(data, name)
    np.testing.assert_allclose(shape.points, np.tile(SURVEY, (9, 1)), rtol=0, atol=1e-9)
    assert (shape.normals.tolist(), shape.faces, shape.dropped) == (NORMALS.tolist() * 9, None, 18)


def test_an_old_pcd_without_count():
    data = b"VERSION .5\nFIELDS rgb x y z\nSIZE 4 4 4 4\nTYPE F F F F\nWIDTH 1\nHEIGHT 1\nPOINTS 1\nDATA ascii\n9 1 2 3"
    assert parse(data, "a.pcd").points.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("encoding", PCD_ENCODINGS)
def test_a_pcd_may_have_empty_padding_odd_names_and_no_width(encoding):
    ring = np.uint16([1, 2, 3, 4, 5])
    fields = {"_": np.ones((5, 0), np.uint8), "Light_(PCV)": ring, **dict(zip("xyz", POINTS.T, strict=True))}
    shape = parse(files.pcd_of(encoding, fields), "a.pcd")
    assert (shape.points.tolist(), shape.attributes["light_(pcv)"].tolist()) == (POINTS.tolist(), ring.tolist())


def test_a_batch_of_clouds_is_not_taken_for_an_organized_scan():
    batch = npy(np.random.default_rng(0).random((4, 1024, 3)))
    with pytest.raises(ShapeError, match=r"may be 4 clouds.*--columns x,y,z"):
        parse(batch, "a.npy")
    assert len(parse(batch, "a.npy", "x,y,z").points) == 4096
    assert len(parse(npy(np.mgrid[:4, :1024, 1.0:2].reshape(3, 4, 1024).transpose(1, 2, 0)), "a.npy").points) == 4096


@pytest.mark.parametrize(("compressed", "point_format", "count"), [(False, 3, 5), (True, 3, 5), (True, 6, 50_001)])
def test_a_las_survey_keeps_its_micrometres(compressed, point_format, count):
    points = SURVEY[0] + np.random.default_rng(0).random((count, 3))
    shape = parse(las(compressed, points, point_format), "a.laz" if compressed else "a.las")
    np.testing.assert_allclose(shape.points, points, rtol=0, atol=0.51e-6)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.pcd", b"<html>", "not a PCD file"),
        ("a.pcd", pcd("binary").replace(b"TYPE F", b"TYPE Q"), "not a valid PCD file"),
        ("a.pcd", pcd("binary")[:-1], "cannot hold 5 points"),
        ("a.pcd", pcd("binary_compressed", ORGANIZED[:, :3])[:-1], "cut off"),
        ("a.pcd", pcd("ascii").replace(b"POINTS 5", b"POINTS 4"), "expected the end after 4 points"),
        ("a.pcd", pcd("binary", POINTS * np.nan), "all 5 points are NaN"),
        ("a.las", b"<html>", "not a valid LAS file .*signature"),
        ("a.las", las(False)[:-1], "cannot hold 5 points"),
        ("a.laz", las(True)[:-30], "cut off"),
        ("a.npz", b"<html>", "not a valid NPZ file"),
        ("a.npz", npz(a=POINTS, b=POINTS), r"none of the arrays \['a', 'b'\] is named points"),
        ("a.npz", npz(points=POINTS, xyz=POINTS), "points and xyz could each be the points"),
        ("a.npz", npz(points=POINTS, normals=NORMALS[1:]), r"normals have shape \(4, 3\)"),
        ("a.npz", npz(points=np.array([[print, 1, 2]], object)), "holds object"),
        ("a.npz", files.patched(npz(np.savez, points=POINTS), 200, "B", 1), "'points' is damaged"),
    ],
    ids=short,
)
def test_a_bad_scan_names_its_cause_and_prints_nothing(name, data, cause, capfd):
    with pytest.raises(ShapeError, match=cause):
        parse(data, name)
    assert capfd.readouterr() == ("", "")


def test_a_binary_pcd_may_be_padded_but_has_no_more_points_than_it_counts():
    assert len(parse(pcd("binary") + bytes(4096), "padded.pcd").points) == 5
    with pytest.raises(ShapeError, match="counts 2 points"):
        parse(pcd("binary").replace(b"POINTS 5", b"POINTS 2"), "long.pcd")


GRID = np.array([[0, 0, 0], [1, 2, 3], [0, 0, 0], [0, 0, 4], [np.nan] * 3, [5, 0, 0]])


@pytest.mark.parametrize(
    ("name", "data"),
    [
        *(("a.pcd", pcd(kind, GRID).replace(b"WIDTH 6\nHEIGHT 1", b"WIDTH 3\nHEIGHT 2")) for kind in PCD_ENCODINGS),
        ("a.npy", npy(GRID.reshape(2, 3, 3))),
        ("a.npy", npy(np.rec.fromarrays(GRID.T, names="x,y,z").reshape(2, 3))),
        (
            "a.ply",
            files.ply("ascii", GRID, polygons=[]).replace(b"comment", b"obj_info num_cols 3\nobj_info num_rows 2\nc"),
        ),
    ],
    ids=short,
)
def test_zeros_in_an_organized_scan_are_holes(name, data):
    shape = parse(data, name)
    assert (shape.points.tolist(), shape.dropped) == ([[1, 2, 3], [0, 0, 4], [5, 0, 0]], 3)


@pytest.mark.parametrize("sides", [b"WIDTH 5\nHEIGHT 1", b"WIDTH 1\nHEIGHT 5"])
def test_the_origin_of_an_unorganized_cloud_is_a_point(sides):
    assert parse(pcd("binary").replace(b"WIDTH 5\nHEIGHT 1", sides), "a.pcd").points.tolist() == POINTS.tolist()


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("point_format", [1, 6])
def test_withheld_points_are_left_out_and_counted(compressed, point_format):
    withheld = np.array([False, True, False, False, True])
    shape = parse(las(compressed, SURVEY, point_format, withheld), "a.laz" if compressed else "a.las")
    np.testing.assert_allclose(shape.points, SURVEY[~withheld], rtol=0, atol=1e-6)
    assert shape.dropped == 2


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("scale", [np.inf, np.nan])
def test_a_survey_whose_scale_is_not_finite_is_refused(axis, scale):
    data = bytearray(las(False))
    struct.pack_into("<d", data, 131 + 8 * axis, scale)
    with pytest.raises(ShapeError, match="all 5 points are NaN, infinite"):
        parse(bytes(data), "a.las")


@pytest.mark.parametrize("row", [0, 63, 64, 129])
def test_one_value_anywhere_in_a_survey_keeps_its_field(row):
    survey = laspy.read(las(False, np.tile(SURVEY, (26, 1))))
    survey.user_data[row] = 1
    survey.write(stream := io.BytesIO())
    shape = parse(stream.getvalue(), "a.las")
    assert np.flatnonzero(shape.attributes["user_data"]).tolist() == [row]
    assert "point_source_id" in shape.blank
