"""Reading, sampling and voxelizing real meshes on one thread, beside Open3D."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import open3d

from benchmarks.harness import Row, race
from pcprep.formats import read
from pcprep.kernels.sampling import resample
from pcprep.kernels.voxels import surface_cells, voxelize

POINTS = 10_000
FRAME = (np.full(3, -1.0), np.full(3, 1.0))


def run(data: Path) -> Iterator[Row]:
    files = sorted((data / "ModelNet10").glob("*/*/*.off"), key=lambda file: (file.stat().st_size, file.name))
    # The middles of eight equal ranges of size, and three from the largest twentieth.
    small = [files[len(files) * (2 * part + 1) // 16] for part in range(8)]
    large = [files[len(files) * percentile // 100] for percentile in (95, 97, 99)]
    for group in (small, large):
        size = f"meshes of {np.mean([file.stat().st_size for file in group]) / 1e6:.2f} MB"
        yield _read_and_sample(group, size)
        for grid in (32, 128, 256):
            yield _surface(group, size, grid)
    yield _points(small, grid=32)


def _compare(task: str, count: int, ours: Callable[[], object], theirs: Callable[[], object]) -> Row:
    best = race({"ours": ours, "theirs": theirs}, rounds=3)
    return Row(task, "ms", best["ours"] / count * 1e3, "Open3D", best["theirs"] / count * 1e3)


def _read_and_sample(files: list[Path], size: str) -> Row:
    """Ours also gives normals and normalizes, which Open3D is not asked to do."""
    return _compare(
        f"Read OFF and sample {POINTS:,} points, {size}",
        len(files),
        lambda: [resample(read(file), POINTS, seed=0) for file in files],
        lambda: [open3d.io.read_triangle_mesh(str(file)).sample_points_uniformly(POINTS) for file in files],
    )


def _surface(files: list[Path], size: str, grid: int) -> Row:
    meshes = [_in_frame(file) for file in files]
    theirs = [
        open3d.geometry.TriangleMesh(open3d.utility.Vector3dVector(vertices), open3d.utility.Vector3iVector(faces))
        for vertices, faces in meshes
    ]
    create = open3d.geometry.VoxelGrid.create_from_triangle_mesh_within_bounds
    return _compare(
        f"Surface voxels at {grid}, {size}",
        len(files),
        lambda: [surface_cells(vertices, faces, grid) for vertices, faces in meshes],
        lambda: [create(mesh, 2 / grid, *FRAME) for mesh in theirs],
    )


def _points(files: list[Path], grid: int) -> Row:
    clouds = [resample(read(file), POINTS, seed=0).cloud.points for file in files]
    theirs = [open3d.geometry.PointCloud(open3d.utility.Vector3dVector(cloud)) for cloud in clouds]
    create = open3d.geometry.VoxelGrid.create_from_point_cloud_within_bounds
    return _compare(
        f"Voxelize {POINTS:,} points at {grid}",
        len(files),
        lambda: [voxelize(cloud, grid) for cloud in clouds],
        lambda: [create(cloud, 2 / grid, *FRAME) for cloud in theirs],
    )


def _in_frame(file: Path) -> tuple[np.ndarray, np.ndarray]:
    shape = read(file)
    assert shape.faces is not None
    sample = resample(shape, POINTS, seed=0)
    return (shape.points - sample.center) / sample.scale, shape.faces
