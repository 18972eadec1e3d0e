"""What can be drawn, and the camera that looks at it. Everything is in the source's units, with Z up."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pcprep.fields import stored_names
from pcprep.shape import Shape

_AZIMUTH, _ELEVATION = math.radians(-56), math.radians(26)
_TOWARDS = np.array([math.cos(_AZIMUTH), math.sin(_AZIMUTH), math.tan(_ELEVATION)]) * math.cos(_ELEVATION)
_ACROSS = np.array([-math.sin(_AZIMUTH), math.cos(_AZIMUTH), 0])
# Its columns are the picture's axes: across, down, and towards the viewer.
VIEW = np.stack([_ACROSS, np.cross(_ACROSS, _TOWARDS), _TOWARDS], axis=1)

MAX_DRAWN_POINTS = 500_000  # More than a picture has pixels to show.
_MARGIN = 0.04


@dataclass(frozen=True, eq=False)
class Cubes:
    """The cells of a (G, G, G) grid of booleans, whose lowest corner is at `origin`.

    `attributes` have a row for each occupied cell, in the order of the flattened grid.
    """

    occupied: np.ndarray
    origin: np.ndarray
    size: float
    attributes: dict[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def mesh(self) -> Shape:
        """The uncovered sides that face the camera, as two triangles each, with their cell's attributes."""
        squares, cells = [], []
        for axis in range(3):
            is_upper = bool(_TOWARDS[axis] > 0)
            exposed, step = self.occupied.copy(), 1 if is_upper else -1
            # Seen along this axis, the camera is past the last layer.
            own, others = (grid.swapaxes(0, axis)[::step] for grid in (exposed, self.occupied))
            np.greater(own[:-1], others[1:], out=own[:-1])
            cells.append(np.flatnonzero(exposed))
            lowest = np.stack(np.unravel_index(cells[-1], exposed.shape), axis=1)
            corners = np.insert([[0, 0], [1, 0], [1, 1], [0, 1]], axis, is_upper, axis=1)
            squares.append(lowest[:, None] + corners)  # (sides, 4, 3)
        points = np.concatenate(squares).reshape(-1, 3) * self.size + self.origin
        firsts = np.arange(0, len(points), 4, dtype=np.int32)
        faces = (firsts[:, None] + np.array([0, 1, 2, 0, 2, 3], np.int32)).reshape(-1, 3)
        if not self.attributes:
            return Shape(points, faces)
        rows = np.flatnonzero(self.occupied).searchsorted(np.concatenate(cells)).repeat(2)
        return Shape(points, faces, face_attributes={name: array[rows] for name, array in self.attributes.items()})


type Subject = Shape | Cubes


def attributes_of(subject: Subject) -> dict[str, np.ndarray]:
    """Return the arrays of its points, faces or cells, under the names that shards give them."""
    of_faces = {} if isinstance(subject, Cubes) else subject.face_attributes
    arrays = subject.attributes | of_faces
    return {stored: arrays[name] for name, stored in stored_names(tuple(arrays)).items()}


def with_only(subject: Subject, name: str | None) -> Subject:
    """Return the subject with no attribute but that which shards call `name`, if it has it."""
    stored = stored_names(tuple(subject.attributes | ({} if isinstance(subject, Cubes) else subject.face_attributes)))

    def kept(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {stored[key]: array for key, array in arrays.items() if stored[key] == name}

    if isinstance(subject, Cubes):
        return replace(subject, attributes=kept(subject.attributes))
    return replace(subject, attributes=kept(subject.attributes), face_attributes=kept(subject.face_attributes))


def geometry_of(subject: Subject) -> Shape:
    """Return the triangles or the points that are drawn for a subject."""
    if isinstance(subject, Cubes):
        return subject.mesh
    if subject.faces is None and len(subject.points) > MAX_DRAWN_POINTS:
        # At random, since a stride would beat against a scanner's rows.
        rows = np.sort(np.random.default_rng(0).integers(len(subject.points), size=MAX_DRAWN_POINTS))
        return subject.take(rows)
    return subject


@dataclass(frozen=True, eq=False)
class Camera:
    """A parallel projection, so that a length is drawn alike at every depth and in every panel."""

    center: np.ndarray
    radius: float  # The shape's.
    zoom: float  # Pixels for one unit of the source.
    shift: np.ndarray  # Where `center` is drawn.
    pixels: int

    @classmethod
    def around(cls, subjects: Iterable[Subject], center: np.ndarray, radius: float, pixels: int) -> "Camera":
        """The closest view of a square picture that holds all the subjects."""
        boxes = []
        for subject in subjects:
            seen = VIEW.T @ (geometry_of(subject).points - center).T  # (3, N), whose rows reduce quickly.
            # A stray vertex far from the sampled surface must not shrink the shape to a dot.
            reach = math.inf if isinstance(subject, Cubes) else 1.5 * radius
            boxes += [seen.min(1).clip(-reach, reach), seen.max(1).clip(-reach, reach)]
        low, high = np.min(boxes, axis=0), np.max(boxes, axis=0)
        zoom = pixels * (1 - 2 * _MARGIN) / max(*(high - low)[:2], radius)
        return cls(center, radius, zoom, np.array([pixels / 2, pixels / 2, 0]) - (low + high) / 2 * zoom, pixels)

    def project(self, points: np.ndarray) -> np.ndarray:
        positions = (points - self.center) @ (VIEW * self.zoom)
        positions += self.shift
        return positions

    def unproject(self, positions: np.ndarray) -> np.ndarray:
        return (positions - self.shift) @ (VIEW.T / self.zoom) + self.center
