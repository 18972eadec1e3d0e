"""Where an export may go."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pcprep.errors import InputError
from pcprep.store.atomic import replacing


def require_unused(target: Path) -> None:
    """An empty folder will do, unless it is the one that the user stands in."""
    is_spare = target.is_dir() and not any(target.iterdir()) and not target.samefile(".")
    if target.exists() and not is_spare:
        raise InputError(f"{target} exists, and an export never overwrites. Remove it, or choose another --out")


@contextmanager
def creating(target: Path) -> Iterator[Path]:
    """A private path, which becomes `target` if the block succeeds and nothing has taken that name meanwhile."""
    require_unused(target)
    target.resolve().parent.mkdir(parents=True, exist_ok=True)
    with replacing(target.resolve()) as private:
        yield private
        require_unused(target)
