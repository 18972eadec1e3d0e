"""ShapeNetPart's plain form -> up to 2,048 FPS points with their parts, by `np.loadtxt` and fpsample under joblib.

Usage: python parts_job.py FOLDER OUT

Only the 2,048 points are written, where pcprep also keeps all of them. Nothing is hashed or checked.
"""

import json
import sys
from pathlib import Path

import fpsample
import h5py
import numpy as np
from joblib import Parallel, delayed

NPOINT = 2048
SHAPES_PER_FILE = 96
PART_COUNTS = [4, 2, 2, 4, 4, 3, 3, 2, 4, 2, 6, 2, 3, 3, 3, 3]


def prepare(folder: Path, model: str, category: int) -> tuple[np.ndarray, np.ndarray]:
    points = np.loadtxt(folder / "points" / f"{model}.pts", dtype=np.float32)
    parts = np.loadtxt(folder / "points_label" / f"{model}.seg", dtype=np.int32) + sum(PART_COUNTS[:category]) - 1
    points -= points.mean(axis=0)
    points /= np.sqrt(np.einsum("ij,ij->i", points, points).max())
    picks = np.resize(fpsample.bucket_fps_kdline_sampling(points, min(NPOINT, len(points)), h=5), NPOINT)
    return points[picks], parts[picks]


def write(shapes: list[tuple[Path, str, int]], target: Path) -> None:
    points, parts = zip(*(prepare(*shape) for shape in shapes), strict=True)
    with h5py.File(target, "w") as file:
        file["data"], file["pid"], file["label"] = np.stack(points), np.stack(parts), [shape[2] for shape in shapes]


if __name__ == "__main__":
    folder, out = map(Path, sys.argv[1:])
    out.mkdir()
    synsets = (folder / "synsetoffset2category.txt").read_text().split()[1::2]
    tasks, seen = [], set()
    for split in ("test", "val", "train"):
        listed = json.loads((folder / "train_test_split" / f"shuffled_{split}_file_list.json").read_text())
        entries = [entry.split("/") for entry in listed if entry not in seen]
        shapes = [(folder / synset, model, synsets.index(synset)) for _, synset, model in entries]
        seen.update(listed)
        for start in range(0, len(shapes), SHAPES_PER_FILE):
            tasks.append(delayed(write)(shapes[start : start + SHAPES_PER_FILE], out / f"{split}{start}.h5"))
    Parallel(-1)(tasks)
