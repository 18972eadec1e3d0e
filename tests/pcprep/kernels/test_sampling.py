import hashlib
from itertools import product

import numpy as np
import pytest

from pcprep import farthest_point_sample
from pcprep.errors import InputError, ShapeError
from pcprep.kernels.sampling import resample
from pcprep.shape import Shape

TRIANGLE = np.array([[0, 1, 2]], np.int32)
SIDES = np.int32([(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)])
CUBE = Shape(np.array(list(product((-1.0, 1.0), repeat=3))), SIDES[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3))


def in_source_units(sample):
    return sample.cloud.points.astype(np.float64) * sample.scale + sample.center


def cloud(size):
    points = np.random.default_rng(0).normal(size=(size, 3))
    return Shape(points, normals=-points / np.linalg.norm(points, axis=1, keepdims=True))


def source_rows(sample, shape):
    distances = np.linalg.norm(in_source_units(sample)[:, None] - shape.points, axis=2)
    assert distances.min(axis=1).max() < 1e-6
    return distances.argmin(axis=1)


def test_a_cube_gives_distinct_points_on_its_surface_with_normals_that_follow_the_winding():
    sample = resample(CUBE, 1024, seed=0)
    points = in_source_units(sample)
    assert len(sample.cloud.points) == len(np.unique(sample.cloud.points, axis=0)) == 1024
    np.testing.assert_allclose(np.abs(points).max(axis=1), 1, atol=1e-6)
    np.testing.assert_array_equal(sample.cloud.normals, np.trunc(points * (1 + 1e-6)))


@pytest.mark.parametrize("shape", [CUBE, cloud(100), cloud(5000)])
def test_points_are_centred_and_just_fit_the_unit_sphere(shape):
    sample = resample(shape, 1000, seed=0)
    assert (
        sample.cloud.points.shape
        == sample.cloud.normals.shape
        == (1000 if shape is CUBE else min(len(shape.points), 1000), 3)
    )
    assert sample.cloud.points.dtype == sample.cloud.normals.dtype == np.float32
    np.testing.assert_allclose(sample.cloud.points.mean(axis=0), 0, atol=1e-6)
    assert np.linalg.norm(sample.cloud.points, axis=1).max() == pytest.approx(1, abs=2e-7)
    np.testing.assert_allclose(np.linalg.norm(sample.cloud.normals, axis=1), 1, atol=2e-7)


def test_triangles_of_area_1_and_99_are_sampled_1_to_99_and_flat_ones_never():
    vertices = np.array([[0, 0, 0], [2, 0, 0], [0, 1, 0], [0, 0, 1], [18, 0, 1], [0, 11, 1]], float)
    faces = np.int32([[0, 0, 3], [0, 1, 2], [1, 4, 4], [3, 4, 5], [2, 5, 2]])
    heights = in_source_units(resample(Shape(vertices, faces), 10_000, seed=0))[:, 2].round(4)
    assert np.count_nonzero(heights == 0) == pytest.approx(100, abs=1)
    assert np.isin(heights, [0, 1]).all()


def test_points_are_uniform_within_a_triangle():
    weights = in_source_units(resample(Shape(np.eye(3), TRIANGLE), 40_000, seed=0))
    assert weights.min() > -1e-6
    np.testing.assert_allclose((weights > 1 / 2).mean(axis=0), 1 / 4, atol=0.01)
    np.testing.assert_allclose((weights > 3 / 4).mean(axis=0), 1 / 16, atol=0.005)


@pytest.mark.parametrize("seed", range(3))
def test_a_prefix_is_a_fair_sample(seed):
    _, counts = np.unique(resample(CUBE, 10_000, seed).cloud.normals[:600], axis=0, return_counts=True)
    assert len(counts) == 6
    assert ((counts - 100) ** 2 / 100).sum() < 20.5  # Chi-squared, at one in a thousand.


@pytest.mark.parametrize(("scale", "offset"), [(6e11, 0), (1e-200, 0), (1e200, 0), (1, 6e11), (2**-10, -4e6)])
@pytest.mark.parametrize("faces", [CUBE.faces, None], ids=["mesh", "cloud"])
def test_size_and_offset_do_not_change_the_sample(scale, offset, faces):
    plain = resample(Shape(CUBE.points, faces), 1000, seed=0)
    moved = resample(Shape(CUBE.points * scale + offset, faces), 1000, seed=0)
    np.testing.assert_allclose(moved.cloud.points, plain.cloud.points, atol=1e-7)
    np.testing.assert_allclose(moved.center, plain.center * scale + offset)
    assert moved.scale / scale == pytest.approx(plain.scale)


