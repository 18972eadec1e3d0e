"""Everything that a recipe names, from nothing."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from pcprep.errors import PcprepError
from pcprep.parameters import Fetch
from pcprep.recipe import Recipe
from pcprep.sources.fetch import fetch
from pcprep.sources.record import load_source
from pcprep.sources.register import import_source
from pcprep.sources.summary import Registered
from pcprep.stages.devices import require_usable
from pcprep.stages.outcome import Outcome
from pcprep.stages.pipeline import build_from, require_enough
from pcprep.stages.runner import build
from pcprep.store.cache import dataset_folder, locked


class DigestError(PcprepError):
    """The data is not what the recipe pins."""


def run_recipe(recipe: Recipe, cache: Path) -> Iterator[Registered | Outcome]:
    """Each step is reported as it ends, and then held to the digest that the recipe pins for it."""
    require_usable(recipe.work)
    require_enough(recipe.derived, recipe.resample.points, f"{recipe.resample.output} has")
    yield _register(recipe, cache)
    with locked(dataset := cache / recipe.dataset):
        source = load_source(dataset)
        _require_pinned(recipe, "source", source.digest)
        [points] = build(source, [recipe.resample], None, recipe.work)
        for outcome in chain([points], build_from(source, points, recipe.derived, recipe.work)):
            yield outcome
            _require_pinned(recipe, outcome.output.name, outcome.manifest.digest)


def _register(recipe: Recipe, cache: Path) -> Registered:
    origin = recipe.source
    if origin.path is not None:
        return import_source(Path(origin.path), cache, origin.name, origin.reading)
    options = Fetch(origin.url, origin.sha256, origin.archive)
    return fetch(str(origin.fetch), dataset_folder(cache, recipe.dataset), options)


def _require_pinned(recipe: Recipe, name: str, digest: str) -> None:
    if (pinned := recipe.digests.get(name, digest)) != digest:
        raise DigestError(f"{name} has the digest {digest}, but {recipe.path} pins {pinned}")
