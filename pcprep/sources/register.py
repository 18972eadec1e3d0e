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


def import_source(path: Path, cache: Path, name: str | None, reading: Reading) -> Registered:
    """Register the user's own files, which are read where they lie and never changed."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    dataset = dataset_folder(cache, default_name(path) if name is None else name)
    if dataset.resolve() == path.resolve():
        raise InputError(f"{path} would be its own cache. Choose another --cache or --name")
    with locked(dataset):
        return register(dataset, str(path.resolve()), reading, may_replace=name is not None)


def register(
    dataset: Path,
    location: str,
    reading: Reading,
    *,
    may_replace: bool = True,
    receipt: Receipt | None = None,
) -> Registered:
    """Record a source. The caller holds the dataset's lock."""
    before = find_source(dataset)
    passed_over: list[str] = []
    with tidying_repacks(dataset):
        if before and (before.location, before.reading) == (location, reading):
            source = refresh(before)
        else:
            source, passed_over = scan(dataset, location, reading, list_files(dataset / location, {}, dataset))
        changed = before is None or before.digest != source.digest
        if before and changed and not may_replace and before.location != location and before.is_present:
            advice = "Choose another --name, or give this one to replace it"
            raise InputError(f"{dataset} already holds other data, from {before.origin}. {advice}")
        if source is not before or source.receipt != receipt:
            source = replace(source, receipt=receipt)
            source.save()
    return Registered(source, changed, passed_over)
