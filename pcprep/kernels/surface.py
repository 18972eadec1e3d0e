"""A mesh -> every cell that its triangles touch.

By the separating axis theorem, a triangle meets a box if and only if its plane does, and their three
projections along the axes overlap. For a column of cells `(x, y)`, each of those conditions is an interval
of z. So no cell is tested: the columns under a triangle are walked, and each gets one run of bits.
"""

import numpy as np
from numpy import uint64

from pcprep.errors import ShapeError
from pcprep.kernels.geometry import Vector, checked_faces, corners_of, cross, subtract
from pcprep.kernels.grid import cell_at, checked_grid, empty_bits, marked_cells
from pcprep.kernels.intrinsics import inlined
from pcprep.kernels.jit import kernel

# Cells are grown by this much of the frame, which is more than float32 storage moves a sampled point.
MARGIN = 2.0**-23
# Bounds the rounding error of `normal . offset`, relative to the cube of a triangle's size.
_PLANE_ERROR = 1e-14
_TINY = 1e-100
_ALL_BITS = uint64(2**64 - 1)

type Interval = tuple[float, float]
type Run = tuple[int, int]  # The first and the last cell along an axis.
type Edge = tuple[float, float, float, float, float]


def surface_cells(vertices: np.ndarray, faces: np.ndarray, grid: int) -> np.ndarray:
    """The cells of a grid over [-1, 1]^3 that a mesh touches, as sorted, distinct uint32 linear indices.

    Cells are closed and grown by `MARGIN`, so a triangle on the face between two cells marks both, and the
    cells of a mesh always include those of its sampled points. The edge cells reach outward without end, and
    so take whatever passes the frame. A triangle with no area counts as the segment or point that it is.

    Args:
        vertices: (V, 3) float, in frame coordinates.
        faces: (F, 3) integer.
        grid: The number of cells along each axis.
    """
    grid = checked_grid(grid)
    positions = np.require(vertices, np.float64, "C").reshape(len(vertices), 3) + 1
    positions *= grid / 2
    if not np.isfinite(positions).all():
        raise ShapeError("a coordinate is not finite")
    bits = empty_bits(grid)
    _mark_mesh(positions, checked_faces(faces, len(positions)), grid, bits, np.empty((grid, 4)))
    return marked_cells(bits)


@kernel
def _mark_mesh(vertices: np.ndarray, faces: np.ndarray, grid: int, bits: np.ndarray, along_y: np.ndarray) -> None:
    """`vertices` are measured in cells. `along_y` is scratch space for what depends on y but not on x."""
    for face in range(len(faces)):
        a, b, c = corners_of(vertices, faces, face)
        xs, ys, zs = (a[0], b[0], c[0]), (a[1], b[1], c[1]), (a[2], b[2], c[2])
        x_span, y_span, z_span = _span(xs), _span(ys), _span(zs)
        x_first, x_last = _cells(x_span, grid)
        y_first, y_last = _cells(y_span, grid)
        z_first, z_last = _cells(z_span, grid)

        # Most triangles are small. One that keeps to a single line of cells touches all of its bounding box.
        if (x_first == x_last) + (y_first == y_last) + (z_first == z_last) >= 2:
            for x in range(x_first, x_last + 1):
                for y in range(y_first, y_last + 1):
                    _mark_run(bits, (x * grid + y) * grid, (z_first, z_last))
            continue
        if _is_all_marked(bits, grid, (x_first, x_last), (y_first, y_last), (z_first, z_last)):
            continue

        xy, xz, yz = _outline(xs, ys), _outline(xs, zs), _outline(ys, zs)
        size = max(x_span[1] - x_span[0], y_span[1] - y_span[0], z_span[1] - z_span[0]) + 1
        x_slope, y_slope, slack = _plane(a, b, c, size)
        for y in range(y_first, y_last + 1):
            slab = _slab(y, y_span, grid)
            along_y[y, 0], along_y[y, 1] = _section(yz, slab)
            along_y[y, 2], along_y[y, 3] = _rise(y_slope, a[1], slab)
        for x in range(x_first, x_last + 1):
            slab = _slab(x, x_span, grid)
            first, last = _cells(_section(xy, slab), grid)
            floor, ceiling = _section(xz, slab)
            fall, rise = _rise(x_slope, a[0], slab)
            plane_low, plane_high = a[2] + fall - slack, a[2] + rise + slack
            for y in range(max(first, y_first), min(last, y_last) + 1):
                row = uint64(y)
                low = _greater(_greater(floor, along_y[row, 0]), plane_low + along_y[row, 2])
                high = _lesser(_lesser(ceiling, along_y[row, 1]), plane_high + along_y[row, 3])
                _mark_run(bits, (x * grid + y) * grid, _cells((low, high), grid))


