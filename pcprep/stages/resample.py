"""Source shapes -> clouds of up to a fixed number of points, in the unit sphere."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from pcprep.errors import ShapeError
from pcprep.fields import CENTER, COUNT, MAX_CLASSES, POINTS, SCALE, SEGMENT, Field, Schema, field_of, stored_names
from pcprep.lazy import np
from pcprep.parameters import MAX_SAMPLE_POINTS
from pcprep.progress import counted
from pcprep.settings import setting
from pcprep.shape import Shape
from pcprep.stage import Context, Stage

if TYPE_CHECKING:
    from pcprep.items import Items

_FARTHEST = 1e18  # For a stray, such as a scanner's placeholder, whose squared distance must fit float32.


@dataclass(frozen=True)
class Resample(Stage):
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

    @property
    def kept_attributes(self) -> tuple[str, ...] | None:
        """The names that readers are asked for, or None for all."""
        names = (self.attributes or "").lower().replace(",", " ").split()
        return None if self.attributes is None else tuple(name for name in names if name != "none")

    def absent_attributes(self, notes: Mapping[str, int]) -> list[str]:
        """Return those of `attributes` that no shape had, by the notes of a whole output."""
        found = {note.partition(":")[2] for note in notes}
        names = stored_names(self.kept_attributes or ())
        return [name for name, stored in names.items() if found.isdisjoint((name, stored, f"face_{name}"))]

    def apply(self, items: "Items", context: Context) -> "Items":
        from pcprep.items import Items
        from pcprep.kernels.sampling import resample

        clouds, frames, notes = _Clouds(len(items) * self.points), {}, defaultdict[str, int](int)
        rejected: dict[int, Exception] = {}
        for owner in items.owners.tolist():
            try:
                shape = context.shape(owner)
                sample = resample(shape, self.points, self.seed, estimate_normals=self.estimate_normals)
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
            "strays": ("stray point", "", "{} left out"),
            "estimated": ("cloud", "", "normals estimated for {}"),
        }
        return [
            text.format(counted(notes[name], *nouns)) for name, (*nouns, text) in phrases.items() if notes.get(name)
        ]


def whole_cloud(shape: Shape, center: "np.ndarray", scale: float) -> Shape:
    """Return every point or vertex of an upright shape as float32, in the frame of its sample, with its `segment`.

    Where the labels are those of faces, a vertex has the highest among its faces, or -1 if it is in none.
    """
    labels = shape.attributes.get(SEGMENT.name)
    if shape.faces is not None and SEGMENT.name in shape.face_attributes:
        labels = np.full(len(shape.points), -1)
        np.maximum.at(labels, shape.faces, shape.face_attributes[SEGMENT.name][:, None].astype(np.int64))
    attributes = {}
    if labels is not None and labels.max() < MAX_CLASSES:
        attributes[SEGMENT.name] = labels.astype(np.int64).clip(-1).astype(SEGMENT.dtype)
    points = ((shape.points - center) / scale).clip(-_FARTHEST, _FARTHEST).astype(POINTS.dtype)
    return Shape(points, attributes=attributes, dropped=shape.dropped, rows=shape.rows)


def _stored_attributes(cloud: Shape) -> Iterator[tuple[Field, "np.ndarray", str]]:
    """Yield each attribute's field, its array as that holds it, and the note that counts it."""
    for name, stored in stored_names(tuple(cloud.attributes)).items():
        one = field_of(name, array := cloud.attributes[name])
        if one.kind != "class":
            yield one if one.name == stored else replace(one, name=stored), array, f"with:{stored}"
        elif array.max() < MAX_CLASSES:
            yield one, array.astype(np.int64).clip(-1), f"with:{stored}"
        else:
            *_, raw = stored_names((*cloud.attributes, f"{name} raw")).values()
            yield Field(raw, dtype="float64", width=one.width), array, f"ids:{stored}"


class _Clouds:
    """Clouds one after another, with the fields that all of them have.

    Each is copied in as it comes, while it is in the processor's cache. Room that is never written costs nothing.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity, self.size = capacity, 0
        self.fields: dict[str, Field] = {}
        self.buffers: dict[str, np.ndarray] = {}

    def append(self, cloud: Shape) -> list[str]:
        """Add a cloud, and return the notes on its attributes."""
        fields, arrays, notes = {POINTS.name: POINTS}, {POINTS.name: cloud.points}, []
        for one, array, note in _stored_attributes(cloud):
            fields[one.name], arrays[one.name] = one, array
            notes.append(note)
        if self.size == 0:
            self.fields = fields
            self.buffers = {name: np.empty((self.capacity, *one.row_shape), one.dtype) for name, one in fields.items()}
        elif fields != self.fields:
            self.fields = Schema.common([Schema(self.fields), Schema(fields)]).fields
            self.buffers = {name: self.buffers[name].astype(one.dtype, copy=False) for name, one in self.fields.items()}
        start, self.size = self.size, self.size + len(cloud.points)
        for name, buffer in self.buffers.items():
            buffer[start : self.size] = arrays[name]
        return notes

    def arrays(self) -> dict[str, "np.ndarray"]:
        return {name: buffer[: self.size] for name, buffer in self.buffers.items()}

    def schema(self) -> Schema:
        """A class without names gets its numbers as names, so that each stays its own index."""
        unnamed, arrays = (
            [one for one in self.fields.values() if one.kind == "class" and not one.classes],
            self.arrays(),
        )
        numbered = (replace(one, classes=tuple(map(str, range(arrays[one.name].max() + 1)))) for one in unnamed)
        return Schema(self.fields).adding(*numbered)
