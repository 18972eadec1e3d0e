"""Every setting of `pcprep`. Nothing heavy is imported here, so that `--help` is instant."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal

from pcprep.errors import InputError
from pcprep.settings import Settings, from_table, setting

Up = Literal["x", "y", "z", "-x", "-y", "-z"]
Format = Literal["zarr", "hdf5"]
Mode = Literal["surface", "solid", "occupancy", "density"]

MAX_POINTS = 50_000_000
MAX_GRID = 512


@dataclass(frozen=True)
class Stage(Settings):
    """The parameters of one output. The module `pcprep.stages.<name>` holds the function that makes it.

    A subclass is also a command, with its docstring as the help, and a table of a recipe. Its first field is its size.
    """

    name: ClassVar[str]
    version: ClassVar[int]  # Goes up whenever the same parameters would give other arrays.
    mends: ClassVar[int] = 0  # How many of the latest versions changed only results that were wrong.
    prefix: ClassVar[str]  # Of its outputs' names.
    example: ClassVar[str]  # Options, for its help.
    takes_device: ClassVar[bool] = False
    suffix_pattern: ClassVar[str] = ""  # Matches every `suffix`, and nothing that a user would add to a copy's name.

    @property
    def output(self) -> str:
        """The name of the output's folder."""
        return f"{self.prefix}-{getattr(self, self.size_name())}{self.suffix}"

    @property
    def suffix(self) -> str:
        """What lets outputs of one size stand beside each other."""
        return ""

    @property
    def table(self) -> dict[str, Any]:
        """The parameters as keys and manifests hold them.

        One that is off, as it is by default, is left out, so that adding such a parameter moves no key.
        """
        off = {one.name: one.default for one in fields(self) if one.default is None or one.default is False}
        return {name: value for name, value in vars(self).items() if name not in off or value is not off[name]}

    @classmethod
    def size_name(cls) -> str:
        """The first parameter, whose value is in the output's name."""
        return fields(cls)[0].name

    @classmethod
    def variants(cls, table: Mapping[str, Any], where: str = "") -> list["Stage"]:
        """The outputs that a table asks for: one for each size, where it lists several."""
        sizes = table.get(cls.size_name())
        several = isinstance(sizes, list | tuple) and sizes
        tables = [{**table, cls.size_name(): size} for size in several] if several else [table]
        return [from_table(cls, one, where or cls.name) for one in tables]


@dataclass(frozen=True)
class Resample(Stage):
    """Sample each shape, and scale it into the unit sphere."""

    name = "resample"
    version = 2
    mends = 1
    prefix = "points"
    example = "--points 2048 --estimate-normals"

    points: int = setting(10_000, "Points for each shape.", minimum=2, maximum=MAX_POINTS)
    seed: int = setting(0, "Seed of the sampling.", minimum=0, maximum=2**32 - 1)
    estimate_normals: bool = setting(False, "For clouds that have no normals, estimate them from neighbours.")


@dataclass(frozen=True)
class Fps(Stage):
    """Pick points by exact farthest point sampling."""

    name = "fps"
    version = 1
    prefix = "fps"
    example = "--npoint 1024 --device cuda"
    takes_device = True

    npoint: int = setting(1024, "Points to pick from each shape.", minimum=1, maximum=MAX_POINTS)


@dataclass(frozen=True)
class Voxelize(Stage):
    """Make voxel grids, several sizes in one pass."""

    name = "voxelize"
    version = 1
    prefix = "voxels"
    example = "--grid 32 --grid 64 --mode solid"
    suffix_pattern = r"(-occupancy|-density|-solid)?(-size\d[\d.]*(e[-+]\d+)?)?(-r\d+)?"

    grid: int = setting(32, "Cells along each axis. Repeat for several grids.", minimum=1, maximum=MAX_GRID)
    mode: Mode = setting(
        "surface",
        "Cells that the shape touches, those and all that a mesh encloses, cells that hold a point, "
        "or the points in each cell.",
    )
    rotations: int = setting(1, "Views of each shape, evenly turned about Z.", minimum=1, maximum=360)
    voxel_size: float | None = setting(
        None, "A cell's side, in the source's units.  [default: each shape fills the grid]", minimum=1e-12, maximum=1e12
    )

    @property
    def suffix(self) -> str:
        mode = "" if self.mode == "surface" else f"-{self.mode}"
        size = "" if self.voxel_size is None else f"-size{self.voxel_size}".removesuffix(".0")
        views = "" if self.rotations == 1 else f"-r{self.rotations}"
        return mode + size + views


DERIVED: tuple[type[Stage], ...] = (Fps, Voxelize)
"""The stages that start from the resampled points."""
STAGES: dict[str, type[Stage]] = {Resample.name: Resample} | {stage.name: stage for stage in DERIVED}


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
    subset: str | None = setting(None, "Which part to take, of a distribution that has several.")
    test_fraction: float | None = setting(
        None, "For plain <class>/ folders: the share of each class to test on.", minimum=0, maximum=0.9
    )
    seed: int | None = setting(None, "Seed of that split.  [default: 0]", minimum=0, maximum=2**32 - 1)
    group_by: str | None = setting(
        None,
        "Which files that split keeps together as one object's: auto (by names such as chair0_frame001), none, "
        "or a regular expression that finds the object in a file's name.  [default: auto]",
        metavar="auto|none|REGEX",
    )
    columns: str | None = setting(
        None, "What each column of a text or NumPy cloud is, such as _,x,y,z,nx,ny,nz.", metavar="NAMES"
    )

    def __post_init__(self) -> None:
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
