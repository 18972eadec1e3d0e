"""Where a picture or a report is saved. A default name replaces only a file that pcprep signed."""

import os
from itertools import count
from pathlib import Path

from pcprep.errors import InputError

SIGNATURE = "drawn by pcprep"
"""A PNG has it as its Software, and a page as its generator. Both are near the start of the file."""


def saving_to(out: str | os.PathLike[str] | None, stem: str, suffix: str) -> Path:
    """Return `out`, with its folder made, or else `<stem><suffix>`, or `<stem>-2<suffix>` if that is a user's file."""
    if out is not None:
        if (path := Path(out)).suffix.lower() != suffix:  # So that a slip cannot write over a shape's own file.
            raise InputError(f"--out must end in {suffix}, and {path} does not")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path
    paths = (Path(f"{stem}{f'-{number}' * (number > 1)}{suffix}") for number in count(1))
    return next(path for path in paths if not path.is_symlink() and (not path.exists() or _is_signed(path)))


def _is_signed(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return SIGNATURE.encode() in file.read(1024)
