"""A scene from above and from the side, in parallel projection and at one scale along the ground."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from pcprep.report.raster import draw_balls
from pcprep.report.render import OVERSAMPLING

_STRAYS = 0.05  # The percent of points at each end of an axis that may lie outside the picture.
_PADDING = 4
_LEAST_SIDE = 0.1  # Heights are stretched if the side view would be lower than this share of the width.
_GRID = 24
_OUTLINE = "#1b2430"


@dataclass(frozen=True, eq=False)
class Views:
    """The box that is drawn, and its scale. Its longer side may be turned to lie across the page.

    Attributes:
        low, high: (3,) its corners, in the scene's coordinates.
        zoom: Pixels for one unit.
        stretch: The factor by which the side view enlarges heights.
        is_room: Whether a ceiling and a wall would hide all else, and are cut away.
    """

    low: np.ndarray
    high: np.ndarray
    is_turned: bool
    zoom: float
    stretch: int
    is_room: bool

    @classmethod
    def of(cls, points: np.ndarray, width: int, height: int) -> "Views":
        """Return the views of (N, 3) float64 points that fit into so many pixels, each by itself."""
        sample = points[:: 1 + len(points) // 200_000]
        low, high = np.percentile(sample, [_STRAYS, 100 - _STRAYS], axis=0)
        slack = (high - low) * (0.03, 0.03, 0.25)
        low, high = np.maximum(low - slack, points.min(axis=0)), np.minimum(high + slack, points.max(axis=0))
        size = np.maximum(high - low, (high - low).max() / width or 1.0)
        is_turned = bool(size[1] > 1.5 * size[0])
        across, down = size[1::-1] if is_turned else size[:2]
        zoom = min((width - 2 * _PADDING) / across, (height - 2 * _PADDING) / max(down, size[2]))
        wanted = _LEAST_SIDE * across / size[2]
        stretch = max(factor for factor in (1, 2, 5, 10, 20) if factor <= max(wanted, 1))
        return cls(low, low + size, is_turned, zoom, stretch, _is_room(sample, low, size))

    @property
    def captions(self) -> tuple[str, str]:
        """What the view from above shows, and that from the side."""
        digits = max(0, 2 - math.floor(math.log10((self.high - self.low).max())))
        x, y, z = (
            f"{axis} {low:z,.{digits}f} to {high:z,.{digits}f}"
            for axis, low, high in zip("xyz", self.low, self.high, strict=True)
        )
        above = "From below the ceiling" if self.is_room else "From above"
        side = "From within" if self.is_room else "From the side"
        stretched = f", stretched {self.stretch} times" * (self.stretch > 1)
        return f"{above}: {f'{y} across, {x}' if self.is_turned else f'{x}, {y}'}", f"{side}: {z}{stretched}"

    def draw(
        self, points: np.ndarray, colors: np.ndarray, outlines: Sequence[np.ndarray] = ()
    ) -> tuple[Image.Image, Image.Image]:
        """Return RGB pictures of (N, 3) points in (N, 3) colours from 0 to 1: from above, and from the side.

        `outlines` are the (2, 3) opposite corners of boxes, which are drawn from above.
        """
        placed, (width, depth, height) = self._placed(points), self._size
        radius = _radius(placed, width, depth)
        across, down, up = placed.T
        shown = (up < 0.8 * height, down < 0.75 * depth) if self.is_room else (slice(None), slice(None))
        above = _picture(placed[shown[0]], colors[shown[0]], radius, (width, depth), haze=0)
        turned = np.column_stack([across, (height - up) * self.stretch, down])
        side = _picture(turned[shown[1]], colors[shown[1]], min(radius, 3), (width, height * self.stretch), haze=0.35)
        for corners in outlines:
            ends = np.sort(self._placed(corners)[:, :2], axis=0) / OVERSAMPLING + _PADDING
            ImageDraw.Draw(above).rectangle(ends.round().ravel().tolist(), outline=_OUTLINE)
        return above, side

    @property
    def _size(self) -> np.ndarray:
        return ((self.high - self.low) * self.zoom * OVERSAMPLING)[[1, 0, 2] if self.is_turned else [0, 1, 2]]

    def _placed(self, points: np.ndarray) -> np.ndarray:
        """Return points as seen from above, in oversampled pixels from the box's corner: across, down and up."""
        x, y, z = ((points - self.low) * (self.zoom * OVERSAMPLING)).T
        return np.column_stack([y, x, z] if self.is_turned else [x, self._size[1] - y, z])


def _cells(places: np.ndarray) -> np.ndarray:
    """Return the cell of a coarse grid for each of (N, 2) places from 0 to 1."""
    return (places * _GRID).astype(np.int64).clip(0, _GRID - 1) @ (_GRID, 1)


def _is_room(points: np.ndarray, low: np.ndarray, size: np.ndarray) -> bool:
    """Whether most of the ground plan has points at the very top of the box, and others below its middle."""
    places = (points - low) / size
    cells, is_top = _cells(places[:, :2]), places[:, 2] > 0.8
    roofed = np.intersect1d(cells[is_top], cells[places[:, 2] < 0.5])
    return bool(is_top.mean() > 0.15 and len(roofed) > 0.7 * len(np.unique(cells)))


def _radius(placed: np.ndarray, width: float, depth: float) -> float:
    """Return the radius in pixels at which these points would about cover their part of the ground."""
    share = np.count_nonzero(np.bincount(_cells(placed[:, :2] / (width, depth)))) / _GRID**2
    return min(max(1.2 * math.sqrt(share * width * depth / len(placed)), 1.5), 12)


def _picture(
    placed: np.ndarray, colors: np.ndarray, radius: float, size: tuple[float, float], haze: float
) -> Image.Image:
    """Return points drawn as discs, darker where something near them stands in front, and paler by `haze` far off."""
    shape = tuple(OVERSAMPLING * (math.ceil(length / OVERSAMPLING) + 2 * _PADDING) for length in size[::-1])
    nearness, owner = np.full(shape, -np.inf, np.float32), np.zeros(shape, np.int32)
    padded = placed + np.array([_PADDING * OVERSAMPLING] * 2 + [0])
    draw_balls(padded, np.empty((0, 3)), radius, nearness, np.zeros(shape, np.float32), owner)
    pixels, covered = np.full((*shape, 3), 255, np.uint8), np.isfinite(nearness)
    if covered.any():
        own, step = nearness[covered], math.ceil(radius)
        around = np.pad(nearness, step, constant_values=-np.inf)
        behind = np.zeros_like(own)
        for top, left in ((0, step), (2 * step, step), (step, 0), (step, 2 * step)):
            behind += (around[top : top + shape[0], left : left + shape[1]][covered] - own - radius / 2).clip(0)
        shade = 0.96 - (0.25 if haze else 0.45) * behind / (behind + 8 * step)
        tinted = colors[owner[covered]] * shade[:, None]
        tinted += (1 - tinted) * (haze * (own.max() - own) / (np.ptp(own) or 1))[:, None]
        pixels[covered] = 255 * tinted
    return Image.fromarray(pixels).reduce(OVERSAMPLING)
