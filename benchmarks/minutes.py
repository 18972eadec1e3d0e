"""The minutes of each run on ModelNet40, from the rate of its steps. The runs take turns, so drift falls on all."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.duel import Duel, precisions, prepared
from benchmarks.harness import Row, race
from pctrain.hardware import keep_freed_memory

TRAINING_SHAPES = 9843


class Timed(NamedTuple):
    """A run of `epochs`, of which `steps` are timed at a stretch: a second or two."""

    model: str
    epochs: int
    steps: int
    npoint: int | None = 1024
    size: str | None = None
    batch_size: int = 32

    def __str__(self) -> str:
        options = [f"--size {self.size}"] * bool(self.size) + [f"--npoint {self.npoint}"] * (self.npoint == 256)
        return " ".join([self.model, *options])


RUNS = [
    Timed("pointnet2", 20, steps=2),
    Timed("pointnet", 10, steps=4),
    Timed("voxnet", 10, steps=8, npoint=None),
    Timed("dgcnn", 5, steps=6, npoint=256),
    Timed("dela", 36, steps=36),
    Timed("dela", 80, steps=12, size="medium", batch_size=64),
    Timed("equivariant", 80, steps=18, batch_size=64),
]


def run(data: Path) -> Iterator[Row]:
    keep_freed_memory()
    precision = precisions("cpu")[-1]
    with prepared(data, ["fps", "--npoint", "1024"], ["voxelize", "--grid", "32"]) as dataset:
        sides = {}
        for one in RUNS:
            output, settings = "fps-1024" if one.npoint else "voxels-32", {"size": one.size} if one.size else {}
            duel = Duel(one.model, dataset / output, one.batch_size, one.npoint, steps=one.steps, settings=settings)
            sides[str(one)] = partial(duel.repeat, duel.our_step(precision))
        seconds = race(sides, rounds=3)
    minutes = [seconds[str(one)] / (one.steps * one.batch_size) * one.epochs * TRAINING_SHAPES / 60 for one in RUNS]
    for one, ours in zip(RUNS, minutes, strict=True):
        yield Row(f"`{one}`, {one.epochs} epochs, {precision}", "minutes", ours, "pointnet2", minutes[0])
