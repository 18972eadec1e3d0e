"""One subject -> a shaded picture on white: in tones that a palette gives a hue, or in an attribute's colours."""

import numpy as np
from PIL import Image, ImageColor, ImageFilter

from pcprep.report.coloring import Coloring
from pcprep.report.raster import draw_balls, draw_triangles
from pcprep.report.subjects import VIEW, Camera, Cubes, Subject, geometry_of
from pcprep.shape import Shape

OVERSAMPLING = 2  # A camera has this many pixels for each of the picture's, along each axis.
HUES = GREY, BLUE, ORANGE = "#7d8a99", "#2f7ed8", "#e8862a"

_SMALLEST_OUTLINED_CELL = 7  # In the camera's pixels. The outlines of smaller cells would hide them.


def render(subject: Subject, camera: Camera, tones: int) -> Image.Image:
    """Return a picture in mode L, from 0 for the darkest shade to `tones - 1` for the background."""
    shape = geometry_of(subject)
    height, light, _ = _rasterize(shape, camera)
    covered = np.isfinite(height)
    shade, depth = _shading(subject, camera, height, light, covered)
    if shape.faces is None:  # Far points fade, so that the back of a cloud does not pass for its front.
        shade += (0.9 - shade) * np.clip(0.2 - 0.35 * depth, 0, 0.7)
    levels = np.full(height.shape, 255, np.uint8)
    levels[covered] = shade * 255
    return Image.fromarray(levels).reduce(OVERSAMPLING).point(lambda level: round(level * (tones - 1) / 255))


def render_colored(subject: Subject, camera: Camera, coloring: Coloring) -> Image.Image:
    """Return an RGB picture of a subject that has the attribute of `coloring`.

    Light only darkens, and nothing fades, so that a hue is the data's own. White stays below the background's.
    """
    shape = geometry_of(subject)
    height, light, owner = _rasterize(shape, camera)
    covered = np.isfinite(height)
    shade, _ = _shading(subject, camera, height, light, covered)
    colors = coloring.colors_of(_values_at(shape, camera, coloring, owner, covered))
    pixels = np.full((*height.shape, 3), 255, np.uint8)
    pixels[covered] = colors * (255 * (0.42 + 0.6 * np.sqrt(np.nan_to_num(shade).clip(0, 0.78))))[:, None]
    return Image.fromarray(pixels).reduce(OVERSAMPLING)


def _rasterize(shape: Shape, camera: Camera) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    size = (camera.pixels, camera.pixels)
    buffers = np.full(size, -np.inf, np.float32), np.zeros(size, np.float32), np.zeros(size, np.int32)
    positions = camera.project(shape.points)
    if shape.faces is None:
        radius = 0.02 * (1024 / max(len(positions), 256)) ** 0.2 * camera.radius * camera.zoom
        normals = np.empty((0, 3)) if shape.normals is None else shape.normals @ VIEW
        draw_balls(positions, normals, max(radius, 1.5), *buffers)
    else:
        draw_triangles(positions, np.require(shape.faces, np.int32, ["C", "W"]), *buffers)
    return buffers


def _shading(
    subject: Subject, camera: Camera, height: np.ndarray, light: np.ndarray, covered: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each covered pixel's brightness, from 0 to 0.78, and its nearness in radii of the shape."""
    depth = height[covered] / (camera.zoom * camera.radius)
    shade = 0.04 + 0.74 * light[covered] ** 2
    shade *= 1 - _occlusion(depth, covered)
    if isinstance(subject, Cubes):
        shade *= 1 - _outlines(subject, camera, height, covered)
    return shade, depth


def _values_at(shape: Shape, camera: Camera, coloring: Coloring, owner: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """Return the attribute at each covered pixel: its face's own, or its corners' mean, or for a class the nearest."""
    name, owners = coloring.name, owner[covered]
    if name in shape.face_attributes:
        return shape.face_attributes[name][owners]
    if shape.faces is None:
        return shape.attributes[name][owners]
    corners = shape.faces[owners]  # (pixels, 3)
    rows, columns = np.nonzero(covered)
    across, down, _ = camera.project(shape.points).T
    x, y = across[corners] - columns[:, None], down[corners] - rows[:, None]
    # A corner's weight is the area of the triangle between the pixel and the two other corners.
    areas = np.abs(x[:, [1, 2, 0]] * y[:, [2, 0, 1]] - x[:, [2, 0, 1]] * y[:, [1, 2, 0]]) + 1e-30
    if coloring.kind == "class":
        return shape.attributes[name][corners[np.arange(len(corners)), areas.argmax(1)]]
    return np.einsum("pc,pc...->p...", areas / areas.sum(1, keepdims=True), shape.attributes[name][corners])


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


def palette(hue: str, tones: int) -> bytes:
    """Return the RGB bytes of `tones` colours: from nearly black, by way of `hue`, to white."""
    middle = np.array(ImageColor.getrgb(hue))
    stops = np.array([middle * 0.25, middle, [255] * 3])
    channels = [np.interp(np.linspace(0, 1, tones), [0, 0.45, 1], channel) for channel in stops.T]
    return np.stack(channels, axis=1).round().astype(np.uint8).tobytes()
