"""Where things are in a cache, and who may write there."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from pcprep.errors import InputError
from pcprep.parameters import STAGES
from pcprep.store.atomic import UNFINISHED, remove
from pcprep.store.lock import holding
from pcprep.store.places import Place, SamePlace

SOURCE = "source.json"
MANIFEST = "manifest.json"
RECIPE = "recipe.json"  # A spare copy of the manifest's recipe, from which a lost manifest is rebuilt.
SHARDS = "shards"
LOCK = ".lock"


def dataset_folder(cache: Path, name: str) -> Path:
    """Where a dataset of this name is kept."""
    if not name or name.startswith(".") or "/" in name or "\\" in name:
        raise InputError(f"{name!r} cannot name a dataset: a name has no slash, and does not start with a dot")
    return cache / name


def default_name(source: Path) -> str:
    """A dataset's name unless the user gives one: that of its folder, or of its archive less the suffix."""
    return re.sub(r"\.(zip|tar\.gz|tgz)$", "", source.resolve().name, flags=re.IGNORECASE)


def output_folders(dataset: SamePlace) -> list[SamePlace]:
    """The folders of a dataset's outputs, finished or not, by stage and then by size.

    Only a name that a stage would write counts, so a user's copy, such as `fps-1024-old`, is never cleaned or used.
    """
    named = {
        (place, int(match[1]), path.name): path
        for path in _children(dataset)
        for place, stage in enumerate(STAGES.values())
        if (match := re.fullmatch(rf"{stage.prefix}-(\d+){stage.suffix_pattern}", path.name))
    }
    return [path for _, path in sorted(named.items()) if (path / MANIFEST).is_file() or (path / SHARDS).is_dir()]


def published_outputs(dataset: SamePlace) -> list[SamePlace]:
    return [folder for folder in output_folders(dataset) if (folder / MANIFEST).is_file()]


def is_dataset(folder: Place) -> bool:
    return (folder / SOURCE).is_file() or bool(published_outputs(folder))


def datasets(cache: SamePlace, name: str | None = None) -> list[SamePlace]:
    """The folders of all datasets in a cache, or of the one named, which must exist."""
    found = [folder for folder in _children(cache) if is_dataset(folder)]
    if name is None:
        return found
    if name not in (names := [folder.name for folder in found]):
        raise InputError(f"{cache} has no dataset {name!r}; it has {', '.join(names) or 'none'}")
    return [found[names.index(name)]]


def _children(folder: SamePlace) -> list[SamePlace]:
    return cast(list[SamePlace], sorted(folder.glob("*"), key=str))


def require_datasets(cache: Path, name: str | None) -> list[Path]:
    if found := datasets(cache, name):
        return found
    raise InputError(f"{cache} has no dataset. Start with `pcprep fetch NAME` or `pcprep import PATH`")


def choose_dataset(cache: Path, name: str | None) -> Path:
    """The dataset that is named, or else the only one."""
    found = require_datasets(cache, name)
    if len(found) > 1:
        names = ", ".join(folder.name for folder in found)
        raise InputError(f"{cache} has several datasets. Choose one with --dataset: {names}")
    return found[0]


def command(dataset: Place, *words: object) -> str:
    """A `pcprep` command on this dataset, ready to be pasted into a shell."""
    if not isinstance(dataset, Path):
        return f"{shlex.join(['pcprep', *map(str, words)])}  # on the original, and then copy that to the store again"
    if dataset.name in ("", ".."):
        dataset = dataset.resolve()
    return shlex.join(["pcprep", *map(str, words), "--dataset", dataset.name, "--cache", str(dataset.parent)])


@contextmanager
def locked(dataset: Path) -> Iterator[None]:
    """Be the only writer of a dataset, once any other has ended. Readers need no lock."""
    with holding(dataset / LOCK, wait=True):
        for leftover in dataset.glob(UNFINISHED):
            remove(leftover)
        yield
