"""Freeing the disk. Files are removed by the names that pcprep gave them, so no file of a user's ever is."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pcprep.cache import (
    ARRAYS,
    DOWNLOADS,
    LOCK,
    MARKER,
    PARTS,
    RECIPE,
    REPACKS,
    SOURCE,
    SPARE,
    all_output_folders,
    locked,
)
from pcprep.engine.sweep import sweep
from pcprep.errors import InputError
from pcprep.sources.record import find_source
from pcprep.sources.register import last_import
from pcprep.sources.scan import remaining_ids
from pcprep.store.manifest import find_manifest
from pcprep.store.pins import pinned_manifests
from pcprep.store.places import MANIFEST


def clean(dataset: Path, names: Sequence[str] = (), *, stale: bool = False) -> Iterator[str]:
    """Remove the outputs that are named, or else the stale and unfinished ones, or else all.

    An output that could not be made again, since its source or most of its shapes are gone, is removed only by name.
    """
    with locked(dataset):
        yield from _remove_named(dataset, names) if names else _remove_remakeable(dataset, stale)


def forget(dataset: Path) -> Iterator[str]:
    """Remove all that pcprep made for a dataset: the outputs, the download and the record of its source."""
    with locked(dataset):
        yield from map(_remove_output, all_output_folders(dataset))
        _, said = last_import(dataset)
        downloads = [dataset / name for name in (*DOWNLOADS, ARRAYS) if (dataset / name).is_file()]
        users_own = [path for path in downloads if said and (said.is_import or said.location == str(path.resolve()))]
        for pattern in (SOURCE, SPARE, *DOWNLOADS, ARRAYS, PARTS, REPACKS, *[MARKER] * bool(users_own), LOCK):
            for path in set(dataset.glob(pattern)) - set(users_own):
                path.unlink()
    yield _remove_folder(dataset)


def _remove_named(dataset: Path, names: Sequence[str]) -> Iterator[str]:
    present = [folder.name for folder in all_output_folders(dataset)]
    if unknown := [name for name in names if name not in present]:
        raise InputError(f"{dataset} has no output {unknown[0]!r}; it has {', '.join(present) or 'none'}")
    return (_remove_output(dataset / name) for name in present if name in names)


def _remove_remakeable(dataset: Path, only_stale: bool) -> Iterator[str]:
    from pcprep.engine.status import dataset_status

    _, *outputs = dataset_status(dataset)
    remaining = remaining_ids(source) if (source := find_source(dataset)) else set()
    for status in outputs:
        output = dataset / status.name
        if only_stale and status.state not in ("stale", "unfinished"):
            if manifest := find_manifest(output):
                sweep(output, manifest)  # What a killed rebuild left beside it.
        elif _can_be_remade(output, remaining):
            yield _remove_output(output)
        else:
            lost = "most of its shapes are gone from the source" if remaining else "its source is gone"
            yield f"{output}: kept, since {lost}. Name it to remove it"


def _can_be_remade(output: Path, remaining: set[str]) -> bool:
    """Whether the source, whose ids are `remaining`, still has at least half of an output's shapes."""
    manifest = find_manifest(output)
    ids = [name for shard in manifest.all_shards for name in shard.owners] if manifest else []
    return bool(remaining) and 2 * len(remaining.intersection(ids)) >= len(ids)


def _remove_output(output: Path) -> str:
    for name in (RECIPE, MANIFEST):  # These go first, so that a kill leaves no output with holes in it.
        (output / name).unlink(missing_ok=True)
    sweep(output, None)
    if pinned_manifests(output):
        return f"{output}: removed, apart from the shards of a run that has not finished"
    return _remove_folder(output)


def _remove_folder(folder: Path) -> str:
    with suppress(OSError):
        folder.rmdir()
    return f"{folder}: removed" + (", apart from files that pcprep did not make" if folder.exists() else "")
