"""The demo set: synthetic furniture, for trying the whole pipeline with no download.

Sizes are in metres, the front faces -y and Z is up. The classes share parts, and their proportions overlap:
a stool may have a back, a bench arms, a table a drawer, and a bookshelf doors.
"""

import zipfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from random import Random

import numpy as np

from pcprep.kernels.frame import rotate_about_z
from pcprep.sources.files import npy_bytes
from pcprep.sources.layouts.demo_parts import PARTS
from pcprep.sources.solids import Solids

_NUMBERS = {"train": range(1, 41), "test": range(41, 51)}
_POINTS = 2560  # Of a labelled cloud: about as many as in ShapeNetPart.


def write_demo(path: Path) -> None:
    """Write a zip of `<class>/<train|test>/<class>_NNNN.off`, with the same bytes every time."""
    _write_zip(path, ((f"{stem}.off", piece.as_off().encode()) for _, stem, piece in _pieces()))


def write_demo_parts(path: Path) -> None:
    """Write a zip of points on the same meshes, as `.npy` with a `.seg` beside each.

    They are clouds because parts are scored at a file's own points, and these meshes have vertices only at corners.
    """
    from pcprep.formats import parse
    from pcprep.kernels.sampling import resample

    def files() -> Iterator[tuple[str, bytes]]:
        for name, stem, piece in _pieces():
            mesh, parts = parse(piece.as_off().encode(), ".off"), PARTS[name].split()
            mesh.attributes["segment"] = np.array([1 + parts.index(part) for part in piece.parts])
            sample = resample(mesh, _POINTS, seed=0)
            points = sample.cloud.points.astype(np.float64) * sample.scale + sample.center
            yield f"{stem}.npy", npy_bytes(points.astype("<f4"))
            yield f"{stem}.seg", "\n".join([*map(str, sample.cloud.attributes["segment"].tolist()), ""]).encode()

    _write_zip(path, files())


def write_demo_scenes(path: Path) -> None:
    """Write a zip of `<train|test>/tile_N.las`."""
    from pcprep.sources.demo_town import tile_files

    _write_zip(path, tile_files())


def _pieces() -> Iterator[tuple[str, str, "_Piece"]]:
    """Yield each piece after its class, and its path without a suffix."""
    for name, (split, numbers) in product(_CLASSES, _NUMBERS.items()):
        for stem in (f"{name}/{split}/{name}_{number:04}" for number in numbers):
            _CLASSES[name](piece := _Piece(seed=f"{stem}.off"))
            yield name, stem, piece


