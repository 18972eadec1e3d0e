"""PointNet, multi-scale PointNet++, DGCNN and a segmenter on the CPU, against their textbook forms."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.duel import Duel, SegmenterDuel, prepared, prepared_parts
from benchmarks.harness import Row


def run(data: Path) -> Iterator[Row]:
    with prepared(data, ["fps", "--npoint", "1024"], shapes=24) as dataset:
        yield from Duel("pointnet", dataset / "fps-1024", 24, 1024, rounds=20).training()
        for batch_size in (8, 24):
            yield from Duel("pointnet2-msg", dataset / "fps-1024", batch_size, 1024, rounds=3).training()
        dgcnn = Duel("dgcnn", dataset / "fps-1024", 8, 1024, rounds=3)
        yield from dgcnn.training()
        yield from dgcnn.inference()
    if (data / "shapenetpart").is_dir():
        with prepared_parts(data, 2048, shapes=64) as parts:
            yield from SegmenterDuel("pointnet2", parts, 16, 2048).training()
