"""Source shapes -> a fixed number of points in the unit sphere."""

from collections.abc import Sequence

import numpy as np

from pcprep.errors import ShapeError
from pcprep.kernels.sampling import resample
from pcprep.parameters import Resample
from pcprep.stages.batch import Batch, Product
from pcprep.store.shards import Arrays


def compute(variants: Sequence[Resample], batch: Batch) -> list[Product]:
    return [_resample(settings, batch) for settings in variants]


def _resample(settings: Resample, batch: Batch) -> Product:
    arrays: Arrays = {
        "points": np.empty((batch.size, settings.points, 3), np.float32),
        "normals": np.empty((batch.size, settings.points, 3), np.float32),
        "count": np.empty(batch.size, np.int32),
        "center": np.empty((batch.size, 3), np.float64),
        "scale": np.empty(batch.size, np.float64),
    }
    rejected: dict[int, Exception] = {}
    kept = meshes = with_normals = estimated = dropped = strays = 0
    for row in range(batch.size):
        try:
            shape = batch.shape(row)
            sample = resample(shape, settings.points, settings.seed, estimate_normals=settings.estimate_normals)
        except ShapeError as error:
            rejected[row] = error.with_traceback(None)  # A traceback would keep the whole file in memory.
            continue
        for name, array in arrays.items():
            if (value := getattr(sample, name)) is not None:
                array[kept] = value
        kept += 1
        meshes += shape.faces is not None
        with_normals += sample.normals is not None
        estimated += sample.is_estimated
        dropped += shape.dropped
        strays += sample.strays
    if with_normals < kept:
        del arrays["normals"]
    counts = arrays["count"][:kept]
    notes = {
        "meshes": meshes,
        "with_normals": with_normals,
        "estimated": estimated,
        "dropped": dropped,
        "strays": strays,
        "short": int((counts < settings.points).sum()),
        "longest": int(counts.max(initial=0)),
    }
    return Product({name: array[:kept] for name, array in arrays.items()}, notes, rejected)
