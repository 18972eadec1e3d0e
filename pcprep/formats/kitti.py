"""LiDAR scans as bare float32 rows: KITTI's `.bin`, and nuScenes' `.pcd.bin`.

Such a file has no header, and a table of another width would divide into rows just as well. But then the coordinates
would pass through every second column, or every one. So the last column must keep a rule that y plainly breaks.
"""

from collections.abc import Sequence

import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats.attributes import Wanted
from pcprep.formats.columns import cloud_from_named
from pcprep.formats.names import named_columns
from pcprep.shape import Shape

KITTI = ("x", "y", "z", "intensity")
NUSCENES = (*KITTI, "ring")
_FEW_ROWS, _HEAD_ROWS = 32, 1024
_SMALLEST, _LARGEST = 1e-30, 1e8  # Whole numbers, text and halves of doubles, taken for floats, fall outside these.
_RULES = (lambda values: values >= 0, lambda values: abs(values) <= 1, lambda values: values == values.round())
_BREAKING_SHARE = 0.1


def parse(data: bytes, wanted: Wanted = None, names: Sequence[str] = ()) -> Shape:
    return _parse(data, wanted, names, KITTI, "KITTI")


def parse_nuscenes(data: bytes, wanted: Wanted = None, names: Sequence[str] = ()) -> Shape:
    return _parse(data, wanted, names, NUSCENES, "nuScenes")


def _parse(data: bytes, wanted: Wanted, given: Sequence[str], usual: Sequence[str], kind: str) -> Shape:
    names = given or usual
    advice = "Name each float32 column with --columns, as in x,y,z,intensity,_"
    if len(data) % (4 * len(names)):
        raise ShapeError(
            f"{len(data):,} bytes are not whole rows of float32 {','.join(names)}. The file is cut off, or has other "
            f"columns. {advice}"
        )
    table = np.frombuffer(data, "<f4").reshape(-1, len(names))
    if not _are_measurements(table[:_HEAD_ROWS, named_columns(names)[:3]]):
        raise ShapeError(f"the bytes are not a scan's float32 {','.join(names)}")
    if not given and not _is_plain(table[:_HEAD_ROWS]) and not _is_plain(table):
        raise ShapeError(f"the values do not look like the {','.join(names)} of a {kind} scan. {advice}")
    return cloud_from_named(names, list(table.T), wanted)


def _are_measurements(values: np.ndarray) -> bool:
    sizes = abs(values[np.isfinite(values) & (values != 0)])
    return bool(((sizes > _SMALLEST) & (sizes < _LARGEST)).all())


def _is_plain(table: np.ndarray) -> bool:
    """Whether the values show that the table has this width."""
    if not np.isfinite(table).all():
        table = table[np.isfinite(table).all(axis=1)]
    y, last = table[:, 1], table[:, -1]
    if len(table) == 0 or table[:, 3:].min() < 0 or not _are_measurements(last):
        return False
    # A table of twice the width would put its other columns, such as normals or colours, in every other row.
    halves = [y[::2], y[1::2]] if len(y) >= _FEW_ROWS else [y]
    if len(halves) > 1 and abs(table[1::2, :3]).max() <= 1 < np.median(abs(table[::2, :3]).max(axis=1)):
        return False
    return any(rule(last).all() and all((~rule(half)).mean() >= _BREAKING_SHARE for half in halves) for rule in _RULES)
