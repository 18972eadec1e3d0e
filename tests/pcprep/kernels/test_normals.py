import numpy as np
import pytest

from pcprep import Shape
from pcprep.formats import parse
from pcprep.kernels.frame import z_up
from pcprep.kernels.sampling import resample
from tests.pcprep.formats import files
from tests.pcprep.formats.files import NORMALS, POINTS

WRITERS = {
    "a.ply": lambda table: files.ply("binary_little_endian", table, "x y z nx ny nz", []),
    "a.pcd": lambda table: files.pcd("binary", table, "x y z normal_x normal_y normal_z"),
    "a.off": lambda table: f"NOFF\n5 0 0\n{files.rows(table)}".encode(),
    "a.obj": lambda table: (files.rows(table[:, :3], "v ") + files.rows(table[:, 3:], "vn ")).encode(),
    "a.txt": lambda table: f"x y z nx ny nz\n{files.rows(table)}".encode(),
    "a.npy": lambda table: files.npy(np.rec.fromarrays(table.T, names="x,y,z,nx,ny,nz")),
    "a.npz": lambda table: files.npz(points=table[:, :3], normals=table[:, 3:]),
}


@pytest.mark.parametrize("name", WRITERS)
def test_named_normals_of_any_length_are_normalized(name):
    lengths = np.array([[1e-9], [0.3], [1], [127], [1e12]])
    shape = parse(WRITERS[name](np.hstack([POINTS, NORMALS * lengths])), name)
    np.testing.assert_allclose(resample(shape, 5, 0).cloud.normals, NORMALS, atol=1e-7)


@pytest.mark.parametrize("placeholder", [[0, 0, 0], [1, 1, 1], [0, np.nan, 1], [np.inf, 0, 0]])
def test_a_placeholder_among_long_normals_takes_its_neighbours(placeholder):
    table = np.hstack([POINTS, [*(NORMALS[:4] * 5), placeholder]])
    table[4, 0] = 0.5
    np.testing.assert_allclose(resample(parse(WRITERS["a.npy"](table), "a.npy"), 5, 0).cloud.normals[4], NORMALS[3])


@pytest.mark.parametrize("up", ["y", "-z"])
def test_a_placeholder_is_still_one_once_its_cloud_is_stood_upright(up):
    upright = z_up(Shape(np.eye(3), normals=np.array([[1.0, 1, 1], [2, 0, 0], [2, 0, 0]])), up)
    assert resample(upright, 3, 0).cloud.normals.tolist() == [[1, 0, 0]] * 3
