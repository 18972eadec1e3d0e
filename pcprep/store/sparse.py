"""Decoding voxels, which are stored as lists of cells or, for solids, of runs of cells."""

import numpy as np

from pcprep.items import Arrays

type Selection = np.ndarray | slice


def dense_voxels(arrays: Arrays, rows: Selection, grid: int, name: str = "values") -> np.ndarray:
    """Return (rows, views, G, G, G, ...) grids from a shard's sparse arrays: the voxels, or a per-cell field.

    An empty cell has 0, or the class -1. Without `values`, an occupied one has 1.
    """
    lengths, field = arrays["lengths"], arrays.get(name)
    ends, lengths = lengths.cumsum().reshape(lengths.shape)[rows], lengths[rows]
    row_shape, dtype = ((), np.dtype(np.float32)) if field is None else (field.shape[1:], field.dtype)
    dense = np.zeros((lengths.size, grid**3, *row_shape), dtype)
    if dtype.kind == "i":
        dense.fill(-1)
    for view, end, length in zip(dense, ends.flat, lengths.flat, strict=True):
        span = slice(end - length, end)
        if "runs" in arrays:
            runs = arrays["runs"][span]
            view[cells_of_runs(runs)] = 1 if field is None else field[span].repeat(runs[:, 1], axis=0)
        else:
            view[arrays["cells"][span]] = 1 if field is None else field[span]
    return dense.reshape(*lengths.shape, grid, grid, grid, *row_shape)


def cells_of_runs(runs: np.ndarray) -> np.ndarray:
    """(R, 2) first cells and lengths -> (K,) int32, every cell of each run in turn."""
    firsts, lengths = runs.T.astype(np.int32)
    cells = np.ones(lengths.sum(), np.int32)  # The step to each cell from the one before it.
    cells[lengths.cumsum() - lengths] = firsts - np.concatenate([[0], (firsts + lengths - 1)[:-1]])
    return cells.cumsum(out=cells)
