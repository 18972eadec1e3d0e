"""What an output holds and how it was made. docs/shard-format.md describes the JSON, field by field."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict, cast

import numpy as np

from pcprep.errors import InputError, PcprepError
from pcprep.parameters import STAGES, Format, Resample, Stage
from pcprep.store.atomic import write_json
from pcprep.store.cache import MANIFEST, command
from pcprep.store.hashing import fingerprint
from pcprep.store.places import Place, SamePlace
from pcprep.store.upgrade import upgraded

FORMAT_VERSION = 1


class DamagedError(PcprepError):
    """A file of the cache is missing, or is not what was written."""


class ArraySpec(TypedDict):
    dtype: str
    shape: list[int]
    checksum: str


def bytes_of(specs: Iterable[ArraySpec]) -> int:
    return sum(math.prod(spec["shape"]) * np.dtype(spec["dtype"]).itemsize for spec in specs)


@dataclass(frozen=True)
class Shard:
    """Some shapes of one split, in one zarr group or HDF5 file."""

    key: str
    file: str
    ids: list[str]
    labels: list[int]
    arrays: dict[str, ArraySpec]
    notes: dict[str, int]  # Counts that the stage took as it went, such as of short clouds.
    origins: list[str] = field(default_factory=list)  # A fingerprint of each shape's file.


@dataclass(frozen=True)
class Manifest:
    stage: str
    key: str
    digest: str
    source_digest: str
    parent_digest: str
    recipe: dict[str, dict[str, Any]]  # The settings of the source and of each stage down to this one.
    versions: dict[str, int]  # The algorithm versions of those stages.
    libraries: dict[str, str]
    up: str
    format: Format
    folder: str
    classes: list[str]
    skipped: dict[str, str]  # The id of each shape that was left out, with its file and the cause.
    shards: dict[str, list[Shard]]  # By split.

    @property
    def parameters(self) -> dict[str, Any]:
        return self.recipe[self.stage]

    @property
    def settings(self) -> Stage:
        return STAGES[self.stage](**self.parameters)

    @property
    def resampling(self) -> Resample:
        """The settings of the points that this output is, or was made from."""
        return Resample(**self.recipe["resample"])

    @property
    def splits(self) -> tuple[str, ...]:
        return tuple(self.shards)

    @property
    def all_shards(self) -> list[Shard]:
        return [shard for shards in self.shards.values() for shard in shards]

    @property
    def array_names(self) -> list[str]:
        """The arrays that every shard has. Normals count only if no shape lacks them."""
        first, *others = self.all_shards
        return [name for name in first.arrays if all(name in shard.arrays for shard in others)]

    @property
    def has_normals(self) -> bool:
        return "normals" in self.array_names

    @property
    def shape_count(self) -> int:
        return sum(len(shard.ids) for shard in self.all_shards)

    @property
    def nbytes(self) -> int:
        return sum(bytes_of(shard.arrays.values()) for shard in self.all_shards)

    def place_of(self, shard: Shard, output: SamePlace) -> SamePlace:
        return cast(SamePlace, output / self.folder / shard.file)

    def total(self, note: str) -> int:
        return sum(shard.notes.get(note, 0) for shard in self.all_shards)

    def as_json(self) -> dict[str, Any]:
        shards = {split: [vars(shard) for shard in shards] for split, shards in self.shards.items()}
        return {"format_version": FORMAT_VERSION, **vars(self), "shards": shards}

    @classmethod
    def from_json(cls, table: dict[str, Any]) -> "Manifest":
        table.pop("format_version", None)
        shards = {split: [Shard(**one) for one in rows] for split, rows in table.pop("shards").items()}
        manifest = cls(**table, shards=shards)
        if manifest.digest != digest_of(manifest.classes, shards):
            raise ValueError("its contents do not match its digest")
        return manifest

    def save(self, output: Path) -> None:
        """Publish the output, in one rename."""
        write_json(output / MANIFEST, self.as_json())


def digest_of(classes: list[str], shards: dict[str, list[Shard]]) -> str:
    """The hash of the decoded arrays, the ids and the labels. How they are stored is no part of it."""
    contents = {split: [(one.ids, one.labels, one.arrays) for one in shards[split]] for split in shards}
    return fingerprint(classes, contents)


def load_manifest(output: Place) -> Manifest:
    path = output / MANIFEST
    if not path.is_file():
        raise InputError(f"{output} is not an output of pcprep: it has no {MANIFEST}")
    try:
        return Manifest.from_json(upgraded(read_record(path), output))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        repair = command(output.absolute().parent, "verify", "--repair")
        raise DamagedError(f"{path} is damaged ({error}). Mend it with: {repair}") from None


def find_manifest(output: Place) -> Manifest | None:
    """The manifest, or None where the output has to be published anew."""
    try:
        return load_manifest(output)
    except (InputError, DamagedError):
        return None


def read_record(path: Place) -> dict[str, Any]:
    """A JSON file of the cache, less its format version, which must be one that this release knows."""
    table: dict[str, Any] = json.loads(path.read_bytes())
    if (version := table.pop("format_version")) > FORMAT_VERSION:
        raise PcprepError(f"{path} has format version {version}, from a newer pcprep. Upgrade to read it")
    return table
