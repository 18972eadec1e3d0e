"""Per-point classes as files hold them. A shard holds indices into the names of its field."""

import numpy as np

from pcprep.fields import Field


def as_in_source(field: Field, array: np.ndarray) -> np.ndarray:
    """Return a numbered class's indices as those numbers, with -1 for none, and any other array as it is."""
    return np.array([*field.numbers, -1], array.dtype)[array] if field.is_numbered else array
