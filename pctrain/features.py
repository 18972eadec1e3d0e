"""What a model is given beside positions or occupancy: fields of the data by name, a shape's size, and height."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pcprep import InputError, Schema
from pcprep.toolkit import printable
from pctrain.data.tables import Batch
from pctrain.data.voxels import SparseVoxels
from pctrain.run import Feature

DERIVED = ("size", "height")
"""Both are worked out from the field `scale`, which is a shape's radius in the source's units."""
_LEAST_RELATIVE_STD = 1e-6  # A channel that varies less is constant but for the rounding of float32.
_LEAST_SIZE_STD = 1e-4  # Likewise for `size`, whose mean is about 0 where all shapes come scaled to the unit sphere.


def offered_features(schema: Schema) -> dict[str, Feature]:
    fields = [one for one in schema.attributes if one.kind != "class"]
    offered = {one.name: Feature(one.name, one.width or 1, one.is_vector) for one in fields}
    return offered | {name: Feature(name) for name in DERIVED if "scale" in schema}


def choose_features(names: Sequence[str], schema: Schema, where: object) -> list[Feature]:
    """Return the named features of some data, vectors first. `where` names the data in an error."""
    offered = offered_features(schema)
    for name in names:
        if name not in offered:
            is_class = name in schema and schema[name].kind == "class"
            cause = f"{where} has no feature {name!r}" + ": its numbers stand for classes, not amounts" * is_class
            raise InputError(printable(f"{cause}. Its features are: {', '.join(offered) or 'none'}"))
    return sorted((offered[name] for name in names), key=lambda feature: not feature.is_vector)


def fields_of(features: Iterable[Feature]) -> list[str]:
    """Return the fields that a loader must give for these features."""
    return list(dict.fromkeys("scale" if one.name in DERIVED else one.name for one in features))


class Encoder:
    """Turns batches into a model's input.

    Args:
        voxel_size: A cell's side in the source's units, where the shapes were not scaled to fill the grid.
    """

    def __init__(self, features: Sequence[Feature], voxel_size: float | None, device: torch.device) -> None:
        self.features, self.voxel_size = features, voxel_size
        self.statistics = {one.name: torch.tensor([one.mean, one.std], device=device) for one in features if one.mean}

    def points(self, batch: Batch) -> Tensor:
        """Return (B, N, channels): the coordinates, then the features."""
        return torch.cat([batch["points"], *(self._standardized(one, batch) for one in self.features)], 2)

    def sparse(self, batch: Batch) -> SparseVoxels:
        """Return the voxels, with the features as their attributes."""
        return replace(batch["voxels"], attributes={one.name: self._standardized(one, batch) for one in self.features})

    def voxels(self, batch: Batch) -> Tensor:
        """Return (B, G, G, G) or, with features, (B, G, G, G, channels). An empty cell is zero in every channel."""
        voxels = self.sparse(batch)
        if not self.features:
            return voxels.dense()
        channels = torch.column_stack([voxels.values, *voxels.attributes.values()])
        return replace(voxels, attributes={"channels": channels}).dense("channels")

    def measured(self, batches: Iterable[Batch]) -> list[Feature]:
        """Return the features with the mean and the standard deviation of each channel over these batches."""
        values = [one for one in self.features if not one.is_vector]
        moments: list[Tensor] = []
        for batch in batches:
            rows = torch.cat([self._raw(one, batch).flatten(0, -2) for one in values], 1).cpu().double()
            rows = rows.where(rows.isfinite(), torch.nan)
            mean = rows.nanmean(0).nan_to_num()
            moments.append(torch.stack([rows.isfinite().sum(0), mean, (rows - mean).square().nansum(0)]))
        counts, means, squares = torch.stack(moments, 1)  # Each is (batches, channels).
        total = counts.sum(0).clamp_min(1)
        mean = (counts * means).sum(0) / total
        std = ((squares + counts * (means - mean).square()).sum(0) / total).sqrt()
        floor = torch.tensor([_LEAST_SIZE_STD * (one.name == "size") for one in values for _ in range(one.width)])
        std = std.where(std > _LEAST_RELATIVE_STD * mean.abs() + floor, 1.0)
        parts = zip(values, torch.stack([mean, std]).split([one.width for one in values], 1), strict=True)
        found = {one: replace(one, mean=tuple(part[0].tolist()), std=tuple(part[1].tolist())) for one, part in parts}
        return [found.get(one, one) for one in self.features]

    def _standardized(self, feature: Feature, batch: Batch) -> Tensor:
        """Return a feature as float32. A value that is missing (NaN) or infinite becomes the mean."""
        raw = self._raw(feature, batch)
        if feature.is_vector:
            return raw.float().nan_to_num(0, 0, 0)
        mean, std = self.statistics[feature.name]
        return ((raw - mean) / std).float().nan_to_num(0, 0, 0)

    def _raw(self, feature: Feature, batch: Batch) -> Tensor:
        """Return a feature as (B, N, width) for points, or (M, width) for cells."""
        voxels: Any = batch.get("voxels")
        if feature.name not in DERIVED or feature.name in batch:  # Crops of scenes bring their heights.
            values = (voxels.attributes if voxels else batch)[feature.name]
            return values if values.ndim == (2 if voxels else 3) else values[..., None]
        if voxels is None:
            z = batch["points"][..., 2:]
            scale = batch["scale"][:, None, None].expand_as(z)
            return scale.log() if feature.name == "size" else (z - z.amin(1, keepdim=True)) * scale
        shape, z = voxels.cells[0].long(), voxels.cells[3].float()
        scale = batch["scale"][shape]
        if feature.name == "size":
            return scale.log()[:, None]
        lowest = z.new_zeros(voxels.size).scatter_reduce(0, shape, z, "amin", include_self=False)
        return ((z - lowest[shape]) * (self.voxel_size or 2 * scale / voxels.grid))[:, None]
