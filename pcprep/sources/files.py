"""The files of a folder or a zip, listed and read in the same way. An archive is never unpacked.

A file's content is known by its size and CRC-32. A zip's directory holds both, so a zip is listed without
inflating anything, and has the same digest as the folder that it was made from.
"""

from __future__ import annotations

import io
import os
import zipfile
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from isal import isal_zlib

from pcprep.errors import InputError, ShapeError
from pcprep.formats import HAS_COMPANIONS, SUFFIXES, companions, parse, require_within_limit, stem_of
from pcprep.formats.zip_member import DAMAGE, METHODS, read_member
from pcprep.lazy import np
from pcprep.progress import progress_bar
from pcprep.shape import Shape
from pcprep.sources.limits import LimitedZip, require_modest_expansion
from pcprep.threads import run_in_threads, usable_cores

SEG = ".seg"
LISTED = (*SUFFIXES, SEG, ".label")
"""The suffixes of shapes, and of the files that hold their labels."""
# What a layout may need beside the shapes: lists of ids, and tables of shapes with their own lists.
_BESIDE_SHAPES = (".txt", ".json", ".h5")
_HIDDEN = (".", "__MACOSX")
_THREADED_BYTES = 32 << 10  # Over smaller files, threads spend more on handing over the GIL than they gain.
_FILES_PER_TASK = 16
_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_HASH_BLOCK_BYTES = 1 << 18
_WITH_BUFFERS = tuple(suffix + packing for suffix in HAS_COMPANIONS for packing in ("", ".gz"))
_GZIP_START = b"\x1f\x8b"
_MISSING = -1  # The size of a buffer that is not there.
_NOT_AS_LISTED = "it is damaged, or has changed since it was listed; `pcprep verify` tells which"
_ENCRYPTED, _NAMED_IN_UTF8 = 1, 1 << 11  # Flags of a zip's member.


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
    buffers: tuple[File, ...] = ()  # The files that a glTF or a scene also has, and then any `.seg` with its labels.

    @property
    def seg(self) -> File | None:
        return self.buffers[-1] if self.buffers and self.buffers[-1].name.lower().endswith(SEG) else None

    def with_parts(self, *parts: File) -> File:
        """Return it with more files, such as one of labels, as a part of its content."""
        return self._replace(buffers=(*self.buffers, *parts))

    @property
    def parts(self) -> list[File]:
        """Return this file, and those of its buffer files that exist."""
        return [self, *(buffer for buffer in self.buffers if buffer.size != _MISSING)]

    @property
    def content(self) -> tuple[int, ...]:
        """Its size and CRC-32, and then those of its buffers."""
        return sum((buffer[1:3] for buffer in self.buffers), self[1:3]) if self.buffers else self[1:3]


class Listing(NamedTuple):
    files: dict[str, File]
    others: list[str]  # The names of files that no layout could use.
    clashes: tuple[str, ...] = ()  # The names that a zip gives to several members with different content.


def list_files(origin: Path, known: Mapping[str, File], dataset: Path, suffixes: tuple[str, ...] = LISTED) -> Listing:
    """What a folder or a zip holds. A tar.gz can only be read through, so it is listed as one file.

    A file on disk is hashed unless `known` has it with the same size, time and identity. The cache that holds
    `dataset` is left out, should it lie inside the folder. Only files with one of `suffixes` may be shapes.
    """
    if origin.is_dir():
        cache = frozenset({dataset.resolve(), dataset.resolve().parent} - {origin.resolve()})
        paths, useful = _walk(origin, "", cache), suffixes + _BESIDE_SHAPES
        files = _on_disk({name: paths[name] for name in sorted(paths) if name.lower().endswith(useful)}, known)
        _add_buffers(origin, files, known, lambda names: _on_disk({n: paths[n] for n in names if n in paths}, known))
        return Listing(files, sorted(paths.keys() - files.keys()))
    if is_one_file(origin):
        return Listing(_on_disk({path.name: str(path) for path in (origin, seg_beside(origin)) if path}, known), [])
    if is_tar(origin):
        return Listing(_on_disk({origin.name: str(origin)}, known), [])
    try:
        return list_zip(origin, suffixes, known)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None


