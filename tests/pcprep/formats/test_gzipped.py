import gzip
import os

import numpy as np
import pytest

from pcprep import formats
from pcprep.errors import ShapeError
from tests.pcprep.formats.files import patched
from tests.pcprep.formats.hostile import CAPPABLE, causes_under_a_cap, damaged
from tests.pcprep.formats.test_read import MESH, SAMPLES


@pytest.mark.parametrize("name", SAMPLES)
def test_a_gzipped_file_gives_the_plain_files_shape(name):
    data = SAMPLES[name]
    for packed in (gzip.compress(data), gzip.compress(data[:-9]) + gzip.compress(data[-9:]) + bytes(8)):
        np.testing.assert_array_equal(formats.parse(packed, name + ".GZ").points, formats.parse(data, name).points)


@pytest.mark.parametrize(
    ("name", "stem", "suffix", "is_readable"),
    [
        ("a.b/c.d.PLY.gz", "c.d", ".ply", True),
        ("c.pcd.bin", "c.pcd", ".bin", True),
        ("a/.txt", "", ".txt", True),
        ("c.tar.gz", "c.tar", ".gz", False),
        ("c.ply.gz.gz", "c.ply.gz", ".gz", False),
        ("a.ply/c", "c", "", False),
    ],
)
def test_a_name_gives_its_stem_and_format(name, stem, suffix, is_readable):
    assert (formats.stem_of(name), formats.suffix_of(name)) == (stem, suffix)
    assert name.lower().endswith(formats.SUFFIXES) == (suffix in formats.VERSIONS) == is_readable


@pytest.mark.parametrize(
    ("data", "cause"),
    [(MESH, "not a valid gzip"), (gzip.compress(MESH)[:-3], "not a valid gzip"), (gzip.compress(b""), "empty")],
    ids=["plain", "cut off", "empty"],
)
def test_a_bad_gzip_names_its_cause(data, cause):
    with pytest.raises(ShapeError, match=cause):
        formats.parse(data, "a.off.gz")


@CAPPABLE
def test_bombs_and_damaged_files_are_refused_within_two_gigabytes(tmp_path):
    bomb = gzip.compress(bytes(1 << 24)) * 200
    padded = gzip.compress(os.urandom(1 << 20), 0) * 12 + bomb  # Long enough for the largest limit.
    files = [bomb, patched(bomb, len(bomb) - 4, "<I", 9), padded, *damaged(gzip.compress(MESH), 200)]
    causes = causes_under_a_cap(tmp_path, [("off.gz", data) for data in files])
    assert ["would expand" in cause for cause in causes[:3]] == [True] * 3
    assert {cause for cause in causes if cause.startswith("read")} <= {"read 5 points"}
