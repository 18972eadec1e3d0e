"""Which output is meant, where a place or a command leaves that open."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pcprep.advice import command, option_words
from pcprep.cache import datasets, is_dataset, published_outputs
from pcprep.errors import InputError
from pcprep.output import Output
from pcprep.stage import Chain, Stage
from pcprep.store.manifest import find_manifest
from pcprep.store.pins import pinned_manifest
from pcprep.store.places import MANIFEST, Location, Place, exists, place_of

if TYPE_CHECKING:
    from pcprep.recipe import Recipe


def open_output(
    place: Location,
    like: Stage | None = None,
    dataset: str | None = None,
    recipe: "Recipe | None" = None,
    for_scenes: Stage | None = None,
) -> Output:
    """Return the output at a path or an address or, under a cache or a dataset, the only one that fits.

    Args:
        like: Look only at the outputs of this stage. Among several, that with these settings' name is meant.
        dataset: The dataset to look in, if `place` is a whole cache.
        recipe: It must be an output that this recipe makes, from its source and with the digests that it pins.
        for_scenes: What stands for `like` in a dataset of scenes.
    """
    path = place_of(place)
    if isinstance(place, Output) or (path / MANIFEST).is_file():
        output = place if isinstance(place, Output) else Output.at(path)
    elif recipe:
        is_scenes = for_scenes and any(chain[-1].name == for_scenes.name for chain in recipe.chains)
        output = _named_by(recipe, path, for_scenes if is_scenes else like)
    else:
        output = _only_fit(path, like, dataset, for_scenes)
    if recipe:
        from pcprep.engine.recipes import require_made_by

        require_made_by(recipe, output)
    return output


def open_version(place: Location, digest: str) -> Output | None:
    """Return the version of an output that has this digest: the published one, or an earlier one that a run pinned."""
    path = place_of(place)
    published = find_manifest(path)
    manifest = published if published and published.digest == digest else pinned_manifest(path, digest)
    return Output(path, manifest) if manifest else None


def _named_by(recipe: "Recipe", path: Place, like: Stage | None) -> Output:
    """The recipe's output with the name of `like`, or else its first of that stage."""
    from pcprep.engine.recipes import remedy

    names = [chain[-1].output for chain in recipe.chains if like is None or chain[-1].name == like.name]
    if like and not names:
        raise InputError(f"{recipe.path} has no [{like.name}] table, and such an output is needed")
    folder = path if is_dataset(path) else path / recipe.dataset
    output = folder / (like.output if like and like.output in names else names[0 if like else -1])
    if not (output / MANIFEST).is_file():
        raise InputError(f"{path} has no {output.name} of {recipe.path}. {remedy(recipe, folder)}")
    return Output.at(output)


def _only_fit(path: Place, like: Stage | None, dataset: str | None, for_scenes: Stage | None) -> Output:
    folders = [path] if is_dataset(path) else datasets(path, dataset)
    if not folders:
        raise InputError(_why_no_dataset(path, like))
    likes = [like, for_scenes] if for_scenes else [like]
    found = [
        _choose(folders, type(one) if one else None, one.output if one else None, is_required=False) for one in likes
    ]
    if outputs := [one for one in found if one]:
        if len(outputs) > 1:
            raise InputError(_several_fit([one.path for one in outputs]))
        return outputs[0]
    if like is None:
        raise InputError(f"{path} has no output. Make one with `pcprep fps` or `pcprep voxelize`")
    needed = {folder: for_scenes if for_scenes and _has_scenes(folder) else like for folder in folders}
    commands = "".join(f"\n  {command(folder, one.name, **one.options)}" for folder, one in needed.items())
    names = " or ".join(dict.fromkeys(f"{one.prefix}-*" for one in needed.values()))
    raise InputError(f"{path} has no {names} output. Make one with:{commands}")


def _has_scenes(dataset: Place) -> bool:
    from pcprep.sources.record import find_source

    return bool(isinstance(dataset, Path) and (source := find_source(dataset)) and source.is_scenes)


def _several_fit(outputs: Sequence[Place]) -> str:
    return "several outputs fit. Give one of:" + "".join(f"\n  {output}" for output in outputs)


def chain_to(
    dataset: Path, stage: Stage, sizes: Mapping[str, Any], defaults: Chain = (), beside: Sequence[Stage] = ()
) -> Chain:
    """Return the chain that ends in `stage`, through the outputs that exist, with their own settings.

    Args:
        sizes: For any stage above it, the size that is meant, by the name of that setting.
        defaults: The stages above it, for where a dataset has no such output. Otherwise they get their own defaults.
        beside: Stages that are made with it. If one of them is its parent, that is meant.
    """
    if (kind := stage.parent) is None:
        return (stage,)
    size = sizes.get(kind.size_name())
    siblings = [one for one in beside if type(one) is kind and size in (None, vars(one).get(kind.size_name()))]
    if len(siblings) > 1:
        raise InputError(f"{stage.name} could start from any of several outputs. Choose one with --{kind.size_name()}")
    if siblings:
        return (*chain_to(dataset, siblings[0], sizes, (), beside), stage)
    asked = kind(**{kind.size_name(): size}) if size is not None else defaults[-1] if defaults else None
    found = _choose([dataset], kind, asked.output if asked else None, is_required=True, option=kind.size_name())
    *above, parent = found.lineage.chain if found else (*defaults[:-1], asked or kind())
    return (*chain_to(dataset, parent, sizes, tuple(above), beside), stage)


def _choose(
    folders: Sequence[Place], kind: type[Stage] | None, name: str | None, *, is_required: bool, option: str = ""
) -> Output | None:
    """The only output of a kind in these datasets, or the only one with `name`, which may be required."""
    found = [output for folder in folders for output in published_outputs(folder, kind)]
    named = [output for output in found if output.name == name]
    fitting = named if named or (name and is_required) else found
    if len(fitting) < 2:
        return Output.at(fitting[0]) if fitting else None
    if option:
        choices = " or ".join(f"--{option.replace('_', '-')} {output.name.split('-')[1]}" for output in found)
        raise InputError(f"{folders[0]} has several outputs to start from. Choose one with {choices}")
    raise InputError(_several_fit(found))


def _why_no_dataset(path: Place, like: Stage | None) -> str:
    if not isinstance(path, Path) and not path.is_dir():
        return f"there is nothing at {path}. Check the bucket and the prefix, and copy a cache there"
    is_folder = not isinstance(path, Path) or (exists(path) and path.is_dir())  # Raises where it may not look.
    cause = "holds no dataset of pcprep" if is_folder else "is not a folder, so it holds no dataset of pcprep"
    then = f", then `pcprep {' '.join([like.name, *option_words(like.options)])}`" if like else ""
    return f"{path} {cause}. Make one with `pcprep fetch NAME` or `pcprep import PATH`{then}"
