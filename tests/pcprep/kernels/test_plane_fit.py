import numpy as np
import pytest
import torch
from xxhash import xxh3_64_hexdigest

from pcprep import estimate_normals
from pcprep.errors import InputError
from tests.datasets import cloud
from tests.pcprep.kernels.round_shapes import SPHERE, TORUS, round_cloud


def plain_normals(points, neighbors):
    """Also whether each is well defined, by a gap between the two least eigenvalues."""
    distances = ((points[:, None] - points) ** 2).sum(-1)
    limits = np.sort(distances, axis=1)[:, min(neighbors, len(points)) - 1]
    values, vectors = np.linalg.eigh([np.cov(points[near].T) for near in distances <= limits[:, None]])
    return vectors[:, :, 0], values[:, 1] - values[:, 0] > 0.02 * values[:, 2]


def sines(first, second):
    return np.linalg.norm(np.cross(first, second), axis=-1)


def assert_unit_and_outward(normals, points):
    assert (normals.shape, normals.dtype) == (points.shape, np.float32)
    np.testing.assert_allclose(np.linalg.norm(normals, axis=-1), 1, atol=1e-6)
    offsets = points - points.mean(0)
    assert ((normals * offsets).sum(-1) >= -1e-6 * np.abs(offsets).max()).all()


@pytest.mark.parametrize("size", [4, 31, 32, 33, 65, 1100])
@pytest.mark.parametrize("neighbors", [4, 30, 100])
@pytest.mark.parametrize("steps", [12, 2000], ids=["with ties", "scattered"])
def test_they_are_those_of_a_full_search_and_an_eigensolver(size, neighbors, steps):
    points = np.unique(np.random.default_rng(size).integers(0, steps, (size, 3)), axis=0).astype(np.float64)
    normals, (expected, is_clear) = estimate_normals(points, neighbors), plain_normals(points, neighbors)
    assert_unit_and_outward(normals, points)
    assert sines(normals, expected)[is_clear].max() < 2e-3


@pytest.mark.parametrize("radii", [SPHERE, TORUS])
def test_a_sphere_and_a_torus_get_their_true_normals(radii):
    points, true = round_cloud(radii, 10_000)
    normals = estimate_normals(points)
    assert_unit_and_outward(normals, points)
    degrees = np.degrees(np.arcsin(sines(normals, true)))
    assert degrees.mean() < 2
    assert degrees.max() < 10


def test_threads_batches_and_the_order_of_the_points_change_no_bit():
    points = np.random.default_rng(0).integers(-500, 500, (40_000, 3))
    normals = estimate_normals(points, jobs=1)
    np.testing.assert_array_equal(estimate_normals(points, jobs=3), normals)
    both = estimate_normals(np.stack([points, points[::-1]]), jobs=2)
    np.testing.assert_array_equal(both, [normals, normals[::-1]])


def test_the_bits_are_pinned():
    """They feed digests, so a change needs a new version of the resample stage."""
    assert xxh3_64_hexdigest(estimate_normals(cloud(1, 1500))) == "6301c174ea30a969"


def test_copies_of_a_point_count_once():
    points = round_cloud(SPHERE, 200)[0]
    padded = estimate_normals(np.resize(points, (10_000, 3)))
    np.testing.assert_allclose(padded, np.resize(estimate_normals(points), (10_000, 3)), atol=1e-3)


def test_points_on_a_line_get_normals_across_it():
    points = np.arange(100.0)[:, None] * [1, 2, 3]
    normals = estimate_normals(points)
    assert_unit_and_outward(normals, points)
    assert np.abs(normals @ [1, 2, 3]).max() < 1e-3


@pytest.mark.parametrize("points", [np.ones((1, 3)), np.ones((50_000, 3)), cloud(1, 99) * [1, 1, 0] + 7])
def test_a_lone_position_and_level_ground_face_up(points):
    assert (estimate_normals(points) == [0, 0, 1]).all()


@pytest.mark.parametrize("distance", [1e3, 1e9, 1e20])
def test_a_far_outlier_leaves_a_dense_cluster_alone(distance):
    cluster = round_cloud(SPHERE, 3000)[0]
    points = np.vstack([[distance, 0, distance], cluster])
    normals = estimate_normals(points)
    assert_unit_and_outward(normals, points)
    assert np.quantile(sines(normals[1:], estimate_normals(cluster)), 0.999) < 1e-3


@pytest.mark.parametrize(("scale", "offset"), [(1e-60, 0), (1e37, 0), (0.1, 5e6)])
def test_units_and_survey_coordinates_do_not_matter(scale, offset):
    points = round_cloud(SPHERE, 500)[0]
    np.testing.assert_allclose(estimate_normals(points * scale + offset), estimate_normals(points), atol=1e-3)


@pytest.mark.parametrize("shape", [(0, 3), (2, 0, 3), (0, 5, 3)])
def test_no_points_give_no_normals(shape):
    assert estimate_normals(np.zeros(shape)).shape == shape


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
def test_a_tensor_gives_a_tensor_on_its_device(device):
    points = torch.tensor(cloud(1), dtype=torch.bfloat16, device=device, requires_grad=True)
    expected = torch.tensor(estimate_normals(points.detach().float().cpu().numpy()), device=device)
    torch.testing.assert_close(estimate_normals(points), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(([[0, np.nan, 0]],), "NaN"), (([0, 0, 0],), r"not \(3,\)"), (([[0, 0, 0]], 2), "at least 3")],
)
def test_bad_arguments_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        estimate_normals(*arguments)
