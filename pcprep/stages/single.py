"""One shape through the stages, with no cache, as prediction needs it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pcprep import formats
from pcprep.errors import ShapeError
from pcprep.kernels.frame import z_up
from pcprep.parameters import STAGES, Up
from pcprep.settings import from_table
from pcprep.shape import Shape
from pcprep.stages.batch import Batch, compute
from pcprep.store.shards import Arrays


def prepare_file(
    path: Path, recipe: Mapping[str, Mapping[str, Any]], up: Up | None = None, columns: str | None = None
) -> tuple[Arrays, Up]:
    """Return a file's arrays, as `prepare_shape` gives them, and the up axis that was taken.

    A file in a format that the recipe's source had is read as those files were, unless `up` or `columns` is given.
    """
    source, suffix = recipe["source"], path.suffix.lower()
    known = source.get("formats", {})
    shape = formats.read(path, columns or (source.get("columns") if suffix in known else None))
    try:
        up = up or known.get(suffix) or _up_of_another_format(path, {source["up"], *known.values()})
        return prepare_shape(shape, recipe, up), up
    except ShapeError as error:
        raise ShapeError(f"{path}: {error}") from None


def _up_of_another_format(path: Path, axes: set[Up]) -> Up:
    if (up := formats.up_of(path.name)) != "z" or axes == {"z"}:
        return up
    raise ShapeError(
        f"its up axis is not known: the training data had {' and '.join(sorted(axes)).upper()} up, "
        f"and no {path.suffix} file on record. Give it with --up"
    )


def prepare_shape(shape: Shape, recipe: Mapping[str, Mapping[str, Any]], up: Up = "z") -> Arrays:
    """The arrays that a shard made by `recipe` (a manifest's) would hold for this one shape, without `label`.

    Raises:
        ShapeError: The shape cannot be sampled, or does not suit the recipe's voxels.
    """
    upright = z_up(shape, up)
    arrays: Arrays = {}
    batch = Batch(1, lambda _: upright, lambda *names: {n: arrays[n] for n in names if n in arrays}, {})
    for name, stage in STAGES.items():
        if name in recipe:
            [product] = compute([from_table(stage, recipe[name], f"the recipe's {name}")], batch)
            if product.rejected:
                raise product.rejected[0]
            arrays, batch = product.arrays, replace(batch, notes=product.notes)
    return arrays
