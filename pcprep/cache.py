"""Where things are in a cache, and who may write there."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

from pcprep.errors import InputError
from pcprep.formats import SUFFIXES, stem_of
from pcprep.settings import from_table
from pcprep.stage import Stage
from pcprep.stages import STAGES
from pcprep.store.atomic import UNFINISHED, remove
from pcprep.store.lock import holding
from pcprep.store.places import MANIFEST, SHARDS, Place
from pcprep.store.upgrade import is_unmarked_dataset

SOURCE = "source.json"
RECIPE = "recipe.json"  # A spare copy of the manifest's recipe, from which a lost manifest is rebuilt.
LOCK = ".lock"
SPARE = "source-spare.json"  # The source's place and settings, from which a damaged record is imported again.
MARKER = ".pcprep"  # An empty file in each dataset's folder that pcprep made.
DOWNLOADS = ("download.zip", "download.tar.gz")
ARRAYS = "arrays.zip"  # What `from_arrays` was given.
PARTS = f"download-{'[0-9a-f]' * 16}.part"
REPACKS = f"repacked-{'[0-9a-f]' * 8}.zip"

_RECORD_START = re.compile(rb'\{\s*"format_version": \d+,\s*"(location|stage)"')


def dataset_folder(cache: Path, name: str) -> Path:
    """Where a dataset of this name is kept."""
    if not name or name.startswith(".") or "/" in name or "\\" in name:
        raise InputError(f"{name!r} cannot name a dataset: a name has no slash, and does not start with a dot")
    if re.search("[\0-\x1f\x7f-\x9f\ud800-\udfff]", name):
        raise InputError(f"{name!r} cannot name a dataset: it has a control code, or is not UTF-8. Give another --name")
    return cache / name


def default_name(source: Path) -> str:
    """A dataset's name unless the user gives one: that of its folder, or of its archive or file less the suffix."""
    if source.name.lower().endswith(SUFFIXES) and source.is_file():
        return stem_of(source.name)
    return re.sub(r"\.(zip|tar\.gz|tgz)$", "", source.resolve().name, flags=re.IGNORECASE)


def output_folders[SamePlace: Place](dataset: SamePlace, of: type[Stage] | None = None) -> list[SamePlace]:
    """The folders of a dataset's outputs, or of one stage's, finished or not, by stage and then by size.

    Only a name that a stage would write counts, so a user's copy, such as `fps-1024-old`, is never cleaned or used.
    """
    named = {
        (place, len(match[1]), match[1], path.name): path
        for path in _children(dataset)
        for place, stage in enumerate(STAGES.values())
        if of in (None, stage) and (match := re.fullmatch(stage.output_pattern(), path.name))
    }
    return [path for _, path in sorted(named.items()) if (path / MANIFEST).is_file() or (path / SHARDS).is_dir()]


def all_output_folders(dataset: Path) -> list[Path]:
    """Return `output_folders`, and then those of stages that are not registered here, known by their own records."""
    known = output_folders(dataset)
    return [*known, *(path for path in _children(dataset) if path not in known and _is_unregistered_output(path))]


def _is_unregistered_output(folder: Path) -> bool:
    """Whether a folder holds such an output under the name that it was given. A user's copy has another."""
    from pcprep.store.manifest import find_manifest
    from pcprep.store.records import UNREADABLE

    with suppress(OSError, *UNREADABLE):
        recipe = json.loads((folder / RECIPE).read_bytes())
        if list(recipe)[-1] not in STAGES:
            manifest = find_manifest(folder)
            return folder.name == ((manifest and manifest.outputs) or output_names(recipe))[-1]
    return False


def output_names(recipe: dict[str, dict[str, Any]]) -> list[str]:
    """Return the name of each output of a recipe. A stage that is not registered is taken to use its name and size."""

    def output_of(name: str, table: dict[str, Any]) -> str:
        if name in STAGES:
            return from_table(STAGES[name], table, f"the recipe's {name}").output
        return "-".join(map(str, [name, *table.values()][:2]))

    return [output_of(name, table) for name, table in recipe.items() if name != "source"]


def published_outputs[SamePlace: Place](dataset: SamePlace, of: type[Stage] | None = None) -> list[SamePlace]:
    return [folder for folder in output_folders(dataset, of) if (folder / MANIFEST).is_file()]


def is_dataset(folder: Place) -> bool:
    has_records = (folder / SOURCE).is_file() or bool(published_outputs(folder))
    return has_records and (not isinstance(folder, Path) or is_ours(folder))


def is_ours(folder: Path) -> bool:
    """Whether pcprep made a dataset's folder. A copy may have lost the marker, and is then known by its records."""
    if (folder / MARKER).is_file() or _is_record(folder / SOURCE):
        return True
    return any(_is_record(output / MANIFEST) for output in output_folders(folder)) or is_unmarked_dataset(folder)


def _is_record(path: Path) -> bool:
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError), path.open("rb") as file:
        return bool(_RECORD_START.match(file.read(64)))
    return False


def datasets[SamePlace: Place](cache: SamePlace, name: str | None = None) -> list[SamePlace]:
    """The folders of all datasets in a cache, or of the one named, which must exist."""
    found = [folder for folder in _children(cache) if is_dataset(folder)]
    if name is None:
        return found
    if name not in (names := [folder.name for folder in found]):
        raise InputError(f"{cache} has no dataset {name!r}; it has {', '.join(names) or 'none'}")
    return [found[names.index(name)]]


def _children[SamePlace: Place](folder: SamePlace) -> list[SamePlace]:
    return cast(list[SamePlace], sorted(folder.glob("*"), key=str))


def require_datasets(cache: Path, name: str | None) -> list[Path]:
    if found := datasets(cache, name):
        return found
    raise InputError(f"{cache} has no dataset. Start with `pcprep fetch NAME` or `pcprep import PATH`")


def choose_dataset(cache: Path, name: str | None, option: str = "--dataset") -> Path:
    """Return the dataset that is named, or else the only one. `option` is how the caller takes a name."""
    found = require_datasets(cache, name)
    if len(found) > 1:
        names = ", ".join(folder.name for folder in found)
        raise InputError(f"{cache} has several datasets. Choose one with {option}: {names}")
    return found[0]


@contextmanager
def locked(dataset: Path) -> Iterator[None]:
    """Be the only writer of a dataset, once any other has ended. Readers need no lock.

    A folder that holds a user's files is refused untouched. One that holds nothing afterwards is removed.
    """
    is_new = not os.path.lexists(dataset) or (dataset.is_dir() and not any(dataset.iterdir()))
    if not is_new and not is_ours(dataset):
        raise InputError(
            f"{dataset} exists, and pcprep did not make it, so nothing is written or removed there. "
            "Move it, or choose another --cache or dataset name"
        )
    made = [folder for folder in (dataset, *dataset.parents) if not folder.exists()]
    try:
        with holding(dataset / LOCK, wait=True):
            if all(path.name == LOCK for path in dataset.iterdir()):
                (dataset / MARKER).touch()
            for leftover in dataset.glob(UNFINISHED):
                remove(leftover)
            try:
                yield
            finally:
                if all(path.name in (LOCK, MARKER) for path in dataset.glob("*")):
                    remove(dataset / MARKER)
                    remove(dataset / LOCK)
    finally:
        with suppress(OSError):  # Only an empty folder can be removed.
            for folder in made:
                folder.rmdir()
