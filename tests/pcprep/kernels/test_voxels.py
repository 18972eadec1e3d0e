import numpy as np
import pytest
import torch

from pcprep import voxelize
from pcprep.errors import InputError
from pcprep.kernels.voxels import occupied_cells, point_cells
from pcprep.parameters import MAX_GRID

NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def histogram(points, grid):
    return np.histogramdd(points.astype(np.float64), bins=grid, range=[(-1, 1)] * 3)[0]


def clouds(*shape):
    return np.random.default_rng(0).uniform(-1, 1, (*shape, 3)).astype(np.float32) ** 3


def test_the_frame_is_closed_and_indexed_x_y_z():
    voxels = voxelize([[-1, -1, -1], [1, 1, 1], [-1, 0, 0.5]], 32)
    assert (voxels.shape, voxels.dtype) == ((32, 32, 32), np.float32)
    assert np.argwhere(voxels).tolist() == [[0, 0, 0], [0, 16, 24], [31, 31, 31]]


@pytest.mark.parametrize("grid", [1, 2, 7, 32, 100])
def test_cells_occupancy_and_density_match_a_histogram(grid):
    points = clouds(2000)
    expected = histogram(points, grid)
    cells, counts = point_cells(points, grid)
    np.testing.assert_array_equal(cells, np.flatnonzero(expected).astype(np.uint32), strict=True)
    np.testing.assert_array_equal(occupied_cells(points, grid), cells, strict=True)
    np.testing.assert_array_equal(counts, expected[expected > 0])
    np.testing.assert_array_equal(voxelize(points, grid), expected > 0)
    np.testing.assert_array_equal(voxelize(points, grid, "density"), np.float32(expected / expected.max()))


def test_float32_points_just_below_a_wall_are_not_rounded_across_it():
    points = np.full((8, 3), -1e-9, np.float32)
    assert occupied_cells(points, 2).tolist() == point_cells(points, 2)[0].tolist() == [0]


def test_each_cloud_of_a_batch_has_its_own_grid():
    batch = clouds(2, 3, 50)
    expected = [[voxelize(cloud, 4, "density") for cloud in row] for row in batch]
    np.testing.assert_array_equal(voxelize(batch, 4, "density"), expected)


@pytest.mark.parametrize("shape", [(0, 3), (2, 0, 3), (0, 5, 3)])
def test_no_points_give_empty_grids(shape):
    np.testing.assert_array_equal(voxelize(np.zeros(shape), 4, "density"), np.zeros((*shape[:-2], 4, 4, 4)))


def test_the_memory_layout_does_not_matter():
    wide = np.asfortranarray(np.hstack([clouds(100), clouds(100)]), np.float64)
    wide.flags.writeable = False
    np.testing.assert_array_equal(voxelize(wide[:, :3], 8), voxelize(clouds(100), 8))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("mode", ["occupancy", "density"])
def test_a_tensor_gives_a_tensor_on_its_device(device, dtype, mode):
    points = torch.tensor(clouds(2, 200), dtype=dtype, device=device, requires_grad=True)
    expected = voxelize(points.detach().float().cpu().numpy(), 8, mode)
    torch.testing.assert_close(voxelize(points, 8, mode), torch.tensor(expected, device=device), rtol=0, atol=0)


def test_rounding_past_the_frame_lands_in_the_edge_cell():
    assert voxelize(np.nextafter(np.float32([[1, -1, 1]]), np.float32([2, -2, 2])), 4)[3, 0, 3] == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([[0, 1.2, 0]], 32), "a coordinate is 1.2"),
        (([[0, -1.2, 0]], 32), "a coordinate is -1.2"),
        (([[0, np.nan, 0]], 32), "a coordinate is nan"),
        (([0, 0, 0], 32), r"not \(3,\)"),
        (([[0j, 0, 0]], 32), "real numbers"),
        (([[0, 0, 0]], 0), "at least 1"),
        (([[0, 0, 0]], 2.5), "an integer"),
        (([[0, 0, 0]], MAX_GRID + 1), "at most"),
        (([[0, 0, 0]], 32, "hollow"), "not 'hollow'"),
        (([[0, 0, 0]], 32, "solid"), "'solid' needs a mesh's faces"),
    ],
)
def test_bad_arguments_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        voxelize(*arguments)
