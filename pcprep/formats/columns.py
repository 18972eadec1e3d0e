"""What the unnamed columns of a point table mean."""

import numpy as np

from pcprep.kernels.normals import is_unit
from pcprep.shape import Shape

WIDTHS = (3, 6)
_NEARLY_ALL = 0.9


def cloud_from_columns(table: np.ndarray) -> Shape:
    """A cloud from an (N, 3) or (N, 6) float64 table. Columns 4 to 6 are kept only if they are normals."""
    points, rest = np.ascontiguousarray(table[:, :3]), np.ascontiguousarray(table[:, 3:])
    return Shape(points, normals=rest if rest.size and _are_normals(rest) else None)


def _are_normals(vectors: np.ndarray) -> bool:
    """Whether nearly all of the (N, 3) rows have unit length, placeholders aside."""
    unit = is_unit(vectors)
    if np.count_nonzero(unit) >= _NEARLY_ALL * len(vectors):
        return True
    # Exporters write 1,1,1 or 0,0,0 or NaN where they found no normal, and any share of a file can be such.
    # The first two are also white and black, but a colour is never negative.
    placeholder = (vectors == 1).all(axis=1) | (vectors == 0).all(axis=1) | np.isnan(vectors).any(axis=1)
    return bool((vectors[unit] < 0).any() and unit[~placeholder].mean() >= _NEARLY_ALL)
