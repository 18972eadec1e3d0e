"""Writing so that a reader, or a rerun after a kill, sees all of a file or none of it.

Records are synced before they take their name. Shards are not: each stage would wait for the disk to take gigabytes
that can be made again. One that a power cut spoils fails its checksum, and `pcprep verify --repair` rebuilds it.

On a cluster, two machines may write the same shard at once, and one may still be at it when the output is swept.
So private names are random, a folder that is in place never goes missing, and none is taken apart under its name.
"""

import errno
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

UNFINISHED = ".unfinished-*"


def private_path(folder: Path, ending: str = "") -> Path:
    """A name in `folder` that no other writer has, on any machine."""
    return folder / UNFINISHED.replace("*", os.urandom(8).hex() + ending)


@contextmanager
def replacing(target: Path, ending: str = "") -> Iterator[Path]:
    """A private path for a file or a folder, which becomes `target` if the block succeeds."""
    private = private_path(target.parent, ending)
    try:
        yield private
        _move(private, target)
    except OSError as error:
        if error.errno and not error.filename:  # A failed write, as on a full disk, names no file.
            raise OSError(error.errno, os.strerror(error.errno), str(target)) from error
        raise
    finally:
        remove(private)


def write_json(target: Path, value: Any, *, sync: bool = True) -> None:
    write_bytes(target, json.dumps(value).encode(), sync=sync)


def write_bytes(target: Path, content: bytes, *, sync: bool = True) -> None:
    """Replace a file whole. With `sync`, a power cut leaves the old content or the new."""
    with replacing(target) as private, private.open("wb") as file:
        file.write(content)
        if sync:
            file.flush()
            os.fsync(file.fileno())


def remove(path: Path) -> None:
    """Remove a file or a folder, if it is there. A link is removed, never followed."""
    if not _is_folder(path):
        path.unlink(missing_ok=True)
        return
    try:  # Renamed first, so that a late writer cannot put half of it in place.
        shutil.rmtree(path.rename(private_path(path.parent)))
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTEMPTY):  # Its writer got there first. The next sweep ends it.
            raise


def _move(private: Path, target: Path) -> None:
    try:
        private.replace(target)
    except OSError:
        if _is_folder(private) and _is_folder(target):
            _move_contents(private, target)
        elif private.exists() and os.path.lexists(target) and _is_folder(private) != _is_folder(target):
            remove(target)
            private.replace(target)
        else:
            raise


def _move_contents(private: Path, target: Path) -> None:
    """A rename cannot replace a folder, so each file is replaced by itself. A sound shard stays sound throughout."""
    names = {path.name for path in private.iterdir()}
    for name in names:
        _move(private / name, target / name)
    private.rmdir()  # This fails if a sweep took the folder, in which case `names` may be short.
    for path in target.iterdir():
        if path.name not in names:
            remove(path)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
