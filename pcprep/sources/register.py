"""Making a folder or an archive the source of a dataset."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from pcprep import __version__
from pcprep.cache import SOURCE, dataset_folder, default_name, locked, published_outputs
from pcprep.errors import DamagedError, InputError
from pcprep.parameters import Reading
from pcprep.progress import printable
from pcprep.sources.files import LISTED, File, list_files
from pcprep.sources.layouts import layout_named
from pcprep.sources.record import ArchiveCheck, Provenance, Source, find_provenance, find_source
from pcprep.sources.repack import tidying_repacks
from pcprep.sources.scan import is_unchanged, mention_moves, scan
from pcprep.sources.summary import Registered
from pcprep.store.manifest import find_manifest
from pcprep.store.places import exists


def import_source(path: Path, cache: Path, name: str | None, reading: Reading, *, remember: bool = False) -> Registered:
    """Register the user's own files, which are read where they lie and never changed.

    Args:
        remember: Where `reading` leaves out a setting, take that of these files' last import.
    """
    started = time.perf_counter()
    if not exists(path):
        if len(path.parts) > 1 and path.parts[0].endswith(":"):  # It is not shown, as it may hold a secret.
            raise InputError("`import` takes a folder or an archive on disk, not an address. Download it first")
        raise InputError(f"{printable(str(path))} does not exist")
    dataset = dataset_folder(cache, default_name(path) if name is None else name)
    if dataset.resolve() == path.resolve():
        raise InputError(f"{path} would be its own cache. Choose another --cache or --name")
    location = str(path.resolve())
    reading = reading.with_tables(lambda table: Path(table).expanduser().resolve())
    with locked(dataset):
        before, last = last_import(dataset)
        if remember and last:
            reading = _as_before(dataset, before, last, location, reading)
        reading = normalized(reading)
        if reading.test_fraction is None and reading.seed is not None:
            raise InputError("--seed chooses the split that --test-fraction makes, so give that too")
        refusal = "Choose another --name, or give this one to replace it" if name is None else None
        is_lost = remember and not last and ((dataset / SOURCE).exists() or bool(published_outputs(dataset)))
        return register(dataset, before, location, reading, refusal=refusal, started=started, is_lost=is_lost)


def normalized(reading: Reading) -> Reading:
    """Return the settings as they are recorded: "" and the layout `auto` are None, and a layout has its own name."""
    layout = None if reading.layout in ("", "auto", None) else layout_named(str(reading.layout)).name
    blank: dict[str, Any] = {name: None for name, value in vars(reading).items() if value == ""}
    return replace(replace(reading, **blank), layout=layout)


def last_import(dataset: Path) -> tuple[Source | None, Provenance | None]:
    """Return the dataset's record if it is sound, and its provenance, from the spare copy if it is not."""
    try:
        before = find_source(dataset)
    except DamagedError:
        before = None
    return before, before or find_provenance(dataset)


def _as_before(dataset: Path, before: Source | None, last: Provenance, location: str, reading: Reading) -> Reading:
    """Return `reading`, filled in from the last import if that was of the same place, or of the same data."""

    def moved_along(table: str) -> Path:
        return (
            location / path.relative_to(last.location) if (path := Path(table)).is_relative_to(last.location) else path
        )

    earlier = last.reading.with_tables(moved_along)
    filled = replace(earlier, **{name: value for name, value in vars(reading).items() if value is not None})
    if last.location == location or filled == reading:
        return filled
    with tidying_repacks(dataset):
        try:
            listing = list_files(Path(location), {}, dataset)
            moved = scan(dataset, location, earlier, listing, before)
        except InputError:
            return reading
    is_same = moved.digest == last.digest or (before and _contents(before.files) == _contents(listing.files))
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
    archive_check: ArchiveCheck | None = None,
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
        listing = list_files(dataset / location, same.files if same else {}, dataset)
        # A catalogued archive holds nothing that another release would read differently.
        is_settled = same and (archive_check or (same.release, same.suffixes) == (__version__, LISTED))
        if same and is_settled and is_unchanged(same, listing):
            source = replace(same, files=listing.files, saved_in=str(dataset.resolve()))
        else:
            source = scan(dataset, location, reading, listing, before)
            if before:
                mention_moves(before, source)
        changed = before is None or before.digest != source.digest
        last = before or find_provenance(dataset)
        if last and last.digest != source.digest and refusal and last.location != location:
            raise InputError(f"{dataset} already holds other data, from {dataset / last.location}. {refusal}")
        if is_lost:
            _require_stated(source)
        source = replace(source, archive_check=archive_check)
        if source != before:
            source.save()
    return Registered(source, changed, sorted({*listing.others, *source.unused}), time.perf_counter() - started)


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
    if source.reading.test_fraction is None and not source.has_splits and not was_unsplit:
        needed.append("--test-fraction (0 for none)")
    if needed:
        raise InputError(
            f"the settings that {source.dataset} was imported with are lost. "
            f"Import it again with {' and '.join(needed)}, and any other options that it had"
        )
