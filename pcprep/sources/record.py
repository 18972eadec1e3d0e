"""The record of a dataset's source: where it is, which shapes it has, and the digest of their content."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pcprep import formats
from pcprep.errors import InputError
from pcprep.parameters import Reading, Up
from pcprep.sources.files import File, is_hidden
from pcprep.sources.layouts import Entry, suffix_of
from pcprep.store.atomic import write_json
from pcprep.store.cache import SOURCE
from pcprep.store.manifest import FORMAT_VERSION, DamagedError, read_record


class Receipt(NamedTuple):
    """The checksum that a fetched archive passed, which holds while its size and time stay the same."""

    checksum: str
    size: int
    modified: int

    @classmethod
    def of(cls, archive: Path, checksum: str) -> "Receipt":
        status = archive.stat()
        return cls(checksum, status.st_size, status.st_mtime_ns)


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

    @property
    def is_download(self) -> bool:
        return not Path(self.location).is_absolute()

    @property
    def origin(self) -> Path:
        return self.dataset / self.location

    @property
    def is_present(self) -> bool:
        """An unreadable source, as in a colleague's cache, counts as absent. So does a folder of nothing but litter."""
        return os.access(self.origin, os.R_OK) and (
            self.origin.is_file() or not all(is_hidden(path.name) for path in self.origin.iterdir())
        )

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
        }
        del table["dataset"]
        write_json(self.dataset / SOURCE, {"format_version": FORMAT_VERSION, **table})


def load_source(dataset: Path) -> Source:
    path = dataset / SOURCE
    advice = "Fetch or import the dataset again; its outputs are kept"
    if not path.is_file():
        raise InputError(f"{path} is missing. {advice}")
    try:
        table = read_record(path)
        table["reading"] = Reading(**table["reading"])
        table["entries"] = [Entry(*row) for row in table["entries"]]
        table["receipt"] = table["receipt"] and Receipt(*table["receipt"])
        table["suffixes"] = tuple(table.get("suffixes", Source.suffixes))
        for name in ("files", "repacked_files"):
            table[name] = {row[0]: File(*row) for row in table[name]}
        return Source(dataset, **table)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedError(f"{path} is damaged ({error}). {advice}") from None


def find_source(dataset: Path) -> Source | None:
    """The record, or None where it has to be made anew."""
    try:
        return load_source(dataset)
    except (InputError, DamagedError):
        return None
