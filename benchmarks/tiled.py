"""A survey of any size, made by laying real tiles side by side."""

import math
from pathlib import Path

import laspy
import numpy as np

_STEP = 1_000_000


class Tiling:
    """`count` points of some square tiles with one point format and scale, repeated over a square."""

    def __init__(self, files: list[Path], count: int) -> None:
        tiles = [laspy.read(file) for file in files]
        for tile in tiles:
            tile.X, tile.Y = tile.X - tile.X.min(), tile.Y - tile.Y.min()
        self.header, self.count = tiles[0].header, count
        self._records = np.concatenate([tile.points.array for tile in tiles])
        self._tile_of = np.arange(len(tiles)).repeat([len(tile) for tile in tiles])
        self._side, self._tiles = int(max(self._records["X"].max(), self._records["Y"].max())) + 1, len(tiles)
        self._across = math.ceil(math.sqrt(count / len(self._records) * len(tiles)))

    def records(self, rows: np.ndarray) -> laspy.ScaleAwarePointRecord:
        repeat, row = np.divmod(rows, len(self._records))
        north, east = np.divmod(repeat * self._tiles + self._tile_of[row], self._across)
        records, header = self._records.take(row), self.header
        records["X"] += (east * self._side).astype(np.int32)
        records["Y"] += (north * self._side).astype(np.int32)
        return laspy.ScaleAwarePointRecord(records, header.point_format, header.scales, header.offsets)

    def points(self) -> np.ndarray:
        records = self.records(np.arange(self.count))
        return np.column_stack([records.x, records.y, records.z])

    def write(self, path: Path, scattered: bool = False) -> Path:
        """Write it tile by tile, or so that each point is far from the one before it."""
        stride = int(self.count / math.e) if scattered else 1
        while math.gcd(stride, self.count) > 1:
            stride += 1
        path.parent.mkdir(parents=True, exist_ok=True)
        with laspy.open(path, "w", header=self.header) as writer:
            for start in range(0, self.count, _STEP):
                writer.write_points(
                    self.records(np.arange(start, min(start + _STEP, self.count)) * stride % self.count)
                )
        return path
