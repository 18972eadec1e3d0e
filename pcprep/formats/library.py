"""The border between this package and the libraries that read other people's formats."""

from collections.abc import Iterator
from contextlib import contextmanager

from pcprep.errors import ShapeError

_QUOTED_CHARACTERS = 200


@contextmanager
def blaming_the_file(kind: str) -> Iterator[None]:
    """Turn whatever a library raises at a damaged file into a ShapeError.

    That includes a panic in Rust code, which is no `Exception`. A lack of memory is not the file's fault.
    """
    try:
        yield
    except (ShapeError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # noqa: BLE001
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:_QUOTED_CHARACTERS]
        raise ShapeError(f"not a valid {kind} file ({cause})") from None
