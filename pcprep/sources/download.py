"""Downloading one archive: resumed where it stopped, from the first mirror that gives the right bytes."""

import hashlib
import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pcprep.errors import PcprepError
from pcprep.progress import progress_bar, size_text
from pcprep.sources.catalogue import Mirror
from pcprep.store.hashing import fingerprint

if TYPE_CHECKING:
    import httpx

TIMEOUT_SECONDS = 30.0
_ATTEMPTS = 20  # For one mirror, and only while each gets further than the last.

log = logging.getLogger(__name__)


class DownloadError(PcprepError):
    """No mirror gave the archive, or an archive has the wrong checksum."""


class _MirrorError(Exception):
    """Why one mirror is of no use."""


def download(mirrors: Sequence[Mirror], folder: Path) -> tuple[Path, str]:
    """A verified file in `folder`, for the caller to rename, and the checksum that it passed."""
    failures = []
    for mirror in mirrors:
        part = folder / f"download-{fingerprint(mirror.url)[:16]}.part"
        log.info("Downloading %s", mirror.url)
        try:
            return part, _download_verified(mirror, part)
        except _MirrorError as error:
            failures.append(f"  {mirror.url}: {error}")
    advice = "Run the command again to resume, or get the archive another way and pass it with --archive FILE"
    raise DownloadError("\n".join(["the download failed:", *failures, advice]))


def passed_checksum(path: Path, checksums: Sequence[str]) -> str:
    """The one of `checksums` that a file has."""
    hashes = {name: hashlib.new(name, usedforsecurity=False) for name in {one.split(":")[0] for one in checksums}}
    with path.open("rb") as file, progress_bar("checksum", path.stat().st_size, "B") as bar:
        while block := file.read(1 << 20):
            for running in hashes.values():
                running.update(block)
            bar.update(len(block))
    found = sorted(f"{name}:{running.hexdigest()}" for name, running in hashes.items())
    for checksum in found:
        if checksum in checksums:
            return checksum
    raise DownloadError(
        f"its checksum is {', '.join(found)}, not {' or '.join(checksums)}. "
        "If it is a repacked copy that you trust, give its checksum with --sha256"
    )


def _download_verified(mirror: Mirror, part: Path) -> str:
    resumed = part.exists()
    _download_whole(mirror.url, part)
    try:
        return passed_checksum(part, mirror.checksums)
    except DownloadError as error:
        part.unlink()
        if resumed:  # The fault may lie in what an earlier run left.
            return _download_verified(mirror, part)
        raise _MirrorError(str(error)) from None


def _download_whole(url: str, part: Path) -> None:
    import httpx

    try:
        # The client takes proxies and certificates from the environment.
        with httpx.Client(follow_redirects=True, timeout=TIMEOUT_SECONDS) as client:
            for attempts_left in reversed(range(_ATTEMPTS)):
                had = _size(part)
                try:
                    return _download_rest(client, url, part)
                except httpx.TransportError:
                    if _size(part) <= had or not attempts_left:
                        raise
    except httpx.TimeoutException:
        raise _MirrorError(f"no answer for {TIMEOUT_SECONDS:g} s") from None
    # The last two come from a proxy: one of an unknown kind, and SOCKS, which needs one more package.
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, ImportError) as error:
        raise _MirrorError(str(error) or type(error).__name__) from None


def _download_rest(client: "httpx.Client", url: str, part: Path) -> None:
    start = _size(part)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    with client.stream("GET", url, headers=headers) as response:
        if start and response.status_code == 416:  # There is no rest.
            return
        _require_archive(response)
        if response.status_code != 206:  # The server ignored the range, and starts from the beginning.
            part.unlink(missing_ok=True)
            start = 0
        length = int(response.headers.get("Content-Length", 0))
        _require_room(part.parent, length)
        with part.open("ab") as file, progress_bar("download", start + length or None, "B", start) as bar:
            for block in response.iter_raw():
                bar.update(file.write(block))


def _require_archive(response: "httpx.Response") -> None:
    if response.status_code not in (200, 206):
        raise _MirrorError(f"HTTP {response.status_code} {response.reason_phrase}")
    if response.headers.get("Content-Type", "").lower().startswith("text/html"):
        raise _MirrorError("it answered with a web page, not an archive")


def _require_room(folder: Path, size: int) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise DownloadError(
            f"the download needs {size_text(size)}, but {folder} has {size_text(free)} free. "
            "Make room, or choose another --cache"
        )


def _size(part: Path) -> int:
    return part.stat().st_size if part.exists() else 0
