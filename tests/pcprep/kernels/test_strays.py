import numpy as np
import pytest

from pcprep import farthest_point_sample
from pcprep.kernels.sampling import resample
from pcprep.kernels.strays import find_strays
from pcprep.shape import Shape

SURVEY = np.array([500_000, 4_000_000, 100])


def directions(random, count):
    vectors = random.normal(size=(count, 3))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def body(random, count):
    """The surface of an ellipsoid of any proportions, size and place."""
    return (
        directions(random, count) * 10 ** random.uniform(-1.5, 0, 3) + random.normal(size=3)
    ) * 10 ** random.uniform(-3, 3)


@pytest.mark.parametrize("seed", range(40))
def test_a_few_points_at_two_radii_or_more_are_found_and_no_others(seed):
    random = np.random.default_rng(seed)
    clean, count = body(random, int(10 ** random.uniform(2, 4.5))), random.integers(1, 6)
    center = clean.mean(0)
    radii = np.linalg.norm(clean - center, axis=1).max() * 2 * 10 ** random.choice([0, 0.2, 1, 6], (count, 1))
    order = random.permutation(len(clean) + count)
    points = np.vstack([clean, center + directions(random, count) * radii])[order]
    assert len(find_strays(clean)) == 0
    assert find_strays(points).tolist() == np.flatnonzero(order >= len(clean)).tolist()


@pytest.mark.parametrize("value", [0, -9999])
@pytest.mark.parametrize("missing", [1, 300, 3000])
def test_missing_returns_in_a_survey_are_found_however_many(value, missing):
    points = np.vstack([directions(np.random.default_rng(0), 1000) + SURVEY, np.full((missing, 3), value)])
    assert find_strays(points).tolist() == list(range(1000, 1000 + missing))


@pytest.mark.parametrize(
    "part",
    [
        pytest.param(np.outer(np.linspace(1, 4, 12), [0, 0, 1]), id="an antenna of 12 points"),
        pytest.param(directions(np.random.default_rng(1), 150) / 4 + [9, 0, 0], id="a second object"),
    ],
)
def test_real_parts_stay(part):
    assert len(find_strays(np.vstack([directions(np.random.default_rng(0), 2000), part]))) == 0


@pytest.mark.parametrize("points", [np.zeros((99, 3)), np.tile([1.0, 2, 3], (99, 1)), np.full((99, 3), [np.nan, 1, 2])])
def test_a_cloud_with_no_extent_has_none(points):
    assert len(find_strays(points)) == 0


@pytest.mark.parametrize("count", [100, 5000])
def test_a_cloud_with_strays_gives_the_clean_clouds_sample(count):
    normals = directions(np.random.default_rng(0), 1000)
    clean = resample(Shape(normals + SURVEY, normals=normals), count, seed=0)
    soiled = [np.insert(array, [0, 500], 0, axis=0) for array in (normals + SURVEY, normals)]
    sample = resample(Shape(soiled[0], normals=soiled[1]), count, seed=0)
    assert (sample.strays, sample.scale) == (2, clean.scale)
    np.testing.assert_array_equal(
        np.hstack([sample.cloud.points, sample.cloud.normals]), np.hstack([clean.cloud.points, clean.cloud.normals])
    )


def test_a_published_sample_keeps_its_lone_points_and_a_scan_in_fps_order_does_not():
    points = np.vstack([[[0, 0, 1]], directions(np.random.default_rng(0), 999) / 4])
    ordered = points[farthest_point_sample(points, 1000)]
    assert [resample(Shape(one), 1000, seed=0).strays for one in (ordered, ordered * 3, points)] == [0, 1, 1]
