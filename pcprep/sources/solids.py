"""A mesh that is put together from boxes and surfaces of revolution."""

import math
from collections.abc import Sequence
from itertools import product

type Point = tuple[float, float, float]

_SEGMENTS = 12
_BOX_SIDES = ((0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3))


class Solids:
    """Vertices and triangles, wound outward. A solid is placed by the middle of its base.

    Attributes:
        part: The name of the part that new solids belong to.
        parts: That of each vertex.
    """

    def __init__(self) -> None:
        self.vertices: list[Point] = []
        self.faces: list[tuple[int, int, int]] = []
        self.part = ""
        self.parts: list[str] = []

    def box(self, base: Point, size: Point, lean: float = 0.0) -> None:
        """A box whose top is shifted along y by `lean` times its height."""
        (x, y, z), (width, depth, height) = base, size
        corners = product((-width / 2, width / 2), (-depth / 2, depth / 2), (0, height))
        self._add([(x + dx, y + dy + lean * dz, z + dz) for dx, dy, dz in corners], _BOX_SIDES)

    def lathe(self, base: Point, profile: Sequence[tuple[float, float]]) -> None:
        """Turn a `profile` of (radius, height) pairs, from the bottom up, about the vertical."""
        x, y, z = base
        angles = [math.tau * segment / _SEGMENTS for segment in range(_SEGMENTS)]
        vertices = [
            (x + radius * math.cos(angle), y + radius * math.sin(angle), z + height)
            for radius, height in profile
            for angle in angles
        ]
        quads = []
        for ring, segment in product(range(0, len(vertices) - _SEGMENTS, _SEGMENTS), range(_SEGMENTS)):
            here, ahead = ring + segment, ring + (segment + 1) % _SEGMENTS
            quads.append((here, ahead, ahead + _SEGMENTS, here + _SEGMENTS))
        self._add(vertices, quads)

    def cylinder(self, base: Point, radius: float, height: float) -> None:
        self.lathe(base, [(0, 0), (radius, 0), (radius, height), (0, height)])

    def _add(self, vertices: Sequence[Point], quads: Sequence[Sequence[int]]) -> None:
        for quad in quads:
            a, b, c, d = (len(self.vertices) + corner for corner in quad)
            self.faces += [(a, b, c), (a, c, d)]
        self.vertices += vertices
        self.parts += [self.part] * len(vertices)
