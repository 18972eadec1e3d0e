"""The record of a dataset's source: where it is, which shapes it has, and the digest of their content."""

import os
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pcprep.advice import option_words
from pcprep.cache import ARRAYS, SOURCE, SPARE
from pcprep.errors import DamagedError, InputError
from pcprep.fields import Up
from pcprep.formats import suffix_of, up_of
from pcprep.parameters import Reading
from pcprep.progress import counted
from pcprep.sources.areas import Area
from pcprep.sources.catalogue import CATALOGUE
from pcprep.sources.files import File, identity_of, list_files, read_file
from pcprep.sources.groups import shared_objects
from pcprep.sources.layouts import Entry, layout_named
from pcprep.sources.legend import Legend
from pcprep.sources.member import Member
from pcprep.sources.tree import Tree
from pcprep.store.places import Place
from pcprep.store.records import UNREADABLE, as_record, load_record, read_record, save_record
from pcprep.store.upgrade import upgraded_source


class ArchiveCheck(NamedTuple):
    """The checksum that a fetched archive passed, which holds while its size, time and identity stay the same."""

    checksum: str
    size: int
    modified: int
    identity: int

    @classmethod
    def of(cls, archive: Path, checksum: str) -> "ArchiveCheck":
        status = archive.stat()
        return cls(checksum, status.st_size, status.st_mtime_ns, identity_of(status))


@dataclass(frozen=True)
class Provenance:
    """Where a source is and how it is read. A spare copy is kept, from which a damaged record is written again."""

    location: str  # The folder or archive: an absolute path, or the name of a file in the dataset's folder.
    reading: Reading
    digest: str
    archive_check: ArchiveCheck | None
    saved_in: str | None  # Where the dataset's folder was when this was written, which tells that it has moved since.

    @property
    def is_download(self) -> bool:
        return not Path(self.location).is_absolute() and self.location != ARRAYS

    @property
    def is_import(self) -> bool:
        return self.archive_check is None and Path(self.location).is_absolute()


@dataclass(frozen=True)
class Source(Provenance):
    dataset: Path  # The dataset's folder. It is not stored, so that a cache can move.
    layout: str
    pattern: str  # How the files lie, as `import` tells it.
    has_splits: bool  # Whether the source states its splits.
    up: Up  # The one axis of all its files, or else the layout's.
    formats: list[str]  # The suffixes of the shapes' files.
    classes: list[str]
    entries: list[Entry]
    files: dict[str, File]  # What was listed at `location`.
    labels_checksum: str | None  # Of the table of --labels, or the map of --segments.
    # The formats that could be read at the import. Holding to them keeps outputs fresh when a release adds one.
    suffixes: tuple[str, ...]
    repack: str | None  # A zip in `dataset` that is read in place of `location`, and its members.
    repacked_files: dict[str, File]
    unused: list[str]  # The files that the layout passed over and, of a tar.gz, those that were not repacked.
    release: str  # The version of pcprep that scanned it. Another may recognise more.
    notes: tuple[str, ...]  # What the layout and the drawing of splits had to tell.
    table_groups: dict[str, str] | None = None  # Those of --labels, by id. None in a record that did not keep them.
    layout_columns: str | None = None  # Those that the layout gives its text files.
    segs: dict[str, str] = field(default_factory=dict)  # The `.seg` of each shape's file that has one.
    parts: dict[str, dict[str, int]] = field(default_factory=dict)  # The published names and numbers, by class.
    legend: Legend | None = None  # The classes of the points, if the entries are scenes.
    areas: dict[str, Area] = field(default_factory=dict)  # By id, of the entries that are only a part of their file.
    companions: dict[str, list[str]] = field(default_factory=dict)  # The other files of a scene, by its entry's file.
    is_one_file: bool = False  # Whether `location` is a scene, and no folder or archive.

    @property
    def is_scenes(self) -> bool:
        return self.legend is not None

    @property
    def noun(self) -> str:
        return "area" if self.areas else "scene" if self.is_scenes else "shape"

    @property
    def classes_text(self) -> str:
        """Its classes, as words that follow the number of its entries."""
        if self.legend is None:
            return f"in {counted(len(self.classes), 'class', 'classes')}"
        if self.legend.classes:
            return f"with {counted(len(self.legend.classes), 'class', 'classes')}"
        return f"with {'ASPRS' if self.legend.is_asprs else 'numbered'} classes"

    @property
    def columns(self) -> str | None:
        return self.reading.columns or self.layout_columns

    @cached_property
    def groups(self) -> list[list[str]]:
        """The ids of each object that has several files. The rows of an HDF5 table have no names to go by."""
        files = [entry for entry in self.entries if ".h5/" not in entry.file and entry.id not in self.areas]
        layout = layout_named(self.layout)
        stems, group_by = list(map(layout.stem_of, files)), self.reading.group_by or layout.group_by
        return shared_objects(files, stems, group_by, self.table_groups) if files else []

    @property
    def lacks_table_groups(self) -> bool:
        return bool(self.reading.labels) and self.table_groups is None

    @property
    def origin(self) -> Path:
        return self.dataset / self.location

    @property
    def container(self) -> Path:
        """The folder or zip that the shapes are read from."""
        if self.is_one_file:
            return self.origin.parent
        return self.dataset / self.repack if self.repack else self.origin

    @property
    def is_saved_here(self) -> bool:
        return self.saved_in == str(self.dataset.resolve())

    @property
    def is_recorded(self) -> bool:
        """Whether the dataset still has this source, by the spare copy, which is far quicker to read."""
        own = Provenance(**{one.name: getattr(self, one.name) for one in fields(Provenance)})
        return find_provenance(self.dataset) == own and self.container.exists()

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
        folders = Tree(self.origin, new, self.reading.columns).shapes
        return any(folder or self.reading.labels or self.is_scenes for folder in folders) or any(
            map(_is_table, new if self.repack else ())
        )

    def up_of(self, entry: Entry) -> Up:
        """Return what the user said, or else what the file's format prescribes, or else the layout's."""
        return self.reading.up or up_of(entry.file, self.up)

    def file_of(self, entry: Entry) -> File:
        """Return a shape's file, with its companions and any `.seg`."""
        files = self.repacked_files if self.repack else self.files
        others = [seg] if (seg := self.segs.get(entry.file)) else self.companions.get(entry.file)
        return files[entry.file].with_parts(*(files[name] for name in others)) if others else files[entry.file]

    def member(self, entry: Entry) -> Member:
        parts = tuple(self.parts[self.classes[entry.label]].values()) if self.parts else ()
        scene = self.legend, self.areas.get(entry.id), self.layout if entry.file in self.companions else None
        return Member(entry.id, entry.label, self.file_of(entry), self.up_of(entry), parts, *scene)

    def save(self) -> None:
        here = replace(self, saved_in=str(self.dataset.resolve()))
        for name, kind in ((SOURCE, Source), (SPARE, Provenance)):
            stored = [one.name for one in fields(kind) if one.name != "dataset"]
            save_record(self.dataset / name, {key: getattr(here, key) for key in stored})


