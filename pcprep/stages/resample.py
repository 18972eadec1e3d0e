"""Source shapes -> clouds of up to a fixed number of points, in the unit sphere."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import pcprep
from pcprep.errors import ShapeError
from pcprep.fields import CENTER, COUNT, MAX_CLASSES, POINTS, SCALE, SEGMENT
from pcprep.lazy import np
from pcprep.parameters import MAX_SAMPLE_POINTS
from pcprep.progress import counted
from pcprep.settings import setting
from pcprep.shape import Shape
from pcprep.stage import Context
from pcprep.stages.first import Clouds, FirstStage

if TYPE_CHECKING:
    from pcprep.items import Items

FARTHEST = 1e18  # For a stray, such as a scanner's placeholder, whose squared distance must fit float32.


@dataclass(frozen=True)
class Resample(FirstStage):
    """Sample each shape, and scale it into the unit sphere."""

    name = "resample"
    prefix = "points"
    version = 2
    mends = 1
    example = "--points 2048 --estimate-normals"

    points: int = setting(10_000, "Points for each shape.", minimum=2, maximum=MAX_SAMPLE_POINTS)
    seed: int = setting(0, "Seed of the sampling.", minimum=0, maximum=2**32 - 1)
    estimate_normals: bool = setting(False, "For clouds that have no normals, estimate them from neighbours.")
    attributes: str | None = setting(
        None, "Keep only these beside normals, such as colors,intensity, or none.  [default: all]", metavar="NAMES"
    )
    remove_floor: bool = setting(False, "Where a scan has a floor, keep only what stands on it, and level that by it.")

    def cleaned(self, shape: Shape) -> Shape:
        return pcprep.remove_floor(shape) if self.remove_floor else shape

    def apply(self, items: "Items", context: Context) -> "Items":
        from pcprep.items import Items
        from pcprep.kernels.sampling import resample

        clouds, frames, notes = Clouds(len(items) * self.points), {}, defaultdict[str, int](int)
        rejected: dict[int, Exception] = {}
        for owner in items.owners.tolist():
            try:
                cleaned = self.cleaned(shape := context.shape(owner))
                sample = resample(cleaned, self.points, self.seed, estimate_normals=self.estimate_normals)
            except ShapeError as error:
                rejected[owner] = error.with_traceback(None)  # A traceback would keep the whole file in memory.
                continue
            for note in clouds.append(sample.cloud):
                notes[note] += 1
            for name in shape.blank:
                notes[f"blank:{name}"] += 1
            notes["meshes"] += shape.faces is not None
            notes["dropped"] += shape.dropped
            notes["dropped_faces"] += shape.dropped_faces
            if self.remove_floor:
                notes["floorless" if cleaned is shape else "floors"] += 1
            notes["strays"] += sample.strays
            notes["estimated"] += sample.is_estimated
            notes["short"] += len(sample.cloud.points) < self.points
            frames[owner] = len(sample.cloud.points), sample.center, sample.scale
        owners, per_item = np.array(list(frames), np.int64), (COUNT, CENTER, SCALE)
        columns = zip(per_item, zip(*frames.values(), strict=True), strict=False)  # Empty if all were rejected.
        arrays = clouds.arrays() | {one.name: np.array(column, one.dtype) for one, column in columns}
        return Items(
            owners, replace(clouds.schema(), npoint=self.points).adding(*per_item), arrays, dict(notes), rejected
        )

    def remarks(self, notes: Mapping[str, int]) -> list[str]:
        phrases = {
            "short": ("short cloud", "", f"{{}} of under {self.points:,} points"),
            "dropped": ("hole or withheld point", "holes or withheld points", "{} left out"),
            "dropped_faces": ("face", "", "{} on them left out"),
            "floors": ("shape", "", "floor removed from {}"),
            "floorless": ("shape", "", "no floor found in {}"),
            "strays": ("stray point", "", "{} left out"),
            "estimated": ("cloud", "", "normals estimated for {}"),
        }
        return [
            text.format(counted(notes[name], *nouns)) for name, (*nouns, text) in phrases.items() if notes.get(name)
        ]


def whole_cloud(shape: Shape, center: "np.ndarray", scale: float) -> Shape:
    """Return every point or vertex of an upright shape as float32, in the frame of its sample, with its `segment`.

    Where the labels are those of faces, a vertex has the commonest among its faces, the lowest of a tie, or else -1.
    """
    from pcprep.kernels.sampling import in_frame

    labels = shape.attributes.get(SEGMENT.name)
    if shape.faces is not None and SEGMENT.name in shape.face_attributes:
        from pcprep.kernels.pooling import majority

        corners, votes = shape.faces.astype(np.int64).ravel(), shape.face_attributes[SEGMENT.name].repeat(3)
        labels = majority(corners, votes.astype(np.int64), len(shape.points)) if votes.max() < MAX_CLASSES else None
    attributes = {}
    if labels is not None and labels.max() < MAX_CLASSES:
        attributes[SEGMENT.name] = labels.astype(np.int64).clip(-1).astype(SEGMENT.dtype)
    points = in_frame(shape.points, center, scale).clip(-FARTHEST, FARTHEST).astype(POINTS.dtype)
    return Shape(points, attributes=attributes, dropped=shape.dropped, rows=shape.rows)
