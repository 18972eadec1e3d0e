"""The demo scenes: tiles of a synthetic town, each with a street, its cars and lamps, houses and trees.

Sizes are in metres. The tiles lie side by side at coordinates as large as a real survey's. Colour and intensity
differ from object to object and overlap between the classes, so neither gives a class away.
"""

import io
from collections.abc import Iterator
from itertools import product

import numpy as np

from pcprep.formats import las_writer
from pcprep.kernels.frame import rotate_about_z
from pcprep.shape import Shape
from pcprep.sources.layouts.demo_scenes import LEGEND

_NUMBERS = {"train": range(1, 7), "test": range(7, 9)}
_SIDE, _DENSITY = 40, 6  # Points on a square metre of ground or roof. Walls get half as many.
_FIRST_CENTER = np.array([650_020, 6_860_020, 80])
_GRASS, _ASPHALT, _WALL, _TILES, _LEAVES = (
    (0.45, 0.55, 0.3),
    (0.4, 0.4, 0.42),
    (0.8, 0.76, 0.68),
    (0.6, 0.38, 0.3),
    (0.3, 0.47, 0.24),
)
_CREATION_DATE = slice(90, 94)  # Of a LAS header.


def tile_files() -> Iterator[tuple[str, bytes]]:
    """Yield the name and the bytes of each `<train|test>/tile_N.las`, which are the same every time."""
    for split, numbers in _NUMBERS.items():
        for number in numbers:
            las_writer.write(stream := io.BytesIO(), _Tile(number).surveyed(), ["Synthetic, made by pcprep"])
            stream.getbuffer()[_CREATION_DATE] = b"\1\0\xea\7"
            yield f"{split}/tile_{number}.las", stream.getvalue()