def load_source(dataset: Path) -> Source:
    if (source := find_source(dataset)) is None:
        raise InputError(f"{dataset / SOURCE} is missing. {_remedy(dataset)}")
    return source


def find_source(dataset: Path) -> Source | None:
    """Return the record of a dataset's source, or None if there is no such file.

    Raises:
        DamagedError: The file cannot be read, so nothing tells whether the outputs are fresh.
    """
    if not (path := dataset / SOURCE).is_file():
        return None
    try:
        source = as_record(read_record(path, upgraded_source) | {"dataset": dataset}, Source)
    except UNREADABLE as error:
        raise DamagedError(
            f"{path} is damaged ({error}). If the source is gone for good, remove that file to use the outputs "
            f"as they are. {_remedy(dataset)}"
        ) from None
    return _relocated(source, dataset, source.files)


def find_provenance(dataset: Place, name: str = SPARE) -> Provenance | None:
    """Return the provenance in one of a dataset's records, if that is there and sound."""
    try:
        found = load_record(dataset / name, Provenance, upgraded_source)
    except (FileNotFoundError, *UNREADABLE):
        return None
    return _relocated(found, dataset, {}) if isinstance(dataset, Path) else found


def _is_table(name: str) -> bool:
    return suffix_of(name) == ".h5"


def _relocated[Record: Provenance](record: Record, dataset: Path, files: dict[str, File]) -> Record:
    """Return the record with its source and its table at their new places, if they came along with the cache."""
    if (saved_in := record.saved_in) is None or saved_in == str(here := dataset.resolve()):
        return record

    def locate(path: str, is_same: Callable[[Path], bool]) -> str:
        if not Path(path).is_absolute() or not os.access(
            moved := (here / os.path.relpath(path, saved_in)).resolve(), os.R_OK
        ):
            return path
        # It may be other data: if the cache has left and the source has stayed, or if it merely holds the cache.
        is_doubtful = os.access(path, os.R_OK) and (not os.access(saved_in, os.F_OK) or moved in here.parents)
        return path if is_doubtful and not is_same(moved) else str(moved)

    location = locate(record.location, lambda folder: _has_any(folder, files))
    reading = record.reading.with_tables(lambda table: locate(table, lambda _: location != record.location))
    return replace(record, location=location, reading=reading)


def _has_any(folder: Path, files: dict[str, File]) -> bool:
    """Whether a folder or a zip has one of `files`, with the same content."""
    for file in files.values():
        with suppress(OSError, InputError):
            read_file(folder, file)
            return True
    return False


def _remedy(dataset: Path) -> str:
    """Return how to write a dataset's record again: a command, where the spare copy gives one."""
    spare, dataset = find_provenance(dataset), dataset if dataset.name not in ("", "..") else dataset.resolve()
    if (dataset / ARRAYS).is_file() and (spare is None or spare.location == ARRAYS):
        return "The outputs are kept. Call pcprep.from_arrays again, with the same arguments"
    if spare is None:
        return "Run the recipe, `pcprep fetch` or `pcprep import` that made it again, with the same options"
    if spare.is_import:
        words, options = ["import", spare.location], {"name": dataset.name, **vars(spare.reading)}
    elif dataset.name in CATALOGUE:
        algorithm, _, checksum = (spare.archive_check.checksum if spare.archive_check else "").partition(":")
        words = ["fetch", dataset.name]
        options = {
            "archive": None if spare.is_download else spare.location,
            "sha256": checksum if algorithm == "sha256" else None,
        }
    else:
        return "Run the recipe that made it again"
    words += option_words(options | {"cache": dataset.parent})
    return f"The outputs are kept. Mend it with: {shlex.join(['pcprep', *words])}"
