"""One writer at a time, for a dataset or a run."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pcprep.errors import InputError
from pcprep.progress import printable

log = logging.getLogger(__name__)


@contextmanager
def holding(path: Path, *, wait: bool) -> Iterator[None]:
    """Hold the lock file `path`. If another process has it, wait for that to end, or without `wait` raise."""
    from filelock import FileLock, Timeout

    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        # Without `flock`, the lock is a marker file, which has a `pid` and may outlive that process.
        if hasattr(lock, "pid"):
            raise InputError(
                f"{path} is held by {_holder(path)}, and this file system cannot tell whether that still runs. "
                "Wait for it or, if it has ended, remove that file"
            ) from None
        if not wait:
            raise InputError(f"{path.parent} is in use by another process") from None
        log.info("Waiting for another pcprep command on %s", path.parent)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _holder(marker: Path) -> str:
    """The process and the host that a marker file names."""
    with suppress(OSError, ValueError):
        pid, host, *_ = marker.read_text("utf-8").split()
        return printable(f"process {pid} on {host}")
    return "an unknown process"
