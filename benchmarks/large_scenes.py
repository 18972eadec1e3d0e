"""The rows of `scenes` for 100 million points, after those for a tenth of that. TMPDIR needs about 6 GB on a disk."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row
from benchmarks.scenes import POINTS, rows


def run(data: Path) -> Iterator[Row]:
    return rows(data, [(POINTS, False), (10 * POINTS, False)])
