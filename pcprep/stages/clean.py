"""Freeing the disk. Files are removed by the names that pcprep gave them, so no file of a user's ever is."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pcprep.errors import InputError
from pcprep.sources.download import PARTS
from pcprep.sources.fetch import DOWNLOADS
from pcprep.sources.record import find_source
from pcprep.sources.repack import REPACKS
from pcprep.stages.runner import sweep
from pcprep.stages.status import dataset_status
from pcprep.store.cache import LOCK, MANIFEST, RECIPE, SHARDS, SOURCE, locked, output_folders
from pcprep.store.manifest import find_manifest


def clean(dataset: Path, names: Sequence[str] = (), *, stale: bool = False) -> Iterator[str]:
    """Remove the outputs that are named, or else the stale and unfinished ones, or else all.

    An output that could not be made again, since its source is gone, is removed only by name.
    """
    with locked(dataset):
        source, *outputs = dataset_status(dataset)
        present = [status.name for status in outputs]
        if unknown := [name for name in names if name not in present]:
            raise InputError(f"{dataset} has no output {unknown[0]!r}; it has {', '.join(present) or 'none'}")
        for status in outputs:
            output = dataset / status.name
            chosen = status.name in names if names else not stale or status.state in ("stale", "unfinished")
            if chosen and not names and source.state == "absent" and status.state != "unfinished":
                yield f"{output}: kept, since its source is gone. Name it to remove it"
            elif chosen:
                yield _remove_output(output)
            elif stale and (manifest := find_manifest(output)):
                sweep(output, manifest)  # What a killed rebuild left beside it.


def forget(dataset: Path) -> Iterator[str]:
    """Remove all that pcprep made for a dataset: the outputs, the download and the record of its source."""
    with locked(dataset):
        yield from map(_remove_output, output_folders(dataset))
        source = find_source(dataset)
        users_own = source.origin if source and not source.is_download else None
        for pattern in (SOURCE, *DOWNLOADS, PARTS, REPACKS):
            for path in dataset.glob(pattern):
                if path.resolve() != users_own:
                    path.unlink()
        (dataset / LOCK).unlink(missing_ok=True)
    yield _remove_folder(dataset)


def _remove_output(output: Path) -> str:
    for name in (RECIPE, MANIFEST):  # These go first, so that a kill leaves no output with holes in it.
        (output / name).unlink(missing_ok=True)
    sweep(output, None)
    _remove_folder(output / SHARDS)
    return _remove_folder(output)


def _remove_folder(folder: Path) -> str:
    with suppress(OSError):
        folder.rmdir()
    return f"{folder}: removed" + (", apart from files that pcprep did not make" if folder.exists() else "")
