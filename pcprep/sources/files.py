"""The files of a folder or a zip, listed and read in the same way. An archive is never unpacked.

A file's content is known by its size and CRC-32. A zip's directory holds both, so a zip is listed without
inflating anything, and has the same digest as the folder that it was made from.
"""

import io
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from isal import isal_zlib

from pcprep.errors import InputError, ShapeError
from pcprep.formats import SUFFIXES, require_within_limit
from pcprep.formats.zip_member import DAMAGE, METHODS, read_member
from pcprep.progress import progress_bar
from pcprep.sources.limits import LimitedZip, require_modest_expansion
from pcprep.threads import run_in_threads, usable_cores

# What a layout may need beside the shapes: lists of ids, and tables of shapes with their own lists.
_BESIDE_SHAPES = (".txt", ".json", ".h5")
_HIDDEN = (".", "__MACOSX")
_THREADED_BYTES = 32 << 10  # Over smaller files, threads spend more on handing over the GIL than they gain.
_FILES_PER_TASK = 16


class DamagedFileError(ShapeError):
    """The bytes that were read are not those that were listed."""


class File(NamedTuple):
    name: str  # The path within the folder or archive, with forward slashes.
    size: int
    crc: int
    modified: int = 0  # On disk: the time of the last write.
    offset: int = -1  # In a zip: where the member is, how long and how packed.
    packed_size: int = 0
    method: int = zipfile.ZIP_STORED
    identity: int = 0  # On disk: see `identity_of`. With the size and `modified`, it vouches for `crc`.


class Listing(NamedTuple):
    files: dict[str, File]
    others: list[str]  # The names of files that no layout could use.
    clashes: tuple[str, ...] = ()  # The names that a zip gives to several members with different content.


def list_files(origin: Path, known: Mapping[str, File], dataset: Path, suffixes: tuple[str, ...] = SUFFIXES) -> Listing:
    """What a folder or a zip holds. A tar.gz can only be read through, so it is listed as one file.

    A file on disk is hashed unless `known` has it with the same size, time and identity. The cache that holds
    `dataset` is left out, should it lie inside the folder. Only files with one of `suffixes` may be shapes.
    """
    if origin.is_dir():
        cache = frozenset({dataset.resolve(), dataset.resolve().parent} - {origin.resolve()})
        entries = _walk(origin, "", cache)
        files = _on_disk({name: entries[name] for name in sorted(entries) if is_useful(name, suffixes)}, known)
        return Listing(files, sorted(entries.keys() - files.keys()))
    if is_tar(origin):
        return Listing(_on_disk({origin.name: str(origin)}, known), [])
    try:
        return list_zip(origin, suffixes)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None


def read_file(container: Path, file: File) -> bytes:
    """The bytes of a file of the folder or zip `container`, checked against its listing."""
    require_within_limit(file.size)
    data = (container / file.name).read_bytes() if file.offset < 0 else _read_member(container, file)
    if (len(data), isal_zlib.crc32(data)) != (file.size, file.crc):
        raise DamagedFileError("it is damaged, or has changed since it was listed; `pcprep verify` tells which")
    return data


def identity_of(status: os.stat_result) -> int:
    """A hash of a file's inode and change time, which tell it from another file of the same size and write time."""
    return hash((status.st_ino, status.st_ctime_ns))


def is_tar(archive: Path) -> bool:
    with archive.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def is_useful(name: str, suffixes: tuple[str, ...]) -> bool:
    return (lower := name.lower()).endswith(suffixes) or lower.endswith(_BESIDE_SHAPES)


def is_hidden(name: str) -> bool:
    """Whether a path is litter, such as `.DS_Store` or anything in `__MACOSX`, or climbs out with `..`."""
    return name.startswith(_HIDDEN) or "/." in name or "/__MACOSX" in name


def member_name(name: str) -> str:
    """An archive member's path as a folder would show it."""
    return name.replace("\\", "/").lstrip("/").removeprefix("./")


