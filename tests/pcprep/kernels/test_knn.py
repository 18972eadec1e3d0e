import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from pcprep import InputError, knn
from tests.pcprep.kernels.backends import call, on_every_backend
from tests.pcprep.kernels.neighbor_references import CLOUDS, make_cloud, plain_knn
from tests.stand_in import stand_in_gpu


def feature_distances(features, queries):
    return np.square(queries[:, None].astype(np.float64) - features).sum(2)


@on_every_backend
@pytest.mark.parametrize("kind", CLOUDS)
def test_awkward_clouds_give_the_reference_indices(backend, kind):
    points, queries = make_cloud(kind, 70), make_cloud(kind, 4, seed=1)
    assert_array_equal(call(backend, knn, points, queries, 6), plain_knn(points, queries, 6))


@on_every_backend
@pytest.mark.parametrize(("size", "k"), [(1, 1), (5, 5), (32, 3), (33, 33), (65, 1), (130, 129)])
def test_batches_at_the_boundaries_of_blocks(backend, size, k):
    clouds = make_cloud("lattice", 2 * size).reshape(2, size, 3)
    queries = make_cloud("lattice", 10, seed=1).reshape(2, 5, 3)
    expected = [plain_knn(*pair, k) for pair in zip(clouds, queries, strict=True)]
    assert_array_equal(call(backend, knn, clouds, queries, k), expected)


@on_every_backend
@pytest.mark.parametrize(("size", "k"), [(2048, 3), (2049, 3), (2049, 33)])
def test_clouds_on_either_side_of_what_a_warp_holds(backend, size, k):
    clouds, queries, counts = make_cloud("lattice", 2 * size).reshape(2, size, 3), make_cloud("lattice", 2), [70, 20]
    expected = [plain_knn(cloud[:count], queries, k) for cloud, count in zip(clouds, counts, strict=True)]
    assert_array_equal(call(backend, knn, clouds, np.stack([queries] * 2), k, counts=counts), expected)


@pytest.mark.parametrize("kind", CLOUDS)
@pytest.mark.parametrize(("size", "k"), [(1024, 16), (1025, 1), (2100, 28), (1500, 29), (1100, 600)])
def test_every_point_of_a_larger_cloud_finds_its_neighbors(kind, size, k):
    points = make_cloud(kind, size)
    assert_array_equal(knn(points, points, k)[::17], plain_knn(points, points[::17], k))


@pytest.mark.parametrize("kind", ["gaussian", "lattice", "many scales"])
def test_queries_inside_and_far_outside_a_deep_tree(kind):
    points, inside = make_cloud(kind, 33_000), make_cloud(kind, 8, seed=1)
    queries = np.vstack([inside, inside * 100, inside + 50, points[:8]])
    assert_array_equal(knn(points, queries, 16), plain_knn(points, queries, 16))


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_any_finite_cloud_gives_the_reference_indices(data):
    coordinates = st.floats(width=32, allow_nan=False, allow_infinity=False) | st.integers(-2, 2)
    clouds = arrays(np.float32, st.tuples(st.integers(1, 100), st.just(3)), elements=coordinates)
    points, queries = data.draw(clouds), data.draw(clouds)
    k = data.draw(st.integers(1, len(points)))
    assert_array_equal(knn(points, queries, k), plain_knn(points, queries, k))


@on_every_backend
@pytest.mark.parametrize("width", [3, 4])
def test_a_short_cloud_gives_its_own_points_and_then_the_nearest_again(backend, width):
    clouds, counts = np.round(make_cloud("gaussian", 3 * 40) * 4).reshape(3, 40, 3), [1, 4, 33]
    queries = clouds[:, -3:]  # Which are padding themselves, and so nearest to it.
    expected = [plain_knn(cloud[:count], some, 6) for cloud, count, some in zip(clouds, counts, queries, strict=True)]
    clouds, queries = (np.pad(array, [(0, 0), (0, 0), (0, width - 3)]) for array in (clouds, queries))
    assert_array_equal(call(backend, knn, clouds, queries, 6, counts=counts), expected)
    assert_array_equal(call(backend, knn, clouds[1], queries[1], 6, counts=4), expected[1])


