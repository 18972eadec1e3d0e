"""Simulated single views of a mesh on a floor, by Open3D's ray casting. It shares no code with `--scan`.

Lengths are in radii of the mesh. For a chair, the noise is that of a first Kinect: about 5 mm at 1.7 m.
"""

import numpy as np
import open3d

from pcprep import Shape

WIDTH, HEIGHT, FIELD_OF_VIEW = 240, 180, 58.0
DISTANCE = 2.2, 4.0  # From the nearest, a tall shape does not fit the picture.
ELEVATION = 10.0, 55.0  # Degrees above the horizon.
AIM_ERROR = 0.15
NOISE = 0.001  # The deviation along a ray, over the square of its length.
STEEPEST = 80.0  # A ray that meets a surface at more degrees from its normal does not return.
CROP = 1.2, 2.0  # The radius of the upright cylinder that is cut out of the scan,
CROP_ERROR = 0.2  # and how far that is off the middle, along X and along Y.
STRAYS = 0.01  # For each point of the scan, its floor included. They lie anywhere in that cylinder.
TILT = 10.0  # The most degrees by which the scan's Z is off.

_rotation = open3d.geometry.get_rotation_matrix_from_xyz
_FLOOR = np.array([[-50, -50, 0], [50, -50, 0], [0, 50, 0]], np.float32), np.array([[0, 1, 2]], np.uint32)


def single_view(mesh: Shape, random: np.random.Generator) -> np.ndarray:
    """Return the (N, 3) points that a depth camera sees from a random place, at a random heading."""
    assert mesh.faces is not None
    corners = mesh.points[np.unique(mesh.faces)]
    low, high = corners.min(0), corners.max(0)
    radius = np.linalg.norm(corners - (low + high) / 2, axis=1).max()
    vertices = (mesh.points - [*(low + high)[:2] / 2, low[2]]) / radius
    scene = open3d.t.geometry.RaycastingScene(nthreads=1)
    scene.add_triangles(vertices.astype(np.float32), mesh.faces.astype(np.uint32))
    scene.add_triangles(*_FLOOR)

    points = _returns(scene, np.array([0, 0, (high - low)[2] / radius / 2]), random)
    middle, reach = random.uniform(-CROP_ERROR, CROP_ERROR, 2), random.uniform(*CROP)
    points = points[np.linalg.norm(points[:, :2] - middle, axis=1) < reach]
    count = round(STRAYS * len(points))
    around = _unit(random.uniform(0, 360, count)) * reach * np.sqrt(random.random((count, 1)))
    strays = np.column_stack([middle + around, random.uniform(0, 2, count)])
    points = np.insert(points, random.integers(len(points), size=count), strays, axis=0)

    first, tilt, heading = np.radians(random.uniform(0, [360, TILT, 360]))
    turn = _rotation([0, 0, heading]) @ _rotation([tilt, 0, first])
    return points @ turn.T * radius


def _returns(scene: open3d.t.geometry.RaycastingScene, middle: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return the noisy hits of a camera that looks at about `middle`, row after row."""
    level, rise = _unit(random.uniform(*ELEVATION))
    eye = middle + random.uniform(*DISTANCE) * np.array([*level * _unit(random.uniform(0, 360)), rise])
    aim = middle + random.uniform(-AIM_ERROR, AIM_ERROR, 3)
    rays = scene.create_rays_pinhole(FIELD_OF_VIEW, aim.tolist(), eye.tolist(), [0.0, 0.0, -1.0], WIDTH, HEIGHT)
    hits = scene.cast_rays(rays, nthreads=1)
    directions = rays.numpy()[..., 3:].reshape(-1, 3)
    lengths = np.linalg.norm(directions, axis=1)
    directions, ranges = directions / lengths[:, None], hits["t_hit"].numpy().ravel() * lengths
    cosines = abs((hits["primitive_normals"].numpy().reshape(-1, 3) * directions).sum(1))
    returned = np.isfinite(ranges) & (cosines > np.cos(np.radians(STEEPEST)))
    ranges = ranges[returned]
    return eye + directions[returned] * random.normal(ranges, NOISE * ranges**2)[:, None]


def _unit(degrees: float | np.ndarray) -> np.ndarray:
    """Return (..., 2): the cosine and the sine."""
    return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], -1)
