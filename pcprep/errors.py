"""The errors that a user can mend. Both commands print them as one message, with no traceback."""

from pcprep.advice import for_caller


class PcprepError(Exception):
    """Says what is wrong, where, and what to do about it."""

    def __str__(self) -> str:
        return for_caller(super().__str__())


class InputError(PcprepError, ValueError):
    """An argument or a setting has a value that cannot be used."""


class ShapeError(InputError):
    """One file or shape cannot be used. Whoever knows its name puts that in front of the cause."""


class MissingLibraryError(PcprepError, ImportError):
    """The job needs an optional library that is not installed."""


class MissingSourceError(PcprepError):
    """The job needs the files that an output was made from, and they are not there as they were."""


class DamagedError(PcprepError):
    """A file of a cache or a run is missing, or is not what was written."""
