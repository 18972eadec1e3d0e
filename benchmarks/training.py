"""PointNet++ and VoxNet on the CPU, against their textbook forms."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands import measure
from benchmarks.duel import Duel, fit_command, prepared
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
        yield from fit_command("pointnet2", points, ["--batch-size", "24", "--npoint", "1024"], headline[0])
        yield from _memory_and_prediction(points, headline[0])
        for batch_size, npoint in SIZES[1:]:
            yield from Duel("pointnet2", points, batch_size, npoint, rounds=1).training()
        yield from Duel("pointnet2", points, *SIZES[0]).inference()
        voxnet = list(Duel("voxnet", voxels, 32, rounds=6).training())
        yield from voxnet
        yield from fit_command("voxnet", voxels, [], voxnet[0])


def _memory_and_prediction(points: Path, duel: Row) -> Iterator[Row]:
    scratch = points.parents[2]
    run = Run.open(scratch / "pointnet2")
    ours, theirs = run.history()[-1]["peak_memory_bytes"] / 1e6, measure([sys.executable, "-c", TEXTBOOK_STEPS])
    yield Row(f"Peak memory of that pointnet2 run, {run.precision}", "MB", ours, duel.peer, theirs.megabytes)
    predict = [sys.executable, "-m", "pctrain", "predict", run.folder, min(scratch.glob("meshes/*/train/*.off"))]
    yield Row("`pctrain predict`, one mesh, whole command", "s", min(measure(predict).seconds for _ in range(2)))
