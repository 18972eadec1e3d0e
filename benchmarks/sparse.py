"""Sparse convolution against the same layers done densely and against spconv, and its memory."""

import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import torch

from benchmarks import textbook
from benchmarks.commands import measure
from benchmarks.duel import CLASSES, Duel, prepared
from benchmarks.harness import Row, race
from pctrain import ShardLoader, build_model
from pctrain.hardware import keep_freed_memory
from pctrain.models.sparse_conv import Sites, SparseConv

GRIDS = (32, 128, 256)
BATCH = 8
WIDTH = 32


def run(data: Path) -> Iterator[Row]:
    grids = [word for grid in GRIDS for word in ("--grid", str(grid))]
    with prepared(data, ["voxelize", *grids], shapes=BATCH) as dataset:
        yield from Duel("sparsevoxnet", dataset / "voxels-128", 2, rounds=1).training()
        if find_spec("spconv"):
            for grid in GRIDS[:2]:
                yield from _against_spconv(dataset / f"voxels-{grid}")
        else:
            print("spconv is not installed (it has no build for Python 3.14): its rows are left out.", file=sys.stderr)
        for grid in GRIDS:
            yield _memory(dataset / f"voxels-{grid}")


def _whole_batch(output: Path) -> dict:
    return next(iter(ShardLoader(output, batch_size=BATCH, sparse=True)))


def _against_spconv(output: Path) -> Iterator[Row]:
    from benchmarks.peers.spconv_net import SpconvNet, as_spconv, spconv

    keep_freed_memory()
    batch = _whole_batch(output)
    voxels, labels = batch["voxels"], batch["label"]
    features = torch.rand(len(voxels.values), WIDTH, requires_grad=True)
    our_layer, their_layer = SparseConv(WIDTH, WIDTH), spconv.SubMConv3d(WIDTH, WIDTH, 3, bias=False)
    model = build_model("sparsevoxnet", CLASSES, grid=voxels.grid)
    ours, theirs = textbook.Trainer(model), textbook.Trainer(SpconvNet(model))
    contests = {
        f"One submanifold layer of {WIDTH} channels, with its search and gradients": {
            "ours": lambda: our_layer(features, Sites.of(voxels)[0].neighbors()).sum().backward(),
            "theirs": lambda: their_layer(as_spconv(voxels, features)).features.sum().backward(),
        },
        "Train sparsevoxnet": {
            "ours": lambda: ours.step(voxels, labels),
            "theirs": lambda: theirs.step(voxels, labels),
        },
    }
    for task, sides in contests.items():
        rates = {name: BATCH / seconds for name, seconds in race(sides, rounds=2).items()}
        yield Row(f"{task}, {output.name}, batch {BATCH}", "shapes/s", rates["ours"], "spconv", rates["theirs"])


def _memory(output: Path) -> Row:
    cells, out = len(_whole_batch(output)["voxels"].values), output.parents[2] / output.name
    fit = [sys.executable, "-m", "pctrain", "fit", "sparsevoxnet", "--shards", output, "--out", out, "--epochs", "1"]
    task = f"Peak memory of `pctrain fit sparsevoxnet`, {output.name}, {cells:,} occupied cells a batch"
    return Row(task, "MB", measure([*fit, "--device", "cpu"]).megabytes)
