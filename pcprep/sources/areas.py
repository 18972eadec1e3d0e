"""A rectangle of a scene."""

from __future__ import annotations

import sys
from typing import NamedTuple

from pcprep.lazy import np

_OPEN = sys.float_info.max  # JSON has no infinity.


class Area(NamedTuple):
    """A rectangle in a file's own coordinates, once Z is up. It has its west and south sides, and not the others."""

    west: float = -_OPEN
    south: float = -_OPEN
    east: float = _OPEN
    north: float = _OPEN

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Return (N,) bool for (N, 3) float64 points."""
        x, y = points[:, 0], points[:, 1]
        return (self.west <= x) & (x < self.east) & (self.south <= y) & (y < self.north)

    def __str__(self) -> str:
        sides = zip(("x >=", "y >=", "x <", "y <"), self, strict=True)
        return " and ".join(f"{test} {bound:.15g}" for test, bound in sides if abs(bound) < _OPEN)