def read_file(container: Path, file: File) -> bytes:
    """The bytes of a file of the folder or zip `container`, checked against its listing."""
    require_within_limit(file.size)
    data = _read_on_disk(container, file) if file.offset < 0 else _read_member(container, file)
    if (len(data), isal_zlib.crc32(data)) != (file.size, file.crc):
        raise DamagedFileError(_NOT_AS_LISTED)
    return data


def require_as_listed(container: Path, file: File) -> None:
    """Raise as `read_file` would for a file's content. One on disk may have any size, since none of it is kept."""
    if file.offset >= 0:
        read_file(container, file)
    elif ((path := container / file.name).stat().st_size, _crc_of(str(path), file.size)) != (file.size, file.crc):
        raise DamagedFileError(_NOT_AS_LISTED)


def read_shape(
    container: Path,
    file: File,
    columns: str | None,
    attributes: Collection[str] | None = None,
    read: Callable[[File], bytes] | None = None,
) -> Shape:
    """Return the shape in a listed file and its buffers. `read` stands in for `read_file`."""
    read = read or partial(read_file, container)

    def beside(name: str) -> bytes:
        return read({part.name: part for part in file.parts}[folder_of(file.name) + name])

    return parse(read(file), file.name, columns, attributes, beside)


def npy_bytes(array: np.ndarray) -> bytes:
    """Return an array as a `.npy` file in C order. `np.save` would spend more on the header than on a small cloud."""
    return _npy_header(array.dtype, array.shape) + array.tobytes()


class _Escaped(list[Any]):
    """A list that NumPy writes in ASCII. A header of version 1 cannot hold a field's name in UTF-8."""

    def __repr__(self) -> str:
        return ascii(list(self))


@lru_cache(maxsize=4096)
def _npy_header(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    descr = np.lib.format.dtype_to_descr(dtype)
    header = {"descr": _Escaped(descr) if dtype.names else descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), header)
    return stream.getvalue()


def folder_of(path: str) -> str:
    """Return the start of a path, up to and with its last slash."""
    return path[: path.rfind("/") + 1]


def identity_of(status: os.stat_result) -> int:
    """A hash of a file's inode and change time, which tell it from another file of the same size and write time."""
    return hash((status.st_ino, status.st_ctime_ns))


def seg_beside(path: Path) -> Path | None:
    """Return `a.ply.seg`, or else `a.seg`, for `a.ply`, if there is one."""
    return next(filter(Path.is_file, (path.with_name(stem + SEG) for stem in (path.name, stem_of(path.name)))), None)


def is_one_file(origin: Path) -> bool:
    """Whether a source is one cloud, and not a folder or an archive. An archive may have any name."""
    if not (origin.name.lower().endswith(SUFFIXES) and origin.is_file()):
        return False
    return origin.suffix.lower() in (".gz", ".npz") or _start_of(origin) not in (b"PK", _GZIP_START)


def is_tar(archive: Path) -> bool:
    return _start_of(archive) == _GZIP_START and not is_one_file(archive)


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(2)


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


def _add_buffers(
    container: Path, files: dict[str, File], known: Mapping[str, File], listed: Callable[[set[str]], dict[str, File]]
) -> None:
    """Give each glTF among `files` its buffers. `listed` supplies those with a suffix that no reader has."""
    names_of = {}
    for name in [name for name in files if name.lower().endswith(_WITH_BUFFERS)]:
        if name in known and known[name][:3] == files[name][:3]:
            names_of[name] = [buffer.name for buffer in known[name].buffers]
        else:
            with suppress(ShapeError):  # A damaged file is for the first stage to report, or to skip.
                names_of[name] = [folder_of(name) + one for one in companions(read_file(container, files[name]), name)]
    files |= listed({buffer for buffers in names_of.values() for buffer in buffers if buffer not in files})
    for name, buffers in names_of.items():
        found = (files.get(buffer, File(buffer, _MISSING, 0))._replace(buffers=()) for buffer in buffers)
        files[name] = files[name]._replace(buffers=tuple(found))


def _on_disk(paths: dict[str, str], known: Mapping[str, File]) -> dict[str, File]:
    """Return the files at `paths`, in their order. Those that may differ from `known` are hashed."""
    files, unknown = dict[str, Any](), []
    for name, path in paths.items():
        status = os.stat(path)  # noqa: PTH116 - Making a Path for each file would slow every rerun.
        file = files[name] = known.get(name)
        size, modified, identity = status.st_size, status.st_mtime_ns, identity_of(status)
        if not file or file.identity != identity or file.modified != modified or file.size != size:
            unknown.append((name, size, modified, identity))
    return files | _hashed(unknown, paths) if unknown else files


