"""What an array is. Its field decides how it is turned, interpolated, pooled, padded and batched."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

from xxhash import xxh32_hexdigest

from pcprep.errors import InputError

if TYPE_CHECKING:
    import numpy as np

Up = Literal["x", "y", "z", "-x", "-y", "-z"]
Per = Literal["point", "item", "cell"]
Kind = Literal["position", "direction", "value", "class"]

MAX_CLASSES = 1 << 16
"""Of a per-point field. Larger numbers are ids, which would each need a name, and are kept as `<name>_raw`."""


@dataclass(frozen=True)
class Field:
    """The description of one array.

    Attributes:
        per: What it has a row for: each point, each item (a shape, or a piece of one), or each occupied cell.
        kind: A `position` is moved, scaled and turned with the points. A `direction` is turned, as a surface normal
            is. A `value` is interpolated and averaged. A `class` is copied from the nearest, and pooled by majority.
        width: The numbers in a row, or None for a scalar.
        classes: The names that a class's numbers index. -1 is no class.
        in_digest: False for an array that only repeats what the parent output holds. It has a checksum all the same.
    """

    name: str
    per: Per = "point"
    kind: Kind = "value"
    dtype: str = "float32"
    width: int | None = None
    classes: tuple[str, ...] = ()
    in_digest: bool = True

    @property
    def is_vector(self) -> bool:
        """Whether it turns with the shape."""
        return self.kind in ("position", "direction") and self.width == 3

    @property
    def is_numbered(self) -> bool:
        """Whether it is a class whose names are the numbers that the source's files gave."""
        return bool(self.classes) and all(name.isdecimal() and len(name) < 10 for name in self.classes)

    @property
    def numbers(self) -> list[int]:
        """The source's own number for each of its classes. Where they have names, those are their indices."""
        return list(map(int, self.classes) if self.is_numbered else range(len(self.classes)))

    @property
    def row_shape(self) -> tuple[int, ...]:
        return () if self.width is None else (self.width,)


POINTS = Field("points", "point", "position", width=3)
COUNT = Field("count", "item", dtype="int32")
CENTER = Field("center", "item", dtype="float64", width=3)
SCALE = Field("scale", "item", dtype="float64")
LABEL = Field("label", "item", "class", "int64")
SEGMENT = Field("segment", kind="class", dtype="int32")

ATTRIBUTES = {
    one.name: one
    for one in (
        Field("normals", kind="direction", width=3),
        Field("colors", width=3),
        Field("intensity"),
        SEGMENT,
    )
}
"""The attributes of a `Shape` that are known by name. Any other is a plain value."""

_BUILT_IN = dict(ATTRIBUTES)
_GEOMETRY = {"points", "count", "cells", "runs", "lengths", "values"}
# The arrays of shards, the keys of batches and the features that a trainer derives.
_RESERVED = _GEOMETRY | {"center", "scale", "label", "voxels", "index", "size", "height"}


def register_field(declared: Field) -> None:
    """Declare what the attribute of this name is, so that stages and augmentation treat it by its kind."""
    if declared.per != "point" or stored_name(declared.name) != declared.name:
        raise InputError(f"{declared.name!r} must be per point, in lower case, and not the name of a built-in array")
    if declared.kind in ("position", "direction") and not declared.is_vector:
        raise InputError(f"{declared.name!r} is a {declared.kind}, so its width must be 3")
    ATTRIBUTES[declared.name] = replace(declared, dtype="int32") if declared.kind == "class" else declared


def declared_fields() -> list[Field]:
    """Return the fields that `register_field` has added or changed, in the order of their names."""
    return [one for name, one in sorted(ATTRIBUTES.items()) if one != _BUILT_IN.get(name)]


def declare_only(declared: Iterable[Field]) -> None:
    """Make these the `declared_fields`, as a worker must for its client."""
    wanted = _BUILT_IN | {one.name: one for one in declared}
    ATTRIBUTES.update(wanted)
    for name in ATTRIBUTES.keys() - wanted.keys():
        ATTRIBUTES.pop(name, None)


