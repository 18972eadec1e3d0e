"""`show`, `report` and `export` as whole commands, with their start-up, against the scripts in `peers/`.

The real meshes are repeated, under new names, up to the size of ModelNet40. The large mesh is a synthetic torus.
Numba's cache is warm. The scratch folder in TMPDIR needs about 2 GB.
"""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import trimesh

from benchmarks.commands import PEERS, Cost, measure, pcprep
from benchmarks.copies import repeat_meshes
from benchmarks.harness import Row
from pcprep.store.atomic import remove


def run(data: Path, shapes: int = 12_311, faces: int = 1_000_000, rounds: int = 2) -> Iterator[Row]:
    meshes = sorted((data / "ModelNet10").glob("*/*/*.off"))
    with TemporaryDirectory() as scratch:
        yield from _show(next(mesh for mesh in meshes if mesh.stem.startswith("chair")), faces, Path(scratch), rounds)
        yield from _dataset(repeat_meshes(meshes, shapes, Path(scratch, "meshes")), shapes, Path(scratch), rounds)


def _show(chair: Path, faces: int, scratch: Path, rounds: int) -> Iterator[Row]:
    sections, torus, out = round((faces / 2) ** 0.5), scratch / "torus.ply", scratch / "picture.png"
    trimesh.creation.torus(2, 1, sections, sections).export(torus)

    def ours(mesh: Path, grid: int) -> Cost:
        return _best(lambda: pcprep(scratch / "none", ["show", mesh, "--grid", str(grid), "--out", out]), rounds)

    for task, mesh in ("a chair", chair), (f"a mesh of {faces:,} faces", torus):
        theirs = measure([sys.executable, PEERS / "matplotlib_job.py", mesh, "32", out])
        yield Row(f"show {task}", "s", ours(mesh, 32).seconds, "trimesh, fpsample and mplot3d", theirs.seconds)
    yield Row(f"show a mesh of {faces:,} faces at grid 256", "s", ours(torus, 256).seconds)


def _dataset(folder: Path, shapes: int, scratch: Path, rounds: int) -> Iterator[Row]:
    cache, out = scratch / "cache", scratch / "out"
    pcprep(cache, ["import", folder], ["resample", "--points", "2048"], ["fps", "--npoint", "2048"])
    report = _best(lambda: pcprep(cache, ["report", "--out", scratch / "report.html"]), rounds)
    yield Row(f"report on {shapes:,} shapes", "s", report.seconds)

    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(pcprep(cache, ["export", "--out", out]))
        remove(out)
        theirs.append(measure([sys.executable, PEERS / "h5py_job.py", cache / folder.name / "fps-2048", out]))
        remove(out)
    task, peer = f"export {shapes:,} shapes", "zarr and h5py"
    yield Row(task, "s", min(ours).seconds, peer, min(theirs).seconds)
    yield Row(f"Peak memory to {task}", "MB", min(ours).megabytes, peer, min(theirs).megabytes)


def _best(command: Callable[[], Cost], rounds: int) -> Cost:
    return min(command() for _ in range(rounds))
