"""Meshes -> 10,000 points with normals, 1,024 FPS points and occupancy voxels, as a tuned script.

Usage: python open3d_job.py FOLDER OUT [GRID]

Each mesh is read once, each worker writes its own HDF5 files, and nothing is compressed or hashed.
"""

import sys
from pathlib import Path

import fpsample
import h5py
import numpy as np
from joblib import Parallel, delayed

SHAPES_PER_FILE = 64
GRID = int(sys.argv[3]) if len(sys.argv) > 3 else 32


def prepare(path: Path) -> dict[str, np.ndarray]:
    import open3d  # Only the workers pay for this import.

    cloud = open3d.io.read_triangle_mesh(str(path)).sample_points_uniformly(10_000, use_triangle_normal=True)
    points = np.asarray(cloud.points) - cloud.get_center()
    points = (points / np.sqrt(np.einsum("ij,ij->i", points, points).max())).astype(np.float32)
    normals = np.asarray(cloud.normals, np.float32)
    picks = fpsample.bucket_fps_kdline_sampling(points, 1024, h=5)
    x, y, z = np.minimum(((points + 1) * (GRID / 2)).astype(np.int32), GRID - 1).T
    occupied = np.zeros(GRID**3, bool)
    occupied[(x * GRID + y) * GRID + z] = True
    sampled = {"fps_points": points[picks], "fps_normals": normals[picks]}
    return {"points": points, "normals": normals, **sampled, "voxels": np.packbits(occupied)}


def write(paths: list[Path], target: Path) -> None:
    shapes = [prepare(path) for path in paths]
    with h5py.File(target, "w") as file:
        for name in shapes[0]:
            file[name] = np.stack([shape[name] for shape in shapes])


if __name__ == "__main__":
    folder, out = map(Path, sys.argv[1:3])
    out.mkdir()
    paths = sorted(folder.glob("*/*/*.off"))
    starts = range(0, len(paths), SHAPES_PER_FILE)
    Parallel(-1)(delayed(write)(paths[start : start + SHAPES_PER_FILE], out / f"{start}.h5") for start in starts)
