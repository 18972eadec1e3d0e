"""Which of a cache's outputs a model is trained or tested on, and which of its shapes."""

import logging

import numpy as np

import pcprep
from pcprep import Blocks, Fps, InputError, Output, Recipe, Shape, Shards, Voxelize
from pcprep.toolkit import Location, for_caller, place_of, printable, some_of
from pctrain.data.order import hold_out, hold_out_groups
from pctrain.features import choose_features
from pctrain.models import Takes
from pctrain.run import Run
from pctrain.settings import Training

log = logging.getLogger(__name__)

_FLOORS_SOUGHT = 32


def training_output(takes: Takes, shards: Location, recipe: Recipe | None) -> Output:
    """Return the fresh output, under a cache, a dataset or an output, that such a model needs."""
    like, for_scenes = (Fps(), Blocks()) if takes == "points" else (Voxelize(), None)
    output = _suitable(takes, pcprep.open_output(shards, like, recipe=recipe, for_scenes=for_scenes))
    pcprep.require_fresh(output)
    if "train" not in output.splits:
        raise InputError(
            f"{output.path} has no train split, only {' and '.join(output.splits)}: it can only be tested on"
        )
    return output


def own_output(run: Run, shards: Location | None = None) -> Output:
    """Return the very data that the run was trained on: where it was, or under `shards` if it has moved.

    It may be stale, or be an earlier version of the output that the run has pinned.
    """
    if run.is_imported:
        raise InputError(f"{run.folder} holds imported weights, and has no data of its own. Name some with --shards")
    place = run.data.path if shards is None else _choose_like(run, shards).path
    if output := pcprep.open_version(place, run.data.digest):
        if shards is None:
            log.info("data: %s", printable(str(output.path)))
        return output
    if not (place_of(place) / "manifest.json").is_file():
        raise InputError(f"{run.folder} was trained on {run.data.path}, which is gone. Name the data with --shards")
    raise InputError(
        f"{pcprep.open_output(place).path} is not the data that {run.folder} was trained on: its digest is not "
        f"{run.data.digest}. To test on other data, name it with `pctrain eval --shards`"
    )


def compatible_output(run: Run, shards: Location) -> Output:
    """Return fresh data that the run's model can be tested on. It may have only some of the run's classes."""
    output = _choose_like(run, shards)
    pcprep.require_fresh(output)
    if difference := _difference(run, output):
        raise InputError(f"{output.path} does not fit {run.folder}: {difference}")
    if run.removes_floor and output.digest != run.data.digest:
        refuse_floors(output, f"{run.folder} expects none")
    if run.is_imported and (up := run.data.recipe["source"]["up"]) != output.lineage.recipe["source"]["up"]:
        cause = f"the weights were imported for files with {up.upper()} up, and these had another up axis"
        log.warning(for_caller(f"{cause}, so they may face another way. ModelNet's meshes need --meshes on import"))
    return output


def refuse_floors(output: Output, why: str) -> None:
    """Raise if an output was made with its floors, and over a quarter of a sample have one. Voxels cannot be told."""
    if output.lineage.recipe.get("resample", {}).get("remove_floor"):
        return
    if not output.schema.grid:
        shards = output.open(output.splits[0])
        sample = shards[np.linspace(0, len(shards) - 1, min(len(shards), _FLOORS_SOUGHT), dtype=int)]  # Of all classes.
        clouds = zip(sample["points"].astype(np.float64), sample["count"], strict=True)
        shapes = [Shape(points[:count]) for points, count in clouds]
        if sum(pcprep.remove_floor(shape) is not shape for shape in shapes) <= len(shapes) / 4:
            return
    raise InputError(
        f"the shapes of {output.path} still have their floors, and {why}. "
        "Prepare them again, beginning with `pcprep resample --remove-floor`"
    )


def why_unsegmentable(output: Output) -> str | None:
    """Return why a segmenter can be neither trained nor tested on an output, or None if it can."""
    if output.schema.grid:
        return "it holds voxels"
    if "segment" not in output.schema or not output.schema["segment"].classes:
        return "its points have no labels" + "".join(f" ({one})" for one in output.remarks if "segment" in one)
    if any(len(set(owners := output.open(split).owners)) < len(owners) for split in output.splits):
        return "a stage has cut its shapes into pieces"
    if own := [name for name in output.lineage.settings if name not in ("resample", "fps")]:
        return f"the stage {own[0]} may have moved its points away from those of the files, which are to be labelled"
    return None


