"""Survey coordinates: a cloud far from the origin gives what it gives when centred."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from pcprep import ball_query, estimate_normals, voxelize
from pcprep import farthest_point_sample as fps
from pcprep.errors import InputError
from pcprep.kernels.origin import about_origin, is_wide
from tests.pcprep.kernels.backends import call, on_every_backend
from tests.stand_in import stand_in_gpu

# UTM, none, and earth-centred.
OFFSETS = np.array([[500_000, 4_000_000, 100], [0, 0, 0], [-2_700_000, -4_300_000, 3_800_000]])[:, None]
LOCAL = np.random.default_rng(0).uniform(-1, 1, (3, 200, 3))
SURVEY = LOCAL + OFFSETS


@pytest.fixture(autouse=True)
def _skip_float64_on_mps(request):
    if "mps" in request.node.name:
        pytest.skip("MPS has no float64")


def assert_alike(backend, far, near):
    assert_array_equal(call(backend, fps, far, 12), fps(near, 12))
    radius = np.ptp(near) / 8
    expected = ball_query(near, near[..., :6, :], radius, 5)
    assert_array_equal(call(backend, ball_query, far, far[..., :6, :], radius, 5), expected)


@on_every_backend
def test_each_cloud_of_a_batch_has_its_own_offset(backend):
    assert_alike(backend, SURVEY, np.float32(LOCAL))
    assert_alike(backend, SURVEY[0], np.float32(LOCAL[0]))


@on_every_backend
@pytest.mark.parametrize(("dtype", "offset"), [(np.int32, -(2**30)), (np.uint32, 2**31), (np.int64, 2**45)])
def test_a_scanners_integers(backend, dtype, offset):
    millimetres = np.int64(LOCAL[0] * 1000)
    assert_alike(backend, (millimetres + offset).astype(dtype), np.float32(millimetres))


@on_every_backend
@pytest.mark.parametrize("padding", [0, -1])
def test_padding_does_not_decide_the_origin(backend, padding):
    counts = np.array([15, 200, 40])
    padded = np.where(np.arange(200)[:, None] < counts[:, None, None], SURVEY, padding)
    assert_array_equal(call(backend, fps, padded, 20, counts=counts), fps(np.float32(LOCAL), 20, counts=counts))


@on_every_backend
@pytest.mark.parametrize(("rows", "value"), [(slice(1), 0), (slice(1), -9999), (slice(30, None), 0)])
def test_stray_points_and_holes_do_not_decide_the_origin(backend, rows, value):
    far, near = SURVEY[0].copy(), np.float32(LOCAL[0])
    far[rows], near[rows] = value, 1e6
    assert_array_equal(call(backend, ball_query, far, far[1:9], 0.6, 5), ball_query(near, near[1:9], 0.6, 5))


@on_every_backend
def test_float64_centres_keep_their_precision_among_float32_points(backend):
    points = np.float32([[4e6, 0, 0], [4e6 + 0.25, 0, 0], [4e6 + 0.5, 0, 0]])
    assert call(backend, ball_query, points, np.array([[4e6 + 0.1, 0, 0]]), 0.2, 2).tolist() == [[0, 1]]


def test_clouds_near_the_origin_and_float32_clouds_are_not_moved():
    for near in LOCAL, LOCAL + 1, LOCAL * 1e6:
        assert_array_equal(about_origin(near)[0], np.float32(near))
    assert not any(is_wide(np.zeros(3, kind)) for kind in (np.float32, np.float16, np.int16))


@pytest.mark.parametrize("seed", range(20))
def test_a_gpu_moves_a_cloud_exactly_as_the_cpu_does(seed):
    random = np.random.default_rng(seed)
    size = random.integers(1, 30)
    clouds = random.normal(size=(16, size, 3)) + random.normal(size=(16, 1, 3)) * 10 ** random.uniform(0, 3, (16, 1, 1))
    clouds[random.random((16, size)) < random.random()] = 0
    counts = random.integers(1, size + 1, 16, np.int32)
    with stand_in_gpu():
        on_gpu = about_origin(torch.tensor(clouds, device="cuda"), counts=counts)[0].cpu()
    assert_array_equal(on_gpu, about_origin(clouds, counts=counts)[0])


def test_the_host_does_not_wait_for_a_gpu():
    with stand_in_gpu() as gpu:
        clouds = torch.tensor(SURVEY, device="cuda")
        gpu.waits.clear()
        fps(clouds, 4, counts=[3, 200, 40], check_finite=False)
        ball_query(clouds, clouds[:, :4], 0.2, 4, check_finite=False)
    assert gpu.waits == []


@on_every_backend
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e39])
def test_values_that_float32_cannot_hold_are_still_refused(backend, value):
    for rows in slice(1), slice(None):
        cloud = SURVEY[0].copy()
        cloud[rows] = value
        with pytest.raises(InputError, match="NaN, infinity"):
            call(backend, fps, cloud, 2)


@pytest.mark.parametrize("kind", [np.asarray, torch.tensor])
def test_normals_are_those_of_the_centred_cloud_and_voxels_ask_for_one(kind):
    assert_allclose(estimate_normals(kind(SURVEY)), estimate_normals(LOCAL), atol=1e-3)
    with pytest.raises(InputError, match="normalize them"):
        voxelize(kind(SURVEY), 8)
