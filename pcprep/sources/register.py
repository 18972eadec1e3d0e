"""Making a folder or an archive the source of a dataset."""

import time
from dataclasses import replace
from pathlib import Path

from pcprep.errors import InputError
from pcprep.formats import SUFFIXES
from pcprep.parameters import Reading
from pcprep.sources.files import list_files
from pcprep.sources.record import Receipt, Source, find_source
from pcprep.sources.repack import tidying_repacks
from pcprep.sources.scan import refresh, scan
from pcprep.sources.summary import Registered
from pcprep.store.cache import dataset_folder, default_name, locked

_REMEMBERED = ("up", "test_fraction", "seed")


def import_source(path: Path, cache: Path, name: str | None, reading: Reading, *, remember: bool = False) -> Registered:
    """Register the user's own files, which are read where they lie and never changed.

    Args:
        remember: Where `reading` has no up axis, test fraction or seed, take those of these files' last import.
    """
    started = time.perf_counter()
    if not path.exists():
        raise InputError(f"{path} does not exist")
    dataset = dataset_folder(cache, default_name(path) if name is None else name)
    if dataset.resolve() == path.resolve():
        raise InputError(f"{path} would be its own cache. Choose another --cache or --name")
    location = str(path.resolve())
    with locked(dataset):
        before = find_source(dataset)
        if remember and before:
            reading = _as_before(before, location, reading)
        if reading.seed is not None and reading.test_fraction is None:
            raise InputError("--seed chooses the split that --test-fraction makes, so give that too")
        refusal = "Choose another --name, or give this one to replace it" if name is None else None
        return register(dataset, before, location, reading, refusal=refusal, started=started)


def _as_before(before: Source, location: str, reading: Reading) -> Reading:
    """`reading`, filled in from the record if that is of the same place, or of the same data in another."""
    missing = [name for name in _REMEMBERED if getattr(reading, name) is None]
    filled = replace(reading, **{name: getattr(before.reading, name) for name in missing})
    if before.location == location or filled == reading:
        return filled
    with tidying_repacks(dataset := before.dataset):
        try:
            moved, _ = scan(dataset, location, filled, list_files(Path(location), {}, dataset))
        except InputError:
            return reading
    return filled if moved.digest == before.digest else reading


def register(
    dataset: Path,
    before: Source | None,
    location: str,
    reading: Reading,
    *,
    refusal: str | None,
    started: float,
    receipt: Receipt | None = None,
) -> Registered:
    """Record a source in place of `before`. The caller holds the dataset's lock.

    Args:
        refusal: What to advise if `before` is other data from another place. None lets that be replaced.
        started: When the work began, by `time.perf_counter`.
    """
    with tidying_repacks(dataset):
        same = before if before and (before.location, before.reading) == (location, reading) else None
        if same and same.is_present and (receipt or (same.repack and same.suffixes == SUFFIXES)):
            source = refresh(same)
            passed_over = source.not_repacked
        else:  # A second import looks again too, so that it can name new files that it cannot use.
            listing = list_files(dataset / location, same.files if same else {}, dataset)
            source, passed_over = scan(dataset, location, reading, listing)
        changed = before is None or before.digest != source.digest
        if before and changed and refusal and before.location != location:
            raise InputError(f"{dataset} already holds other data, from {before.origin}. {refusal}")
        source = replace(source, receipt=receipt)
        if source != before:
            source.save()
    return Registered(source, changed, passed_over, time.perf_counter() - started)
