"""A recipe: one TOML file that states a dataset, every output to make of it, and how to train on them."""

import os
import tomllib
from dataclasses import dataclass, field, make_dataclass, replace
from pathlib import Path
from typing import Any

from pcprep.cache import default_name
from pcprep.errors import InputError
from pcprep.parameters import Fetch, Reading, Work
from pcprep.settings import from_table
from pcprep.stage import Chain, Stage
from pcprep.stages import STAGES, Blocks, Resample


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


@dataclass(frozen=True)
class Recipe:
    path: Path
    source: Origin
    chains: list[Chain]  # One for each output, after its parent's.
    work: Work
    digests: dict[str, str]  # What is expected, by the name of an output or "source".
    train: dict[str, Any]  # As written. It is pctrain that knows these keys.

    @property
    def dataset(self) -> str:
        """The name of the dataset's folder in a cache."""
        return self.source.name or self.source.fetch or default_name(Path(self.source.path or ""))

    @property
    def outputs(self) -> list[str]:
        return [chain[-1].output for chain in self.chains]

    def overridden(self, source: dict[str, Any], work: dict[str, Any]) -> "Recipe":
        """With the command line's options. An address or an archive given there replaces the file's."""
        unset: dict[str, Any] = {"url": None, "archive": None} if source.keys() & {"url", "archive"} else {}
        return replace(self, source=replace(self.source, **unset | source), work=replace(self.work, **work))


def load_recipe(path: str | os.PathLike[str]) -> Recipe:
    """Read and check a recipe. A setting that it leaves out has its default, whatever a cache holds."""
    path = Path(path)
    try:
        return _recipe(path, from_table(_tables(), tomllib.loads(path.read_text("utf-8-sig")), "at the top"))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"{path}: line {line} is not UTF-8, which TOML requires. Save the file as UTF-8") from None
    except (tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from None


def _recipe(path: Path, tables: Any) -> Recipe:
    source = from_table(Origin, tables.source, "[source]")
    paths: dict[str, Any] = {
        key: _beside(path, getattr(source, key) or None) for key in ("archive", "labels", "segments")
    }
    recipe = Recipe(
        path=path,
        source=replace(source, path=_beside(path, source.path), **paths),
        chains=_chains(tables),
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


def _tables() -> Any:
    """A dataclass of a recipe's tables. Every stage that has a parent may have several."""
    stages = [
        (name, dict | tuple[dict, ...] if kind.parent else dict, field(default=())) for name, kind in STAGES.items()
    ]
    others: list[Any] = [(name, dict, field(default_factory=dict)) for name in ("work", "digests", "train")]
    return make_dataclass("Tables", [("source", dict), *stages, *others])


def _chains(tables: Any) -> list[Chain]:
    """A stage starts from the only output of its parent that the recipe names, or else from that stage's default."""
    chains: list[Chain] = []
    if tables.resample != () or tables.blocks == ():
        chains.append((from_table(Resample, tables.resample or {}, "[resample]"),))

    def chain_of(kind: type[Stage]) -> Chain:
        found = [chain for chain in chains if type(chain[-1]) is kind]
        if len(found) > 1:
            raise InputError(f"[{kind.name}] must make one output, since another stage starts from it")
        if not found:
            chains.append((*(chain_of(kind.parent) if kind.parent else ()), kind()))
        return found[0] if found else chains[-1]

    for name, kind in STAGES.items():
        if kind.parent and (given := getattr(tables, name)) != ():
            parent = chain_of(kind.parent)
            for table in given if isinstance(given, tuple) else [given]:
                chains += [(*parent, stage) for stage in kind.variants(table, f"[{name}]")]
    if tables.blocks != ():
        chains += [(stage,) for stage in Blocks.variants(tables.blocks, "[blocks]")]
    return list(dict.fromkeys(chains))


def _beside(recipe: Path, path: str | None) -> str | None:
    """A relative path starts at the recipe, so that the recipe means the same from any folder."""
    return None if path is None else str(recipe.parent / Path(path).expanduser())
