"""Whole commands, with their start-up and their writing, against the scripts in `peers/`.

The real shapes are repeated, under new names, up to the size of ModelNet40. Both sides read the same files
from the page cache, on all cores, and numba's cache is warm. The scratch folder in TMPDIR needs about 5 GB.
"""

import shutil
import subprocess
import sys
import tarfile
import zipfile
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from isal import igzip

from benchmarks.commands import PEERS, as_recipe, pcprep, peer
from benchmarks.copies import link, repeat_meshes, spread
from benchmarks.harness import Row


def run(data: Path, shapes: int = 12_311, clouds: int = 2_000, slow_shapes: int = 24) -> Iterator[Row]:
    """The sizes are the number of meshes, of text clouds, and of meshes for the slowest peer."""
    with TemporaryDirectory() as scratch:
        yield from _meshes(data / "ModelNet10", Path(scratch), shapes, slow_shapes)
    with TemporaryDirectory() as scratch:
        yield from _text_clouds(data / "modelnet40_normal_resampled", Path(scratch), clouds)


def _meshes(source: Path, scratch: Path, shapes: int, slow_shapes: int) -> Iterator[Row]:
    meshes, out = sorted(source.glob("*/*/*.off")), scratch / "out"
    sizes = {"warm": 8, "few": shapes // 4, "all": shapes}
    folders = {name: repeat_meshes(meshes, size, scratch / name) for name, size in sizes.items()}
    stages = (["fps", "--npoint", "1024"], ["voxelize", "--grid", "32", "--mode", "occupancy"])

    costs = {}
    for name, folder in folders.items():
        shutil.rmtree(out, ignore_errors=True)
        costs[name] = pcprep(out, ["import", folder], *stages)
    rerun = min(pcprep(out, stages[0]).seconds for _ in range(5))
    at_once = as_recipe(folders["all"], out)
    peer("open3d_job.py", folders["warm"], out)
    theirs = peer("open3d_job.py", folders["all"], out)

    task, ours = f"{shapes:,} meshes -> points, FPS and occupancy", costs["all"].seconds
    for name, seconds in (task, ours), (f"{task}, as one recipe", at_once):
        yield Row(name, "s", seconds, "Open3D, fpsample and h5py under joblib", theirs)
    command = [sys.executable, PEERS / "geometric_job.py", *spread(meshes, slow_shapes)]
    slow = float(subprocess.run(command, check=True, capture_output=True).stdout)
    yield Row(task, "shapes/s", shapes / ours, "PyG and a NumPy FPS loop, one process", slow_shapes / slow)
    for name in ("few", "all"):
        yield Row(f"Peak memory in preparing {sizes[name]:,} meshes", "MB", costs[name].megabytes)
    yield Row(f"A rerun with nothing to do, {shapes:,} files", "s", rerun)


def _text_clouds(source: Path, scratch: Path, clouds: int) -> Iterator[Row]:
    folder, out = _repeat_clouds(source, clouds, scratch / "clouds"), scratch / "out"
    pcprep(out, ["import", source], ["fps"])
    for form, path in {"folder": folder, "zip": _zip(folder), "tar.gz": _tar(folder)}.items():
        theirs = peer("loadtxt_job.py", path, out)
        ours = pcprep(out, ["import", path], ["fps", "--npoint", "1024"]).seconds
        script = "np.loadtxt and fpsample under joblib" + ("" if form == "folder" else ", after unpacking")
        yield Row(f"{clouds:,} normal_resampled clouds, as a {form} -> FPS", "s", ours, script, theirs)


def _repeat_clouds(source: Path, count: int, folder: Path) -> Path:
    names = []
    for number, cloud in enumerate(islice(cycle(sorted(source.glob("*/*.txt"))), count)):
        names.append(f"{cloud.parent.name}_{number:05}")
        link(cloud, folder / cloud.parent.name / f"{names[-1]}.txt")
    shutil.copy(source / "modelnet40_shape_names.txt", folder)
    (folder / "modelnet40_test.txt").write_text("\n".join(names[: count // 5]))
    (folder / "modelnet40_train.txt").write_text("\n".join(names[count // 5 :]))
    return folder


def _zip(folder: Path) -> Path:
    with zipfile.ZipFile(path := folder.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for file in folder.rglob("*.txt"):
            archive.writestr(file.relative_to(folder).as_posix(), file.read_bytes())
    return path


def _tar(folder: Path) -> Path:
    path = folder.with_suffix(".tar.gz")
    with (
        igzip.open(path, "wb") as stream,
        tarfile.open(fileobj=stream, mode="w", dereference=True) as archive,
    ):
        archive.add(folder, ".")
    return path
