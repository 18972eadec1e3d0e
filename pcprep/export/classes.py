"""Per-point classes as files hold them. A shard holds indices into the names of its field."""

import numpy as np

from pcprep.fields import Field


def is_numbered(field: Field) -> bool:
    """Whether it is a class whose names are the numbers that the source's files gave."""
    return bool(field.classes) and all(name.isdecimal() and len(name) < 10 for name in field.classes)


def as_in_source(field: Field, array: np.ndarray) -> np.ndarray:
    """Return a numbered class's indices as those numbers, with -1 for none, and any other array as it is."""
    return np.array([*map(int, field.classes), -1], array.dtype)[array] if is_numbered(field) else array
