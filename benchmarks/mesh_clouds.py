"""The clouds on which the kernels are timed."""

from pathlib import Path

import numpy as np

from pcprep import read
from pcprep.kernels.sampling import resample


def mesh_clouds(data: Path, size: int, meshes: int) -> np.ndarray:
    """(meshes, size, 3): points in the unit sphere, from the first mesh of each ModelNet10 class in turn."""
    folders = sorted((data / "ModelNet10").glob("*/train"))[:meshes]
    return np.stack([resample(read(min(folder.glob("*.off"))), size, seed=0).cloud.points for folder in folders])