def _hashed(stamps: list[tuple[str, int, int, int]], paths: dict[str, str]) -> dict[str, File]:
    """Hash files, given by name, size, time and identity. One thread takes the small ones, and the rest the large."""
    small = [stamp for stamp in stamps if stamp[1] < _THREADED_BYTES]
    large = [stamp for stamp in stamps if stamp[1] >= _THREADED_BYTES]
    jobs = usable_cores() if large else 1
    count = min(len(large), max(4 * jobs, len(large) // _FILES_PER_TASK))
    tasks = [small, *(large[start::count] for start in range(count))]
    with progress_bar("hash", sum(stamp[1] for stamp in stamps), "B") as bar:

        def hashed(task: list[tuple[str, int, int, int]]) -> list[File]:
            files = [
                File(name, size, _crc_of(paths[name], size), modified, -1, 0, zipfile.ZIP_STORED, identity)
                for name, size, modified, identity in task
            ]
            bar.update(sum(file.size for file in files))
            return files

        return {file.name: file for task in run_in_threads(hashed, tasks, jobs) for file in task}


def _crc_of(path: str, size: int) -> int:
    """A file object, and a last read that finds nothing, would each cost as much as hashing a small file."""
    descriptor, crc = os.open(path, _READ_ONLY), 0
    try:
        while size > 0 and (block := os.read(descriptor, min(size, _HASH_BLOCK_BYTES))):
            crc, size = isal_zlib.crc32(block, crc), size - len(block)
    finally:
        os.close(descriptor)
    return crc


def list_zip(path: Path, suffixes: tuple[str, ...] = LISTED, known: Mapping[str, File] | None = None) -> Listing:
    try:
        with LimitedZip(path) as packed, zipfile.ZipFile(packed, metadata_encoding="latin-1") as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError):
        raise InputError("it is not a folder, a whole zip or a tar.gz, or a scene in a known format") from None
    files: dict[str, File] = {}
    others, clashes, useful = {}, set(), suffixes + _BESIDE_SHAPES
    for member in members:
        name = member_name(_decoded_name(member))
        if not name or is_hidden(name) or name.endswith("/"):
            continue
        if not name.lower().endswith(useful):
            others[name] = member
            continue
        file = _member_file(name, member)
        if name in files and files[name][:3] != file[:3]:
            clashes.add(name)
        files[name] = file
    require_modest_expansion(sum(file.size for file in files.values()), path.stat().st_size)
    files = dict(sorted(files.items()))
    _add_buffers(
        path, files, known or {}, lambda names: {n: _member_file(n, others.pop(n)) for n in names & others.keys()}
    )
    return Listing(files, sorted(others), tuple(sorted(clashes)))


def _decoded_name(member: zipfile.ZipInfo) -> str:
    """Read a name as UTF-8, even if the zip does not say so. Other bytes are kept, as in the names of a folder."""
    if member.flag_bits & _NAMED_IN_UTF8 or member.filename.isascii():
        return member.filename
    return member.orig_filename.encode("latin-1").decode(errors="surrogateescape")


def _member_file(name: str, member: zipfile.ZipInfo) -> File:
    if member.flag_bits & _ENCRYPTED or member.compress_type not in METHODS:
        raise InputError("it is encrypted, or not packed by deflate. Unpack it, and import the folder")
    return File(name, member.file_size, member.CRC, 0, member.header_offset, member.compress_size, member.compress_type)


def _read_on_disk(folder: Path, file: File) -> bytes:
    """Return a file's bytes, or one more than were listed. A file object would cost more than reading a small file."""
    descriptor = os.open(f"{folder}/{file.name}", _READ_ONLY)
    try:
        data = os.read(descriptor, file.size + 1)
        while len(data) < file.size and (more := os.read(descriptor, file.size + 1 - len(data))):
            data += more
    finally:
        os.close(descriptor)
    return data


def _read_member(path: Path, file: File) -> bytes:
    """Straight to the member, by a handle of its own: no directory to parse, no lock among threads."""
    try:
        with path.open("rb") as archive:
            return read_member(archive, file.offset, file.packed_size, file.method, file.size)
    except DAMAGE as error:  # type: ignore[misc]
        raise DamagedFileError(f"it is damaged in the archive ({error})") from None
