"""Outputs of any size, written straight into a cache. Their shapes are noise, and only good for loading."""

from pathlib import Path

import numpy as np

from pcprep.parameters import Format, Fps, Resample, Stage, Voxelize
from pcprep.store.cache import SHARDS
from pcprep.store.manifest import Manifest, Shard, digest_of
from pcprep.store.shards import SUFFIXES, Arrays, write_shard

CLASSES = [f"class-{number:02}" for number in range(40)]


def write_output(
    dataset: Path, settings: Stage, shapes: int, format: Format = "zarr", shard_sizes: tuple[int, int] = (58, 96)
) -> Path:
    """A training split of `shapes`, with the classes mixed over shards of uneven size as the stages mix them."""
    output, random = dataset / settings.output, np.random.default_rng(0)
    (output / SHARDS).mkdir(parents=True)
    cuts = random.integers(*shard_sizes, size=shapes, endpoint=True).cumsum()
    shards = []
    for number, members in enumerate(np.split(random.permutation(shapes), cuts[cuts < shapes])):
        file, labels = f"train-{number}{SUFFIXES[format]}", members * len(CLASSES) // shapes
        specs = write_shard(output / SHARDS / file, _arrays(settings, len(members), random) | {"label": labels})
        shards.append(Shard(str(number), file, [f"shape-{member}" for member in members], labels.tolist(), specs, {}))
    splits, recipe = {"train": shards}, {"resample": Resample().table, settings.name: settings.table}
    digest = digest_of(CLASSES, splits)
    Manifest(settings.name, digest, digest, "", "", recipe, {}, {}, "z", format, SHARDS, CLASSES, {}, splits).save(
        output
    )
    return output


def _arrays(settings: Stage, shapes: int, random: np.random.Generator) -> Arrays:
    if isinstance(settings, Fps):
        points = random.random((shapes, settings.npoint, 3), np.float32)
        return {"points": points, "count": np.full(shapes, settings.npoint, np.int32)}
    assert isinstance(settings, Voxelize)
    face = settings.grid**2  # A real surface takes about as many cells as one or two faces of the grid.
    lengths = random.integers(face, 2 * face, (shapes, settings.rotations), np.int32)
    starts = random.integers(settings.grid**3 - 2 * face, size=lengths.size)
    cells = np.concatenate([start + np.arange(length) for start, length in zip(starts, lengths.flat, strict=True)])
    values = {"values": 1 - random.random(len(cells), np.float32)} if settings.mode == "density" else {}
    return {"cells": cells.astype(np.uint32), "lengths": lengths} | values
