"""The shape files under some paths, for work that takes files one by one and needs no classes."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pcprep import formats
from pcprep.errors import ShapeError
from pcprep.progress import counted, printable, some_of
from pcprep.sources.files import is_hidden
from pcprep.sources.sidecars import sidecars
from pcprep.sources.tree import may_be_shape

log = logging.getLogger(__name__)

# Documents, and the labels, pictures and materials beside shapes. Any other file may be a shape that has no reader.
_PAPERWORK = re.compile(
    r"(read_?me|licen[cs]e|copying|changelog)(\..*)?|thumbs\.db|desktop\.ini"
    r"|.*\.(md|rst|pdf|html?|docx?|xlsx?|json|ya?ml|toml|log|seg|mtl|png|jpe?g|bmp|tga|tiff?|gif|webp)",
    re.IGNORECASE,
)


def find_files(paths: Iterable[str | os.PathLike[str]]) -> tuple[list[Path], dict[str, str]]:
    """Return the shape files that some paths stand for, and the cause for each folder or entry that cannot be used.

    A file stands for itself. A folder stands for the files in and below it, in sorted order, less hidden ones,
    documents, sidecars such as `x_colors.npy` beside `x.npy`, and the buffers of a glTF.
    """
    files: list[Path] = []
    failures: dict[str, str] = {}
    for path in map(Path, paths):
        if not path.is_dir():
            files.append(path)
            continue
        found = set(_walk(path, frozenset(), failures))
        shapes = _whole_shapes([file for file in found if not _is_paperwork(file.name)])
        if others := sorted(map(str, found - shapes)):
            log.info(
                "passed over %s that cannot be shapes: %s", counted(len(others), "file"), printable(some_of(others))
            )
        if not shapes:
            failures.setdefault(str(path), f"it holds no file that can be read: {', '.join(formats.SUFFIXES)}")
        files += sorted(shapes)
    return files, failures


def _whole_shapes(files: list[Path]) -> set[Path]:
    """The files that are not a part of another: a sidecar, or a buffer."""
    buffers: set[Path] = set()
    for file in files:
        if formats.suffix_of(file.name) in formats.HAS_COMPANIONS:
            with suppress(OSError, ShapeError):  # Reading it as a shape will say what is wrong.
                formats.require_within_limit(file.stat().st_size)
                buffers.update(file.parent / name for name in formats.companions(file.read_bytes(), file.name))
    folders = defaultdict(list)
    for file in set(files) - buffers:
        if may_be_shape(file.name):
            folders[file.parent.parts].append(file.as_posix())
    return set(files) - buffers - set(map(Path, sidecars(folders)))


def _is_paperwork(name: str) -> bool:
    is_readable = name.lower().endswith(formats.SUFFIXES)
    return not may_be_shape(name) if is_readable else bool(_PAPERWORK.fullmatch(name))


def _walk(folder: Path, above: frozenset[Path], failures: dict[str, str]) -> Iterator[Path]:
    """Yield the files in and below a folder, less hidden ones. Links are followed, but never in a circle."""
    if (real := folder.resolve()) in above:
        return
    try:
        for path in [path for path in folder.iterdir() if not is_hidden(path.name)]:
            if path.is_dir():
                yield from _walk(path, above | {real}, failures)
            elif path.is_file():
                yield path
            else:
                failures[str(path)] = "it is a broken link, or not a regular file"
    except OSError as error:
        failures[str(folder)] = error.strerror or str(error)
