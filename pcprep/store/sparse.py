"""Decoding voxels, which are stored as lists of cells or, for solids, of runs of cells."""

import numpy as np

from pcprep.items import Arrays

Selection = np.ndarray | slice


def dense_voxels(arrays: Arrays, rows: Selection, grid: int) -> np.ndarray:
    """(rows, views, G, G, G) float32 grids from a shard's sparse arrays."""
    lengths, values = arrays["lengths"], arrays.get("values")
    ends, lengths = lengths.cumsum().reshape(lengths.shape)[rows], lengths[rows]
    dense = np.zeros((*lengths.shape, grid**3), np.float32)
    for view, end, length in zip(dense.reshape(-1, grid**3), ends.flat, lengths.flat, strict=True):
        span = slice(end - length, end)
        cells = cells_of_runs(arrays["runs"][span]) if "runs" in arrays else arrays["cells"][span]
        view[cells] = 1 if values is None else values[span]
    return dense.reshape(*lengths.shape, grid, grid, grid)


def cells_of_runs(runs: np.ndarray) -> np.ndarray:
    """(R, 2) first cells and lengths -> (K,) int32, every cell of each run in turn."""
    firsts, lengths = runs.T.astype(np.int32)
    cells = np.ones(lengths.sum(), np.int32)  # The step to each cell from the one before it.
    cells[lengths.cumsum() - lengths] = firsts - np.concatenate([[0], (firsts + lengths - 1)[:-1]])
    return cells.cumsum(out=cells)
