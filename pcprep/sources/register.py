"""Making a folder or an archive the source of a dataset."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from pcprep.errors import InputError
from pcprep.parameters import Reading
from pcprep.progress import counted, some_of
from pcprep.sources.files import list_files
from pcprep.sources.layouts import SPLITS
from pcprep.sources.record import Receipt, Source, find_source
from pcprep.sources.repack import tidying_repacks
from pcprep.sources.scan import refresh, scan
from pcprep.store.cache import dataset_folder, default_name, locked


@dataclass(frozen=True)
class Registered:
    source: Source
    changed: bool
    passed_over: list[str]

    def __str__(self) -> str:
        source = self.source
        sizes = Counter(entry.split for entry in source.entries)
        splits = ", ".join(f"{sizes[split]:,} {split}" for split in SPLITS if split in sizes)
        found = f"{counted(len(source.entries), 'shape')} ({splits})"
        found += f" in {counted(len(source.classes), 'class', 'classes')}, laid out as {source.layout}"
        up = f"{source.up.upper()} is " + ("up" if source.reading.up else "taken to be up")
        text = f"{source.dataset}: {'' if self.changed else 'nothing to do; '}{found}; {up}"
        if self.passed_over:
            text += f"\nPassed over {counted(len(self.passed_over), 'file')}: {some_of(self.passed_over)}"
        return text


def import_source(path: Path, cache: Path, name: str | None, reading: Reading, *, keep_up: bool = False) -> Registered:
    """Register the user's own files, which are read where they lie and never changed.

    Args:
        keep_up: If `reading` has no up axis, take the one that these same files were last imported with.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist")
    dataset = dataset_folder(cache, default_name(path) if name is None else name)
    if dataset.resolve() == path.resolve():
        raise InputError(f"{path} would be its own cache. Choose another --cache or --name")
    location = str(path.resolve())
    with locked(dataset):
        before = find_source(dataset)
        if keep_up and before and before.location == location:
            reading = replace(reading, up=reading.up or before.reading.up)
        refusal = "Choose another --name, or give this one to replace it" if name is None else None
        return register(dataset, before, location, reading, refusal=refusal)


def register(
    dataset: Path,
    before: Source | None,
    location: str,
    reading: Reading,
    *,
    refusal: str | None,
    receipt: Receipt | None = None,
) -> Registered:
    """Record a source in place of `before`. The caller holds the dataset's lock.

    Args:
        refusal: What to advise if `before` is other data from another place. None lets that be replaced.
    """
    passed_over: list[str] = []
    with tidying_repacks(dataset):
        same = before if before and (before.location, before.reading) == (location, reading) else None
        if same and same.is_present and (same.repack or receipt):
            source = refresh(same)
        else:  # A second import looks again too, so that it can name new files that it cannot use.
            listing = list_files(dataset / location, same.files if same else {}, dataset)
            source, passed_over = scan(dataset, location, reading, listing)
        changed = before is None or before.digest != source.digest
        if before and changed and refusal and before.location != location:
            raise InputError(f"{dataset} already holds other data, from {before.origin}. {refusal}")
        source = replace(source, receipt=receipt)
        if source != before:
            source.save()
    return Registered(source, changed, passed_over)
