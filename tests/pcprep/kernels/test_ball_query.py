import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from pcprep import ball_query
from pcprep.errors import InputError
from pcprep.kernels import ball_query_cpu, plain_torch
from tests.pcprep.kernels.backends import call, on_every_backend
from tests.pcprep.kernels.neighbor_references import CLOUDS, make_cloud, plain_ball_query


def plain_batch(clouds, centers, radius, nsample):
    return [plain_ball_query(*pair, radius, nsample) for pair in zip(clouds, centers, strict=True)]


@on_every_backend
@pytest.mark.parametrize("kind", CLOUDS)
def test_awkward_clouds_give_the_reference_indices(backend, kind):
    points, centers = make_cloud(kind, 100), make_cloud(kind, 4, seed=1)
    assert_array_equal(call(backend, ball_query, points, centers, 0.5, 6), plain_ball_query(points, centers, 0.5, 6))


@on_every_backend
@pytest.mark.parametrize(
    ("size", "radius", "nsample"), [(1, 1, 1), (32, 0, 3), (33, 1.5, 8), (33, np.inf, 70), (70, 9, 33)]
)
def test_batches_of_empty_partial_and_full_balls(backend, size, radius, nsample):
    clouds = make_cloud("gaussian", 2 * size).reshape(2, size, 3)
    centers = make_cloud("gaussian", 10, seed=1).reshape(2, 5, 3)
    neighbors = call(backend, ball_query, clouds, centers, radius, nsample)
    assert_array_equal(neighbors, plain_batch(clouds, centers, radius, nsample))


@on_every_backend
@pytest.mark.parametrize("radius", [0.01, 1, np.inf])
def test_the_padding_of_short_clouds_is_in_no_ball(backend, radius):
    clouds, counts = make_cloud("gaussian", 3 * 40).reshape(3, 40, 3), [1, 33, 40]
    centers = clouds[:, -4:]  # Which are padding themselves, and so nearest to it.
    short = [cloud[:count] for cloud, count in zip(clouds, counts, strict=True)]
    neighbors = call(backend, ball_query, clouds, centers, radius, 36, counts=counts)
    assert_array_equal(neighbors, plain_batch(short, centers, radius, 36))


def test_the_tree_leaves_out_the_padding():
    points = make_cloud("gaussian", 5001)
    expected = plain_ball_query(points[:3000], points[-128:], 0.2, 16)
    assert_array_equal(ball_query(points, points[-128:], 0.2, 16, counts=3000), expected)


@pytest.mark.parametrize("kind", CLOUDS)
@pytest.mark.parametrize("radius", [0, 0.3, 2])
def test_the_tree_changes_nothing_in_large_clouds(kind, radius):
    points = make_cloud(kind, 5001)
    centers = np.vstack([points[-100:], make_cloud(kind, 28, seed=1)])
    assert ball_query_cpu.choose_kernel(len(points), len(centers), 16) is ball_query_cpu.search_clouds
    assert_array_equal(ball_query(points, centers, radius, 16), plain_ball_query(points, centers, radius, 16))


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.data(), st.floats(0, 4) | st.integers(0, 3), st.integers(1, 80))
def test_any_finite_cloud_gives_the_reference_indices(data, radius, nsample):
    coordinates = st.floats(width=32, allow_nan=False, allow_infinity=False) | st.integers(-2, 2)
    clouds = arrays(np.float32, st.tuples(st.integers(1, 100), st.just(3)), elements=coordinates)
    points, centers = data.draw(clouds), data.draw(clouds)
    assert_array_equal(ball_query(points, centers, radius, nsample), plain_ball_query(points, centers, radius, nsample))


@on_every_backend
def test_the_rim_is_inside_and_an_empty_ball_gets_the_first_nearest_point(backend):
    points = np.float32([[9, 0, 0], [1, 0, 0], [0, 0, 0], [5, 0, 0]])
    centers = np.float32([[0, 0, 0], [3, 0, 0]])
    assert_array_equal(call(backend, ball_query, points, centers, 1, 3), [[1, 2, 1], [1, 1, 1]])


@on_every_backend
def test_far_from_the_origin_each_centre_is_in_its_own_ball_even_under_autocast(backend):
    points = make_cloud("gaussian", 24) / 4 + 1000
    with torch.autocast("cuda" if "cuda" in backend else "cpu"):
        neighbors = call(backend, ball_query, points, points, 0.2, 24)
    assert all(center in ball for center, ball in enumerate(neighbors))
    assert_array_equal(neighbors, plain_ball_query(points, points, 0.2, 24))


@on_every_backend
@pytest.mark.parametrize(("batch", "balls"), [(0, 2), (2, 0)])
def test_no_balls_give_an_empty_result(backend, batch, balls):
    clouds, centers = np.zeros((batch, 5, 3), np.float32), np.zeros((batch, balls, 3), np.float32)
    assert call(backend, ball_query, clouds, centers, 1, 4).shape == (batch, balls, 4)


@on_every_backend
@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf])
def test_values_that_are_not_finite_are_refused_or_stay_in_range(backend, value):
    points = make_cloud("gaussian", 40)
    points[::3, 0] = value
    with pytest.raises(InputError, match="points holds NaN"):
        call(backend, ball_query, points, points[:4], 1, 5)
    assert np.isin(call(backend, ball_query, points, points[:4], 1, 5, check_finite=False), range(40)).all()


@pytest.mark.parametrize("batch", [1, 3])
def test_threads_change_nothing(batch):
    clouds = make_cloud("gaussian", batch * 4000).reshape(batch, 4000, 3)
    results = [ball_query(clouds, clouds[:, :2000], 0.3, 32, jobs=jobs) for jobs in (1, 3)]
    assert_array_equal(*results)


def test_plain_torch_gives_the_same_a_few_centres_at_a_time(monkeypatch):
    monkeypatch.setattr(plain_torch, "_PAIRS_AT_ONCE", 300)
    clouds = make_cloud("gaussian", 100).reshape(2, 50, 3)
    assert_array_equal(call("plain-cpu", ball_query, clouds, clouds, 1, 8), plain_batch(clouds, clouds, 1, 8))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"radius": -1}, "radius must be"),
        ({"radius": np.nan}, "radius must be"),
        ({"nsample": 0}, "nsample must be"),
        ({"points": np.zeros((0, 3))}, "points is empty"),
        ({"centers": np.zeros((2, 2))}, "centers must have the shape"),
        ({"centers": np.zeros((1, 2, 3))}, "differ in batch size"),
        ({"centers": torch.zeros(2, 3)}, "points is an array but centers is a tensor on cpu"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    good = {"points": np.zeros((5, 3)), "centers": np.zeros((2, 3)), "radius": 1, "nsample": 2}
    with pytest.raises(InputError, match=message):
        ball_query(**good | arguments)
