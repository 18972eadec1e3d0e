"""Estimated normals, solid voxels and `pcprep.voxelize`, each beside its fastest peer."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import open3d
from scipy import ndimage

from benchmarks.harness import Row, race
from pcprep import estimate_normals, read, voxelize
from pcprep.kernels.plane_fit import NEIGHBORS
from pcprep.kernels.sampling import resample
from pcprep.kernels.voxels import occupied_cells
from pcprep.shape import Shape
from pcprep.threads import usable_cores

FRAME = (np.full(3, -1.0), np.full(3, 1.0))
type Contenders = Mapping[str, Callable[[], object]]


def run(data: Path) -> Iterator[Row]:
    """Clouds are sampled from the chair of median size."""
    files = sorted((data / "ModelNet10").glob("chair/*/*.off"), key=lambda file: (file.stat().st_size, file.name))
    chair = read(files[len(files) // 2])
    cloud = resample(chair, 1_000_000, seed=0).cloud.points
    for size in (1024, 10_000):
        for threads in sorted({1, usable_cores()}):
            yield normals(cloud[:size], threads)
    yield normals(cloud, usable_cores())
    for grid in (32, 256):
        yield solid(chair, grid)
    for grid in (32, 256):
        for points in (cloud[:64], cloud[: 8 * 1024].reshape(8, 1024, 3), cloud):
            for mode in ("occupancy", "density"):
                yield point_voxels(points, grid, mode)
            yield sparse_voxels(points, grid)


def normals(points: np.ndarray, threads: int) -> Row:
    """Ours also orients them, which Open3D is not asked to do."""
    legacy, tensor = _open3d_cloud(points), open3d.t.geometry.PointCloud(open3d.core.Tensor(points))
    search = open3d.geometry.KDTreeSearchParamKNN(NEIGHBORS)
    peers = {
        "Open3D": lambda: legacy.estimate_normals(search),
        "Open3D, tensor API": lambda: tensor.estimate_normals(max_nn=NEIGHBORS),
    }
    task = f"Normals of {len(points):,} points from {NEIGHBORS} neighbours, threads: {threads}"
    open3d.utility.set_max_threads(threads)
    try:
        return _compare(task, lambda: estimate_normals(points, jobs=threads), peers, is_long=len(points) > 100_000)
    finally:
        open3d.utility.set_max_threads(usable_cores())


def solid(mesh: Shape, grid: int) -> Row:
    """From triangles to a dense grid. Labelling the empty cells once beats `binary_fill_holes`, which trimesh uses."""
    vertices = mesh.points - (mesh.points.min(0) + mesh.points.max(0)) / 2
    vertices *= 0.99 / np.abs(vertices).max()
    theirs = open3d.geometry.TriangleMesh(
        open3d.utility.Vector3dVector(vertices), open3d.utility.Vector3iVector(mesh.faces)
    )

    def surface() -> np.ndarray:
        voxels = open3d.geometry.VoxelGrid.create_from_triangle_mesh_within_bounds(theirs, 2 / grid, *FRAME)
        dense = np.zeros((grid + 3,) * 3, np.bool_)  # With empty cells all round.
        dense[tuple(np.array([voxel.grid_index for voxel in voxels.get_voxels()]).T + 1)] = True
        return dense

    peers = {
        "Open3D and scipy's label": lambda: ndimage.label(~surface())[0] != 1,
        "Open3D and scipy's binary_fill_holes": lambda: ndimage.binary_fill_holes(surface()),
    }
    task = f"Solid voxels at {grid}, {len(theirs.triangles):,} faces"
    return _compare(task, lambda: voxelize(vertices, grid, "solid", faces=mesh.faces), peers, is_long=grid > 100)


def point_voxels(points: np.ndarray, grid: int, mode: str) -> Row:
    """To a dense grid. Ours also checks the range. With few points at 256, both wait for the system to clear pages."""
    batch = points.reshape(-1, *points.shape[-2:])

    def linear_indices() -> np.ndarray:
        x, y, z = np.minimum(((batch + 1) * (grid / 2)).astype(np.int32), grid - 1).T
        return (((np.arange(len(batch)) * grid + x) * grid + y) * grid + z).ravel()

    def assign() -> np.ndarray:
        dense = np.zeros(len(batch) * grid**3, np.float32)
        dense[linear_indices()] = 1
        return dense

    def count() -> np.ndarray:
        counts = np.bincount(linear_indices(), minlength=len(batch) * grid**3).reshape(len(batch), -1)
        return np.divide(counts, counts.max(1, keepdims=True), dtype=np.float32)

    peers = {"np.bincount": count} | ({"NumPy indexing": assign} if mode == "occupancy" else {})
    return _compare(f"Dense {mode} at {grid}, {_size(points)}", lambda: voxelize(points, grid, mode), peers)


def sparse_voxels(points: np.ndarray, grid: int) -> Row:
    """To the set of occupied cells, which is what the stage stores and what Open3D makes."""
    batch = points.reshape(-1, *points.shape[-2:])
    clouds, create = list(map(_open3d_cloud, batch)), open3d.geometry.VoxelGrid.create_from_point_cloud_within_bounds
    peers = {"Open3D": lambda: [create(cloud, 2 / grid, *FRAME) for cloud in clouds]}
    task = f"Occupied cells at {grid}, {_size(points)}"
    return _compare(task, lambda: [occupied_cells(cloud, grid) for cloud in batch], peers)


def _size(points: np.ndarray) -> str:
    return " x ".join(f"{size:,}" for size in points.shape[:-1]) + " points"


def _compare(task: str, ours: Callable[[], object], peers: Contenders, is_long: bool = False) -> Row:
    """A long run follows a short one of the same code, so it needs no warming up. A brief one gets more rounds."""
    contenders = {"": ours, **peers}
    best = race(contenders, rounds=1, warm_up=not is_long)
    if not is_long:
        best = race(contenders, rounds=min(max(int(0.1 / sum(best.values())), 2), 200), warm_up=False)
    fastest = min(peers, key=best.__getitem__)
    return Row(task, "ms", best[""] * 1e3, fastest, best[fastest] * 1e3)


def _open3d_cloud(points: np.ndarray) -> open3d.geometry.PointCloud:
    return open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points.astype(np.float64)))