@on_every_backend
@pytest.mark.parametrize("width", [2, 3])
def test_survey_coordinates_give_what_they_give_when_centred(backend, width):
    near = np.round(make_cloud("gaussian", 40)[:, :width] * 64) / 64
    far = near.astype(np.float64) + 5e6
    assert_array_equal(call(backend, knn, far, far[:4], 5), knn(near, near[:4], 5))


@on_every_backend
@pytest.mark.parametrize(("size", "width", "k"), [(1, 1, 1), (31, 2, 31), (64, 64, 20), (200, 7, 3), (700, 5, 600)])
def test_features_of_small_integers_are_exact_with_ties_to_the_lowest_index(backend, size, width, k):
    features = np.random.default_rng(0).integers(1000, 1004, (2, size + 26, width)).astype(np.float32)
    features, queries = features[:, :size], features[:, -28:]
    expected = [feature_distances(*pair).argsort(kind="stable")[:, :k] for pair in zip(features, queries, strict=True)]
    with torch.autocast("cuda" if "cuda" in backend else "cpu"):
        assert_array_equal(call(backend, knn, features, queries, k), expected)


@on_every_backend
def test_features_are_in_order_up_to_the_stated_rounding(backend):
    features = np.random.default_rng(0).normal(100, 1, (300, 64)).astype(np.float32)
    distances = feature_distances(features, features[:20])
    neighbors = call(backend, knn, features, features[:20], 20)
    assert_array_equal(neighbors[:, 0], np.arange(20))
    assert all(len(set(row)) == 20 for row in neighbors)
    error = np.take_along_axis(distances, neighbors, 1) - np.sort(distances)[:, :20]
    assert abs(error).max() < 1e-6 * distances.max()


@on_every_backend
@pytest.mark.parametrize("width", [3, 4])
@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf])
@pytest.mark.filterwarnings("ignore:invalid value")
def test_what_is_not_finite_is_refused_or_gives_indices_in_range(backend, width, value):
    points = np.random.default_rng(0).random((40, width), np.float32)
    points[1:38, 0] = value
    with pytest.raises(InputError, match="points holds NaN"):
        call(backend, knn, points, points[:4], 5)
    neighbors = call(backend, knn, points, points[:4], 5, check_finite=False)
    assert 0 <= neighbors.min() <= neighbors.max() < 40


@on_every_backend
@pytest.mark.parametrize(("points", "queries"), [((2, 5, 3), (2, 0, 3)), ((0, 5, 3), (0, 4, 3)), ((5, 8), (0, 8))])
def test_no_queries_give_no_rows(backend, points, queries):
    neighbors = call(backend, knn, np.ones(points, np.float32), np.ones(queries, np.float32), 2)
    assert neighbors.shape == (*queries[:-1], 2)


@pytest.mark.parametrize("shape", [(9000, 3), (9, 1000, 3), (3000, 8), (5, 1000, 8)])
def test_threads_change_nothing(shape):
    points = np.round(np.random.default_rng(0).normal(size=shape) * 3).astype(np.float32)
    assert_array_equal(knn(points, points, 9, jobs=3), knn(points, points, 9, jobs=1))


@pytest.mark.parametrize("width", [3, 8])
def test_an_unchecked_call_never_waits_for_the_gpu(width):
    with stand_in_gpu() as gpu:
        clouds = torch.rand(2, 30, width, device="cuda")
        knn(clouds, clouds, 4, check_finite=False)
        knn(clouds.double(), clouds, 4, counts=[2, 30], check_finite=False)
        assert not gpu.waits


@pytest.mark.parametrize(
    ("points", "queries", "options", "message"),
    [
        ((5, 3), (2, 3), {"k": 6}, "cannot find 6 neighbours in a cloud of 5"),
        ((5, 3), (2, 3), {"k": 0}, "k must be an integer of at least 1"),
        ((5, 3), (2, 4), {"k": 1}, "differ in width"),
        ((2, 5, 3), (5, 3), {"k": 1}, "differ in batch size"),
        ((5, 3), (3,), {"k": 1}, "queries must have the shape"),
        ((0, 3), (2, 3), {"k": 1}, "points is empty"),
        ((2, 5, 3), (2, 5, 3), {"k": 1, "counts": [5, 6]}, "counts must be from 1 to 5"),
    ],
)
def test_a_mistake_is_named(points, queries, options, message):
    with pytest.raises(InputError, match=message):
        knn(np.zeros(points), np.zeros(queries), **options)
