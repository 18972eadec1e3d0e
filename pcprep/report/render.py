"""One subject -> a shaded picture on white, and the palette that gives it a hue."""

import numpy as np
from PIL import Image, ImageColor, ImageFilter

from pcprep.report.raster import draw_balls, draw_triangles
from pcprep.report.scene import VIEW, Camera, Cubes, Subject, geometry_of

OVERSAMPLING = 2  # A camera has this many pixels for each of the picture's, along each axis.
COLOURS = GREY, BLUE, ORANGE = "#7d8a99", "#2f7ed8", "#e8862a"

_SMALLEST_OUTLINED_CELL = 7  # In the camera's pixels. The outlines of smaller cells would hide them.


def render(subject: Subject, camera: Camera, tones: int) -> Image.Image:
    """A picture in mode L, from 0 for the darkest shade to `tones - 1` for the background."""
    height, light = _rasterize(subject, camera)
    covered = np.isfinite(height)
    depth = height[covered] / (camera.zoom * camera.radius)
    shade = 0.04 + 0.74 * light[covered] ** 2
    shade *= 1 - _occlusion(depth, covered)
    if isinstance(subject, Cubes):
        shade *= 1 - _outlines(subject, camera, height, covered)
    elif subject.faces is None:  # Far points fade, so that the back of a cloud does not pass for its front.
        shade += (0.9 - shade) * np.clip(0.2 - 0.35 * depth, 0, 0.7)
    levels = np.full(height.shape, 255, np.uint8)
    levels[covered] = shade * 255
    return Image.fromarray(levels).reduce(OVERSAMPLING).point(lambda level: round(level * (tones - 1) / 255))


def _rasterize(subject: Subject, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    shape, size = geometry_of(subject), (camera.pixels, camera.pixels)
    height, light = np.full(size, -np.inf, np.float32), np.zeros(size, np.float32)
    positions = camera.project(shape.points)
    if shape.faces is None:
        radius = 0.02 * (1024 / max(len(positions), 256)) ** 0.2 * camera.radius * camera.zoom
        normals = np.empty((0, 3)) if shape.normals is None else shape.normals @ VIEW
        draw_balls(positions, normals, max(radius, 1.5), height, light)
    else:
        draw_triangles(positions, np.require(shape.faces, np.int32, ["C", "W"]), height, light)
    return height, light


def _occlusion(depth: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """How much to darken each pixel for lying behind those around it. This parts surfaces that are lit alike."""
    levels = np.zeros((2, *covered.shape), np.uint8)
    levels[0][covered], levels[1][covered] = np.clip(128 + 100 * depth, 0, 255), 255
    blur = ImageFilter.BoxBlur(len(covered) // 70)
    around, share = (np.asarray(Image.fromarray(plane).filter(blur))[covered].astype(np.float32) for plane in levels)
    behind = around * 255 / share.clip(min=1) - levels[0][covered]
    return np.clip((behind - 2) / 40, 0, 0.3)


def _outlines(cubes: Cubes, camera: Camera, height: np.ndarray, covered: np.ndarray) -> np.ndarray | float:
    """How much to darken each pixel for lying on the edge of a cell."""
    cell_pixels = cubes.size * camera.zoom
    if cell_pixels < _SMALLEST_OUTLINED_CELL:
        return 0.0
    rows, columns = np.nonzero(covered)
    cells = (camera.unproject(np.stack([columns, rows, height[covered]], axis=1)) - cubes.origin) / cubes.size
    # A point of a side is on one plane of the grid, and a point of an edge is on two.
    near = np.abs(cells - cells.round()) * cell_pixels < 0.9
    return 0.25 * (near.sum(1) >= 2)


def palette(colour: str, tones: int) -> bytes:
    """From nearly black, by way of `colour`, to white."""
    hue = np.array(ImageColor.getrgb(colour))
    stops = np.array([hue * 0.25, hue, [255] * 3])
    channels = [np.interp(np.linspace(0, 1, tones), [0, 0.45, 1], channel) for channel in stops.T]
    return np.stack(channels, axis=1).round().astype(np.uint8).tobytes()