@inlined
def _lesser(left: float, right: float) -> float:
    """One instruction, where `min` takes several for the sake of NaN."""
    return left if left < right else right


@inlined
def _greater(left: float, right: float) -> float:
    return left if left > right else right


@inlined
def _span(values: Vector) -> Interval:
    first, second, third = values
    return _lesser(_lesser(first, second), third), _greater(_greater(first, second), third)


@inlined
def _cells(interval: Interval, grid: int) -> Run:
    """The first and last cells along an axis that an interval touches."""
    margin = MARGIN / 2 * grid
    return cell_at(interval[0] - margin, grid), cell_at(interval[1] + margin, grid)


@inlined
def _slab(cell: int, span: Interval, grid: int) -> Interval:
    """The part of `span` that belongs to a cell which it touches."""
    margin = MARGIN / 2 * grid
    low = _greater(cell - margin, span[0]) if cell > 0 else span[0]
    high = _lesser(cell + 1 + margin, span[1]) if cell < grid - 1 else span[1]
    return low, high


@inlined
def _outline(us: Vector, vs: Vector) -> tuple[Edge, Edge, Edge]:
    """A triangle's edges, projected on the axes u and v."""
    return (
        _edge(us[0], vs[0], us[1], vs[1]),
        _edge(us[1], vs[1], us[2], vs[2]),
        _edge(us[2], vs[2], us[0], vs[0]),
    )


@inlined
def _edge(u: float, v: float, next_u: float, next_v: float) -> Edge:
    """Its start, its slope and its span of u. An upright edge needs no slope: the others share its ends."""
    slope = (next_v - v) / (next_u - u) if abs(next_u - u) > _TINY else 0.0
    return u, v, slope, _lesser(u, next_u), _greater(u, next_u)


@inlined
def _section(outline: tuple[Edge, Edge, Edge], slab: Interval) -> Interval:
    """The span of v over the part of a projected triangle whose u is in `slab`."""
    first, second, third = _clip(outline[0], slab), _clip(outline[1], slab), _clip(outline[2], slab)
    return _lesser(_lesser(first[0], second[0]), third[0]), _greater(_greater(first[1], second[1]), third[1])


@inlined
def _clip(edge: Edge, slab: Interval) -> Interval:
    u, v, slope, least, most = edge
    low, high = _greater(least, slab[0]), _lesser(most, slab[1])
    fall, rise = _rise(slope, u, (low, high))
    return (v + fall if low <= high else np.inf), (v + rise if low <= high else -np.inf)


@inlined
def _rise(slope: float, origin: float, interval: Interval) -> Interval:
    """The span of `slope * (u - origin)` for u in `interval`."""
    first, second = slope * (interval[0] - origin), slope * (interval[1] - origin)
    return _lesser(first, second), _greater(first, second)


@inlined
def _plane(a: Vector, b: Vector, c: Vector, size: float) -> Vector:
    """The slopes of z along x and y, and how far rounding may have put z off.

    An upright plane sets no bound on z. A sliver's is so uncertain that its projections alone decide.
    """
    x, y, z = cross(subtract(b, a), subtract(c, a))
    if abs(z) < _TINY:
        return 0.0, 0.0, np.inf
    return -x / z, -y / z, _PLANE_ERROR * size * size * size / abs(z)


@inlined
def _is_all_marked(bits: np.ndarray, grid: int, xs: Run, ys: Run, zs: Run) -> bool:
    """Whether a box of cells is known to be marked already, as a triangle's neighbours often leave it."""
    for x in range(xs[0], xs[1] + 1):
        for y in range(ys[0], ys[1] + 1):
            first, last = (x * grid + y) * grid + zs[0], (x * grid + y) * grid + zs[1]
            mask = (_ALL_BITS << uint64(first & 63)) & (_ALL_BITS >> uint64(63 - (last & 63)))
            if first >> 6 != last >> 6 or bits[uint64(first >> 6)] & mask != mask:
                return False
    return True


@inlined
def _mark_run(bits: np.ndarray, column: int, run: Run) -> None:
    """Set the bits from `column + run[0]` to `column + run[1]`, both included."""
    first, last = column + run[0], column + run[1]
    if first > last:
        return
    word, mask = first >> 6, _ALL_BITS << uint64(first & 63)
    while word < last >> 6:
        bits[uint64(word)] |= mask
        word, mask = word + 1, _ALL_BITS
    bits[uint64(word)] |= mask & (_ALL_BITS >> uint64(63 - (last & 63)))
