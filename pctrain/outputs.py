"""Which of a cache's outputs a model trains or is tested on."""

import logging

import pcprep
from pcprep import Fps, InputError, Output, Recipe, Shards, Voxelize
from pcprep.toolkit import Location, place_of, printable, some_of
from pctrain.models import Takes
from pctrain.run import Run

log = logging.getLogger(__name__)


def training_output(takes: Takes, shards: Location, recipe: Recipe | None) -> Output:
    """The fresh output, under a cache, a dataset or an output, that such a model needs."""
    output = _suitable(takes, pcprep.open_output(shards, Fps() if takes == "points" else Voxelize(), recipe=recipe))
    pcprep.require_fresh(output)
    return output


def own_data(run: Run, shards: Location | None = None) -> Shards:
    """The train split of the very data that the run was trained on: where it was, or under `shards` if it has moved.

    It may be stale, or be an earlier version of the output that the run has pinned.
    """
    place = run.data.path if shards is None else _choose_like(run, shards).path
    if output := pcprep.open_version(place, run.data.digest):
        if shards is None:
            log.info("data: %s", printable(str(output.path)))
        return output.open()
    if not (place_of(place) / "manifest.json").is_file():
        raise InputError(f"{run.folder} was trained on {run.data.path}, which is gone. Name the data with --shards")
    raise InputError(
        f"{pcprep.open_output(place).path} is not the data that {run.folder} was trained on: its digest is not "
        f"{run.data.digest}. To test on other data, name it with `pctrain eval --shards`"
    )


def compatible_output(run: Run, shards: Location) -> Output:
    """Fresh data that the run's model can be tested on."""
    output = _choose_like(run, shards)
    pcprep.require_fresh(output)
    if difference := _difference(run, output):
        raise InputError(f"{output.path} does not fit {run.folder}: {difference}")
    return output


def _suitable(takes: Takes, output: Output) -> Output:
    if (output.schema.grid is None) != (takes == "points"):
        held, needed = ("voxels", "fps") if takes == "points" else ("points", "voxelize")
        raise InputError(f"{output.path} holds {held}, but an output of `pcprep {needed}` is needed")
    log.info("data: %s", printable(str(output.path)))
    return output


def _choose_like(run: Run, shards: Location) -> Output:
    """Among several datasets and outputs, those named as the run's own come first."""
    own = place_of(run.data.path)
    dataset = own.parent.name if (place_of(shards) / own.parent.name).is_dir() else None
    return _suitable(run.takes, pcprep.open_output(shards, pcprep.Lineage(run.data.recipe, {}).chain[-1], dataset))


def _difference(run: Run, output: Output) -> str | None:
    if output.classes != run.classes:
        unshared = sorted(set(output.classes) ^ set(run.classes))
        return f"their classes differ, in {printable(some_of(unshared)) or 'their order'}"
    for name in ("grid", "mode", "voxel_size") if run.takes != "points" else ():
        theirs, ours = (recipe["voxelize"].get(name) for recipe in (output.lineage.recipe, run.data.recipe))
        if theirs != ours:
            return f"its {name} is {theirs or 'not set'}, and the run was trained with {ours or 'none'}"
    return None
