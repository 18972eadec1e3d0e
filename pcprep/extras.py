"""Libraries that only some features need."""

from importlib import import_module
from typing import Any

from pcprep.errors import MissingLibraryError


def optional(module: str) -> Any:
    """Import a module of an optional library, or say how to install it."""
    library = module.partition(".")[0]
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingLibraryError(f"this needs {library} ({error}). Install it with: pip install {library}") from None
