"""Which of a cache's outputs a model trains or is tested on."""

import logging

from pcprep.errors import InputError
from pcprep.progress import printable, some_of
from pcprep.recipe import Recipe
from pcprep.stages.freshness import require_fresh
from pcprep.store.cache import MANIFEST
from pcprep.store.manifest import Manifest, find_manifest, load_manifest
from pcprep.store.pins import pinned_manifest
from pcprep.store.places import Location, Place, place_of
from pcprep.store.reader import Shards
from pcprep.store.select import choose_output
from pctrain.models import Takes
from pctrain.recipes import output_of, require_made_by
from pctrain.run import Run

log = logging.getLogger(__name__)


def training_output(takes: Takes, shards: Location, recipe: Recipe | None) -> Place:
    """The fresh output, under a cache, a dataset or an output, that such a model needs."""
    stage, usual = _needs(takes)
    if recipe and find_manifest(place_of(shards)) is None:
        shards = output_of(recipe, stage, usual, place_of(shards))
    output = _choose(takes, shards)
    if recipe:
        require_made_by(recipe, output)
    require_fresh(output)
    return output


def own_data(run: Run, shards: Location | None = None) -> Shards:
    """The train split of the very data that the run was trained on: where it was, or under `shards` if it has moved.

    It may be stale, or be an earlier version of the output that the run has pinned.
    """
    output = place_of(run.data.path) if shards is None else _choose_like(run, shards)
    manifest = find_manifest(output)
    if manifest is None or manifest.digest != run.data.digest:
        manifest = pinned_manifest(output, run.data.digest) or manifest
    if manifest is None and shards is None and not (output / MANIFEST).is_file():
        raise InputError(f"{run.folder} was trained on {run.data.path}, which is gone. Name the data with --shards")
    manifest = manifest or load_manifest(output)  # Says how it is damaged.
    if manifest.digest != run.data.digest:
        raise InputError(
            f"{output} is not the data that {run.folder} was trained on: its digest is not {run.data.digest}. "
            "To test on other data, name it with `pctrain eval --shards`"
        )
    if shards is None:
        log.info("data: %s", printable(str(output)))
    return Shards(output, manifest, "train")


def compatible_output(run: Run, shards: Location) -> Place:
    """Fresh data that the run's model can be tested on."""
    output = _choose_like(run, shards)
    require_fresh(output)
    if difference := _difference(run, load_manifest(output)):
        raise InputError(f"{output} does not fit {run.folder}: {difference}")
    return output


def _choose(takes: Takes, shards: Location, preferred: str | None = None, dataset: str | None = None) -> Place:
    stage, usual = _needs(takes)
    output = choose_output(shards, stage, preferred or usual, dataset)
    log.info("data: %s", printable(str(output)))
    return output


def _choose_like(run: Run, shards: Location) -> Place:
    """Among several datasets and outputs, those named as the run's own come first."""
    own = place_of(run.data.path)
    dataset = own.parent.name if (place_of(shards) / own.parent.name).is_dir() else None
    return _choose(run.takes, shards, own.name, dataset)


def _needs(takes: Takes) -> tuple[str, str]:
    """The stage whose outputs such a model trains on, and the usual one among them."""
    return ("fps", "fps-1024") if takes == "points" else ("voxelize", "voxels-32")


def _difference(run: Run, manifest: Manifest) -> str | None:
    if manifest.classes != run.classes:
        unshared = sorted(set(manifest.classes) ^ set(run.classes))
        return f"their classes differ, in {printable(some_of(unshared)) or 'their order'}"
    for name in ("grid", "mode", "voxel_size") if run.takes != "points" else ():
        if (theirs := manifest.parameters.get(name)) != (ours := run.data.recipe["voxelize"].get(name)):
            return f"its {name} is {theirs or 'not set'}, and the run was trained with {ours or 'none'}"
    return None
