"""Zips that pcprep writes itself, for sources that cannot be read at random."""

import secrets
import shutil
import tarfile
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from zipfile import ZipFile

from isal import igzip, igzip_lib

from pcprep.cache import REPACKS
from pcprep.errors import DamagedError, InputError
from pcprep.progress import progress_bar
from pcprep.sources.files import Listing, is_hidden, is_useful, list_zip, member_name
from pcprep.sources.limits import (
    BLOCK_BYTES,
    LimitedMember,
    LimitedTar,
    require_few_members,
    require_few_tar_members,
    require_modest_expansion,
)
from pcprep.sources.record import find_source
from pcprep.store.atomic import replacing


def new_repack(dataset: Path) -> Path:
    """Return a new name for a zip, so that the recorded zip stays whole until the record is replaced."""
    return dataset / f"repacked-{secrets.token_hex(4)}.zip"


@contextmanager
def tidying_repacks(dataset: Path) -> Iterator[None]:
    """Remove every repacked zip that the source's record does not name, when the block ends or fails."""
    try:
        yield
    finally:
        with suppress(DamagedError):  # Such a record does not say which to keep.
            for repack in dataset.glob(REPACKS):
                if (source := find_source(dataset)) is None or source.repack != repack.name:
                    repack.unlink()


@contextmanager
def writing_zip(path: Path) -> Iterator[ZipFile]:
    """Write a zip whole or not at all. It is not deflated, which would take longer than all the stages together."""
    with replacing(path) as private, ZipFile(private, "w") as archive:
        yield archive


def repack_tar(origin: Path, target: Path, suffixes: tuple[str, ...], buffers: Collection[str] = ()) -> Listing:
    """Copy a tar.gz's useful files and `buffers` into a zip, and list it. The rest are the listing's `others`.

    A member's name only ever names a member of the zip, never a path on disk.
    """
    others = []
    try:
        require_few_tar_members(origin)
        with writing_zip(target) as archive, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Duplicate name")  # Listing the zip tells whether they differ.
            for tar, member in _members(origin):
                name = member_name(member.name)
                if member.isdir() or is_hidden(name):
                    continue
                if is_useful(name, suffixes) or name in buffers:
                    _copy(tar, member, archive, name)
                else:
                    others.append(name)
    except (tarfile.TarError, EOFError, igzip.BadGzipFile, igzip_lib.IsalError) as error:  # type: ignore[misc]
        raise InputError(f"it is not a whole tar.gz ({error})") from None
    listing = list_zip(target)
    # Only a glTF tells that a file with another suffix is its buffer, and that may have gone by already.
    missed = {buffer.name for file in listing.files.values() for buffer in file.buffers}.intersection(others)
    return repack_tar(origin, target, suffixes, missed) if missed else listing._replace(others=others)


def _members(origin: Path) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
    """Each member, once its header has shown that the archive stays within the limits."""
    with (
        progress_bar(f"repack {origin.name}", origin.stat().st_size, "B") as bar,
        LimitedTar(origin) as stream,
        tarfile.open(fileobj=stream, mode="r:", tarinfo=LimitedMember) as tar,
    ):
        unpacked = 0
        for count, member in enumerate(tar, 1):
            unpacked += member.size
            require_few_members(count)
            require_modest_expansion(unpacked, stream.packed_size)
            yield tar, member
            bar.update(stream.packed_position - bar.n)
        while stream.read(BLOCK_BYTES):  # The gzip stream's own checksum is tested at its end.
            pass


def _copy(tar: tarfile.TarFile, member: tarfile.TarInfo, archive: ZipFile, name: str) -> None:
    content = tar.extractfile(member) if member.isfile() else None
    if content is None:
        raise InputError(f"its member {name} is a link, not a file. Unpack it, and import the folder")
    if any("\ud800" <= character <= "\udfff" for character in name):
        raise InputError(f"the name of its member {name} is not UTF-8. Unpack it, and import the folder")
    with content, archive.open(name, "w", force_zip64=True) as copy:
        shutil.copyfileobj(content, copy, BLOCK_BYTES)
