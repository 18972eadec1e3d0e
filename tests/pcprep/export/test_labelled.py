"""Labelled copies of users' files."""

import gzip
import re
import struct

import laspy
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pcprep
from pcprep import InputError, ShapeError

SEGMENT = np.array([45, 12, -1, 13, 12])
POINTS = np.array([[0, 0, 0], [1, 0, 0], [np.nan] * 3, [1, 1, 0], [0, 1, 0.5]])
HEADER = """ply
format {} 1.0
comment from a scanner
element camera 1
property float focus
element vertex 5
property float x
property float y
property float z
property uchar Segment
property uchar red
property uchar green
property uchar blue
element face 1
property list uchar int vertex_indices
end_header
"""


def ply(encoding):
    """With an element before the vertices, a hole, labels and colours of its own, and a square."""
    rows = [
        ("f", 2.5),
        *(("fffBBBB", *point, 7, 10 * row, 20, 30) for row, point in enumerate(POINTS)),
        ("Biiii", 4, 0, 1, 3, 4),
    ]
    if encoding == "ascii":
        text = HEADER.format(encoding) + "".join(" ".join(map(str, row[1:])) + " \n\n" for row in rows)
        return text.replace("\n", "\r\n").encode()
    order = ">" if "big" in encoding else "<"
    return HEADER.format(encoding).encode() + b"".join(struct.pack(order + kind, *values) for kind, *values in rows)


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
@pytest.mark.parametrize("name", ["a.PLY", "a.ply.gz"])
def test_a_ply_keeps_its_name_its_encoding_and_all_that_it_had(tmp_path, out, encoding, name):
    pack, unpack = (gzip.compress, gzip.decompress) if name.endswith(".gz") else (bytes, bytes)
    (source := tmp_path / name).write_bytes(pack(data := ply(encoding)))
    assert pcprep.write_labelled(source, SEGMENT, out) == out / name
    before, after, copy = pcprep.read(source), pcprep.read(out / name), unpack((out / name).read_bytes())
    assert re.sub(rb"comment labelled by pcprep\r?\n", b"", copy).startswith(data[: data.index(b"Segment")])
    assert copy.endswith(data[-14:])
    assert_array_equal(after.points, before.points)
    assert_array_equal(after.attributes["colors"], before.attributes["colors"])
    assert after.attributes["segment"].tolist() == [45, 12, 13, 12]
    assert after.attributes["source_segment"].tolist() == [7] * 4
    assert len(set(after.attributes["segment_red"])) == 3


def test_another_format_becomes_a_ply_with_its_holes_in_place_and_colours_for_a_viewer(tmp_path, out):
    np.savetxt(source := tmp_path / "a.txt", np.column_stack([np.arange(1, 6), POINTS]))
    copy = pcprep.read(pcprep.write_labelled(source, SEGMENT, out, columns="intensity,x,y,z"))
    assert [file.name for file in out.iterdir()] == ["a.ply"]
    assert_array_equal(copy.points, POINTS[copy.rows])
    assert [copy.attributes[name].tolist() for name in ("segment", "intensity")] == [[45, 12, 13, 12], [1, 2, 4, 5]]
    assert len(np.unique(copy.attributes["colors"], axis=0)) == 3


@pytest.mark.parametrize(
    ("name", "point_format", "highest", "written"), [("a.las", 3, 31, 3), ("a.laz", 7, 45, 7), ("a.laz", 3, 45, 7)]
)
def test_a_survey_keeps_its_header_and_its_other_fields(tmp_path, out, name, point_format, highest, written):
    survey = laspy.create(point_format=point_format)
    survey.add_extra_dim(laspy.ExtraBytesParams("range", "f4"))
    survey.vlrs.append(laspy.VLR("mine", 1, "", b"kept"))
    survey.header.offsets = [6e6, 0, 0]
    survey.X = survey.Y = survey.red = survey.gps_time = survey.range = np.arange(5)
    survey.classification, survey.withheld = np.full(5, 9), SEGMENT < 0
    survey.write(tmp_path / name)
    survey = laspy.read(tmp_path / name)
    copy = laspy.read(pcprep.write_labelled(tmp_path / name, SEGMENT.clip(max=highest), out))
    assert (copy.point_format.id, copy.header.are_points_compressed) == (written, name == "a.laz")
    assert list(copy.classification) == [highest, 12, 9, 13, 12]
    assert copy.vlrs.get_by_id("mine")[0].record_data == b"kept"
    for field in "x", "Y", "red", "gps_time", "range", "withheld":
        assert_array_equal(getattr(copy, field), getattr(survey, field))


@pytest.mark.parametrize("name", ["a.ply", "a.ply.gz", "a.las", "a.laz"])
def test_a_copy_replaces_an_earlier_copy_and_never_a_file_of_the_users(tmp_path, name):
    pcprep.write(plain := tmp_path / name.removesuffix(".gz"), pcprep.Shape(np.eye(3)))
    data = gzip.compress(plain.read_bytes()) if name.endswith(".gz") else plain.read_bytes()
    (source := tmp_path / name).write_bytes(data)
    for labels in [1, 2, 3], [40, 5, 6]:
        copy = pcprep.write_labelled(source, np.array(labels), tmp_path / "new")
        assert pcprep.read(copy).attributes["segment"].tolist() == labels
    for own in data, b"notes":
        copy.write_bytes(own)
        with pytest.raises(InputError, match="is not an earlier labelled copy"):
            pcprep.write_labelled(source, np.arange(3), copy.parent)
        assert copy.read_bytes() == own


def test_what_cannot_be_written_is_refused_and_leaves_nothing(tmp_path, out):
    for name in "a.ply", "a.las":
        pcprep.write(tmp_path / name, pcprep.Shape(np.eye(3)))
        with pytest.raises(ShapeError, match=f"{name}: it has 3 points"):
            pcprep.write_labelled(tmp_path / name, SEGMENT, out)
    with pytest.raises(ShapeError, match="up to 255, and not 300"):
        pcprep.write_labelled(tmp_path / "a.las", np.full(3, 300), out)
    with pytest.raises(InputError, match="would be replaced"):
        pcprep.write_labelled(tmp_path / "a.ply", np.arange(3), tmp_path)
    assert list(out.iterdir()) == []
