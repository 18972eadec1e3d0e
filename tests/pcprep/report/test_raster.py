import numpy as np
import pytest

from pcprep.report.raster import draw_balls, draw_triangles
from pcprep.report.subjects import VIEW, Cubes

SIZE = 24


def buffers():
    size = (SIZE, SIZE)
    return np.full(size, -np.inf, np.float32), np.zeros(size, np.float32), np.zeros(size, np.int32)


def triangle_heights(positions, faces):
    height, *others = buffers()
    draw_triangles(positions, np.array(faces, np.int32), height, *others)
    return height


def plain_heights(positions, faces):
    """By each pixel's barycentric coordinates."""
    pixels = np.stack([*np.indices((SIZE, SIZE))[::-1], np.ones((SIZE, SIZE))], axis=-1)
    height = np.full((SIZE, SIZE), -np.inf)
    for corners in positions[faces]:
        weights = pixels @ np.linalg.inv(np.column_stack([corners[:, :2], np.ones(3)]))
        height = np.where((weights >= 0).all(-1), np.maximum(height, weights @ corners[:, 2]), height)
    return height


@pytest.mark.parametrize("seed", range(10))
def test_the_nearest_triangle_wins_even_if_it_leaves_the_picture(seed):
    positions, faces = np.random.default_rng(seed).uniform(-15, 40, (18, 3)), np.arange(18).reshape(-1, 3)
    np.testing.assert_allclose(triangle_heights(positions, faces), plain_heights(positions, faces), atol=1e-4)


def test_a_shared_edge_through_pixel_centres_has_no_crack():
    square = np.array([[-0.3, -0.3, 0], [30.1, -0.3, 0], [30.1, 30.1, 0], [-0.3, 30.1, 0]])
    assert np.isfinite(triangle_heights(square, [[0, 1, 2], [0, 2, 3]])).all()


def test_a_ball_is_round():
    height, *others = buffers()
    draw_balls(np.array([[10.0, 5.0, 2.0]]), np.empty((0, 3)), 6.5, height, *others)
    rows, columns = np.indices(height.shape)
    assert np.array_equal(np.isfinite(height), np.hypot(columns - 10, rows - 5) < 6.5)
    assert height[5, 10] == height.max() == 8.5


@pytest.mark.parametrize("far", [np.nan, np.inf, -np.inf, 1e300, -1e300])
def test_what_is_nowhere_near_draws_nothing(far):
    positions = np.array([[far, 1, 0], [far, 9, 0], [far, 5, 1]])
    height, *others = buffers()
    draw_balls(positions, np.empty((0, 3)), 2.0, height, *others)
    assert not np.isfinite([height, triangle_heights(positions, [[0, 1, 2]])]).any()


def test_the_view_is_upright_and_no_mirror_image():
    across, down, towards = VIEW.T
    assert across[2] == 0
    assert down[2] < 0 < towards[2]
    np.testing.assert_allclose(np.cross(across, -down), towards)


def test_hidden_sides_of_cubes_are_left_out_without_changing_the_picture():
    def heights(occupied):
        mesh = Cubes(occupied, np.full(3, -7.3), 3.7).mesh
        return triangle_heights(mesh.points @ VIEW + SIZE / 2, mesh.faces)

    occupied = np.random.default_rng(0).random((4, 4, 4)) < 0.4
    alone = [heights(np.arange(64).reshape(4, 4, 4) == cell) for cell in np.flatnonzero(occupied)]
    np.testing.assert_allclose(heights(occupied), np.max(alone, axis=0), atol=1e-4)
    assert len(Cubes(np.ones((4, 4, 4), bool), np.zeros(3), 1).mesh.faces) == 3 * 16 * 2
