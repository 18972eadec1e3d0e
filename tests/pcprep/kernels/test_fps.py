import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from pcprep import farthest_point_sample as fps
from pcprep.errors import InputError
from tests.pcprep.kernels.backends import call, needs_cuda, on_every_backend
from tests.pcprep.kernels.neighbor_references import CLOUDS, make_cloud, plain_fps


def make_batch(batch, size):
    return np.stack([make_cloud("gaussian", size, seed) for seed in range(batch)])


@on_every_backend
@pytest.mark.parametrize("kind", CLOUDS)
def test_awkward_clouds_give_the_reference_indices(backend, kind):
    points = make_cloud(kind, 300)
    assert_array_equal(call(backend, fps, points, 12, 5), plain_fps(points, 12, 5))


@pytest.mark.parametrize("kind", CLOUDS)
@pytest.mark.parametrize(("size", "npoint"), [(1100, 1100), (34_000, 150)])
def test_pruning_changes_nothing_in_deeper_trees(kind, size, npoint):
    points = make_cloud(kind, size)
    assert_array_equal(fps(points, npoint), plain_fps(points, npoint))


@pytest.mark.parametrize("size", [1, 2, 31, 32, 33, 64, 65, 1023, 1024, 1025, 2016, 2017])
def test_every_point_is_picked_at_the_edges_of_leaves_and_branches(size):
    points = make_cloud("gaussian", size)
    assert_array_equal(fps(points, size, size - 1), plain_fps(points, size, size - 1))


@on_every_backend
@pytest.mark.parametrize("size", [1, 65, 1025, 10_240, 10_241])
def test_the_last_point_counts_at_the_edges_of_gpu_blocks(backend, size):
    clouds, npoint = make_batch(2, size), min(size, 4)
    clouds[:, -1] = 50
    assert_array_equal(call(backend, fps, clouds, npoint), [plain_fps(cloud, npoint) for cloud in clouds])


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_any_finite_cloud_gives_the_reference_indices(data):
    size = data.draw(st.integers(1, 150))
    coordinates = st.floats(width=32, allow_nan=False, allow_infinity=False) | st.integers(-2, 2)
    points = data.draw(arrays(np.float32, (size, 3), elements=coordinates))
    npoint, start = data.draw(st.integers(0, size)), data.draw(st.integers(0, size - 1))
    assert_array_equal(fps(points, npoint, start), plain_fps(points, npoint, start))


@on_every_backend
def test_points_near_the_origin_count_at_any_scale(backend):
    points = np.float32([[1, 0, 0], [0, 0, 0], [1e-4, 0, 0], [0, 2e-3, 0], [0.9, 0, 0]])
    for scale in (1, 2**-10):
        assert_array_equal(call(backend, fps, points * scale, 5), [0, 3, 4, 2, 1])


@on_every_backend
def test_duplicates_are_picked_once_each(backend):
    points = np.repeat(make_cloud("gaussian", 4), 2, axis=0)
    picks = call(backend, fps, points, 8)
    assert sorted(picks[:4]) == [0, 2, 4, 6]
    assert_array_equal(picks[4:], [1, 3, 5, 7])


@on_every_backend
@pytest.mark.parametrize(("side", "npoint"), [(6, 40), (23, 10)])
def test_ties_on_a_lattice_go_to_the_lowest_index(backend, side, npoint):
    points = np.indices((side, side, side), np.float32).reshape(3, -1).T
    assert_array_equal(call(backend, fps, points, npoint), plain_fps(points, npoint))


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_more_ties_than_a_round_can_list_go_to_the_lowest_index(copies, is_shuffled):
    points = np.indices((12, 12, 12), np.float32).reshape(3, -1).T.repeat(copies, axis=0)
    points = np.random.default_rng(0).permutation(points) if is_shuffled else points
    assert_array_equal(fps(points, 12**3), plain_fps(points, 12**3))


