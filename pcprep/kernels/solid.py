"""A surface's cells -> those and all that they enclose, as runs of linear indices.

The empty cells form gaps between the surface's, in the order of their linear indices. Two gaps touch where they
overlap once one is moved by a step along x or y, and whatever touches the grid's border, however indirectly, is
outside. So time and memory go with the surface, and never with the volume.
"""

import numpy as np
from numba import uintp

from pcprep.kernels.intrinsics import inlined
from pcprep.kernels.jit import kernel

_OUTSIDE = 0  # The first gap, which begins at a corner. It is the root of its set, since roots are the least.


@kernel
def solid_runs(cells: np.ndarray, grid: int) -> np.ndarray:
    """Every cell from which no path through the faces of empty cells leads out of the grid.

    Args:
        cells: (K,) uint32 linear indices, sorted and distinct.

    Returns:
        (R, 2) uint32, the first linear index and the length of each run, in order. No two runs touch.
    """
    starts, ends = _gaps(cells, grid)
    parents = np.empty(len(starts), np.uint32)
    for gap in range(len(starts)):
        parents[gap] = _OUTSIDE if _is_on_border(starts[gap], ends[gap], grid) else gap
    for step in (grid, grid * grid):
        _join_overlaps(starts, ends, step, parents)

    runs = np.empty((len(starts) - 1, 2), np.uint32)
    count, first = 0, ends[_OUTSIDE]
    for gap in range(1, len(starts)):
        parents[gap] = parents[parents[gap]]  # A parent comes before its child, so it has its root by now.
        if parents[gap] == _OUTSIDE:
            runs[count, 0], runs[count, 1] = first, starts[gap] - first
            count, first = count + 1, ends[gap]
    return runs[:count]


@inlined
def _gaps(cells: np.ndarray, grid: int) -> tuple[np.ndarray, np.ndarray]:
    """Their starts and ends. The one before all cells and the one after them are listed even if empty."""
    starts, ends = np.empty(len(cells) + 1, np.int32), np.empty(len(cells) + 1, np.int32)
    count, start = 0, 0
    for cell in cells:
        starts[uintp(count)], ends[uintp(count)] = start, cell
        count += (cell > start) | (count == 0)
        start = cell + 1
    starts[count], ends[count] = start, grid**3
    return starts[: count + 1], ends[: count + 1]


@inlined
def _is_on_border(start: int, end: int, grid: int) -> bool:
    column, z = divmod(uintp(start), uintp(grid))
    x, y = divmod(column, uintp(grid))
    return min(x, y, z) == 0 or max(int(x), int(y), int(z) + end - start - 1) >= grid - 1


@inlined
def _join_overlaps(starts: np.ndarray, ends: np.ndarray, step: int, parents: np.ndarray) -> None:
    """A merge of the gaps with themselves. A step that wraps around the grid only joins gaps on its border."""
    behind = ahead = uintp(0)
    while max(behind, ahead) < len(starts):
        if max(starts[behind] + step, starts[ahead]) < min(ends[behind] + step, ends[ahead]):
            first, second = _root(parents, behind), _root(parents, ahead)
            parents[max(first, second)] = min(first, second)
        passed = ends[behind] + step <= ends[ahead]
        behind, ahead = behind + uintp(passed), ahead + uintp(not passed)


@inlined
def _root(parents: np.ndarray, gap: int) -> int:
    while parents[gap] != gap:
        parents[gap] = parents[parents[gap]]
        gap = uintp(parents[gap])
    return gap
