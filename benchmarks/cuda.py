"""All of the CUDA path: its tests, its kernels, the FPS stage, and training, with and without CUDA graphs."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from benchmarks import cuda_kernels
from benchmarks.commands import pcprep
from benchmarks.duel import Duel, fit_command, prepared
from benchmarks.harness import Row
from pcprep import open_shards
from pcprep.kernels.devices import require_device
from pctrain.models import MODELS

SHAPES = 3072
GRAPHED = [*((name, {}) for name, model in MODELS.items() if model.takes == "points"), ("dela", {"size": "large"})]


def run(data: Path) -> Iterator[Row]:
    require_device("cuda")
    tests = [sys.executable, "-m", "pytest", "-q", "-k", "cuda or gpu"]
    subprocess.run(tests, check=True, cwd=Path(__file__).parents[1], stdout=sys.stderr)
    yield from timings(data)


def timings(data: Path) -> Iterator[Row]:
    yield from cuda_kernels.run(data)
    with prepared(data, ["voxelize", "--grid", "32"], shapes=SHAPES) as dataset:
        yield _fps_stage(dataset)
        points = dataset / "fps-1024"
        duel = partial(Duel, output=points, batch_size=32, npoint=1024, device="cuda", steps=10, rounds=3)
        rows = {model: list(duel(model).training()) for model in ("pointnet2", "pointnet2-msg", "pointnet", "dgcnn")}
        yield from chain(*rows.values())
        yield from fit_command("pointnet2", points, [], rows["pointnet2"][0], "cuda")
        for model, settings in GRAPHED:
            yield from duel(model, settings=settings).graphs()
        yield from duel("pointnet2").inference()
        yield from duel("voxnet", output=dataset / "voxels-32", npoint=None).training()


def _fps_stage(dataset: Path) -> Row:
    seconds, digests = {}, set()
    for device in "cpu", "cuda", "cpu", "cuda":  # The first turn of each compiles its kernel.
        shutil.rmtree(dataset / "fps-1024", ignore_errors=True)
        seconds[device] = pcprep(dataset.parent, ["fps", "--npoint", "1024", "--device", device]).seconds
        digests.add(open_shards(dataset / "fps-1024").digest)
    if len(digests) > 1:
        raise AssertionError("the FPS stage gives other digests on the GPU than on the CPU")
    return Row(f"`pcprep fps --device cuda`, {SHAPES:,} shapes", "s", seconds["cuda"], "--device cpu", seconds["cpu"])
