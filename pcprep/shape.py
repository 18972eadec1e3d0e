"""One mesh or point cloud, as its file holds it."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Shape:
    """A mesh if it has faces, and a cloud otherwise.

    Attributes:
        points: (N, 3) float64, finite, in the file's own units and axes.
        faces: (F, 3) int32 triangles that index `points`, or None.
        normals: (N, 3) float64, one for each point, or None.
        dropped: How many of the file's points were NaN holes, and are left out.
    """

    points: np.ndarray
    faces: np.ndarray | None = None
    normals: np.ndarray | None = None
    dropped: int = 0
