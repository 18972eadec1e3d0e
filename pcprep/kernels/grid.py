"""The G x G x G grid over [-1, 1]^3, in which cell `[x, y, z]` has the linear index `(x * G + y) * G + z`."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import uint64

from pcprep.errors import InputError
from pcprep.kernels.batches import as_integer
from pcprep.kernels.intrinsics import inlined
from pcprep.kernels.jit import kernel
from pcprep.parameters import MAX_GRID


def checked_grid(grid: int) -> int:
    if as_integer(grid, "grid", least=1) > MAX_GRID:
        raise InputError(f"grid must be at most {MAX_GRID}, not {grid}")
    return int(grid)


@inlined
def cell_at(position: float, grid: int) -> int:
    """The cell along one axis at a position in cells. It is inside the grid for any float, even NaN."""
    position = position if position > 0.0 else 0.0
    # By way of int32, since AVX2 cannot turn a vector of floats into int64.
    return int(np.int64(np.int32(position if position < grid - 1.0 else grid - 1.0)))


def empty_bits(grid: int) -> np.ndarray:
    """A bit for each cell, in uint64 words, lowest bit first."""
    return np.zeros(-(-(grid**3) // 64), np.uint64)


@kernel
def marked_cells(bits: np.ndarray) -> np.ndarray:
    """The uint32 linear indices of the bits that are set, in order."""
    total = 0
    for word in bits:
        while word:  # LLVM knows this loop as one instruction.
            word &= word - uint64(1)
            total += 1
    cells = np.empty(total, np.uint32)
    found = 0
    for index in range(len(bits)):
        word = bits[index]
        while word:
            cells[uint64(found)] = index * 64 + np.int64(trailing_zeros(word))  # type: ignore[call-arg]
            word &= word - uint64(1)
            found += 1
    return cells
