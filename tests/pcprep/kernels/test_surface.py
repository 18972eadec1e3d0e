import numpy as np
import pytest

from pcprep.errors import ShapeError
from pcprep.kernels.frame import rotate_about_z
from pcprep.kernels.sampling import resample
from pcprep.kernels.surface import MARGIN
from pcprep.kernels.voxels import point_cells, surface_cells
from pcprep.parameters import MAX_GRID
from pcprep.shape import Shape

TRIANGLE = np.array([[0, 1, 2]])


def brute_force(triangle, grid):
    """Every cell against the 13 axes that can separate a box from a triangle (Akenine-Möller)."""
    walls = np.linspace(-1, 1, grid + 1)
    walls[0], walls[-1] = min(-1, triangle.min()) - 1, max(1, triangle.max()) + 1
    cells = np.indices((grid,) * 3).reshape(3, -1).T
    centers, halves = (walls[cells] + walls[cells + 1]) / 2, (walls[cells + 1] - walls[cells]) / 2 + MARGIN
    edges = np.roll(triangle, 1, axis=0) - triangle
    axes = np.vstack([np.eye(3), np.cross(edges[0], edges[1]), *np.cross(edges[:, None], np.eye(3))])
    shadow, middle, reach = triangle @ axes.T, centers @ axes.T, halves @ np.abs(axes.T)
    apart = (shadow.min(axis=0) > middle + reach) | (shadow.max(axis=0) < middle - reach)
    return np.flatnonzero(~apart.any(axis=1))


def triangles(kind, count, grid):
    random = np.random.default_rng(grid)
    corners = random.uniform(-1, 1, (count, 3, 3))
    match kind:
        case "small":
            corners = corners[:, :1] + random.normal(0, 1 / grid, corners.shape)
        case "on the walls":
            corners = random.integers(0, grid + 1, corners.shape) * 2 / grid - 1
        case "square to an axis":
            for triangle in corners:
                triangle[:, random.integers(3)] = random.integers(grid + 1) * 2 / grid - 1
        case "upright":
            corners[:, 2, :2] = 0.3 * corners[:, 0, :2] + 0.7 * corners[:, 1, :2]
        case "slivers":
            width = 10.0 ** random.integers(-17, -2, (count, 1))
            corners[:, 2] = 0.3 * corners[:, 0] + 0.7 * corners[:, 1] + width * corners[:, 2]
        case "segments and points":
            corners[:, 2] = corners[:, 1]
            corners[::4, 0] = corners[::4, 1]
        case "past the frame":
            corners *= random.choice([1.1, 2, 100], (count, 3, 1))
    return corners


KINDS = ["large", "small", "on the walls", "square to an axis", "upright", "slivers", "segments and points"]


@pytest.mark.parametrize("kind", [*KINDS, "past the frame"])
@pytest.mark.parametrize("grid", [1, 2, 5, 8, 13])
def test_single_triangles_match_brute_force(kind, grid):
    for triangle in triangles(kind, 30, grid):
        np.testing.assert_array_equal(surface_cells(triangle, TRIANGLE, grid), brute_force(triangle, grid))


def test_a_mesh_is_the_union_of_its_triangles():
    corners = np.vstack([triangles(kind, 3, 20) for kind in KINDS])
    expected = np.unique(np.concatenate([brute_force(triangle, 20) for triangle in corners]))
    cells = surface_cells(corners.reshape(-1, 3), np.arange(3 * len(corners)).reshape(-1, 3), 20)
    np.testing.assert_array_equal(cells, expected.astype(np.uint32), strict=True)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize(("height", "layers"), [(0.001, [100]), (0, [99, 100]), (1, [199]), (-3, [0])])
def test_a_plane_fills_one_layer_or_both_of_those_that_it_lies_between(axis, height, layers):
    square = np.roll([[height, -1, -1], [height, 1, -1], [height, 1, 1], [height, -1, 1]], axis, axis=1)
    cells = surface_cells(square, np.array([[0, 1, 2], [0, 2, 3]]), 200)
    assert np.unique(np.unravel_index(cells, (200,) * 3)[axis]).tolist() == layers
    assert len(cells) == len(layers) * 200**2


def test_the_last_cell_of_the_largest_grid():
    assert surface_cells(np.ones((3, 3)), TRIANGLE, MAX_GRID).tolist() == [MAX_GRID**3 - 1]


def test_a_face_that_float32_rounds_across_a_wall_covers_its_points():
    triangle = np.array([[0, 0, 0.5 - 1e-9], [0.3, 0, 0.5 - 1e-9], [0, 0.3, 0.5 - 1e-9]])
    assert np.isin(point_cells(np.float32(triangle), 32)[0], surface_cells(triangle, TRIANGLE, 32)).all()


@pytest.mark.parametrize("kind", KINDS[:5])
@pytest.mark.parametrize(("grid", "angle"), [(32, 0), (100, 0.5), (256, np.pi / 2)])
def test_a_mesh_covers_the_cells_of_its_sampled_points(kind, grid, angle):
    mesh = Shape(triangles(kind, 5, 4).reshape(-1, 3) * 37 + 1000, np.arange(15).reshape(-1, 3))
    sample = resample(mesh, 10_000, seed=0)
    vertices = rotate_about_z((mesh.points - sample.center) / sample.scale, angle)
    cells, _ = point_cells(rotate_about_z(sample.cloud.points, angle), grid)
    assert np.isin(cells, surface_cells(vertices, mesh.faces, grid)).all()


def test_coordinates_that_overflow_stay_inside_the_grid():
    for triangle in triangles("large", 20, 8) * 1e300:
        assert surface_cells(triangle, TRIANGLE, 8).max(initial=0) < 8**3


def test_a_bad_mesh_is_refused():
    with pytest.raises(ShapeError, match="index outside"):
        surface_cells(np.eye(3), TRIANGLE + 1, 8)
    with pytest.raises(ShapeError, match="not finite"):
        surface_cells(np.eye(3) * np.nan, TRIANGLE, 8)
