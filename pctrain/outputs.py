"""Which of a cache's outputs a model trains or is tested on."""

import logging
import os
import shlex
from pathlib import Path

from pcprep.errors import InputError
from pcprep.progress import some_of
from pcprep.recipe import Recipe
from pcprep.stages.freshness import require_fresh
from pcprep.store.cache import is_dataset
from pcprep.store.manifest import Manifest, find_manifest, load_manifest
from pcprep.store.select import choose_output
from pctrain.models import Takes
from pctrain.run import Run

log = logging.getLogger(__name__)


def output_for(
    takes: Takes, shards: str | os.PathLike[str], preferred: str | None = None, dataset: str | None = None
) -> Path:
    """The fresh output, under a cache, a dataset or an output, that such a model needs."""
    stage, usual = _needs(takes)
    output = choose_output(shards, stage, preferred or usual, dataset)
    require_fresh(output)
    log.info("data: %s", output)
    return output


def recipe_output(takes: Takes, shards: str | os.PathLike[str], recipe: Recipe) -> Path:
    """The output that the recipe describes, whatever else the cache holds, unless `shards` is one output."""
    if find_manifest(Path(shards)):
        return output_for(takes, shards)
    stage, usual = _needs(takes)
    fitting = [settings for settings in recipe.derived if settings.name == stage]
    if not fitting:
        raise InputError(f"{recipe.path} has no [{stage}] table, and this model trains on such an output")
    wanted = next((settings for settings in fitting if settings.output == usual), fitting[0])
    dataset = Path(shards) if is_dataset(Path(shards)) else Path(shards, recipe.dataset)
    found = find_manifest(dataset / wanted.output)
    if found is None or (found.settings, found.resampling) != (wanted, recipe.resample):
        mend = shlex.join(["pcprep", "run", str(recipe.path), "--cache", str(dataset.parent)])
        raise InputError(f"{shards} has no {wanted.output} with the settings of {recipe.path}. Make it with: {mend}")
    if (pinned := recipe.digests.get(wanted.output, found.digest)) != found.digest:
        raise InputError(f"{dataset / wanted.output} has the digest {found.digest}, but {recipe.path} pins {pinned}")
    return output_for(takes, dataset / wanted.output)


def own_output(run: Run, shards: str | os.PathLike[str] | None = None) -> Path:
    """The very data that the run was trained on: where it was then, or under `shards` if it has moved."""
    if shards is None and find_manifest(Path(run.data.path)) is None:
        raise InputError(f"{run.folder} was trained on {run.data.path}, which is gone. Name the data with --shards")
    output = compatible_output(run, shards or run.data.path)
    if load_manifest(output).digest != run.data.digest:
        raise InputError(
            f"{output} is not the data that {run.folder} was trained on: its digest is not {run.data.digest}. "
            "To test on other data, name it with `pctrain eval --shards`"
        )
    return output


def compatible_output(run: Run, shards: str | os.PathLike[str]) -> Path:
    """Data that the run's model can be tested on. In a cache of several datasets, the run's own comes first."""
    trained_on = Path(run.data.path)
    dataset = trained_on.parent.name if Path(shards, trained_on.parent.name).is_dir() else None
    output = output_for(run.takes, shards, trained_on.name, dataset)
    if difference := _difference(run, load_manifest(output)):
        raise InputError(f"{output} does not fit {run.folder}: {difference}")
    return output


def _needs(takes: Takes) -> tuple[str, str]:
    """The stage whose outputs such a model trains on, and the usual one among them."""
    return ("fps", "fps-1024") if takes == "points" else ("voxelize", "voxels-32")


def _difference(run: Run, manifest: Manifest) -> str | None:
    if manifest.classes != run.classes:
        unshared = sorted(set(manifest.classes) ^ set(run.classes))
        return f"their classes differ, in {some_of(unshared) or 'their order'}"
    for name in ("grid", "mode") if run.takes != "points" else ():
        if (theirs := manifest.parameters[name]) != (ours := run.data.recipe["voxelize"][name]):
            return f"its {name} is {theirs}, and the run was trained with {ours}"
    return None