class _Tile:
    """One tile about the origin, with its street along x. It draws on `RandomState`, whose sequence NumPy keeps."""

    def __init__(self, number: int) -> None:
        self._number, self._random = number, np.random.RandomState(number)
        self._between = self._random.uniform
        self._slope = self._between(-0.06, 0.06, 2)
        self._surfaces: list[np.ndarray] = []  # Each is (N, 8): x, y, z, a colour, the intensity and the class.
        self._ground = self._between(-_SIDE / 2, _SIDE / 2, (_SIDE * _SIDE * _DENSITY, 2))

    def surveyed(self) -> Shape:
        """Build it, and return its points in the order of a flight line."""
        plots = list(product((-13, 0, 13), (-13, 13)))
        for order, plot in enumerate(self._random.permutation(plots)):
            if order < 3:
                self._house(plot + self._between(-1, 1, 2))
            else:
                for _ in range(order - 2):
                    self._tree(plot + self._between(-3, 3, 2))
        for x in self._random.choice(np.arange(-15, 16, 6), 4, replace=False):
            self._car(np.array([x, self._random.choice([-2, 2])]))
        for x, y in product((-14, 0, 14), (-4.5, 4.5)):
            self._lamp(np.array([x + self._between(-3, 3), y]))
        ground = np.column_stack([self._ground, self._terrain(self._ground)])
        self._add("ground", ground[abs(ground[:, 1]) < 4], _ASPHALT)
        self._add("ground", ground[abs(ground[:, 1]) >= 4], _GRASS)
        table = np.concatenate(self._surfaces)
        points = rotate_about_z(table[:, :3], self._number * np.pi / 2) + _FIRST_CENTER + [_SIDE * self._number, 0, 0]
        colors, intensity, segment = table[:, 3:6].round(2), (1000 * table[:, 6]).astype(np.uint16), table[:, 7]
        returns = dict.fromkeys(("return_number", "number_of_returns"), np.ones(len(table), np.uint8))
        attributes = {"colors": colors, "intensity": intensity, "segment": segment} | returns
        cloud = Shape(points.round(2), attributes=attributes)
        return cloud.take(cloud.points[:, 1].argsort(kind="stable"))

    def _terrain(self, places: np.ndarray) -> np.ndarray:
        return (places * self._slope + 0.3 * np.sin(places / 7 + self._number)).sum(axis=-1)

    def _add(self, name: str, points: np.ndarray, color: tuple[float, ...] | np.ndarray) -> None:
        """Add one surface, with noise. Its colour and its intensity are shifted as a whole, too."""
        looks = np.append(color + self._between(-0.08, 0.08, 3), self._between(0.2, 0.8))
        looks = (looks + self._between(-0.06, 0.06, (len(points), 4))).clip(0, 1)
        noisy = points + self._between(-0.03, 0.03, points.shape)
        self._surfaces.append(np.column_stack([noisy, looks, np.full(len(points), LEGEND.classes[name][0])]))

    def _standing(self, points: np.ndarray, place: np.ndarray, heading: float = 0) -> np.ndarray:
        return rotate_about_z(points, heading) + np.append(place, self._terrain(place))

    def _box(self, size: np.ndarray, density: float) -> tuple[np.ndarray, np.ndarray]:
        """Return points on the top of a box that stands at the origin, and on its four sides."""
        width, depth, height = size
        low, high = (-width / 2, -depth / 2, 0), (width / 2, depth / 2, height)
        top = self._between(low, high, (int(width * depth * density), 3))
        sides = self._between(low, high, (int((width + depth) * height * density), 3))
        top[:, 2] = height
        rows, axis = np.arange(len(sides)), (self._between(0, width + depth, len(sides)) < width).astype(int)
        sides[rows, axis] = np.copysign(size[axis] / 2, sides[rows, axis])
        return top, sides

    def _cover(self, place: np.ndarray, size: np.ndarray, heading: float = 0) -> None:
        """Remove the ground below a box."""
        within = rotate_about_z(self._ground - place, -heading)
        self._ground = self._ground[(abs(within) > size[:2] / 2).any(axis=1)]

    def _house(self, place: np.ndarray) -> None:
        size, heading = self._between((6, 6, 3), (10, 9, 9)), self._between(-0.3, 0.3)
        roof, walls = self._box(size, _DENSITY)
        roof[:, 2] += self._random.choice([0, 0.4, 0.8]) * (size[1] / 2 - abs(roof[:, 1]))
        self._add("building", self._standing(roof, place, heading), _TILES)
        self._add("building", self._standing(walls, place, heading), _WALL)
        self._cover(place, size, heading)

    def _car(self, place: np.ndarray) -> None:
        size, paint = self._between((3.6, 1.6, 0.8), (4.8, 1.9, 1.1)), self._between(0.1, 0.9, 3)
        top, sides = self._box(size, 2 * _DENSITY)
        top[:, 2] += (0.4 * size[0] - abs(top[:, 0])).clip(0, 0.5)  # The cabin.
        self._add("car", self._standing(np.add(np.concatenate([top, sides]), (0, 0, 0.2)), place), paint)
        self._cover(place, size)

    def _tree(self, place: np.ndarray) -> None:
        radius, stem = self._between(1.5, 3.2), self._between(1.5, 4)
        crown = self._between(-1, 1, (int(200 * radius**2), 3))
        reach = np.linalg.norm(crown, axis=1)
        crown = crown[(reach > 0.6) & (reach < 1)] * (radius, radius, 1.3 * radius) + (0, 0, stem + 1.3 * radius)
        self._add("tree", self._standing(crown, place), _LEAVES)
        self._add("tree", self._standing(self._between((-0.15, -0.15, 0), (0.15, 0.15, stem), (25, 3)), place), _TILES)

    def _lamp(self, place: np.ndarray) -> None:
        height = self._between(5, 8)
        post = self._between((-0.05, -0.05, 0), (0.05, 0.05, height), (70, 3))
        arm = self._between((-0.1, 0, height), (0.1, -np.copysign(1.2, place[1]), height), (15, 3))
        self._add("pole", self._standing(np.concatenate([post, arm]), place), _ASPHALT)
