"""What an output holds and how it was made. docs/shard-format.md describes the JSON, field by field."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NotRequired, TypedDict, cast

from pcprep.advice import command
from pcprep.errors import DamagedError, InputError
from pcprep.fields import Field, Schema
from pcprep.items import Notes, merged_notes
from pcprep.parameters import Format
from pcprep.store.hashing import fingerprint
from pcprep.store.places import MANIFEST, Place
from pcprep.store.records import UNREADABLE, load_record
from pcprep.store.upgrade import upgraded_manifest


class Contents(TypedDict):
    shape: list[int]
    checksum: str


class ArraySpec(Contents):
    dtype: str
    padded: NotRequired[Contents]  # Of clouds that are stored without padding: what a reader makes of them.
    in_digest: NotRequired[bool]  # False where its field says so.
    deflated: NotRequired[int]  # Of an array that is stored compressed: its bytes when it was first written.


def bytes_of(specs: Iterable[ArraySpec]) -> int:
    return sum(math.prod(spec["shape"]) * _item_size(spec["dtype"]) for spec in specs)


def stored_bytes_of(specs: Iterable[ArraySpec]) -> int:
    return sum(spec.get("deflated") or bytes_of([spec]) for spec in specs)


def deflated_among(specs: Mapping[str, ArraySpec]) -> list[str]:
    return [name for name, spec in specs.items() if "deflated" in spec]


@cache
def _item_size(dtype: str) -> int:
    """The bytes of one value, without loading NumPy. Its name for every type but `bool` holds the number of bits."""
    bits = re.search(r"\d+", dtype)
    return int(bits[0]) // 8 if bits else 1


def as_read(spec: ArraySpec) -> ArraySpec:
    """The description of an array as a reader gives it, with any padding."""
    contents = spec.get("padded", spec)
    return ArraySpec(dtype=spec["dtype"], shape=contents["shape"], checksum=contents["checksum"])


@dataclass(frozen=True)
class Shard:
    """Some items of one split, in one zarr group or HDF5 file. Each list has an entry for each item."""

    key: str
    file: str
    ids: list[str]
    labels: list[int]
    arrays: dict[str, ArraySpec]
    notes: Notes
    owners: list[str]  # The id of the source's shape, which is the item's own unless a stage has cut that up.
    origins: list[str]  # A fingerprint of that shape's file. An upgraded manifest may have none.

    def __post_init__(self) -> None:
        if self.owners == self.ids:  # One list, since a loader holds the whole manifest.
            object.__setattr__(self, "owners", self.ids)


@dataclass(frozen=True, repr=False)
class Manifest:
    stage: str
    digest: str
    source_digest: str
    parent_digest: str
    recipe: dict[str, dict[str, Any]]  # How the source was read, and the settings of each stage down to this one.
    versions: dict[str, int]  # Of the source's readers, by suffix, and of those stages.
    libraries: dict[str, str]
    up: str
    format: Format
    folder: str
    classes: list[str]
    schema: Schema  # The fields that every shard has.
    partial: list[Field]  # Those that only some have, and that readers leave out.
    skipped: dict[str, str]  # The id of each shape that was left out, with its file and the cause.
    shards: dict[str, list[Shard]]  # By split.
    groups: list[list[str]] = field(default_factory=list)  # The ids of each of the source's objects with several files.
    outputs: list[str] = field(default_factory=list)  # The name of each output down to this one, if recorded.
    has_unread_colors: bool = False  # Whether an earlier reader passed over any colours of its OFF files.

    @property
    def splits(self) -> tuple[str, ...]:
        return tuple(self.shards)

    @property
    def all_shards(self) -> list[Shard]:
        return [shard for shards in self.shards.values() for shard in shards]

    @property
    def fields(self) -> list[Field]:
        """Those of the schema, and the partial ones."""
        return [*self.schema.fields.values(), *self.partial]

    @property
    def item_count(self) -> int:
        return sum(len(shard.ids) for shard in self.all_shards)

    @property
    def nbytes(self) -> int:
        return sum(stored_bytes_of(shard.arrays.values()) for shard in self.all_shards)

    @cached_property
    def notes(self) -> Notes:
        return merged_notes(shard.notes for shard in self.all_shards)

    def place_of[SamePlace: Place](self, shard: Shard, output: SamePlace) -> SamePlace:
        return cast(SamePlace, output / f"{self.folder}/{shard.file}")


def digest_of(classes: list[str], shards: dict[str, list[Shard]]) -> str:
    """The hash of the arrays as they are read, the ids and the labels. How they are stored is no part of it."""
    contents = {split: [(one.ids, one.labels, _digested(one)) for one in listed] for split, listed in shards.items()}
    return fingerprint(classes, contents)


def _digested(shard: Shard) -> dict[str, ArraySpec]:
    return {name: as_read(spec) for name, spec in shard.arrays.items() if spec.get("in_digest", True)}


def load_manifest(output: Place) -> Manifest:
    path = output / MANIFEST
    if not path.is_file():
        raise InputError(f"{output} is not an output of pcprep: it has no {MANIFEST}")
    try:
        manifest = load_record(path, Manifest, upgraded_manifest)
        if manifest.digest != digest_of(manifest.classes, manifest.shards):
            raise ValueError("its contents do not match its digest")
    except UNREADABLE as error:
        repair = command(output.absolute().parent, "verify", repair=True)
        raise DamagedError(f"{path} is damaged ({error}). Mend it with: {repair}") from None
    return manifest


def find_manifest(output: Place) -> Manifest | None:
    """The manifest, or None where the output has to be published anew."""
    try:
        return load_manifest(output)
    except (InputError, DamagedError):
        return None
