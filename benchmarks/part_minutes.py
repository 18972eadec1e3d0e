"""The minutes of `dela`'s default run on ShapeNetPart, beside 10 epochs of `pointnet2` on ModelNet40, from steps."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.duel import Duel, SegmenterDuel, precisions, prepared, prepared_parts
from benchmarks.harness import Row, race
from benchmarks.minutes import TRAINING_SHAPES
from pctrain.hardware import keep_freed_memory
from pctrain.models import MODELS

PART_SHAPES = 12_105


def run(data: Path) -> Iterator[Row]:
    keep_freed_memory()
    precision, defaults = precisions("cpu")[-1], MODELS["dela"]().segment_defaults
    with prepared(data, ["fps", "--npoint", "1024"]) as dataset, prepared_parts(data, 2048, shapes=384) as parts:
        duels = [
            SegmenterDuel("dela", parts, defaults["batch_size"], 2048, steps=12),
            Duel("pointnet2", dataset / "fps-1024", 32, 1024, steps=3),
        ]
        seconds = race({one.model: partial(one.repeat, one.our_step(precision)) for one in duels}, rounds=5)
    ours, theirs = (seconds[one.model] / (one.steps * one.batch_size) / 60 for one in duels)  # Minutes a shape.
    ours, theirs = ours * defaults["epochs"] * PART_SHAPES, theirs * 10 * TRAINING_SHAPES
    yield Row(f"`dela`, {defaults['epochs']} epochs, {precision}", "minutes", ours, "pointnet2, 10 epochs", theirs)
