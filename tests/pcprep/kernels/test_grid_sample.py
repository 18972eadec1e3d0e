import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from pcprep import InputError, grid_sample


def reference(points, cell):
    places = np.asarray(points, np.float64) / cell
    cells, inverse = np.unique(np.floor(places), axis=0, return_inverse=True)
    x, y, z = np.square(places - np.floor(places) - 0.5).T
    order = np.lexsort((((x + y) + z).astype(np.float32), inverse))
    return order[np.searchsorted(inverse[order], np.arange(len(cells)))], inverse


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(
    count=st.sampled_from([0, 1, 2, 127, 128, 129, 1023, 1024]),
    reach=st.sampled_from([1, 9, 1000, 10**6, 10**9]),
    origin=st.sampled_from([0, -6_277_500]),
    cell=st.sampled_from([0.1, 0.25, 7]),
    dtype=st.sampled_from([np.float32, np.float64, np.int64]),
)
def test_it_keeps_the_first_of_the_points_nearest_the_centre_of_each_cell(count, reach, origin, cell, dtype):
    random = np.random.default_rng(count + reach)
    points = (random.integers(-reach, reach, (count, 3)) / 20 + origin).astype(dtype)
    points = np.asfortranarray(points[random.integers(0, max(count, 1), count)])
    for found, expected in zip(grid_sample(points, cell), reference(points, cell), strict=True):
        assert found.dtype == np.int64
        assert_array_equal(found, expected)


def test_a_tensor_gives_tensors():
    points = torch.rand(300, 3, generator=torch.Generator().manual_seed(0), requires_grad=True)
    kept, inverse = grid_sample(points, 0.25)
    assert torch.equal((points[kept][inverse] * 4).floor(), (points * 4).floor())
    assert_array_equal(kept, reference(points.detach(), 0.25)[0])


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("row", [0, 200, 299])
def test_a_point_that_is_not_finite_is_refused(value, row):
    points = np.zeros((300, 3))
    points[row, row % 3] = value
    with pytest.raises(InputError, match="NaN or infinity"):
        grid_sample(points, 1)


def test_a_cell_or_a_batch_that_cannot_be_used_is_refused():
    for cell in 0, -1, np.nan, np.inf, "1":
        with pytest.raises(InputError, match="above 0"):
            grid_sample(np.eye(3), cell)
    with pytest.raises(InputError, match="finer than float64"):
        grid_sample(np.eye(3) * 1e30, 1)
    with pytest.raises(InputError, match=r"\(N, 3\)"):
        grid_sample(np.ones((2, 3, 3)), 1)
