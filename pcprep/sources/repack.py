"""Zips that pcprep writes itself, for sources that cannot be read at random."""

import secrets
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZipFile

from isal import igzip, igzip_lib

from pcprep.errors import InputError
from pcprep.progress import progress_bar
from pcprep.sources.files import is_hidden, is_useful, member_name
from pcprep.sources.record import find_source
from pcprep.store.atomic import replacing

REPACKS = "repacked-*.zip"


def new_repack(dataset: Path) -> Path:
    """A name of its own, so that the recorded zip stays whole until the record is replaced."""
    return dataset / REPACKS.replace("*", secrets.token_hex(4))


@contextmanager
def tidying_repacks(dataset: Path) -> Iterator[None]:
    """Afterwards, whatever has happened, only the zip that the source's record names is left."""
    try:
        yield
    finally:
        for repack in dataset.glob(REPACKS):
            if (source := find_source(dataset)) is None or source.repack != repack.name:
                repack.unlink()


@contextmanager
def writing_zip(path: Path) -> Iterator[ZipFile]:
    """Members are stored as they are: deflating them would take longer than all the stages together."""
    with replacing(path) as private, ZipFile(private, "w") as archive:
        yield archive


def repack_tar(origin: Path, target: Path) -> list[str]:
    """Copy a tar.gz's useful files into a zip, and return the names of the rest.

    A member's name only ever names a member of the zip, never a path on disk.
    """
    others = []
    bar = progress_bar(f"repack {origin.name}", origin.stat().st_size, "B")
    try:
        with bar, origin.open("rb") as packed, igzip.open(packed) as stream, writing_zip(target) as archive:
            with tarfile.open(fileobj=stream, mode="r:") as tar:
                for member in tar:
                    name = member_name(member.name)
                    if member.isdir() or is_hidden(name):
                        continue
                    if is_useful(name):
                        _copy(tar, member, archive, name)
                    else:
                        others.append(name)
                    bar.update(packed.tell() - bar.n)
            while stream.read(1 << 20):  # The gzip stream's own checksum is tested at its end.
                pass
    except (tarfile.TarError, EOFError, igzip.BadGzipFile, igzip_lib.IsalError) as error:  # type: ignore[misc]
        raise InputError(f"it is not a whole tar.gz ({error})") from None
    return others


def _copy(tar: tarfile.TarFile, member: tarfile.TarInfo, archive: ZipFile, name: str) -> None:
    content = tar.extractfile(member) if member.isfile() else None
    if content is None:
        raise InputError(f"its member {name} is a link, not a file. Unpack it, and import the folder")
    with content, archive.open(name, "w", force_zip64=True) as copy:
        shutil.copyfileobj(content, copy, 1 << 20)
