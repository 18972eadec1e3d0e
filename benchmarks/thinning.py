"""`grid_sample` against NumPy's `unique` and small-gicp, on one thread, with the real tiles of DATA/scenes/lidarhd.

Both peers do less: `unique` keeps any point of a cell, and small-gicp gives no way back from the raw points.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import small_gicp

from benchmarks.harness import Row, race
from benchmarks.tiled import Tiling
from pcprep import grid_sample

CELL = 0.25
ROUNDS = {10_000: 100, 100_000: 10, 1_000_000: 3, 10_000_000: 1}


def run(data: Path) -> Iterator[Row]:
    files = sorted((data / "scenes" / "lidarhd").glob("*/*.laz"))
    grid_sample(np.eye(3), CELL)  # Compiles, so that large clouds need no warm-up.
    for count, rounds in ROUNDS.items() if files else ():
        points = Tiling(files, count).points()
        points -= points[0]  # small-gicp has 21 bits for each axis.
        shuffled = points.take(np.random.default_rng(0).permutation(count), axis=0)
        for order, cloud in ("the scanner's order", points), ("random order", shuffled):
            contenders = {
                "ours": partial(grid_sample, cloud, CELL),
                "NumPy (unique, with first rows)": partial(_by_first_rows, cloud),
                "NumPy (unique, with the inverse)": partial(_by_inverse, cloud),
                "small-gicp": partial(small_gicp.voxelgrid_sampling, cloud, CELL, num_threads=1),
            }
            times = race(contenders, rounds, warm_up=False)
            ours, peer = times.pop("ours"), min(times, key=times.__getitem__)
            yield Row(f"Thinning {count:,} points in {order}, one thread", "ms", 1e3 * ours, peer, 1e3 * times[peer])


def _keys(points: np.ndarray) -> np.ndarray:
    x, y, z = np.floor(points / CELL).astype(np.int64).T
    return (x << 42) + (y << 21) + z


def _by_first_rows(points: np.ndarray) -> tuple[np.ndarray, ...]:
    """A stable sort, which is the quicker where neighbours follow each other."""
    return np.unique(_keys(points), return_index=True, return_inverse=True)[1:]


def _by_inverse(points: np.ndarray) -> tuple[np.ndarray, ...]:
    cells, inverse = np.unique(_keys(points), return_inverse=True)
    kept = np.empty(len(cells), np.int64)
    kept[inverse] = np.arange(len(points))
    return kept, inverse
