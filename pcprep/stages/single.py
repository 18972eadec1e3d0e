"""One shape through the stages, with no cache, as prediction needs it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pcprep.kernels.frame import z_up
from pcprep.parameters import STAGES, Up
from pcprep.settings import from_table
from pcprep.shape import Shape
from pcprep.stages.batch import Batch, compute
from pcprep.store.shards import Arrays

_PICKS_THAT_PROVE_AN_ORDER = 8


def prepare_shape(shape: Shape, recipe: Mapping[str, Mapping[str, Any]], up: Up = "z") -> Arrays:
    """The arrays that a shard made by `recipe` (a manifest's) would hold for this one shape, without `label`.

    Raises:
        ShapeError: The shape cannot be sampled, or does not suit the recipe's voxels.
    """
    upright = z_up(shape, up)
    in_fps_order = recipe["source"]["in_fps_order"] and _starts_in_fps_order(upright)
    arrays: Arrays = {}
    batch = Batch(1, lambda _: upright, in_fps_order, lambda *names: {n: arrays[n] for n in names if n in arrays}, {})
    for name, stage in STAGES.items():
        if name in recipe:
            [product] = compute([from_table(stage, recipe[name], f"the recipe's {name}")], batch)
            if product.rejected:
                raise product.rejected[0]
            arrays, batch = product.arrays, replace(batch, notes=product.notes)
    return arrays


def _starts_in_fps_order(shape: Shape) -> bool:
    """The training set may be in FPS order and this file a scan, whose first points cover only a part."""
    from pcprep.kernels.fps import farthest_point_sample

    picks = min(_PICKS_THAT_PROVE_AN_ORDER, len(shape.points))
    if shape.faces is not None or picks == 0:
        return False
    return np.array_equal(farthest_point_sample(shape.points - shape.points[0], picks), np.arange(picks))
