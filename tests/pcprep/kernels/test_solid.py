import numpy as np
import pytest
import torch

from pcprep import voxelize
from pcprep.errors import InputError
from pcprep.kernels.solid import solid_runs
from pcprep.kernels.surface import surface_cells
from tests.pcprep.kernels.round_shapes import SPHERE, TORUS, depth_in, round_mesh, volume_of


def plain_fill(surface):
    """Flood the empty cells from a layer around the grid."""
    empty = np.pad(~surface, 1, constant_values=True)
    outside = np.pad(np.zeros_like(surface), 1, constant_values=True)
    while True:
        grown = empty & np.any([outside, *(np.roll(outside, step, axis) for step in (-1, 1) for axis in range(3))], 0)
        if (grown == outside).all():
            return ~outside[1:-1, 1:-1, 1:-1]
        outside = grown


@pytest.mark.parametrize("grid", [1, 2, 3, 5, 16])
@pytest.mark.parametrize("share", [0, 0.3, 0.65, 0.8, 1])
def test_random_mazes_are_filled_as_by_a_flood(grid, share):
    for surface in np.random.default_rng(grid).random((10, grid, grid, grid)) < share:
        runs = solid_runs(np.flatnonzero(surface).astype(np.uint32), grid)
        cells = [cell for first, length in runs.tolist() for cell in range(first, first + length)]
        assert cells == np.flatnonzero(plain_fill(surface)).tolist()


@pytest.mark.parametrize("radii", [SPHERE, TORUS])
@pytest.mark.parametrize("grid", [17, 64])
def test_a_solid_is_its_surface_and_the_cells_whose_centres_are_inside(radii, grid):
    vertices, faces = round_mesh(radii)
    centers = (np.moveaxis(np.indices((grid,) * 3), 0, -1) + 0.5) * 2 / grid - 1
    expected = np.maximum(voxelize(vertices, grid, "surface", faces=faces), depth_in(radii, centers) > 0)
    np.testing.assert_array_equal(voxelize(vertices, grid, "solid", faces=faces), expected)


@pytest.mark.parametrize("radii", [SPHERE, TORUS])
@pytest.mark.parametrize("grid", [32, 512])
def test_the_volume_is_right_to_within_the_surface_cells(radii, grid):
    cells = surface_cells(*round_mesh(radii, 200), grid)
    runs = solid_runs(cells, grid)
    filled = int(runs[:, 1].sum())
    assert filled - len(cells) < volume_of(radii) * (grid / 2) ** 3 < filled
    assert runs.nbytes < cells.nbytes


def test_a_crack_holds_and_a_wide_hole_leaks():
    vertices, faces = round_mesh(SPHERE)
    whole, cracked = (voxelize(vertices, 16, "solid", faces=kept) for kept in (faces, faces[::-1][50:, ::-1]))
    np.testing.assert_array_equal(cracked, whole)
    bowl = faces[vertices[faces, 2].max(1) < 0.5]
    np.testing.assert_array_equal(*(voxelize(vertices, 16, mode, faces=bowl) for mode in ("solid", "surface")))


def test_a_batch_of_tensors_shares_its_faces():
    vertices, faces = round_mesh(TORUS, 12)
    batch = np.stack([vertices, vertices / 2])
    expected = np.stack([voxelize(one, 16, "solid", faces=faces) for one in batch])
    assert torch.equal(voxelize(torch.tensor(batch), 16, "solid", faces=torch.tensor(faces)), torch.tensor(expected))


@pytest.mark.parametrize(
    ("mode", "faces", "cause"),
    [("solid", [[0, 1, 3]], "outside 0 to 2"), ("solid", [[0.5, 1, 2]], "integers"), ("density", [], "takes no faces")],
)
def test_bad_faces_are_refused(mode, faces, cause):
    with pytest.raises(InputError, match=cause):
        voxelize(np.eye(3), 8, mode, faces=faces)
