"""The record of a dataset's source: where it is, which shapes it has, and the digest of their content."""

import os
import shlex
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from pcprep import formats
from pcprep.cache import SOURCE, SPARE
from pcprep.errors import DamagedError, InputError
from pcprep.parameters import Reading, Up
from pcprep.sources.catalogue import CATALOGUE
from pcprep.sources.files import File, identity_of, list_files, read_file
from pcprep.sources.folders import ClassFolders
from pcprep.sources.layouts import Entry, Tree, suffix_of
from pcprep.store.atomic import write_json
from pcprep.store.records import FORMAT_VERSION, read_record

_UNREADABLE = (ValueError, KeyError, TypeError, AttributeError)


class Receipt(NamedTuple):
    """The checksum that a fetched archive passed, which holds while its size, time and identity stay the same."""

    checksum: str
    size: int
    modified: int
    identity: int = 0

    @classmethod
    def of(cls, archive: Path, checksum: str) -> "Receipt":
        status = archive.stat()
        return cls(checksum, status.st_size, status.st_mtime_ns, identity_of(status))


class Spare(NamedTuple):
    """What a user said of a source, kept in a file of its own in case the record is damaged."""

    location: str
    reading: Reading
    digest: str
    receipt: Receipt | None

    @property
    def is_import(self) -> bool:
        return self.receipt is None and Path(self.location).is_absolute()


@dataclass(frozen=True)
class Source:
    dataset: Path  # The dataset's folder. It is not stored, so that a cache can move.
    location: str  # The folder or archive: an absolute path, or the name of a download in `dataset`.
    reading: Reading
    digest: str
    layout: str
    up: Up
    in_fps_order: bool
    classes: list[str]
    entries: list[Entry]
    files: dict[str, File]  # What was listed at `location`.
    repack: str | None  # A zip in `dataset` that is read in place of `location`, and its members.
    repacked_files: dict[str, File]
    receipt: Receipt | None = None
    # The formats that could be read at the import. Holding to them keeps outputs fresh when a release adds one.
    suffixes: tuple[str, ...] = (".npy", ".off", ".txt")
    not_repacked: list[str] = field(default_factory=list)  # Kept, since a tar.gz cannot be listed again cheaply.
    saved_in: str | None = None  # Where `dataset` was when this was written, which tells that it has moved since.
    version: int = 1  # Of the rules by which it was scanned. See `scan.VERSION`.

    @property
    def is_download(self) -> bool:
        return not Path(self.location).is_absolute()

    @property
    def origin(self) -> Path:
        return self.dataset / self.location

    @property
    def is_present(self) -> bool:
        """Whether there are shapes at the source's place.

        A source that cannot be read, as in a colleague's cache, is absent. So is a folder in which only a README,
        list files, sidecars or empty class folders are left.
        """
        origin = self.origin
        if not os.access(origin, os.R_OK):
            return False
        if origin.is_file():
            return True
        holders = filter(_is_table, self.files) if self.repack else (entry.file for entry in self.entries)
        return any((origin / name).exists() for name in holders) or self._has_new_shapes()

    def _has_new_shapes(self) -> bool:
        try:
            listed = list_files(self.origin, self.files, self.dataset, self.suffixes).files
        except FileNotFoundError:  # Links to files that are gone.
            return False
        new = {name: file for name, file in listed.items() if name not in self.files}
        return bool(ClassFolders(Tree(self.origin, new)).kind or (self.repack and any(map(_is_table, new))))

    @property
    def spare(self) -> Spare:
        return Spare(self.location, self.reading, self.digest, self.receipt)

    @property
    def is_saved_here(self) -> bool:
        return self.saved_in == str(self.dataset.resolve())

    @property
    def container(self) -> Path:
        """The folder or zip that the shapes are read from."""
        return self.dataset / self.repack if self.repack else self.origin

    @property
    def formats(self) -> dict[str, Entry]:
        """One shape of each format, by its suffix."""
        return dict(sorted({suffix_of(entry.file): entry for entry in self.entries}.items()))

    def file_of(self, entry: Entry) -> File:
        return (self.repacked_files if self.repack else self.files)[entry.file]

    def up_of(self, entry: Entry) -> Up:
        """What the user said, or else what the file's format prescribes, or else the layout's."""
        return self.reading.up or formats.up_of(entry.file, self.up)

    def save(self) -> None:
        table = vars(self) | {
            "reading": vars(self.reading),
            "files": list(self.files.values()),
            "repacked_files": list(self.repacked_files.values()),
            "saved_in": str(self.dataset.resolve()),
        }
        del table["dataset"]
        write_json(self.dataset / SOURCE, {"format_version": FORMAT_VERSION, **table})
        spare = {name: table[name] for name in (*Spare._fields, "saved_in")}
        write_json(self.dataset / SPARE, {"format_version": FORMAT_VERSION, **spare})