@pytest.mark.parametrize("shape", [CUBE, cloud(500)])
def test_the_seed_changes_the_sample_and_earlier_calls_do_not(shape):
    first, other, again = (resample(shape, 100, seed).cloud.points for seed in (1, -1, 1))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_long_cloud_is_thinned_at_random_and_keeps_its_normals():
    shape = cloud(1000)
    sample = resample(shape, 200, seed=0)
    rows = source_rows(sample, shape)
    assert len(set(rows)) == len(sample.cloud.points) == 200
    assert 400 < rows[:100].mean() < 600
    np.testing.assert_allclose(sample.cloud.normals, shape.normals[rows], atol=1e-7)


def test_a_cloud_in_fps_order_is_cut_though_a_text_file_has_rounded_it():
    lattice = np.array(list(product(range(9), repeat=3))) / 7  # Full of ties, which rounding breaks.
    shape = Shape(lattice[farthest_point_sample(lattice, 500)].round(4))
    assert source_rows(resample(shape, 30, seed=0), shape).tolist() == list(range(30))


def test_a_short_cloud_keeps_its_own_points():
    sample = resample(Shape(cloud(3).points), 8, seed=0)
    assert source_rows(sample, cloud(3)).tolist() == [0, 1, 2]
    assert (len(sample.cloud.points), sample.cloud.normals) == (3, None)


@pytest.mark.parametrize("placeholder", [1, 0, np.nan])
def test_a_placeholder_takes_the_normal_of_the_nearest_point_that_has_one(placeholder):
    points = np.array([[0.0, 0, 0], [6, 0, 0], [7, 0, 0], [9, 0, 0]])
    normals = np.array([[0, 1.01, 0], [placeholder] * 3, [placeholder] * 3, [0, 0, -1]])
    assert resample(Shape(points, normals=normals), 4, 0).cloud.normals.tolist() == [[0, 1, 0]] + [[0, 0, -1]] * 3
    assert resample(Shape(points[1:3], normals=normals[1:3]), 4, 0).cloud.normals is None


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        (Shape(np.zeros((0, 3))), "no points"),
        (Shape(np.full((7, 3), 0.1)), "same position"),
        (Shape(np.zeros((1, 3))), "same position"),
        (Shape(np.ones((3, 3)), TRIANGLE), "no face with an area"),
        (Shape(np.outer([1, 2, 7], [0.1, 0.7, 0.3]), TRIANGLE), "no face with an area"),
        (Shape(np.eye(3), TRIANGLE[:0]), "no face with an area"),
        (Shape(np.eye(3), TRIANGLE + 1), "index outside 0 to 2"),
        (Shape(np.eye(3), TRIANGLE - 1), "index outside 0 to 2"),
        (Shape(np.diag([1, np.nan, 1]), TRIANGLE), "not finite"),
        (Shape(np.diag([1, -np.inf, 1])), "not finite"),
        (Shape(CUBE.points * 1.7e308), "does not fit"),
    ],
)
def test_a_shape_that_cannot_be_sampled_is_refused_by_cause(shape, cause):
    with pytest.raises(ShapeError, match=cause):
        resample(shape, 100, seed=0)


def test_one_point_has_no_frame():
    with pytest.raises(InputError, match="at least 2 points"):
        resample(CUBE, 1, seed=0)


@pytest.mark.parametrize(
    ("is_mesh", "digest"), [(True, "623da944c27fc2b5"), (False, "09edf8a78306e3dc")], ids=["mesh", "cloud"]
)
def test_golden_digest(is_mesh, digest):
    points = (np.arange(900) ** 3 % 1009 / 7).reshape(300, 3)
    faces = (np.arange(600) ** 2 % 293).reshape(200, 3) if is_mesh else None
    sample = resample(Shape(points, faces, np.tile([0.36, -0.48, 0.8], (300, 1))), 256, seed=7)
    arrays = (sample.cloud.points, sample.cloud.normals, sample.center, np.float64(sample.scale))
    assert hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16] == digest
