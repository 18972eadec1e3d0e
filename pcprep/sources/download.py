"""Downloading one archive: resumed where it stopped, from the first mirror that gives the right bytes."""

import hashlib
import logging
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pcprep.errors import PcprepError
from pcprep.progress import progress_bar, size_text
from pcprep.sources.catalogue import Mirror
from pcprep.store.address import cause_without_secrets, without_secrets
from pcprep.store.hashing import fingerprint

if TYPE_CHECKING:
    import httpx

TIMEOUT_SECONDS = 30.0
PAUSES_SECONDS = (0.5, 1.0, 2.0, 4.0, 8.0)  # After each failure in a row that brought no new byte.
LONGEST_WAIT_SECONDS = 120.0  # That a server's Retry-After is granted.
_ATTEMPTS = 50  # For one mirror, in all.
_BUSY = (408, 429, 500, 502, 503, 504)

log = logging.getLogger(__name__)


class DownloadError(PcprepError):
    """No mirror gave the archive, or an archive has the wrong checksum."""


class _MirrorError(Exception):
    """Why one mirror is of no use."""


class _BusyError(_MirrorError):
    """A refusal that may pass, with the seconds that the server asks to be left alone."""

    def __init__(self, reason: str, wait: float) -> None:
        super().__init__(reason)
        self.wait = wait


def download(mirrors: Sequence[Mirror], folder: Path) -> tuple[Path, str]:
    """A verified file in `folder`, for the caller to rename, and the checksum that it passed."""
    failures = []
    for mirror in mirrors:
        shown = without_secrets(mirror.url)
        part = folder / f"download-{fingerprint(shown)[:16]}.part"  # An address that is signed anew still resumes.
        log.info("Downloading %s", shown)
        try:
            return part, _download_verified(mirror, part)
        except _MirrorError as error:
            failures.append(f"  {shown}: {error}")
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
        with _discreet_logs(), httpx.Client(follow_redirects=True, timeout=TIMEOUT_SECONDS) as client:
            _download_retrying(client, url, part)
    except httpx.TimeoutException:
        raise _MirrorError(f"no answer for {TIMEOUT_SECONDS:g} s") from None
    except httpx.NetworkError as error:  # These are the system's words, which name at most a host.
        raise _MirrorError(str(error) or type(error).__name__) from None
    # The last two come from a proxy: one of an unknown kind, and SOCKS, which needs one more package.
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, ImportError) as error:
        raise _MirrorError(cause_without_secrets(error, url)) from None


def _download_retrying(client: "httpx.Client", url: str, part: Path) -> None:
    """Go on at once after a failure that brought new bytes, and after growing pauses otherwise."""
    import httpx

    failures, furthest = 0, _size(part)
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            _download_rest(client, url, part)
            return
        except (_BusyError, httpx.NetworkError, httpx.RemoteProtocolError, httpx.TimeoutException) as error:
            failures, furthest = 0 if _size(part) > furthest else failures + 1, max(furthest, _size(part))
            # A host that is silent, or cannot be reached at all, is better left for the next mirror.
            is_down = isinstance(error, httpx.TimeoutException) or (attempt == 1 and _is_unreachable(error))
            if attempt == _ATTEMPTS or failures > len(PAUSES_SECONDS) or (failures and is_down):
                raise
            if failures:
                reason, wait = (error, error.wait) if isinstance(error, _BusyError) else ("The connection failed", 0)
                log.info("%s. Trying again in %.3g s", reason, pause := max(PAUSES_SECONDS[failures - 1], wait))
                time.sleep(pause)


def _is_unreachable(error: Exception) -> bool:
    import httpx

    return isinstance(error, httpx.ConnectError) and not re.search("reset|EOF", str(error))  # Not cut in a handshake.


@contextmanager
def _discreet_logs() -> Iterator[None]:
    """Hide the secrets of the addresses that the HTTP libraries log, those of redirects too."""

    def hide(record: logging.LogRecord) -> bool:
        record.msg, record.args = without_secrets(record.getMessage()), ()
        return True

    loggers = [logging.getLogger(name) for name in ("httpx", "httpcore.http11", "httpcore.proxy")]
    for logger in loggers:
        logger.addFilter(hide)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(hide)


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
    import httpx

    status = f"HTTP {response.status_code} {httpx.codes.get_reason_phrase(response.status_code)}".strip()
    if response.status_code in _BUSY:
        if (wait := _seconds_asked(response.headers.get("Retry-After", ""))) > LONGEST_WAIT_SECONDS:
            raise _MirrorError(f"{status}, and it asks to wait for {wait:,.0f} s")
        raise _BusyError(status, wait)
    if response.status_code not in (200, 206):
        raise _MirrorError(status)
    if response.headers.get("Content-Type", "").lower().startswith("text/html"):
        raise _MirrorError("it answered with a web page, not an archive")


def _seconds_asked(retry_after: str) -> float:
    """A Retry-After header, which is a count of seconds or a date, as seconds from now."""
    from email.utils import mktime_tz, parsedate_tz

    with suppress(ValueError, OverflowError):
        return mktime_tz(date) - time.time() if (date := parsedate_tz(retry_after)) else float(int(retry_after))
    return 0


def _require_room(folder: Path, size: int) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise DownloadError(
            f"the download needs {size_text(size)}, but {folder} has {size_text(free)} free. "
            "Make room, or choose another --cache"
        )


def _size(part: Path) -> int:
    return part.stat().st_size if part.exists() else 0
