"""A place is a path on a disk or an address in an object store, and both are read in the same way."""

import os
import stat
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pcprep.store.address import Address

type Place = Path | Address
type Location = str | os.PathLike[str] | Address
"""A place as a user gives it. An address has to be a `str`, since `Path` would drop one of its slashes."""
type SizeOf = Callable[[str], int]
"""The size of a file by its name below some folder, with forward slashes, or -1 if it is missing."""

MANIFEST = "manifest.json"
SHARDS = "shards"


def place_of(location: Location) -> Place:
    """Return the path or the address that a user gave. An `Output` gives its own, whose text would lack any secret."""
    if isinstance(location, Address):
        return location
    if isinstance(own := getattr(location, "path", None), Address):
        return own
    return Address.parse(os.fspath(location)) or Path(location)


def exists(path: Path) -> bool:
    """Return whether a path exists. Where it may not look, this raises `OSError`, and `Path.exists` would say no."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def receipt_path(shard: Path) -> Path:
    return shard.with_suffix(".json")


def sizes_under(folder: Place) -> SizeOf | None:
    """Return a function for the sizes of the files below `folder`, or None if there is no listing."""
    if isinstance(folder, Path):
        return partial(_size_on_disk, os.fspath(folder))
    sizes = folder.sizes()
    return (lambda name: sizes.get(name, -1)) if sizes else None


def _size_on_disk(folder: str, name: str) -> int:
    try:
        status = os.stat(f"{folder}/{name}")  # noqa: PTH116 - Making a Path for each file would slow every rerun.
    except (FileNotFoundError, NotADirectoryError):
        return -1
    return status.st_size if stat.S_ISREG(status.st_mode) else -1
