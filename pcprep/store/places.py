"""Reading files in the same way from a disk and from an object store."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from pcprep.store.address import Address
from pcprep.threads import run_in_threads

Place = Path | Address
SamePlace = TypeVar("SamePlace", bound=Place)
Location = str | os.PathLike[str] | Address
"""A place as a user gives it. An address has to be a `str`, since `Path` would drop one of its slashes."""
SizeOf = Callable[[Place], int]


def place_of(location: Location) -> Place:
    if isinstance(location, Address):
        return location
    return Address.parse(os.fspath(location)) or Path(location)


def read_files(files: Sequence[Place]) -> list[np.ndarray]:
    """The bytes of each file, as a writable uint8 array. A store is asked for all of them at once."""
    return run_in_threads(_read_file, files, len(files) if isinstance(files[0], Address) else 1)


def sizes_under(folder: Place) -> SizeOf | None:
    """Gives the size of a file below `folder`, and -1 for one that is missing. None if a store cannot be listed."""
    if isinstance(folder, Path):
        return lambda file: file.stat().st_size if isinstance(file, Path) and file.is_file() else -1
    sizes: dict[Place, int] = dict(folder.sizes().items())
    return (lambda file: sizes.get(file, -1)) if sizes else None


def _read_file(file: Place) -> np.ndarray:
    if isinstance(file, Address):
        return np.frombuffer(file.read_bytes(), np.uint8).copy()
    with file.open("rb") as stream:
        content = np.empty(os.fstat(stream.fileno()).st_size, np.uint8)
        return content[: stream.readinto(content.data)]
