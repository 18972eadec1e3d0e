"""Preparing ModelNet40's number of shapes and ten times as many, and the same on a Dask cluster on loopback.

The shapes are links to the smallest real meshes, with few points, so that what the runner adds is plain to see.
The scratch folder in TMPDIR needs about 5 GB.
"""

import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands import Cost, pcprep
from benchmarks.copies import repeat_meshes
from benchmarks.harness import Row
from benchmarks.loopback import LoopbackCluster
from pcprep.threads import usable_cores

RECIPE = """
source = {{ path = "{name}" }}
resample = {{ points = {points} }}
fps = {{ npoint = {npoint} }}
voxelize = {{ grid = 16, mode = "occupancy" }}
"""
SMALLEST_MESHES = 500
WARM_UP_SHAPES = 200  # Several shards, so that every worker gets one.


def run(data: Path, few: int = 12_311, many: int = 123_000, points: int = 1024) -> Iterator[Row]:
    meshes = sorted((data / "ModelNet10").glob("*/*/*.off"), key=lambda mesh: mesh.stat().st_size)[:SMALLEST_MESHES]
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        warm, small, large = (_recipe(meshes, size, points, scratch) for size in (WARM_UP_SHAPES, few, many))
        # Start-up would flatter the larger run, so it is taken off both.
        start_up = min(_prepare(warm).seconds for _ in range(3))
        costs = {few: _prepare(small), many: _prepare(large)}
        for size, cost in costs.items():
            each = (cost.seconds - start_up) / (size - WARM_UP_SHAPES)
            yield Row(f"Time for each of {size:,} shapes, less start-up", "ms", each * 1000)
            yield Row(f"Peak memory in preparing {size:,} shapes", "MB", cost.megabytes)
        yield Row(f"A rerun with nothing to do, {many:,} files", "s", pcprep(scratch / "cache", ["run", large]).seconds)

        with LoopbackCluster(scratch, workers=usable_cores()) as cluster:
            _prepare(warm, "--scheduler", cluster.address)
            seconds = _prepare(small, "--scheduler", cluster.address).seconds
        task = f"{few:,} shapes on {usable_cores()} running Dask workers, on loopback"
        yield Row(task, "s", seconds, "Local threads, with their start-up", costs[few].seconds)


def _recipe(meshes: list[Path], shapes: int, points: int, scratch: Path) -> Path:
    recipe = repeat_meshes(meshes, shapes, scratch / f"shapes-{shapes}").with_suffix(".toml")
    recipe.write_text(RECIPE.format(name=recipe.stem, points=points, npoint=points // 4))
    return recipe


def _prepare(recipe: Path, *options: str) -> Cost:
    shutil.rmtree(cache := recipe.with_name("cache"), ignore_errors=True)
    return pcprep(cache, ["run", recipe, *options])
