"""Telling the copies that `predict` has labelled from a user's own files."""

import gzip
import zlib
from contextlib import suppress
from pathlib import Path

from pcprep.formats import SURVEYS

COPY_FORMATS = (".ply", *SURVEYS)
"""Those that a copy keeps. A file of any other becomes PLY."""
SIGNATURE = "labelled by pcprep"
"""A copy's first comment in PLY, and its generating software in LAS."""


def is_labelled_copy(path: Path) -> bool:
    is_gzipped = path.name.lower().endswith(".gz")
    with suppress(OSError, EOFError, zlib.error), gzip.open(path) if is_gzipped else path.open("rb") as file:
        return SIGNATURE.encode() in file.read(1024)
    return False
