"""Holding an output to a recipe: its settings, its source, and the digests that it pins."""

import shlex
from pathlib import Path

from pcprep.advice import command
from pcprep.cache import SOURCE
from pcprep.errors import InputError
from pcprep.output import Output
from pcprep.parameters import Reading
from pcprep.progress import printable
from pcprep.recipe import Origin, Recipe
from pcprep.sources.catalogue import look_up
from pcprep.sources.record import Provenance, find_provenance, find_source
from pcprep.sources.register import normalized
from pcprep.stage import steps_of
from pcprep.store.places import Place


def require_made_by(recipe: Recipe, output: Output) -> None:
    """Raise unless `output` has the recipe's settings, its source, and every digest that it pins."""
    manifest, chain, dataset = output.manifest, output.lineage.chain, output.path.resolve().parent
    named = {type(one[-1]) for one in recipe.chains}
    steps = steps_of(chain)
    if any(type(step[-1]) in named and step not in recipe.chains for step in steps):
        raise InputError(f"{output.path} was not made with the settings of {recipe.path}. {remedy(recipe, dataset)}")
    digests = {"source": manifest.source_digest, chain[-1].output: manifest.digest}
    digests |= {stage.output: manifest.parent_digest for stage in chain[-2:-1]}
    for name, digest in digests.items():
        if (pinned := recipe.digests.get(name, digest)) != digest:
            raise InputError(
                f"{output.path}: {name} has the digest {digest}, but {recipe.path} pins {pinned}. "
                f"If this data is meant, change the pin. If not: {remedy(recipe, dataset)}"
            )
    source = find_source(dataset) if isinstance(dataset, Path) else find_provenance(dataset, SOURCE)
    if source and source.digest == manifest.source_digest:
        if difference := _difference(recipe.source, source, dataset.name):
            cause = printable(f"{output.path} is not the data of {recipe.path}: {difference}")
            raise InputError(f"{cause}. {remedy(recipe, dataset)}")
    elif not digests.keys() & recipe.digests.keys():
        raise InputError(
            f"{dataset} has no record that {output.name} was made from the [source] of {recipe.path}. "
            f'If it was, add source = "{manifest.source_digest}" to its [digests]. If not: {remedy(recipe, dataset)}'
        )


def _difference(origin: Origin, source: Provenance, dataset: str) -> str | None:
    """How a dataset's source differs from a recipe's table `[source]`, if it does."""
    if not (_is_at(Path(origin.path), Path(source.location)) if origin.path else _is_fetched(origin, source, dataset)):
        return f"it comes from {source.location}, not from {origin.path or origin.fetch}"
    reading = normalized(origin.reading) if origin.path else Reading(subset=look_up(str(origin.fetch)).subset)
    for name, wanted in vars(reading).items():
        found = getattr(source.reading, name)
        is_same_table = name == "labels" and wanted and found and _is_at(Path(wanted), Path(found))
        if (wanted or None) != (found or None) and not is_same_table:  # An unset seed is 0.
            return f"its {name} is {found or 'not set'}, and the recipe's is {wanted or 'not set'}"
    return None


def _is_at(path: Path, found: Path) -> bool:
    """Whether two paths are one. On a machine that has the cache but not the files, only names can be compared."""
    return path.resolve() == found.resolve() if path.exists() or found.exists() else path.name == found.name


def _is_fetched(origin: Origin, source: Provenance, dataset: str) -> bool:
    """Whether a source is the recipe's download. A dataset of the catalogue's name may have any checksum."""
    if source.archive_check is None:
        return False
    if origin.sha256:
        return source.archive_check.checksum == f"sha256:{origin.sha256.lower()}"
    known = [checksum for mirror in look_up(str(origin.fetch)).mirrors for checksum in mirror.checksums]
    is_generated = not known and source.archive_check.checksum.startswith("generated")
    return dataset == origin.fetch or is_generated or source.archive_check.checksum in known


def remedy(recipe: Recipe, dataset: Place) -> str:
    """The sentence that tells how to make a recipe's outputs in this dataset."""
    if not isinstance(dataset, Path):
        return f"Make it with: {command(dataset, 'run', recipe.path)}"
    return f"Make it with: {shlex.join(['pcprep', 'run', str(recipe.path), '--cache', str(dataset.parent)])}"
