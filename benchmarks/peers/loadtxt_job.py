"""modelnet40_normal_resampled -> 1,024 FPS points with normals, by `np.loadtxt` and fpsample under joblib.

Usage: python loadtxt_job.py FOLDER_OR_ARCHIVE OUT

An archive is unpacked first. Only the 1,024 points are written, where pcprep also keeps all 10,000.
"""

import shutil
import sys
from pathlib import Path

import fpsample
import h5py
import numpy as np
from joblib import Parallel, delayed

SHAPES_PER_FILE = 64


def prepare(path: Path) -> np.ndarray:
    cloud = np.loadtxt(path, delimiter=",", dtype=np.float32)
    points = cloud[:, :3] - cloud[:, :3].mean(axis=0)
    points /= np.sqrt(np.einsum("ij,ij->i", points, points).max())
    picks = fpsample.bucket_fps_kdline_sampling(points, 1024, h=5)
    return np.hstack([points[picks], cloud[picks, 3:]])


def write(paths: list[Path], target: Path) -> None:
    with h5py.File(target, "w") as file:
        file["data"] = np.stack([prepare(path) for path in paths])


if __name__ == "__main__":
    folder, out = map(Path, sys.argv[1:])
    out.mkdir()
    if folder.is_file():
        shutil.unpack_archive(folder, folder := out / "unpacked")
    paths = sorted(folder.glob("*/*.txt"))
    starts = range(0, len(paths), SHAPES_PER_FILE)
    Parallel(-1)(delayed(write)(paths[start : start + SHAPES_PER_FILE], out / f"{start}.h5") for start in starts)
