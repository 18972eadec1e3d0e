"""Preparing all of ShapeNetPart, from `shapenetpart/` in the plain form, against a script in `peers/`.

Both sides read the same files from the page cache, on all cores, and numba's cache is warm. They take turns, and each
has its best time. The scratch folder in TMPDIR needs about 1.3 GB.
"""

import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands import pcprep, peer
from benchmarks.harness import Row
from pcprep import open_output

_FPS = ["fps", "--npoint", "2048"]


def run(data: Path, rounds: int = 2) -> Iterator[Row]:
    """Yield nothing if `data` lacks the folder."""
    if not (source := data / "shapenetpart").is_dir():
        return
    with TemporaryDirectory() as scratch:
        out, ours, theirs = Path(scratch) / "out", [], []
        for _ in range(rounds):
            _into_page_cache(source)
            theirs.append(peer("parts_job.py", source, out))
            _into_page_cache(source)
            ours.append(pcprep(out, ["import", source], _FPS))
            shapes, rerun = len(open_output(out / "shapenetpart" / "fps-2048")), pcprep(out, _FPS).seconds
            shutil.rmtree(out)
    task, best = f"{shapes:,} ShapeNetPart shapes -> FPS with parts", min(ours)
    yield Row(task, "s", best.seconds, "np.loadtxt, fpsample and h5py under joblib", min(theirs))
    yield Row("Peak memory in preparing them", "MB", best.megabytes)
    yield Row(f"A rerun with nothing to do, {2 * shapes:,} files", "s", rerun)


def _into_page_cache(source: Path) -> None:
    """Read every file. A virtual machine may drop idle pages while the other side runs."""
    for file in source.glob("*/*/*"):
        file.read_bytes()