def owner_index(shards: Shards) -> np.ndarray:
    """Return (n,): the number of each item's shape. A stage may give several items for one."""
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(owner, len(numbers)) for owner in shards.owners])


def held_out_groups(output: Output, settings: Training) -> list[str] | None:
    """Return the ids of the shapes that a new run holds out, or None if the data has no groups to keep whole."""
    if not settings.val_fraction or not (groups := output.groups(settings.split)):
        return None
    shards = output.open(settings.split)
    label_of = dict(zip(shards.owners, shards.labels.tolist(), strict=True))
    ids, number_of = list(label_of), {name: number for number, name in enumerate(label_of)}
    numbered = [[number_of[name] for name in group] for group in groups]
    held = hold_out_groups(np.array(list(label_of.values())), numbered, settings.val_fraction, settings.seed)
    return [ids[number] for number in held]


def train_and_held_out(shards: Shards, settings: Training, held_out: list[str] | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the items to train on, and of those to validate on. A shape's items stay together.

    `held_out` is that of the run. If it is None, the shapes are drawn one by one.
    """
    if held_out is None:
        owners = owner_index(shards)
        _, firsts = np.unique(owners, return_index=True)
        is_held = np.isin(owners, hold_out(shards.labels[firsts], settings.val_fraction or 0, settings.seed)[1])
    else:
        is_held = np.fromiter(map(set(held_out).__contains__, shards.owners), bool)
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)


def validation_items(run: Run, output: Output) -> tuple[Shards, np.ndarray] | None:
    """Return the split that a run validates on and the indices of its items there, if it has any."""
    if run.training.val_fraction is None:
        return (shards := output.open("val")), np.arange(len(shards))
    if not run.training.val_fraction:
        return None
    return (shards := output.open(run.training.split)), train_and_held_out(shards, run.training, run.held_out)[1]


def _suitable(takes: Takes, output: Output) -> Output:
    if (output.schema.grid is None) != (takes == "points"):
        held, needed = ("voxels", "fps") if takes == "points" else ("points", "voxelize")
        raise InputError(f"{output.path} holds {held}, but an output of `pcprep {needed}` is needed")
    log.info("data: %s", printable(str(output.path)))
    return output


def _choose_like(run: Run, shards: Location) -> Output:
    """Return the output under `shards`. Among several datasets and outputs, those named as the run's come first."""
    own, lineage = place_of(run.data.path), run.data.lineage
    dataset = own.parent.name if not run.is_imported and (place_of(shards) / own.parent.name).is_dir() else None
    return _suitable(run.takes, pcprep.open_output(shards, lineage.chain[-1] if lineage.is_known else None, dataset))


def _difference(run: Run, output: Output) -> str | None:
    if unknown := [name for name in output.classes if name not in run.classes]:
        return f"it has classes that the run does not know: {printable(some_of(unknown))}"
    if (cell := output.lineage.cell) != (own := run.data.lineage.cell_in(output.lineage.unit)):
        if cell and own:
            return (
                f"its cell is {cell:g}, and the run's is {own:g}. Make blocks like those: pcprep blocks --cell {own:g}"
            )
        return f"it holds {'scenes' if cell else 'shapes'}, and the run was trained on {'scenes' if own else 'shapes'}"
    if cell:
        return None if "segment" in output.schema else "its points have no labels"
    if run.task == "segment" and (cause := why_unsegmentable(output)):
        return cause
    if output.schema.grid != run.data.schema.grid:
        return f"its grid is {output.schema.grid}, and the run was trained with {run.data.schema.grid}"
    for name in ("mode", "voxel_size"):
        theirs, ours = (recipe.get("voxelize", {}).get(name) for recipe in (output.lineage.recipe, run.data.recipe))
        if theirs != ours:
            return f"its {name} is {theirs or 'not set'}, and the run was trained with {ours or 'none'}"
    offered = choose_features([one.name for one in run.features], output.schema, output.path)
    for trained, found in zip(run.features, offered, strict=True):
        if found.width != trained.width:
            return f"its {found.name} has {found.width} channels, and the run was trained with {trained.width}"
    return None
