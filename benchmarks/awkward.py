"""The whole job on datasets that it was not built around, against the Open3D script."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import open3d

from benchmarks.commands import as_recipe, pcprep, peer
from benchmarks.copies import link, repeat_meshes
from benchmarks.harness import Row

PEER = "Open3D, fpsample and h5py under joblib"
HUGE_FACES = 1_000_000


def run(data: Path) -> Iterator[Row]:
    meshes = sorted(data.glob("ModelNet10/*/*/*.off"))
    smallest = sorted(meshes, key=lambda mesh: mesh.stat().st_size)[:100]
    with TemporaryDirectory() as scratch:
        home = Path(scratch)
        one, usual = repeat_meshes(smallest, 1, home / "one"), repeat_meshes(meshes, 1_000, home / "usual")
        _ours(one, home)  # Compiles the kernels, and loads both sides' libraries into the page cache.
        peer("open3d_job.py", one, home / "out")

        yield (tiny := _duel("One tiny mesh", one, home))
        yield Row("One tiny mesh, as one recipe", "s", as_recipe(one, home / "out"), PEER, tiny.theirs)
        yield _duel("3,000 tiny meshes", repeat_meshes(smallest, 3_000, home / "tiny"), home)
        mixed = _with_huge(meshes, home / "mixed")
        yield _duel(f"4 subdivided meshes of over {HUGE_FACES:,} faces among 500 others", mixed, home)
        yield _duel("200 meshes, grid 256", repeat_meshes(meshes, 200, home / "fine"), home, grid=256)
        yield (plain := _duel("1,000 meshes, zarr", usual, home))
        yield Row("1,000 meshes, HDF5", "s", _ours(usual, home, "--format", "hdf5"), PEER, plain.theirs)
        with patch.dict(os.environ, NUMBA_CACHE_DIR=str(home / "numba")):
            yield Row("1,000 meshes, on the first run, which compiles", "s", _ours(usual, home), PEER, plain.theirs)


def _duel(task: str, folder: Path, home: Path, grid: int = 32) -> Row:
    return Row(task, "s", _ours(folder, home, grid=grid), PEER, peer("open3d_job.py", folder, home / "out", str(grid)))


def _ours(folder: Path, home: Path, *options: str, grid: int = 32) -> float:
    shutil.rmtree(cache := home / "out", ignore_errors=True)
    voxelize = ["voxelize", "--grid", str(grid), "--mode", "occupancy", *options]
    return pcprep(cache, ["import", folder], ["fps", "--npoint", "1024", *options], voxelize).seconds


def _with_huge(meshes: list[Path], folder: Path) -> Path:
    mesh = open3d.io.read_triangle_mesh(str(meshes[0]))
    while len(mesh.triangles) < HUGE_FACES:
        mesh = mesh.subdivide_midpoint()
    open3d.io.write_triangle_mesh(str(huge := folder.with_suffix(".off")), mesh)
    for number in range(4):
        link(huge, folder / f"class{number}" / "train" / f"huge_{number}.off")
    return repeat_meshes(meshes, 500, folder)
