"""How high each point of a scene is above the floor around it, at several scales, and what else is in its column.

No ground has to be found first. The lowest points of the columns make an image. Its erosion is the lowest point
within a window. Its opening removes whatever is narrower than the window, such as a car, and leaves a slope as it is.
"""

import numpy as np

from pcprep.simd import inlined, kernel

PIXEL = 2
"""A column's side, in cells."""
RADII = (1, 3, 8, 24)
"""Of the square windows, in pixels."""
WIDTH = 4 + 2 * len(RADII)
COUNT_CHANNEL = 3

_REACH = 2 * max(RADII)  # An opening looks twice as far as its window.
_SMALL_IMAGE = 4 * (4 * _REACH) ** 2
_MOST_PIXELS_A_POINT = 32
_EMPTY = np.float32(np.inf)
FINEST = np.float32(0.25)  # In cells. Under it, the logarithm is about linear.


def local_heights(points: np.ndarray) -> np.ndarray:
    """Return (N, WIDTH) float32 logarithms for (N, 3) float32 points in units of a cell, with Z up.

    They are of the height above the column's lowest point, the depth under its highest and under that of the nine
    columns around, the number of points in the column, and the heights above each radius's erosion and opening.
    """
    heights = _heights(np.floor(points[:, :2] / PIXEL).astype(np.int64), np.ascontiguousarray(points[:, 2]))
    heights += FINEST
    return np.log(heights, out=heights)


def _heights(pixels: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Return the heights from one image or, where that would be large and mostly empty, from two that overlap."""
    x, y = (axis - axis.min() for axis in pixels.T)
    rows, columns = int(x.max()) + 1, int(y.max()) + 1
    heights = np.empty((len(z), WIDTH), np.float32)
    if rows * columns <= _SMALL_IMAGE + _MOST_PIXELS_A_POINT * len(z):
        _fill_heights(x * columns + y, z, rows, columns, heights)
        return heights
    along = x - rows // 2 if rows > columns else y - columns // 2
    for is_own, is_near in (along < 0, along < _REACH), (along >= 0, along >= -_REACH):
        heights[is_own] = _heights(pixels[is_near], z[is_near])[is_own[is_near]]
    return heights


@kernel
def _fill_heights(pixels: np.ndarray, z: np.ndarray, rows: int, columns: int, heights: np.ndarray) -> None:
    """Fill `heights` for points in these flat pixels. A maximum is the minimum of the negated image."""
    images = np.full((WIDTH, rows * columns), _EMPTY)
    floor, roof, counts = images[0], images[1], images[3]
    counts[:] = 0
    for point, pixel in enumerate(pixels):
        floor[pixel], roof[pixel] = min(floor[pixel], z[point]), min(roof[pixel], -z[point])
        counts[pixel] += 1
    images[2] = _eroded(roof, columns, 1)
    for number, radius in enumerate(RADII):
        eroded = _eroded(floor, columns, radius)
        images[4 + 2 * number] = eroded
        images[5 + 2 * number] = -_eroded(np.where(eroded < _EMPTY, -eroded, _EMPTY), columns, radius)
    for point, pixel in enumerate(pixels):
        for channel in range(WIDTH):
            heights[point, channel] = z[point] - images[channel, pixel]
        heights[point, 1], heights[point, 2] = -roof[pixel] - z[point], -images[2, pixel] - z[point]
        heights[point, 3] = counts[pixel]


@inlined
def _eroded(image: np.ndarray, columns: int, radius: int) -> np.ndarray:
    """Return the minimum over each square window of a flat image: first across its rows, then along them."""
    across = image.copy()
    _lower_to_neighbors(across, image, columns, radius)
    eroded = across.copy()
    for start in range(0, len(image), columns):
        _lower_to_neighbors(eroded[start : start + columns], across[start : start + columns], 1, radius)
    return eroded


@inlined
def _lower_to_neighbors(result: np.ndarray, values: np.ndarray, stride: int, radius: int) -> None:
    for shift in range(stride, min(radius * stride + 1, len(values)), stride):
        for lowered, other in (result[shift:], values[:-shift]), (result[:-shift], values[shift:]):
            for place in range(len(lowered)):
                lowered[place] = min(lowered[place], other[place])
