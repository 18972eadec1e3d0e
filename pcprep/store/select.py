"""Which output a path means, when it may be a whole cache, a dataset or one output."""

from pathlib import Path

from pcprep.errors import InputError
from pcprep.parameters import STAGES, Stage
from pcprep.store.cache import MANIFEST, command, datasets, is_dataset, published_outputs
from pcprep.store.manifest import load_manifest
from pcprep.store.places import Location, Place, place_of


def choose_output(location: Location, stage: str, preferred: str, dataset: str | None = None) -> Place:
    """The output of `stage` under `location`: the only one, or else the only one named `preferred`.

    Args:
        dataset: The dataset to look in, if `location` is a whole cache.
    """
    path = place_of(location)
    if (path / MANIFEST).is_file():
        if (made_by := load_manifest(path).stage) != stage:
            raise InputError(f"{path} was made by `pcprep {made_by}`, but an output of `pcprep {stage}` is needed")
        return path
    folders = [path] if is_dataset(path) else datasets(path, dataset)
    if not folders and not isinstance(path, Path) and not path.is_dir():
        raise InputError(f"there is nothing at {path}. Check the bucket and the prefix, and copy a cache there")
    if not folders:
        cause = "holds no dataset of pcprep" if path.is_dir() else "is not a folder, so it holds no dataset of pcprep"
        raise InputError(
            f"{path} {cause}. Make one with `pcprep fetch NAME` or `pcprep import PATH`, "
            f"then `pcprep {' '.join(_words_for(stage, preferred))}`"
        )
    kind = STAGES[stage].prefix
    found = [output for folder in folders for output in published_outputs(folder)]
    candidates = [output for output in found if output.name.startswith(f"{kind}-")]
    if not candidates:
        commands = "\n  ".join(command(folder, *_words_for(stage, preferred)) for folder in folders)
        raise InputError(f"{path} has no {kind}-* output. Make one with:\n  {commands}")
    favourites = [output for output in candidates if output.name == preferred] or candidates
    if len(favourites) > 1:
        raise InputError(f"{path} has several outputs that fit. Give one of:\n  " + "\n  ".join(map(str, candidates)))
    return favourites[0]


def words_of(settings: Stage) -> list[str]:
    """The words after `pcprep` that make an output: the stage, its size, and what is not a default."""
    defaults, size = vars(type(settings)()), settings.size_name()
    typed = {name: value for name, value in vars(settings).items() if name == size or value != defaults[name]}
    return [settings.name, *(word for name, value in typed.items() for word in _option(name, value))]


def _option(name: str, value: object) -> list[str]:
    flag = f"--{'no-' * (value is False)}{name.replace('_', '-')}"
    return [flag] if isinstance(value, bool) else [flag, str(value)]


def _words_for(stage: str, output: str) -> list[str]:
    """The same for the plain output whose name, such as `fps-512`, gives its size."""
    return [stage, f"--{STAGES[stage].size_name()}", output.split("-")[1]]