@on_every_backend
@pytest.mark.parametrize("size", [40, 10_300])
def test_short_clouds_repeat_their_picks_and_ignore_their_padding(backend, size):
    clouds, counts = make_batch(4, size), [1, 3, 7, size]
    expected = [np.resize(plain_fps(c[:n], min(n, 7)), 7) for c, n in zip(clouds, counts, strict=True)]
    assert_array_equal(call(backend, fps, clouds, 7, counts=counts), expected)


@on_every_backend
@pytest.mark.parametrize(("shape", "npoint"), [((0, 3), 0), ((5, 3), 0), ((0, 5, 3), 2)])
def test_nothing_to_pick_gives_an_empty_result(backend, shape, npoint):
    assert call(backend, fps, np.zeros(shape, np.float32), npoint).shape == (*shape[:-2], npoint)


@on_every_backend
@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf])
def test_values_that_are_not_finite_are_refused_or_stay_in_range(backend, value):
    clouds = make_batch(2, 300)
    clouds[0, ::7, 1] = clouds[1] = value
    with pytest.raises(InputError, match="NaN, infinity"):
        call(backend, fps, clouds, 6)
    assert np.isin(call(backend, fps, clouds, 6, check_finite=False), range(300)).all()


@pytest.mark.parametrize(
    "disguise",
    [
        lambda points: np.hstack([points, points])[:, :3],
        np.asfortranarray,
        lambda points: points.astype(np.float64),
        lambda points: points.astype(">f4"),
        lambda points: np.frombuffer(points.tobytes(), np.float32).reshape(-1, 3),
        lambda points: points.tolist(),
        lambda points: torch.tensor(np.hstack([points, points]), requires_grad=True).double()[:, :3],
    ],
    ids=["columns", "fortran", "float64", "big-endian", "read-only", "list", "autograd"],
)
def test_layout_and_type_do_not_matter(disguise):
    points = make_cloud("gaussian", 200)
    assert_array_equal(fps(disguise(points), 50), plain_fps(points, 50))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"npoint": 11}, "cannot pick 11 points from a cloud of 10"),
        ({"npoint": -1}, "npoint must be"),
        ({"npoint": 2.5}, "npoint must be"),
        ({"start": 10}, "start is 10"),
        ({"start": -1}, "start must be"),
        ({"start": 4, "counts": [10, 4]}, "only 4 points"),
        ({"counts": [10, 11]}, "one is 11"),
        ({"counts": [0, 10]}, "one is 0"),
        ({"counts": [10]}, "counts must be 2 integers"),
        ({"jobs": 0}, "jobs must be"),
        ({"points": np.zeros((3, 10))}, r"not \(3, 10\)"),
        ({"points": np.zeros((10, 3), complex)}, "real numbers"),
        ({"points": np.full((10, 3), 1e39)}, "too large for float32"),
        ({"points": np.broadcast_to(0.0, (2**29 + 1, 3))}, "the limit is"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        fps(**{"points": make_batch(2, 10), "npoint": 3, **arguments})


def test_threads_within_and_around_calls_change_nothing():
    clouds = make_batch(7, 8000)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda jobs: fps(clouds, 20, jobs=jobs), [1, 2, 3, None]))
    assert_array_equal(results, [[plain_fps(cloud, 20) for cloud in clouds]] * 4)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_use_threads_after_its_parent():
    clouds = make_batch(4, 8000)
    expected = fps(clouds, 20, jobs=2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(fps, (clouds, 20), {"jobs": 2}).get(timeout=60), expected)


def test_arrays_do_not_import_torch():
    script = (
        "import sys, pcprep; from pcprep.kernels.devices import require_device; require_device('cpu');"
        "pcprep.farthest_point_sample([[0, 0, 0]], 1); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@needs_cuda
@pytest.mark.parametrize("kind", CLOUDS)
@pytest.mark.parametrize("size", [1024, 10_000, 30_000])
def test_long_runs_on_a_gpu_match_the_cpu(kind, size):
    clouds = np.stack([make_cloud(kind, size, seed) for seed in range(8)])
    assert_array_equal(call("cuda", fps, clouds, 1024), fps(clouds, 1024))
