"""Default names for pictures and reports, which replace only files that pcprep signed."""

from itertools import count
from pathlib import Path

SIGNATURE = "drawn by pcprep"
"""A PNG has it as its Software, and a page as its generator. Both are near the start of the file."""


def default_path(stem: str, suffix: str) -> Path:
    """Return `<stem><suffix>`, or if a file of the user's has that name, `<stem>-2<suffix>` and so on."""
    paths = (Path(f"{stem}{f'-{number}' * (number > 1)}{suffix}") for number in count(1))
    return next(path for path in paths if not path.is_symlink() and (not path.exists() or _is_signed(path)))


def _is_signed(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return SIGNATURE.encode() in file.read(1024)