def _walk(folder: Path, prefix: str, visited: frozenset[Path]) -> dict[str, str]:
    """The path of each file, by its name. Links are followed, but never in a circle."""
    real = folder.resolve()
    if real in visited:
        return {}
    paths: dict[str, str] = {}
    for entry in list(os.scandir(folder)):
        if entry.name.startswith(_HIDDEN):
            continue
        if entry.is_dir():
            paths |= _walk(Path(entry.path), f"{prefix}{entry.name}/", visited | {real})
        elif entry.is_file() or entry.is_symlink():  # A broken link is an error later, not a shape that vanishes.
            paths[prefix + entry.name] = entry.path
    return paths


def _on_disk(paths: dict[str, str], known: Mapping[str, File]) -> dict[str, File]:
    files, unknown = {}, []
    for name, path in paths.items():
        status = os.stat(path)  # noqa: PTH116 - Making a Path for each file would slow every rerun.
        file, identity = known.get(name), identity_of(status)
        if not file or file.identity != identity or file.modified != status.st_mtime_ns or file.size != status.st_size:
            unknown.append(file := File(name, status.st_size, 0, status.st_mtime_ns, identity=identity))
        files[name] = file
    return files | _hashed(unknown, paths) if unknown else files


def _hashed(files: list[File], paths: dict[str, str]) -> dict[str, File]:
    """One thread takes all the small files, while the others share out the large ones."""
    small = [file for file in files if file.size < _THREADED_BYTES]
    large = [file for file in files if file.size >= _THREADED_BYTES]
    jobs = usable_cores() if large else 1
    count = min(len(large), max(4 * jobs, len(large) // _FILES_PER_TASK))
    tasks = [small, *(large[start::count] for start in range(count))]
    with progress_bar("hash", sum(file.size for file in files), "B") as bar:

        def hashed(file: File) -> File:
            crc = _crc_of(paths[file.name], file.size)
            bar.update(file.size)
            return file._replace(crc=crc)

        done = run_in_threads(lambda task: list(map(hashed, task)), tasks, jobs)
    return {file.name: file for task in done for file in task}


def _crc_of(path: str, size: int) -> int:
    crc, step = 0, min(size, 1 << 18)  # A buffer costs more than a tiny file does, so it is no larger than needed.
    with io.FileIO(path) as file:
        while block := file.read(step):
            crc = isal_zlib.crc32(block, crc)
    return crc


def list_zip(path: Path, suffixes: tuple[str, ...] = SUFFIXES) -> Listing:
    try:
        with LimitedZip(path) as packed, zipfile.ZipFile(packed, metadata_encoding="utf-8") as archive:
            members = archive.infolist()
    except UnicodeDecodeError:
        raise InputError(
            "its names are in an unstated code page, not UTF-8. Unpack it, and import the folder"
        ) from None
    except (zipfile.BadZipFile, NotImplementedError):
        raise InputError("it is not a folder, a whole zip or a tar.gz") from None
    if any(member.flag_bits & 1 or member.compress_type not in METHODS for member in members):
        raise InputError("it is encrypted, or not packed by deflate. Unpack it, and import the folder")
    files: dict[str, File] = {}
    others, clashes = set(), set()
    for member in members:
        name = member_name(member.filename)
        if not name or is_hidden(name) or name.endswith("/"):
            continue
        if not is_useful(name, suffixes):
            others.add(name)
            continue
        file = File(
            name, member.file_size, member.CRC, 0, member.header_offset, member.compress_size, member.compress_type
        )
        if files.get(name, file)[:3] != file[:3]:
            clashes.add(name)
        files[name] = file
    require_modest_expansion(sum(file.size for file in files.values()), path.stat().st_size)
    return Listing(dict(sorted(files.items())), sorted(others), tuple(sorted(clashes)))


def _read_member(path: Path, file: File) -> bytes:
    """Straight to the member, by a handle of its own: no directory to parse, no lock among threads."""
    try:
        with path.open("rb") as archive:
            return read_member(archive, file.offset, file.packed_size, file.method, file.size)
    except DAMAGE as error:  # type: ignore[misc]
        raise DamagedFileError(f"it is damaged in the archive ({error})") from None
