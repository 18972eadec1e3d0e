"""A place is a path on a disk or an address in an object store, and both are read in the same way."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from pcprep.store.address import Address

Place = Path | Address
SamePlace = TypeVar("SamePlace", bound=Place)
Location = str | os.PathLike[str] | Address
"""A place as a user gives it. An address has to be a `str`, since `Path` would drop one of its slashes."""
SizeOf = Callable[[Place], int]

MANIFEST = "manifest.json"
SHARDS = "shards"


def place_of(location: Location) -> Place:
    """Return the path or the address that a user gave. An `Output` gives its own, whose text would lack any secret."""
    if isinstance(location, Address):
        return location
    if isinstance(own := getattr(location, "path", None), Address):
        return own
    return Address.parse(os.fspath(location)) or Path(location)


def sizes_under(folder: Place) -> SizeOf | None:
    """Return a function for the size of a file below `folder`, -1 if it is missing. None if there is no listing."""
    if isinstance(folder, Path):
        return lambda file: file.stat().st_size if isinstance(file, Path) and file.is_file() else -1
    sizes: dict[Place, int] = dict(folder.sizes().items())
    return (lambda file: sizes.get(file, -1)) if sizes else None
