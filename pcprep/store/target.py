"""Where an export may go: never in the place of something else."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pcprep.errors import InputError
from pcprep.store.atomic import replacing


def require_unused(target: Path) -> None:
    """Refuse a path that exists, unless it is an empty folder other than the working directory."""
    is_spare = target.is_dir() and not any(target.iterdir()) and not target.samefile(".")
    if target.exists() and not is_spare:
        raise InputError(f"{target} exists, and an export never overwrites. Remove it, or choose another --out")


def make_way(target: Path) -> None:
    """Refuse a `target` that is in use, and make the folder that will hold it."""
    require_unused(target)
    target.resolve().parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def creating(target: Path) -> Iterator[Path]:
    """A private path, which becomes `target` if the block succeeds and nothing has taken that name meanwhile."""
    make_way(target)
    with replacing(target.resolve()) as private:
        yield private
        require_unused(target)
