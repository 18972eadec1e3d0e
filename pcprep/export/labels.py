"""What a labelled copy is given, in any format."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pcprep.errors import ShapeError

CONFIDENCE = "confidence"


class Labels(NamedTuple):
    """A class for each point of a file, holes included. -1 is no class."""

    points: int
    highest: int
    has_confidence: bool
    between: Callable[[int, int], tuple[np.ndarray, np.ndarray | None]]  # Those rows' classes and any confidence.

    def require_count(self, count: int) -> None:
        if count != self.points:
            raise ShapeError(f"it has {count:,} points, and there are classes for {self.points:,}")