def stored_name(name: str) -> str:
    """Return an attribute's name in shards, where it names a file: lower case, no punctuation, no built-in array's.

    A name that is wholly in another script keeps its own letters.
    """
    plain = re.sub(r"[^a-z0-9]+", "_", name.lower())[:64]
    if not name.isascii() and not re.search("[a-z]", plain):
        return _in_own_letters(name)
    return f"{plain}_" if plain in _RESERVED or not plain else plain


@lru_cache(maxsize=256)  # The files of a dataset share their names.
def stored_names(names: tuple[str, ...]) -> Mapping[str, str]:
    """Return `stored_name` for each attribute of one shape. Those that would be alike are told apart."""
    stored = {name: stored_name(name) for name in names}
    for respelled in (_in_own_letters, _with_hash):
        uses = Counter(stored.values())
        stored |= {name: respelled(name) for name, one in stored.items() if uses[one] > 1 and name != one}
    return stored


def _in_own_letters(name: str) -> str:
    """Return a name with the letters, accents and digits of any script, short enough for a file's name in UTF-8."""
    if name.isascii():
        return stored_name(name)
    kept = (one if unicodedata.category(one)[0] in "LMN" else "_" for one in unicodedata.normalize("NFC", name.lower()))
    return re.sub("_+", "_", "".join(kept))[:48]


def _with_hash(name: str) -> str:
    return f"{_in_own_letters(name)[:39].rstrip('_')}_{xxh32_hexdigest(name.encode(errors='surrogatepass'))}"


def field_of(name: str, array: "np.ndarray") -> Field:
    """The field of a shape's attribute: the registered one, or else a value in a float type that holds it exactly."""
    if name in ATTRIBUTES:
        return ATTRIBUTES[name]
    is_wide = array.dtype.itemsize > (4 if array.dtype.kind == "f" else 2)
    width = array.shape[1] if array.ndim > 1 else None
    return Field(stored_name(name), dtype="float64" if is_wide else "float32", width=width)


@dataclass(frozen=True)
class Schema:
    """The fields of an output, by name.

    Attributes:
        npoint: For clouds, the most points of one, and the length to which a reader pads the others.
        grid: For voxels, the cells along each axis.
    """

    fields: dict[str, Field] = field(default_factory=dict)
    npoint: int | None = None
    grid: int | None = None

    def __getitem__(self, name: str) -> Field:
        return self.fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.fields)

    def __contains__(self, name: object) -> bool:
        return name in self.fields

    def __repr__(self) -> str:
        size = f"npoint={self.npoint}" if self.grid is None else f"grid={self.grid}"
        return f"Schema({', '.join([size, *self.fields])})"

    def per(self, per: Per) -> list[Field]:
        return [one for one in self.fields.values() if one.per == per]

    @property
    def geometry(self) -> list[str]:
        """The names of the arrays that hold the clouds or the grids themselves."""
        return [name for name in self.fields if name in _GEOMETRY]

    @property
    def attributes(self) -> list[Field]:
        """The other fields that are per point or per cell."""
        return [one for one in self.fields.values() if one.per != "item" and one.name not in _GEOMETRY]

    def require(self, names: Iterable[str], whose: str) -> None:
        """Raise if one of `names` is no field, and list those that there are. `whose` names the data."""
        if absent := [name for name in names if name not in self]:
            present = ", ".join(name for name in self if name not in _GEOMETRY) or "none"
            raise InputError(f"{whose} has no field {absent[0]!r}. Beside its geometry it has {present}")

    def adding(self, *fields: Field) -> "Schema":
        return replace(self, fields=self.fields | {one.name: one for one in fields})

    def only(self, names: Iterable[str]) -> "Schema":
        return replace(self, fields={name: self.fields[name] for name in names})

    @staticmethod
    def common(schemas: Iterable["Schema"]) -> "Schema":
        """The fields that all of `schemas` have in one width, each with a type and classes that suit them all."""
        first, *others = schemas
        fields = dict(first.fields)
        for other in others:
            pairs = ((one, other.fields.get(name)) for name, one in fields.items())
            fields = {one.name: _widest(one, two) for one, two in pairs if two and two.width == one.width}
        return replace(first, fields=fields)


def _widest(one: Field, two: Field) -> Field:
    if one is two:
        return one
    dtype = "float64" if one.dtype != two.dtype else one.dtype
    return replace(one, dtype=dtype, classes=max(one.classes, two.classes, key=len))