def _write_zip(path: Path, files: Iterator[tuple[str, bytes]]) -> None:
    """The members are stored, not deflated: a compressor's output changes with its version."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_STORED) as archive:
        for name, content in files:
            member = zipfile.ZipInfo(name)
            member.create_system, member.external_attr = 3, 0o644 << 16  # As on Unix, wherever we run.
            archive.writestr(member, content)


class _Piece(Solids):
    """One piece of furniture. It draws on `Random.random` alone, whose sequence Python keeps fixed."""

    def __init__(self, seed: str) -> None:
        super().__init__()
        self._random = Random(seed).random

    def between(self, low: float, high: float) -> float:
        return low + (high - low) * self._random()

    def chance(self, probability: float) -> bool:
        return self._random() < probability

    def as_off(self) -> str:
        """Turned a little, moved and in arbitrary units, as real models come."""
        turned = rotate_about_z(np.array(self.vertices), self.between(-0.3, 0.3))
        placed = (turned + np.array([self.between(-1, 1), self.between(-1, 1), 0])) * self.between(10, 100)
        vertices = "".join(f"{x:z.3f} {y:z.3f} {z:z.3f}\n" for x, y, z in placed.tolist())
        faces = "".join(f"3 {a} {b} {c}\n" for a, b, c in self.faces)
        return f"OFF\n{len(self.vertices)} {len(self.faces)} 0\n{vertices}{faces}"

    def legs(self, width: float, depth: float, height: float) -> None:
        self.part = "leg"
        thickness, inset = self.between(0.03, 0.07), self.between(0.4, 0.47)
        if self.chance(0.2):
            for x in (-inset * width, inset * width):
                self.box((x, 0, 0), (thickness, 0.9 * depth, height))
            return
        turned = self.chance(0.4)
        for x, y in product((-inset * width, inset * width), (-inset * depth, inset * depth)):
            if turned:
                self.lathe((x, y, 0), [(0, 0), (thickness / 3, 0), (thickness / 1.5, height)])
            else:
                self.box((x, y, 0), (thickness, thickness, height))

    def pedestal(self, part: str, radius: float, height: float) -> None:
        self.part = part
        column = self.between(0.015, 0.05)
        self.lathe((0, 0, 0), [(0, 0), (radius, 0), (column, self.between(0.02, 0.1)), (column, height)])

    def platform(
        self, part: str, width: float, depth: float, height: float, central: float = 0, disc: float = 0
    ) -> None:
        """A top on legs or, with the probability `central`, on a pedestal; round with that of `disc`."""
        self.part = part
        thickness, is_disc = self.between(0.02, 0.08), self.chance(disc)
        if is_disc:
            self.cylinder((0, 0, height - thickness), width / 2, thickness)
            width = depth = 0.7 * width
        else:
            self.box((0, 0, height - thickness), (width, depth, thickness))
        if self.chance(central):
            self.pedestal("leg", depth / 2, height - thickness)
        else:
            self.legs(width, depth, height - thickness)

    def back(self, width: float, y: float, z: float, height: float) -> None:
        self.part = "back"
        lean, thickness = self.between(0, 0.25), self.between(0.02, 0.07)
        if self.chance(0.5):
            self.box((0, y, z), (width, thickness, height), lean)
            return
        slats = int(self.between(2, 4 + 4 * width))
        for slat in range(slats):
            self.box(((slat / (slats - 1) - 0.5) * (width - 0.04), y, z), (0.04, thickness, height), lean)
        self.box((0, y + 0.75 * lean * height, z + 0.75 * height), (width, thickness, height / 4), lean)

    def arms(self, width: float, depth: float, z: float) -> None:
        self.part = "arm"
        height = self.between(0.15, 0.25)
        for x in (-width / 2, width / 2):
            self.box((x, 0, z + height), (0.05, depth, 0.03))
            self.box((x, -0.45 * depth, z), (0.04, 0.04, height))

    def drawers(self, x: float, z: float, size: tuple[float, float, float]) -> None:
        self.part = "drawer"
        width, depth, height = size
        self.box((x, 0, z), size)
        count = max(1, int(height / self.between(0.15, 0.3)))
        for drawer in range(count):
            self.box((x, -depth / 2, z + (drawer + 0.5) * height / count), (0.3 * width, 0.05, 0.02))

    def bed(self) -> None:
        width, length, height = self.between(0.9, 1.9), self.between(1.8, 2.2), self.between(0.35, 0.6)
        clearance = self.between(0.03, 0.25)
        self.legs(width, length, clearance)
        self.part = "mattress"
        self.box((0, 0, clearance), (width, length, height - clearance))
        for y, probability, tallest in ((length / 2, 0.85, 0.8), (-length / 2, 0.3, 0.3)):
            if self.chance(probability):
                self.back(width, y, height, self.between(0.15, tallest))
        if self.chance(0.6):
            self.part = "pillow"
            self.box((0, length / 2 - 0.25, height), (0.7 * width, 0.35, 0.1))

    def bench(self) -> None:
        width, depth, height = self.between(0.65, 1.9), self.between(0.3, 0.6), self.between(0.4, 0.55)
        self.platform("seat", width, depth, height)
        if self.chance(0.55):
            self.back(width, depth / 2, height, self.between(0.25, 0.5))
            if self.chance(0.5):
                self.arms(width, depth, height)

    def bookshelf(self) -> None:
        width, depth, height = self.between(0.5, 1.4), self.between(0.25, 0.45), self.between(0.8, 2.1)
        self.part = "side"
        for x in (-width / 2, width / 2):
            self.box((x, 0, 0), (0.03, depth, height))
        self.part = "shelf"
        gaps = int(height / self.between(0.28, 0.4))
        for shelf in range(gaps + 1):
            self.box((0, 0, shelf * (height - 0.03) / gaps), (width, depth, 0.03))
        if self.chance(0.7):
            self.part = "back"
            self.box((0, depth / 2, 0), (width, 0.01, height))
        if self.chance(0.3):
            self.part = "door"
            self.box((0, -depth / 2, 0), (width, 0.02, height * self.between(0.3, 0.7)))

    def chair(self) -> None:
        width, depth, height = self.between(0.38, 0.75), self.between(0.38, 0.6), self.between(0.4, 0.6)
        self.platform("seat", width, depth, height, central=0.2, disc=0.1)
        self.back(width, 0.45 * depth, height, self.between(0.25, 0.65))
        if self.chance(0.35):
            self.arms(width, depth, height)

    def desk(self) -> None:
        width, depth, height = self.between(0.9, 1.8), self.between(0.5, 0.85), self.between(0.7, 0.8)
        self.platform("top", width, depth, height)
        for side in (-1, 1):
            if self.chance(0.5):
                drop = self.between(0.15, height - 0.05)
                self.drawers(side * 0.35 * width, height - drop, (0.28 * width, 0.9 * depth, drop - 0.02))
        if self.chance(0.5):
            self.part = "panel"
            self.box((0, 0.45 * depth, 0.4 * height), (0.9 * width, 0.02, 0.58 * height))

    def dresser(self) -> None:
        width, depth, height = self.between(0.6, 1.6), self.between(0.35, 0.6), self.between(0.7, 1.5)
        clearance = self.between(0.02, 0.35)
        self.legs(width, depth, clearance)
        self.drawers(0, clearance, (width, depth, height - clearance))
        if self.chance(0.2):
            self.part = "mirror"
            self.box((0, depth / 2, height), (0.7 * width, 0.03, self.between(0.3, 0.7)))

    def lamp(self) -> None:
        height, radius, shade = self.between(0.25, 1.5), self.between(0.12, 0.28), self.between(0.08, 0.35)
        self.pedestal("stand", self.between(0.08, 0.2), height + shade / 2)
        self.part = "shade"
        self.lathe((0, 0, height), [(radius, 0), (radius * self.between(0.2, 1.1), shade)])

    def sofa(self) -> None:
        width, depth, height = self.between(1.0, 2.4), self.between(0.6, 1.1), self.between(0.38, 0.5)
        clearance, padding = self.between(0.03, 0.3), self.between(0.08, 0.25)
        self.legs(width, depth, clearance)
        self.part = "seat"
        self.box((0, 0, clearance), (width, depth, height - clearance))
        self.part = "back"
        back = (width, padding, self.between(0.25, 0.5))
        self.box((0, (depth - padding) / 2, height), back, lean=self.between(0, 0.25))
        if self.chance(0.75):
            self.part = "arm"
            arm = (padding, depth, self.between(0.1, 0.3))
            for side in (-1, 1):
                self.box((side * (width - padding) / 2, 0, height), arm)

    def stool(self) -> None:
        width, height = self.between(0.3, 0.55), self.between(0.4, 0.8)
        self.platform("seat", width, width * self.between(0.7, 1), height, central=0.35, disc=0.5)
        if self.chance(0.3):
            self.back(0.9 * width, 0.4 * width, height, self.between(0.1, 0.35))

    def table(self) -> None:
        width, depth, height = self.between(0.6, 1.9), self.between(0.5, 1.0), self.between(0.4, 0.8)
        self.platform("top", width, depth, height, central=0.25, disc=0.25)
        if self.chance(0.25):
            self.drawers(0, height - 0.16, (0.6 * width, 0.6 * min(width, depth), 0.14))


_CLASSES = {name: getattr(_Piece, name) for name in PARTS}
