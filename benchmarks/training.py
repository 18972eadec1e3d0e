"""PointNet++ and VoxNet on the CPU, against their textbook forms."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands import measure
from benchmarks.duel import Duel, prepared
from benchmarks.harness import Row
from pctrain.run import Run

# Batch size and points. The first is the headline, and gets more rounds.
SIZES = [(24, 1024), (8, 1024), (64, 1024), (24, 512), (24, 4096)]
TEXTBOOK_STEPS = """
import torch
from benchmarks import textbook
from pctrain.hardware import keep_freed_memory
keep_freed_memory()
trainer = textbook.Trainer(textbook.PointNet2(10))
for _ in range(2):
    trainer.step(torch.rand(24, 1024, 3), torch.zeros(24, dtype=torch.long))
"""


def run(data: Path) -> Iterator[Row]:
    with prepared(data, ["fps", "--npoint", "4096"], ["voxelize", "--grid", "32"]) as dataset:
        points, voxels = dataset / "fps-4096", dataset / "voxels-32"
        headline = list(Duel("pointnet2", points, *SIZES[0]).training())
        yield from headline
        yield from _command("pointnet2", points, ["--batch-size", "24", "--npoint", "1024"], headline[0])
        for batch_size, npoint in SIZES[1:]:
            yield from Duel("pointnet2", points, batch_size, npoint, rounds=1).training()
        yield from Duel("pointnet2", points, *SIZES[0]).inference()
        voxnet = list(Duel("voxnet", voxels, 32, rounds=6).training())
        yield from voxnet
        yield from _command("voxnet", voxels, [], voxnet[0])


def _command(model: str, output: Path, options: list[str], duel: Row) -> Iterator[Row]:
    """The second epoch of the real command, by its own metrics, beside the textbook rate just measured."""
    out = output.parents[2] / model
    words = ["fit", model, "--shards", output, "--out", out, "--epochs", "2", "--device", "cpu", *options]
    cost = measure([sys.executable, "-m", "pctrain", *words])
    run = Run.open(out)
    epoch, task = run.history()[-1], f"`pctrain fit {' '.join([model, *options])}`, {run.precision}"
    yield Row(task, "shapes/s", epoch["samples_per_s"], duel.peer, duel.theirs)
    yield Row(f"{task}: waiting for data", "% of an epoch", 100 * epoch["data_wait_s"] / epoch["seconds"])
    if model == "pointnet2":
        theirs = measure([sys.executable, "-c", TEXTBOOK_STEPS])
        yield Row(f"{task}: peak memory", "MB", cost.megabytes, duel.peer, theirs.megabytes)
        mesh = next(output.parents[2].glob("meshes/*/train/*.off"))
        times = [measure([sys.executable, "-m", "pctrain", "predict", out, mesh]).seconds for _ in range(2)]
        yield Row("`pctrain predict` of one mesh with pointnet2, whole command", "s", min(times))
