"""A recipe: one TOML file that states a dataset, every output to make of it, and how to train on them."""

import os
import tomllib
from dataclasses import dataclass, field, make_dataclass, replace
from pathlib import Path
from typing import Any

from pcprep.errors import InputError
from pcprep.parameters import DERIVED, Fetch, Reading, Resample, Stage, Work
from pcprep.settings import from_table
from pcprep.store.cache import default_name


@dataclass(frozen=True)
class Origin(Fetch, Reading):
    """The table `[source]`: a dataset of the catalogue to `fetch`, or a `path` to import."""

    fetch: str | None = None
    path: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.fetch is None) == (self.path is None):
            raise InputError("give either `fetch` or `path`")
        kind, foreign = ("fetch", Reading()) if self.path is None else ("path", Fetch())
        if misplaced := [key for key in vars(foreign) if getattr(self, key) is not None]:
            raise InputError(f"`{misplaced[0]}` does not go with `{kind}`")

    @property
    def reading(self) -> Reading:
        return Reading(**{name: getattr(self, name) for name in vars(Reading())})


_Tables: Any = make_dataclass(
    "_Tables",
    [
        ("source", dict),
        ("resample", dict, field(default_factory=dict)),
        *((stage.name, dict | tuple[dict, ...], field(default=())) for stage in DERIVED),
        *((name, dict, field(default_factory=dict)) for name in ("work", "digests", "train")),
    ],
)


@dataclass(frozen=True)
class Recipe:
    path: Path
    source: Origin
    resample: Resample
    derived: list[Stage]  # The outputs that are made from the points.
    work: Work
    digests: dict[str, str]  # What is expected, by the name of an output or "source".
    train: dict[str, Any]  # As written. It is pctrain that knows these keys.

    @property
    def dataset(self) -> str:
        """The name of the dataset's folder in a cache."""
        return self.source.name or self.source.fetch or default_name(Path(self.source.path or ""))

    @property
    def outputs(self) -> list[str]:
        return [settings.output for settings in (self.resample, *self.derived)]

    def overridden(self, source: dict[str, Any], work: dict[str, Any]) -> "Recipe":
        """With the command line's options. An address or an archive given there replaces the file's."""
        unset: dict[str, Any] = {"url": None, "archive": None} if source.keys() & {"url", "archive"} else {}
        return replace(self, source=replace(self.source, **unset | source), work=replace(self.work, **work))


def load_recipe(path: str | os.PathLike[str]) -> Recipe:
    """Read and check a recipe. A setting that it leaves out has its default, whatever a cache holds."""
    path = Path(path)
    try:
        return _recipe(path, from_table(_Tables, tomllib.loads(path.read_text("utf-8-sig")), "at the top"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from None


def _recipe(path: Path, tables: Any) -> Recipe:
    source = from_table(Origin, tables.source, "[source]")
    recipe = Recipe(
        path=path,
        source=replace(source, path=_beside(path, source.path), archive=_beside(path, source.archive)),
        resample=from_table(Resample, tables.resample, "[resample]"),
        derived=[settings for stage in DERIVED for settings in _variants(stage, getattr(tables, stage.name))],
        work=from_table(Work, {"format": "zarr", "skip_bad": False} | tables.work, "[work]"),
        digests=tables.digests,
        train=tables.train,
    )
    for name, digest in recipe.digests.items():
        if name not in (names := ["source", *recipe.outputs]):
            raise InputError(f"[digests]: unknown key {name!r}; the keys are {', '.join(names)}")
        if not isinstance(digest, str):
            raise InputError(f"[digests]: {name} must be a string, not {digest!r}")
    return recipe


def _variants(stage: type[Stage], tables: dict | tuple[dict, ...]) -> list[Stage]:
    several = tables if isinstance(tables, tuple) else (tables,)
    return [settings for table in several for settings in stage.variants(table, f"[{stage.name}]")]


def _beside(recipe: Path, path: str | None) -> str | None:
    """A relative path starts at the recipe, so that the recipe means the same from any folder."""
    return None if path is None else str(recipe.parent / Path(path).expanduser())
