"""Progress bars, and amounts and names as people read them."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm


def progress_bar(title: str, total: int | None, unit: str, done: int = 0) -> "tqdm":
    """A bar on standard error, shown only on a terminal or in a notebook. It is cleared when it ends."""
    from tqdm import tqdm

    hidden = False if "ipykernel" in sys.modules else None
    return tqdm(desc=title, total=total, initial=done, unit=unit, unit_scale=unit == "B", disable=hidden, leave=False)


def size_text(size: int) -> str:
    from tqdm import tqdm

    return tqdm.format_sizeof(size, "B") if size >= 1000 else f"{size}B"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def some_of(names: list[str], shown: int = 3) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown:,} more" if len(names) > shown else "")


def printable(text: str) -> str:
    """With line breaks, terminal codes and undecodable bytes written as escapes."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def file_stem(name: str) -> str:
    """An id as one part of a path. Ids have slashes where files of several classes share a name."""
    return name.replace("/", "__").replace("\\", "__")
