"""Synthetic clouds on which a file is checked. Between them they take every path through the preparation."""

import numpy as np

from pcprep import Field, Shape, Up
from pctrain.export.graph import Graph, input_dtype

_LONGEST, _ON_FLOOR = 50_000, 600


def probes_for(graph: Graph) -> list[Shape]:
    """Return a cloud with holes and strays, one to be thinned, one shorter than the sample, and one on a floor."""
    random, kept = np.random.default_rng(0), graph.lineage.settings["resample"]["points"]
    sizes = 2 * graph.npoint + 100, min(kept + 100, _LONGEST), graph.npoint // 2 + 2
    clouds = [_ellipsoids(random, size) for size in sizes]
    clouds.append(np.concatenate([_ellipsoids(random, _ON_FLOOR), _floor(random, graph.up)]))
    clouds[0][5], clouds[0][7:9] = np.nan, clouds[0][7:9] * 20
    return [
        Shape(cloud, attributes={one.name: _values(random, graph, one, len(cloud)) for one in graph.fields})
        for cloud in clouds
    ]


def _ellipsoids(random: np.random.Generator, size: int) -> np.ndarray:
    directions, body = random.normal(size=(size, 3)), random.integers(3, size=size)
    centers, radii = random.uniform(0.1, 0.6, (2, 3, 3))[:, body]
    return (centers + radii * directions / np.linalg.norm(directions, axis=1, keepdims=True)).astype(np.float32)


def _floor(random: np.random.Generator, up: Up) -> np.ndarray:
    """Return a sloping square that is beneath any ellipsoids, and wider."""
    points, axis = random.uniform(-2, 2, (_ON_FLOOR, 3)), "xyz".index(up[-1])
    points[:, axis] = (1.5 if up.startswith("-") else -1) + 0.1 * points[:, axis - 1]
    return points.astype(np.float32)


def _values(random: np.random.Generator, graph: Graph, field: Field, size: int) -> np.ndarray:
    """Return values like those of training."""
    [feature] = [one for one in graph.run.features if one.name == field.name]
    values = random.normal(feature.mean or 0, feature.std or 1, (size, feature.width)).reshape(size, *field.row_shape)
    return (values.clip(0, 1) if field.name == "colors" else values).astype(input_dtype(field))
