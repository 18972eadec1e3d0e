"""The settings of `pcprep` that belong to no stage. Nothing heavy is imported here, so that `--help` is instant."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from pcprep.errors import InputError
from pcprep.fields import Up
from pcprep.settings import Settings, setting

Format = Literal["zarr", "hdf5"]
Mode = Literal["surface", "solid", "occupancy", "density"]

MAX_SAMPLE_POINTS = 50_000_000
MAX_GRID = 512


@dataclass(frozen=True)
class Work(Settings):
    """How an output is built. None of this is part of a key."""

    jobs: int | None = setting(None, "Threads.  [default: the cores that the process may use]", minimum=1)
    format: Format | None = setting(None, "Format of the shards.  [default: as stored, or else zarr]")
    device: str = setting("cpu", "Where farthest point sampling runs: cpu, cuda, cuda:N or mps.")
    skip_bad: bool | None = setting(None, "Publish without the files that cannot be used, and record which.")
    scheduler: str | None = setting(None, "Run on the Dask cluster at this address.", metavar="tcp://HOST:PORT")


@dataclass(frozen=True)
class Reading(Settings):
    """How the files of a source are understood."""

    up: Up | None = setting(None, "The files' up axis.  [default: the layout's or the format's, or else z]")
    layout: str | None = setting(
        None,
        "How the files lie, in place of recognising it: class/split, split/class, class, objects, scenes, or another "
        "that the manual lists.  [default: auto]",
        metavar="NAME",
    )
    labels: str | None = setting(
        None, "A CSV table with the columns file and class, and perhaps split and group.", metavar="TABLE"
    )
    subset: str | None = setting(None, "Which part to take, of a distribution that has several.")
    test_fraction: float | None = setting(
        None,
        "For a source without splits: the share of each class, or of the scenes, to test on.",
        minimum=0,
        maximum=0.9,
    )
    seed: int | None = setting(None, "Seed of that split.  [default: 0]", minimum=0, maximum=2**32 - 1)
    group_by: str | None = setting(
        None,
        "Which files that split and validation keep together as one object's: auto (by names such as "
        "chair0_frame001), none, or a regular expression "
        "that finds the object in a file's name.  [default: auto]",
        metavar="auto|none|REGEX",
    )
    columns: str | None = setting(
        None, "What each column of a text or NumPy cloud is, such as _,x,y,z,nx,ny,nz.", metavar="NAMES"
    )
    segments: str | None = setting(
        None,
        "For scenes: a TOML file of the classes and their numbers, with lines such as ground = [2]. Other numbers are "
        "unlabelled.  [default: the layout's classes, or else one for each number]",
        metavar="MAP",
    )

    @property
    def tables(self) -> dict[str, str]:
        """The paths of the files that its settings name, by setting. They are part of the source."""
        return {name: path for name in ("labels", "segments") if (path := getattr(self, name))}

    def with_tables(self, moved: Callable[[str], object]) -> "Reading":
        """Return it with each of `tables` at the path that `moved` gives for it."""
        paths: dict[str, Any] = {name: str(moved(path)) for name, path in self.tables.items()}
        return replace(self, **paths)

    def __post_init__(self) -> None:
        for name in ("labels", "segments"):
            if isinstance(path := getattr(self, name), os.PathLike):
                object.__setattr__(self, name, os.fspath(path))
        super().__post_init__()
        try:
            re.compile(self.group_by or "")
        except re.error as error:
            raise InputError(f"group_by must be auto, none or a regular expression: {error}") from None
        if self.columns:
            from pcprep.formats import check_columns

            object.__setattr__(self, "columns", check_columns(self.columns))


@dataclass(frozen=True)
class Fetch(Settings):
    """Where a catalogued dataset comes from, if not from the catalogue's mirrors."""

    url: str | None = setting(None, "Download from this address.")
    sha256: str | None = setting(None, "Expect this checksum, in place of the catalogue's.")
    archive: str | None = setting(None, "Read this copy in place, and download nothing.", metavar="FILE")
