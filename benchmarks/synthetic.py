"""Outputs of any size, written straight into a cache. Their shapes are noise, and only good for loading."""

from pathlib import Path

import numpy as np

from pcprep.fields import COUNT, LABEL, POINTS, Field, Schema
from pcprep.items import Items
from pcprep.parameters import Format
from pcprep.stage import Stage
from pcprep.stages import Fps, Resample, Voxelize
from pcprep.store.manifest import Manifest, Shard, digest_of
from pcprep.store.places import MANIFEST, SHARDS
from pcprep.store.records import save_record
from pcprep.store.shards import SUFFIXES, laid_out, write_shard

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
        items, ids = _noise(settings, len(members), random).adding(LABEL, labels), [f"shape-{one}" for one in members]
        arrays, specs = laid_out(items)
        write_shard(output / SHARDS / file, arrays)
        shards.append(Shard(str(number), file, ids, labels.tolist(), specs, {}, ids, []))
    splits, recipe = (
        {"train": shards},
        {"source": {"up": "z"}, "resample": Resample().table, settings.name: settings.table},
    )
    digest = digest_of(CLASSES, splits)
    manifest = Manifest(
        settings.name, digest, "", "", recipe, {}, {}, "z", format, SHARDS, CLASSES, items.schema, [], {}, splits
    )
    save_record(output / MANIFEST, manifest, sync=False)
    return output


def _noise(settings: Stage, shapes: int, random: np.random.Generator) -> Items:
    if isinstance(settings, Fps):
        points = random.random((shapes * settings.npoint, 3), np.float32)
        arrays = {"points": points, "count": np.full(shapes, settings.npoint, np.int32)}
        return Items(np.arange(shapes), Schema(npoint=settings.npoint).adding(POINTS, COUNT), arrays)
    assert isinstance(settings, Voxelize)
    face = settings.grid**2  # A real surface takes about as many cells as one or two faces of the grid.
    lengths = random.integers(face, 2 * face, (shapes, settings.rotations), np.int32)
    starts = random.integers(settings.grid**3 - 2 * face, size=lengths.size)
    cells = np.concatenate([start + np.arange(length) for start, length in zip(starts, lengths.flat, strict=True)])
    values = {"values": 1 - random.random(len(cells), np.float32)} if settings.mode == "density" else {}
    fields = [
        Field("cells", "cell", "position", "uint32"),
        Field("lengths", "item", "value", "int32", settings.rotations),
    ]
    schema = Schema(grid=settings.grid).adding(*fields, *(Field(name, "cell") for name in values))
    return Items(np.arange(shapes), schema, {"cells": cells.astype(np.uint32), "lengths": lengths} | values)
