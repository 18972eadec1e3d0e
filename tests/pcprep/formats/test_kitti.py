import gzip

import numpy as np
import pytest

from pcprep.errors import ShapeError
from pcprep.formats import parse

RANDOM = np.random.default_rng(0)
STREET = RANDOM.normal(size=(2400, 3)) * [20, 10, 1]
ROOM = RANDOM.uniform(-0.01, 5, (2400, 3))
CUBE = RANDOM.random((2400, 3))
SHARES, BYTES = RANDOM.random((2400, 5)), RANDOM.integers(256, size=(2400, 5))


def rows(*columns, dtype="<f4"):
    return np.column_stack(columns).astype(dtype).tobytes()


@pytest.mark.parametrize("intensity", [SHARES[:, 0], BYTES[:, 0]])
@pytest.mark.parametrize("points", [STREET, ROOM, CUBE - 0.5, STREET[:12]])
def test_a_kitti_scan_has_four_columns(points, intensity):
    shape = parse(rows(points, intensity := intensity[: len(points)]), "000000.bin")
    assert shape.points.tolist() == points.astype("f4").tolist()
    assert shape.attributes["intensity"].tolist() == intensity.astype("f4").tolist()


def test_a_nuscenes_sweep_has_five():
    shape = parse(gzip.compress(rows(STREET, BYTES[:, 0], BYTES[:, 1] % 32)), "LIDAR_TOP__15.PCD.bin.gz")
    assert shape.points.tolist() == STREET.astype("f4").tolist()
    np.testing.assert_equal(shape.attributes, {"intensity": BYTES[:, 0], "ring": BYTES[:, 1] % 32})


def test_holes_are_counted_and_an_intensity_of_zeros_is_blank():
    points = np.where(np.arange(2400)[:, None] < 1100, np.nan, STREET)
    shape = parse(rows(points, np.zeros(2400)), "a.bin")
    assert (shape.dropped, shape.attributes, shape.blank) == (1100, {}, ("intensity",))


@pytest.mark.parametrize("name", ["a.bin", "a.pcd.bin"])
@pytest.mark.parametrize("points", [STREET, ROOM, CUBE], ids=["street", "room", "cube"])
def test_a_table_of_another_width_is_refused_until_its_columns_are_named(name, points):
    for more in (SHARES, BYTES):
        for extra in {0, 1, 2, 3, 4} - {1 if name == "a.bin" else 2}:
            data = rows(points, more[:, :extra])
            with pytest.raises(ShapeError, match="--columns"):
                parse(data, name)
            assert parse(data, name, ["x", "y", "z", *"_" * extra]).points.tolist() == points.astype("f4").tolist()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (rows(STREET, SHARES[:, 0])[:-4], "cut off"),
        (rows(STREET, SHARES), "--columns"),
        (rows(STREET, BYTES), "--columns"),
        (rows(STREET, SHARES[:, 0], dtype="<f8"), "not a scan's float32"),
        (rows(STREET.astype("f4"), BYTES[:, 0], dtype="<f8"), "not a scan's float32"),
        (rows(STREET, SHARES[:, 0], dtype=">f4"), "not a scan's float32"),
        (rows(BYTES[:, :4], dtype="<u4"), "not a scan's float32"),
        (RANDOM.bytes(1600), "not a scan's float32"),
        (rows(RANDOM.normal(size=(99, 4))), "do not look like"),
        (bytes(1600), "do not look like"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_bytes_are_not_taken_for_a_scan(data, cause):
    with pytest.raises(ShapeError, match=cause):
        parse(data, "a.bin")
