"""The listed files of a source, as a layout looks through them, and which of them may be shapes."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pcprep.errors import InputError, ShapeError
from pcprep.formats import SUFFIXES, stem_of
from pcprep.sources.files import SEG, File, folder_of, read_file, read_shape
from pcprep.sources.sidecars import sidecars

type Folder = tuple[str, ...]

_PAPERWORK = re.compile(
    r"(read_?me.*|licen[cs]e|copying|changelog|notes|labels|classes|annotations|metadata|manifest|filelist)"
    r"\.(txt|csv|npy|npz)(\.gz)?"
)
_TEXT = (".txt", ".csv")
_DOUBTFUL = (".bin", ".asc", ".bin.gz", ".asc.gz", ".txt.gz", ".csv.gz")
_THREE_NUMBERS = re.compile(rb"""(?<![\w.-])(?:[-+]?\.?\d[\d.eE+-]{0,40}[ \t,;|"']{1,40}){2}[-+]?\.?\d""")


def may_be_shape(name: str) -> bool:
    """Whether a file's name is that of a readable format, and not one such as `README.txt`."""
    return (lower := name.lower()).endswith(SUFFIXES) and not _PAPERWORK.fullmatch(lower)


def is_doubtful(name: str) -> bool:
    """Whether a file has a suffix such as `.bin`, which many programs use for other things than clouds."""
    return name.lower().endswith(_DOUBTFUL)


@dataclass(frozen=True)
class Tree:
    container: Path  # The folder or zip.
    files: dict[str, File]  # By their paths in it.
    columns: str | None = None
    is_one_file: bool = False  # The source is a file of the folder `container`, with any `.seg`.

    def find(self, name: str) -> str | None:
        """Return the path of the shallowest file with this name."""
        found = [path for path in self.files if name in path and path.rpartition("/")[2] == name]
        return min(found, key=lambda path: path.count("/"), default=None)

    def read(self, path: str) -> bytes:
        if path not in self.files:
            raise InputError(f"{path} is missing")
        try:
            return read_file(self.container, self.files[path])
        except ShapeError as error:
            raise InputError(f"{path}: {error}") from None

    def lines(self, path: str) -> list[str]:
        """Return the lines of a list, stripped, without the blank ones."""
        text = self.read(path).decode("utf-8-sig", errors="replace")
        return [line.strip() for line in text.splitlines() if line.strip()]

    def all_but(self, paths: Iterable[str]) -> set[str]:
        """Return the paths of the files that are neither among `paths` nor a buffer."""
        return self.files.keys() - paths - self.buffers

    def segs_beside(self, shapes: Iterable[str]) -> dict[str, str]:
        """Return the `.seg` of each of these files that has one: `a.ply.seg`, or else `a.seg`, for `a.ply`."""
        by_stem = {path[: -len(SEG)]: path for path in self.files if path[-len(SEG) :].lower() == SEG}
        owners: dict[str, str] = {}
        for path in shapes if by_stem else ():
            seg = by_stem.get(path) or by_stem.get(folder_of(path) + stem_of(path))
            if seg and owners.setdefault(seg, path) != path:
                raise InputError(
                    f"{seg} may hold the labels of {owners[seg]} or of {path}. Name it after the whole file, "
                    f"as in {path}{SEG}"
                )
        return {path: seg for seg, path in owners.items()}

    @cached_property
    def buffers(self) -> set[str]:
        return {buffer.name for file in self.files.values() for buffer in file.buffers}

    @cached_property
    def with_sidecars(self) -> dict[Folder, list[str]]:
        """The paths of the files that may be shapes or their sidecars, by folder."""
        found, buffers = defaultdict(list), self.buffers
        for path in self.files:
            folder, _, name = path.rpartition("/")
            if may_be_shape(name) and path not in buffers:
                found[folder].append(path)
        folders = {tuple(folder.split("/")) if folder else (): paths for folder, paths in found.items()}
        return self._without_strays(folders)

    @cached_property
    def candidates(self) -> dict[Folder, list[str]]:
        """The same without the sidecars."""
        return _without(self.with_sidecars, sidecars(self.with_sidecars))

    @cached_property
    def shapes(self) -> dict[Folder, list[str]]:
        """The same without the folders of prose: one of only text files must show three numbers in a row."""
        return {folder: paths for folder, paths in self.candidates.items() if self._holds_shapes(paths)}

    def _holds_shapes(self, paths: list[str]) -> bool:
        if not all(path.lower().endswith(_TEXT) for path in paths):
            return True
        starts = (self.read(path)[: 1 << 16] for path in sorted(paths, key=lambda path: self.files[path].size))
        try:
            return any(_THREE_NUMBERS.search(start.replace(b"\0", b"")) for start in starts)  # UTF-16 has the zeros.
        except InputError:  # A damaged file is for the first stage to report, or to skip.
            return True

    def _without_strays(self, folders: dict[Folder, list[str]]) -> dict[Folder, list[str]]:
        """Leave out a gzipped file beside its original, and doubtful files that are no clouds among other formats."""
        paths = [path for paths in folders.values() for path in paths if path[-3:].lower() in ("bin", "asc", ".gz")]
        strays = {path for path in paths if path[-3:].lower() == ".gz" and path[:-3] in self.files}
        doubtful = {path for path in paths if is_doubtful(path)} - strays
        if 0 < len(doubtful) < sum(map(len, folders.values())) - len(strays):
            for paths in _without(folders, strays).values():
                own = [path for path in paths if path in doubtful]
                whole = {stem_of(path) for path in paths if not path.lower().endswith(_TEXT + _DOUBTFUL)}
                if len(own) < len(paths):
                    strays.update(path for path in own if stem_of(path) in whole or not self._is_cloud(path))
                elif not any(map(self._is_cloud, own)):  # In a folder of scans, a bad one is for a stage to report.
                    strays.update(own)
        return _without(folders, strays)

    def _is_cloud(self, path: str) -> bool:
        try:
            read_shape(self.container, self.files[path], self.columns, attributes=())
        except ShapeError:
            return False
        return True


def _without(folders: dict[Folder, list[str]], unwanted: set[str]) -> dict[Folder, list[str]]:
    if not unwanted:
        return folders
    kept = {folder: [path for path in paths if path not in unwanted] for folder, paths in folders.items()}
    return {folder: paths for folder, paths in kept.items() if paths}
