"""The errors that a user can mend. Both commands print them as one message, with no traceback."""


class PcprepError(Exception):
    """Says what is wrong, where, and what to do about it."""


class InputError(PcprepError, ValueError):
    """An argument or a setting has a value that cannot be used."""


class ShapeError(InputError):
    """One file or shape cannot be used. Whoever knows its name puts that in front of the cause."""
