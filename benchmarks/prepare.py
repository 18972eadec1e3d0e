"""The README's commands, with their start-up and their writing, against the scripts in `peers/`.

Some real meshes are subdivided to ModelNet40's mean size, and repeated under new names. Both sides read the same files
from the page cache, on all cores, and numba's cache is warm. Ours marks every cell that a triangle touches, and the
peers only those of their points. The scratch folder in TMPDIR needs about 2 GB.
"""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

from benchmarks.commands import PEERS, Cost, as_recipe, pcprep, peer
from benchmarks.copies import repeat_meshes, spread
from benchmarks.harness import Row
from benchmarks.subdivided import write_subdivided

_STAGES = (["voxelize", "--grid", "32"], ["fps", "--npoint", "1024"])
_PEER = "Open3D, fpsample and h5py under joblib"


def run(data: Path, shapes: int = 5_000, distinct: int = 250, slow_shapes: int = 12) -> Iterator[Row]:
    """The sizes are the number of meshes, of distinct ones among them, and of those for the slowest peer."""
    with TemporaryDirectory() as folder:
        scratch, out = Path(folder), Path(folder, "out")
        meshes = write_subdivided(spread(sorted(data.glob("ModelNet10/*/*/*.off")), distinct), scratch / "fine")
        warm, few, many = (repeat_meshes(meshes, size, scratch / str(size)) for size in (8, shapes // 4, shapes))
        peer("open3d_job.py", warm, out)
        _commands(warm, out)

        quarter, ours = _commands(few, out), _commands(many, out)
        rerun = min(pcprep(out, _STAGES[1]).seconds for _ in range(3))
        theirs = peer("open3d_job.py", many, out)
        at_once = as_recipe(many, out, mode="surface")
        command = [sys.executable, PEERS / "geometric_job.py", *spread(meshes, slow_shapes)]
        slow = float(subprocess.run(command, check=True, capture_output=True).stdout)
        megabytes = mean(mesh.stat().st_size for mesh in many.glob("*/*/*.off")) / 1e6

    task = f"{shapes:,} meshes of {megabytes:.1f} MB -> points, FPS and surface voxels"
    yield Row(task, "s", ours.seconds, _PEER, theirs)
    yield Row(f"{task}, as one recipe", "s", at_once, _PEER, theirs)
    yield Row(task, "shapes/s", shapes / ours.seconds, "PyG and a NumPy FPS loop, one process", slow_shapes / slow)
    for count, cost in (shapes // 4, quarter), (shapes, ours):
        yield Row(f"Peak memory in preparing {count:,} meshes", "MB", cost.megabytes)
    yield Row(f"A rerun with nothing to do, {shapes:,} files", "s", rerun)


def _commands(folder: Path, cache: Path) -> Cost:
    shutil.rmtree(cache, ignore_errors=True)
    return pcprep(cache, ["import", folder], *_STAGES)
