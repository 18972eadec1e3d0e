"""`pcprep blocks` and `pctrain predict` as whole commands, on a LAZ file of the tiles in DATA/scenes/lidarhd, repeated.

The network is the default one, hardly trained, which does not change its speed.
"""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands import Cost, measure, pcprep
from benchmarks.harness import Row
from benchmarks.tiled import Tiling

POINTS = 10_000_000
_PCTRAIN = (sys.executable, "-m", "pctrain")


def run(data: Path) -> Iterator[Row]:
    return rows(data, [(POINTS, False), (POINTS, True)])


def rows(data: Path, files: list[tuple[int, bool]]) -> Iterator[Row]:
    """Yield the rows for some files, each given by its points and by whether they are in a scattered order."""
    tiles = data / "scenes" / "lidarhd"
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        trained = _trained_on(tiles, scratch)
        for count, is_scattered in files:
            work = scratch / "work"
            file = Tiling(sorted(tiles.glob("*/*.laz")), count).write(work / "tiled/train/a.laz", is_scattered)
            pcprep(work / "cache", ["import", work / "tiled"])
            subject = f"{count:,} points" + " in scattered order" * is_scattered
            yield from _rows_of(f"`blocks`, {subject}", count, pcprep(work / "cache", ["blocks"]))
            shutil.rmtree(work / "cache")
            yield from _rows_of(f"`predict`, LAZ to LAZ, {subject}", count, _predict(trained, file, work))
            shutil.rmtree(work)


def _trained_on(tiles: Path, scratch: Path) -> Path:
    """Return a run, once every kernel that is timed has been compiled."""
    cache, run = scratch / "cache", scratch / "run"
    pcprep(cache, ["import", tiles], ["blocks"])
    briefly = ["--epochs", "1", "--npoint", "256", "--batch-size", "16", "--no-test"]
    measure([*_PCTRAIN, "fit", "dela", "--shards", cache, "--out", run, *briefly])
    _predict(run, min(tiles.glob("*/*.laz")), scratch)
    return run


def _predict(run: Path, file: Path, scratch: Path) -> Cost:
    return measure([*_PCTRAIN, "predict", run, file, "--out", scratch / "labelled", "--device", "cpu"])


def _rows_of(task: str, count: int, cost: Cost) -> Iterator[Row]:
    yield Row(task, "points/s", count / cost.seconds)
    yield Row(f"{task}: peak memory", "MB", cost.megabytes)
