import numpy as np
import pytest

from pcprep.errors import InputError
from pcprep.kernels.frame import rotate_about_z, z_up
from pcprep.shape import Shape


def test_y_up_is_rotated_with_its_normals_and_not_mirrored():
    upright = z_up(Shape(np.eye(3), np.array([[0, 1, 2]]), np.eye(3)), "y")
    assert upright.points[1].tolist() == upright.normals[1].tolist() == [0, 0, 1]
    assert np.linalg.det(upright.points) == 1
    assert upright.faces.tolist() == [[0, 1, 2]]


def test_z_up_is_left_alone_and_other_axes_are_refused():
    shape = Shape(np.eye(3))
    assert z_up(shape, "z") is shape
    with pytest.raises(InputError, match="'w'"):
        z_up(shape, "w")


def test_a_quarter_turn_is_exact_and_anticlockwise():
    turned = rotate_about_z(np.float32([[[1, 0, 5], [0, 2, 6]]]), np.pi / 2)
    np.testing.assert_array_equal(turned, np.float32([[[0, 1, 5], [-2, 0, 6]]]), strict=True)


def test_any_angle():
    np.testing.assert_allclose(rotate_about_z(np.array([2.0, 0, 1]), np.pi / 6), [3**0.5, 1, 1])


@pytest.mark.parametrize("up", ["x", "y", "z", "-x", "-y", "-z"])
def test_every_axis_is_stood_upright_without_mirroring(up):
    turned = z_up(Shape(np.eye(3), normals=np.eye(3)), up)
    assert turned.points["xyz".index(up[-1])].tolist() == [0, 0, -1 if "-" in up else 1]
    assert np.linalg.det(turned.points) == 1
    np.testing.assert_array_equal(turned.normals, turned.points)
