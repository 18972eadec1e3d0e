"""Making a folder or an archive the source of a dataset."""

import time
from dataclasses import replace
from pathlib import Path

from pcprep.cache import SOURCE, dataset_folder, default_name, locked, published_outputs
from pcprep.errors import DamagedError, InputError
from pcprep.formats import SUFFIXES
from pcprep.parameters import Reading
from pcprep.progress import printable
from pcprep.sources.files import File, list_files
from pcprep.sources.folders import PLAIN
from pcprep.sources.record import Receipt, Source, Spare, find_source, find_spare
from pcprep.sources.repack import tidying_repacks
from pcprep.sources.scan import VERSION, mention_moves, refresh, scan
from pcprep.sources.summary import Registered
from pcprep.sources.tables import TABLE_NAMES
from pcprep.store.manifest import find_manifest

_REMEMBERED = ("up", "test_fraction", "seed", "group_by", "columns")


def import_source(path: Path, cache: Path, name: str | None, reading: Reading, *, remember: bool = False) -> Registered:
    """Register the user's own files, which are read where they lie and never changed.

    Args:
        remember: Where `reading` leaves out a setting other than the subset, take that of these files' last import.
    """
    started = time.perf_counter()
    if not path.exists():
        if len(path.parts) > 1 and path.parts[0].endswith(":"):  # It is not shown, as it may hold a secret.
            raise InputError("`import` takes a folder or an archive on disk, not an address. Download it first")
        raise InputError(f"{printable(str(path))} does not exist")
    dataset = dataset_folder(cache, default_name(path) if name is None else name)
    if dataset.resolve() == path.resolve():
        raise InputError(f"{path} would be its own cache. Choose another --cache or --name")
    location = str(path.resolve())
    with locked(dataset):
        before, said = last_import(dataset)
        if remember and said:
            reading = _as_before(dataset, before, said, location, reading)
        reading = replace(reading, columns=reading.columns or None)
        if reading.test_fraction is None and (reading.seed is not None or reading.group_by is not None):
            option = "--group-by" if reading.seed is None else "--seed"
            raise InputError(f"{option} chooses the split that --test-fraction makes, so give that too")
        refusal = "Choose another --name, or give this one to replace it" if name is None else None
        is_lost = remember and not said and ((dataset / SOURCE).exists() or bool(published_outputs(dataset)))
        return register(dataset, before, location, reading, refusal=refusal, started=started, is_lost=is_lost)


def last_import(dataset: Path) -> tuple[Source | None, Spare | None]:
    """The record that is to be replaced, if it is sound, and its settings, from their spare copy if it is not."""
    try:
        before = find_source(dataset)
    except DamagedError:
        before = None
    return before, before.spare if before else find_spare(dataset)


def _as_before(dataset: Path, before: Source | None, said: Spare, location: str, reading: Reading) -> Reading:
    """`reading`, filled in from the last import if that was of the same place, or of the same data in another."""
    missing = [name for name in _REMEMBERED if getattr(reading, name) is None]
    filled = replace(reading, **{name: getattr(said.reading, name) for name in missing})
    if said.location == location or filled == reading:
        return filled
    with tidying_repacks(dataset):
        try:
            listing = list_files(Path(location), {}, dataset)
            moved, _ = scan(dataset, location, said.reading, listing, before)
        except InputError:
            return reading
    is_same = moved.digest == said.digest or (before and _contents(before.files) == _contents(listing.files))
    return filled if is_same else reading


def _contents(files: dict[str, File]) -> set[tuple[str, int, int]]:
    return {file[:3] for file in files.values()}


def register(
    dataset: Path,
    before: Source | None,
    location: str,
    reading: Reading,
    *,
    refusal: str | None,
    started: float,
    receipt: Receipt | None = None,
    is_lost: bool = False,
) -> Registered:
    """Record a source in place of `before`. The caller holds the dataset's lock.

    Args:
        refusal: What to advise if `before` is other data from another place. None lets that be replaced.
        started: When the work began, by `time.perf_counter`.
        is_lost: The settings of the last import cannot be read, so defaults must not take their place unseen.
    """
    with tidying_repacks(dataset):
        same = before if before and (before.location, before.reading) == (location, reading) else None
        if same and same.is_present and _is_settled(same, receipt):
            source = refresh(same)
            passed_over = source.not_repacked
        else:  # A second import looks again too, so that it can name new files that it cannot use.
            listing = list_files(dataset / location, same.files if same else {}, dataset)
            source, passed_over = scan(dataset, location, reading, listing, before)
            if before:
                mention_moves(before, source)
        changed = before is None or before.digest != source.digest
        said = before.spare if before else find_spare(dataset)
        if said and said.digest != source.digest and refusal and said.location != location:
            raise InputError(f"{dataset} already holds other data, from {dataset / said.location}. {refusal}")
        if is_lost:
            _require_stated(source)
        source = replace(source, receipt=receipt)
        if source != before:
            source.save()
    return Registered(source, changed, passed_over, time.perf_counter() - started)


def _is_settled(source: Source, receipt: Receipt | None) -> bool:
    """Whether scanning the same files again would give the same record, at the cost of a repack."""
    if source.version < VERSION and source.repack and (not receipt or source.layout in TABLE_NAMES):
        return False
    return bool(receipt or (source.repack and source.suffixes == SUFFIXES))


def _require_stated(source: Source) -> None:
    """Refuse a default up axis or split, unless the dataset's outputs show that the last import had it too."""
    made = [manifest for output in published_outputs(source.dataset) if (manifest := find_manifest(output))]
    if any(manifest.source_digest == source.digest for manifest in made):
        return
    ups = {manifest.recipe["source"]["up"] for manifest in made}
    needed = []
    if source.reading.up is None and ups != {source.up}:
        needed.append(f"--up (the outputs have {' or '.join(sorted(ups))})" if ups else "--up")
    was_unsplit = made and all(manifest.splits == ("train",) for manifest in made)
    if source.reading.test_fraction is None and source.layout == PLAIN and not was_unsplit:
        needed.append("--test-fraction (0 for none)")
    if needed:
        raise InputError(
            f"the settings that {source.dataset} was imported with are lost. "
            f"Import it again with {' and '.join(needed)}, and any other options that it had"
        )
