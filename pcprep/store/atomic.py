"""Writing so that a reader, or a rerun after a kill, sees all of a file or none of it.

Nothing is synced: that would make each stage wait for the disk to take gigabytes that can be made again. What
a power cut spoils fails its checksum, and is rebuilt by `pcprep verify --repair`.
"""

import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

UNFINISHED = ".unfinished-*"


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A private path for a file or a folder, which becomes `target` if the block succeeds."""
    private = target.with_name(UNFINISHED.replace("*", secrets.token_hex(8)))
    try:
        yield private
        if target.is_dir():  # A rename cannot replace a folder. Only a damaged shard is ever in the way.
            remove(target)
        private.replace(target)
    except OSError as error:
        if error.errno and not error.filename:  # A failed write, as on a full disk, names no file.
            raise OSError(error.errno, os.strerror(error.errno), str(target)) from error
        raise
    finally:
        remove(private)


def write_json(target: Path, value: Any) -> None:
    with replacing(target) as private:
        private.write_text(json.dumps(value), "utf-8")


def remove(path: Path) -> None:
    """Remove a file or a folder, if it is there. A link is removed, never followed."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
