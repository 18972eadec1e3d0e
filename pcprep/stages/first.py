"""What the stages that start from the source share: choosing attributes, and storing them as fields."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from pcprep.fields import MAX_CLASSES, POINTS, Field, Schema, field_of, stored_names
from pcprep.lazy import np
from pcprep.shape import Shape
from pcprep.stage import Stage


@dataclass(frozen=True)
class FirstStage(Stage):
    """A stage with no parent. It has the setting `attributes`."""

    @property
    def named_attributes(self) -> tuple[str, ...] | None:
        """The names in `attributes`, or None if that was not given."""
        given: str | None = vars(self)["attributes"]
        names = (given or "").lower().replace(",", " ").split()
        return None if given is None else tuple(name for name in names if name != "none")

    @property
    def kept_attributes(self) -> tuple[str, ...] | None:
        """The names that readers are asked for, or None for all."""
        return self.named_attributes

    def absent_attributes(self, notes: Mapping[str, int]) -> list[str]:
        """Return those of `attributes` that no shape had, by the notes of a whole output."""
        found = {note.partition(":")[2] for note in notes}
        names = stored_names(self.named_attributes or ())
        return [name for name, stored in names.items() if found.isdisjoint((name, stored, f"face_{name}"))]


def _stored_attributes(cloud: Shape) -> Iterator[tuple[Field, "np.ndarray", str]]:
    """Yield each attribute's field, its array as that holds it, and the note that counts it."""
    for name, stored in stored_names(tuple(cloud.attributes)).items():
        one = field_of(name, array := cloud.attributes[name])
        if one.kind != "class":
            yield one if one.name == stored else replace(one, name=stored), array, f"with:{stored}"
        elif array.max() < MAX_CLASSES:
            yield one, np.maximum(array.astype(np.int64, copy=False), -1), f"with:{stored}"
        else:
            *_, raw = stored_names((*cloud.attributes, f"{name} raw")).values()
            yield Field(raw, dtype="float64", width=one.width), array, f"ids:{stored}"


class Clouds:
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
