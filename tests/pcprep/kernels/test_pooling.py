from collections import Counter

import numpy as np
import pytest

from pcprep.kernels.pooling import pool, split_runs
from pcprep.kernels.solid import solid_runs
from pcprep.kernels.voxels import cell_of_each_point
from pcprep.store.sparse import cells_of_runs


def plain_pool(points, values, classes, cells, grid):
    own = cell_of_each_point(points, grid)
    for cell in cells:
        center = (np.array(np.unravel_index(cell, (grid,) * 3)) + 0.5) * 2 / grid - 1
        members = np.flatnonzero(own == cell) if cell in own else [((points - center) ** 2).sum(1).argmin()]
        votes = Counter(one for one in classes[members].tolist() if one >= 0)
        yield values[members].mean(0, np.float64), min(votes, key=lambda one: (-votes[one], one), default=-1)


@pytest.mark.parametrize("count", [1, 2, 31, 32, 33, 300, 1100])
@pytest.mark.parametrize("grid", [1, 4, 16])
def test_cells_get_the_mean_and_the_majority_or_the_nearest_points(count, grid):
    random = np.random.default_rng([count, grid])
    points = (random.integers(-16, 17, (count, 3)) / 16).astype(np.float32)  # Exact distances, with many ties.
    values, classes = random.random((count, 2), np.float32), random.integers(-1, 3, count, np.int32)
    cells = np.unique(random.integers(grid**3, size=200, dtype=np.uint32))
    pooled = pool(points, {"value": values, "class": classes}, cells, grid)
    means, majorities = zip(*plain_pool(points, values, classes, cells, grid), strict=True)
    np.testing.assert_allclose(pooled["value"], means, rtol=1e-6)
    assert pooled["class"].tolist() == list(majorities)
    assert (pooled["value"].dtype, pooled["class"].dtype) == (np.float32, np.int32)


@pytest.mark.parametrize("share", [0.01, 0.5, 0.8, 1])
def test_a_solid_keeps_its_cells_and_has_attributes_on_its_surface_alone(share):
    surface = np.flatnonzero(np.random.default_rng(0).random(9**3) < share).astype(np.uint32)
    runs = solid_runs(surface, 9)
    cut, attributes = split_runs(runs, surface, {"cell": surface.astype(np.int32)})
    cells = cells_of_runs(runs)
    np.testing.assert_array_equal(cells_of_runs(cut), cells)
    np.testing.assert_array_equal(attributes["cell"].repeat(cut[:, 1]), np.where(np.isin(cells, surface), cells, -1))
    assert cut.dtype == np.uint32
    assert len(cut) < 2 * len(surface)
