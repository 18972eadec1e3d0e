import io

import numpy as np
import pytest

from pcprep.errors import ShapeError
from pcprep.formats import parse
from tests.pcprep.formats.files import npy

PLAIN = "0.5,-1,2e-3,0,0,-1\n4,5,6,0.6,0.8,0\n"


@pytest.fixture
def table():
    table = np.random.default_rng(0).normal(size=(100, 6))
    table[:, 3:] /= np.linalg.norm(table[:, 3:], axis=1, keepdims=True)
    return table


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.rstrip(),
        PLAIN.replace(",", " "),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", " , "),
        PLAIN.replace("\n", ",\n"),
        "\n" + PLAIN.replace("\n", "\r\n \r\n"),
        "\ufeff# a scan\n" + PLAIN,
    ],
)
def test_one_text_cloud_however_it_was_saved(text):
    shape = parse(text.encode(), "cloud.txt")
    assert shape.points.tolist() == [[0.5, -1, 0.002], [4, 5, 6]]
    assert shape.normals.tolist() == [[0, 0, -1], [0.6, 0.8, 0]]
    assert shape.faces is None


@pytest.mark.parametrize("rows", [1, 2**14, 2**14 + 1])
def test_text_saved_by_numpy_comes_back_exactly(rows):
    points, stream = np.random.default_rng(0).normal(size=(rows, 3)), io.BytesIO()
    np.savetxt(stream, points)
    np.testing.assert_array_equal(parse(stream.getvalue(), "cloud.txt").points, points)


@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f8", "<i2"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_arrays_of_any_real_type_and_order(table, dtype, order):
    points = np.array(table[:, :3] * 100, dtype, order=order)
    shape = parse(npy(points), "cloud.npy")
    np.testing.assert_array_equal(shape.points, points.astype(np.float64), strict=True)
    assert shape.normals is None


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (npy(np.array([[{}, 1, 2]], object)), "holds object"),
        (npy(np.zeros((2, 3), complex)), "holds complex128"),
        (npy(np.zeros((3, 100))), r"shape \(3, 100\)"),
        (npy(np.zeros((2, 2, 5, 3))), r"shape \(2, 2, 5, 3\)"),
        (npy(np.ones((4, 5, 3), np.uint8)), r"shape \(4, 5, 3\)"),
        (npy(np.zeros((0, 3))), "no points"),
        (npy(np.zeros((0, 6))), "no points"),
        (npy(np.array([[0, np.nan, 0], [1, np.inf, 1]])), "all 2 points are NaN, infinite"),
        (npy(np.zeros((9, 3)))[:-1], "cut off"),
        (npy(np.zeros((9, 3))).replace(b"(9, 3), }" + b" " * 11, b"(999999999999, 3), }"), "cut off"),
        (b"<html>", "not a valid NumPy array file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_array_that_is_no_cloud_is_refused(data, cause):
    with pytest.raises(ShapeError, match=cause):
        parse(data, "cloud.npy")


@pytest.mark.parametrize("placeholder", [1, 0, np.nan])
@pytest.mark.parametrize("rows", [0, 3, 80])
def test_normals_are_recognised_among_any_share_of_placeholders(table, placeholder, rows):
    table[:rows, 3:] = placeholder
    np.testing.assert_array_equal(parse(npy(table), "cloud.npy").normals, table[:, 3:])


@pytest.mark.parametrize(
    "colours",
    [
        np.random.default_rng(0).random((100, 3)),
        np.random.default_rng(0).integers(0, 256, (100, 3)),
        np.ones((100, 3)),
    ],
    ids=["fractions", "bytes", "white"],
)
def test_colours_are_not_taken_for_normals(table, colours):
    table[:, 3:] = colours
    assert parse(npy(table), "cloud.npy").normals is None
