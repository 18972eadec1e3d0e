"""The files that the paths given to `predict` stand for."""

import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from pcprep import formats
from pcprep.progress import counted, printable, some_of
from pcprep.sources.files import is_hidden
from pcprep.sources.tree import may_be_shape

log = logging.getLogger(__name__)

# Documents, and the pictures and materials that lie beside meshes. Any other file may be a shape that has no reader.
_PAPERWORK = re.compile(
    r"(read_?me|licen[cs]e|copying|changelog)(\..*)?|thumbs\.db|desktop\.ini"
    r"|.*\.(md|rst|pdf|html?|docx?|xlsx?|json|ya?ml|toml|log|mtl|png|jpe?g|bmp|tga|tiff?|gif|webp)",
    re.IGNORECASE,
)


def find_files(paths: Iterable[Path]) -> tuple[list[Path], dict[str, str]]:
    """The files to classify, and the cause for each folder or entry of one that cannot be used."""
    files: list[Path] = []
    failures: dict[str, str] = {}
    for path in paths:
        found = list(_walk(path, frozenset(), failures)) if path.is_dir() else [path]
        if paperwork := [file for file in found if file != path and _is_paperwork(file.name)]:
            names = printable(some_of(list(map(str, paperwork))))
            log.info("passed over %s that cannot be shapes: %s", counted(len(paperwork), "file"), names)
        if len(paperwork) == len(found):
            failures.setdefault(str(path), f"it holds no file that can be read: {', '.join(formats.SUFFIXES)}")
        files += sorted(set(found).difference(paperwork))
    return files, failures


def _is_paperwork(name: str) -> bool:
    is_readable = name.lower().endswith(formats.SUFFIXES)
    return not may_be_shape(name) if is_readable else bool(_PAPERWORK.fullmatch(name))


def _walk(folder: Path, above: frozenset[Path], failures: dict[str, str]) -> Iterator[Path]:
    """The files in and below a folder, less hidden ones. Links are followed, but never in a circle."""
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
