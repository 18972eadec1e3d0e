"""Bringing a catalogued dataset into the cache."""

import logging
import re
import time
from contextlib import suppress
from pathlib import Path

from pcprep import __version__
from pcprep.advice import command
from pcprep.cache import ARRAYS, DOWNLOADS, PARTS, locked
from pcprep.errors import InputError
from pcprep.parameters import Fetch, Reading
from pcprep.sources.catalogue import Distribution, Mirror, look_up
from pcprep.sources.download import DownloadError, download, passed_checksum
from pcprep.sources.files import is_tar
from pcprep.sources.record import ArchiveCheck, Provenance
from pcprep.sources.register import last_import, register
from pcprep.sources.summary import Registered
from pcprep.store.atomic import replacing

_GENERATED = f"generated:{__version__}"

log = logging.getLogger(__name__)


def fetch(name: str, dataset: Path, options: Fetch) -> Registered:
    """Download, verify and register the catalogue's `name` as `dataset`, unless that has been done."""
    started, distribution = time.perf_counter(), look_up(name)
    if not distribution.mirrors and options != Fetch():
        raise InputError(f"{name} is generated, so it takes no --url, --sha256 or --archive")
    mirrors = _mirrors(distribution, options)
    checksums = list(dict.fromkeys(one for mirror in mirrors for one in mirror.checksums)) or [_GENERATED]
    given = Path(options.archive).resolve() if options.archive else None
    log.info("%s", distribution.terms)
    with locked(dataset):
        before, last = last_import(dataset)
        advice = f"Choose another --cache, or remove it with: {command(dataset, 'clean', '--all')}"
        refusal = advice if last and (last.is_import or last.location == ARRAYS) else None
        if last and refusal and not given:  # Before a download, which could replace its archive.
            raise InputError(f"{dataset} already holds other data, from {dataset / last.location}. {advice}")
        if last and given in (None, dataset / last.location) and (passed := _still_passed(dataset, last, checksums)):
            location, checksum = last.location, passed
        elif given:
            location, checksum = str(given), _check_given(given, checksums)
        elif mirrors:
            location, checksum = _find_download(dataset, checksums) or _download(dataset, mirrors)
        else:
            location, checksum = _generate(dataset, distribution), _GENERATED
        check = ArchiveCheck.of(dataset / location, checksum)
        reading = Reading(subset=distribution.subset, layout=distribution.layout)
        return register(dataset, before, location, reading, refusal=refusal, started=started, archive_check=check)


def _mirrors(distribution: Distribution, options: Fetch) -> list[Mirror]:
    """The mirrors to try. With no --sha256, the user's address may hold any of the catalogue's archives."""
    if options.url and options.archive:
        raise InputError("give --url or --archive, not both")
    if options.archive and "://" in options.archive:
        raise InputError("--archive takes a file on disk. For an address, use --url")
    mirrors = list(distribution.mirrors)
    if options.url:
        mirrors = [Mirror(options.url, tuple(one for mirror in mirrors for one in mirror.checksums))]
    if options.sha256 is None:
        return mirrors
    if not re.fullmatch("[0-9a-fA-F]{64}", options.sha256):
        raise InputError(f"sha256 must be 64 hexadecimal digits, not {options.sha256!r}")
    return [Mirror(mirror.url, (f"sha256:{options.sha256.lower()}",)) for mirror in mirrors]


def _still_passed(dataset: Path, before: Provenance, checksums: list[str]) -> str | None:
    """The checksum of the archive that was fetched before. It is hashed only if it may have changed."""
    archive = dataset / before.location
    if not before.archive_check or before.archive_check.checksum not in checksums or not archive.is_file():
        return None
    if before.archive_check == ArchiveCheck.of(archive, before.archive_check.checksum):
        return before.archive_check.checksum
    with suppress(DownloadError):
        return None if checksums == [_GENERATED] else passed_checksum(archive, checksums)
    return None


def _check_given(archive: Path, checksums: list[str]) -> str:
    if not archive.is_file():
        raise InputError(f"{archive} is not a file. For a folder, use `pcprep import`")
    try:
        return passed_checksum(archive, checksums)
    except DownloadError as error:
        raise DownloadError(f"{archive}: {error}") from None


def _find_download(dataset: Path, checksums: list[str]) -> tuple[str, str] | None:
    """The name and checksum of a sound archive that no record names, as after a kill or in a copy of the cache."""
    for name in DOWNLOADS:
        with suppress(FileNotFoundError, DownloadError):
            return name, passed_checksum(dataset / name, checksums)
    return None


def _download(dataset: Path, mirrors: list[Mirror]) -> tuple[str, str]:
    part, checksum = download(mirrors, dataset)
    archive = part.replace(dataset / DOWNLOADS[is_tar(part)])
    for abandoned in dataset.glob(PARTS):
        abandoned.unlink()
    return archive.name, checksum


def _generate(dataset: Path, distribution: Distribution) -> str:
    from pcprep.sources.demo import write_demo, write_demo_parts, write_demo_scenes

    writers = {None: write_demo, "demo-parts": write_demo_parts, "demo-scenes": write_demo_scenes}
    with replacing(dataset / DOWNLOADS[0]) as private:
        writers[distribution.layout](private)
    return DOWNLOADS[0]
