"""Arrays that wait on a disk, in a file with no name: the system removes it however the process ends."""

import os
import tempfile
import threading
from pathlib import Path

import numpy as np

_IN_MEMORY_BYTES = 32 << 20


class Spill:
    """Bytes that any thread may write and read, by their place. They stay in memory for as long as they are few."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(folder))  # noqa: SIM115
        self._folder, self._lock, self._size = folder, threading.Lock(), 0

    def append(self, array: np.ndarray) -> int:
        """Add a contiguous (N,) array, and return its place."""
        with self._lock:
            place, self._size = self._size, self._size + array.nbytes
        self.write(place, array)
        return place

    def write(self, place: int, array: np.ndarray) -> None:
        with self._lock:
            try:
                if place > _IN_MEMORY_BYTES:  # Or memory would first be filled with zeros up to there.
                    self._file.rollover()
                self._file.seek(place)
                self._file.write(array.view(np.uint8).data)
            except OSError as error:  # A failed write, as on a full disk, names no file.
                raise OSError(error.errno, f"{error.strerror}, for temporary files", str(self._folder)) from error

    def read(self, place: int, count: int, dtype: np.dtype) -> np.ndarray:
        array = np.empty(count, dtype)
        with self._lock:
            self._file.seek(place)
            self._file.readinto(array.view(np.uint8).data)
        return array

    def close(self) -> None:
        self._file.close()


def spill_folder(wanted: str | os.PathLike[str] | None) -> Path:
    """Return `wanted`, or the nearest folder above it that exists. The default is not /tmp, which is often memory."""
    if wanted is None:
        is_usual = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
        wanted = "/var/tmp" if is_usual else tempfile.gettempdir()
    folder = Path(wanted).absolute()
    return next(one for one in (folder, *folder.parents) if one.is_dir())