def load_source(dataset: Path) -> Source:
    if (source := find_source(dataset)) is None:
        raise InputError(f"{dataset / SOURCE} is missing. {_remedy(dataset)}")
    return source


def find_source(dataset: Path) -> Source | None:
    """The record of a dataset's source, or None if there is no such file.

    Raises:
        DamagedError: The file cannot be read, so nothing tells whether the outputs are fresh.
    """
    if not (path := dataset / SOURCE).is_file():
        return None
    try:
        table = _read(path)
        table["entries"] = list(map(Entry._make, table["entries"]))
        table["suffixes"] = tuple(table.get("suffixes", Source.suffixes))
        for name in ("files", "repacked_files"):
            table[name] = {row[0]: File(*row) for row in table[name]}
        source = Source(dataset, **table)
        return replace(source, location=_locate(dataset, source.location, source.saved_in, source.files))
    except _UNREADABLE as error:
        raise DamagedError(
            f"{path} is damaged ({error}). If the source is gone for good, remove that file to use the outputs "
            f"as they are. {_remedy(dataset)}"
        ) from None


def find_spare(dataset: Path) -> Spare | None:
    """The spare copy of a source's settings, if it is there and sound."""
    try:
        table = _read(dataset / SPARE)
        table["location"] = _locate(dataset, table["location"], table.pop("saved_in"), {})
        return Spare(**table)
    except (FileNotFoundError, *_UNREADABLE):
        return None


def _read(path: Path) -> dict[str, Any]:
    table = read_record(path)
    return table | {"reading": Reading(**table["reading"]), "receipt": table["receipt"] and Receipt(*table["receipt"])}


def _is_table(name: str) -> bool:
    return suffix_of(name) == "h5"


def _locate(dataset: Path, location: str, saved_in: str | None, files: dict[str, File]) -> str:
    """Where a source is now. One that was copied or moved along with its cache is taken at its new place."""
    if saved_in is None or not Path(location).is_absolute() or saved_in == str(here := dataset.resolve()):
        return location
    neighbour = (here / os.path.relpath(location, saved_in)).resolve()
    if not os.access(neighbour, os.R_OK):
        return location
    # The neighbour may be other data: if the cache has left and the source has stayed, or if it merely holds the cache.
    is_doubtful = os.access(location, os.R_OK) and (not os.access(saved_in, os.F_OK) or neighbour in here.parents)
    return location if is_doubtful and not _has_any(neighbour, files) else str(neighbour)


def _has_any(folder: Path, files: dict[str, File]) -> bool:
    """Whether a folder or a zip has one of `files`, with the same content."""
    for file in files.values():
        with suppress(OSError, InputError):
            read_file(folder, file)
            return True
    return False


def _remedy(dataset: Path) -> str:
    """How to write a dataset's record again: a command, where the spare copy gives one."""
    spare, dataset = find_spare(dataset), dataset if dataset.name not in ("", "..") else dataset.resolve()
    if spare is None:
        return "Run the recipe, `pcprep fetch` or `pcprep import` that made it again, with the same options"
    if spare.is_import:
        words, options = ["import", spare.location], {"name": dataset.name, **vars(spare.reading)}
    elif dataset.name in CATALOGUE:
        algorithm, _, checksum = (spare.receipt.checksum if spare.receipt else "").partition(":")
        words = ["fetch", dataset.name]
        options = {
            "archive": spare.location if Path(spare.location).is_absolute() else None,
            "sha256": checksum if algorithm == "sha256" else None,
        }
    else:
        return "Run the recipe that made it again"
    for name, value in (options | {"cache": dataset.parent}).items():
        words += [] if value is None else [f"--{name.replace('_', '-')}", str(value)]
    return f"The outputs are kept. Mend it with: {shlex.join(['pcprep', *words])}"
