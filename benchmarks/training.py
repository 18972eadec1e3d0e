"""PointNet++ and VoxNet on the CPU, against their textbook forms."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from benchmarks.commands import measure
from benchmarks.duel import TRAINING_SHAPES, Duel, fit_command, prepared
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
        yield from _memory_and_commands(points, headline[0])
        for batch_size, npoint in SIZES[1:]:
            yield from Duel("pointnet2", points, batch_size, npoint, rounds=3).training()
        yield from Duel("pointnet2", points, *SIZES[0]).inference()
        voxnet = list(Duel("voxnet", voxels, 32, rounds=20).training())
        yield from voxnet
        yield from fit_command("voxnet", voxels, [], voxnet[0])


def _memory_and_commands(points: Path, duel: Row) -> Iterator[Row]:
    scratch = points.parents[2]
    run = Run.open(scratch / "pointnet2")
    ours, theirs = run.history()[-1]["peak_memory_bytes"] / 1e6, measure([sys.executable, "-c", TEXTBOOK_STEPS])
    yield Row(f"Peak memory of that pointnet2 run, {run.precision}", "MB", ours, duel.peer, theirs.megabytes)
    mesh = min(scratch.glob("meshes/*/train/*.off"))
    commands = {
        "`pctrain predict`, one mesh": ["predict", run.folder, mesh],
        f"`pctrain predict`, a folder of {TRAINING_SHAPES} meshes": ["predict", run.folder, scratch / "meshes"],
        f"`pctrain eval`, {TRAINING_SHAPES} shapes": ["eval", run.folder, "--split", "train"],
        "`pctrain compare`": ["compare", run.folder],
    }
    for task, words in commands.items():
        seconds = min(measure([sys.executable, "-m", "pctrain", *words]).seconds for _ in range(2))
        yield Row(f"{task}, whole command", "s", seconds)
    one_epoch = [
        sys.executable,
        "-m",
        "pctrain",
        "fit",
        "pointnet2",
        "--shards",
        points,
        "--npoint",
        "1024",
        "--epochs",
        "1",
    ]
    with patch.dict(os.environ, NUMBA_CACHE_DIR=str(scratch / "numba")):
        first, second = (measure([*one_epoch, "--out", scratch / out]).seconds for out in ("first", "second"))
    yield Row("Compiling, in the first `pctrain fit pointnet2`", "s", first - second)
