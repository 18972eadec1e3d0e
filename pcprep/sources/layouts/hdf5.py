"""The rows of HDF5 tables as `.npy` files, for the layouts that hold many shapes in each table.

Rows are compressed in blocks and cannot be read at random, so they are repacked once.
"""

import io
import json
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING

from pcprep.errors import InputError
from pcprep.lazy import np
from pcprep.progress import some_of
from pcprep.sources.files import npy_bytes
from pcprep.sources.layouts.base import Entry
from pcprep.sources.limits import require_modest_tables
from pcprep.sources.tree import Tree

if TYPE_CHECKING:
    import h5py


def rows_of(
    tree: Tree,
    tables: list[tuple[str, str]],
    class_count: int,
    unused: Collection[str] | None = None,
    renamed: Mapping[str, str] | None = None,
) -> Iterator[tuple[Entry, bytes]]:
    """Yield each row of `tables`, which are paths with their splits. The limits hold for all of them together.

    With `unused`, every other array that has a number or a row for each point is an attribute, under its own
    name or the one in `renamed`.
    """
    import h5py

    if repeated := [table for table, count in Counter(table for table, _ in tables).items() if count > 1]:
        raise InputError(f"its lists name the same table more than once: {some_of(repeated)}")
    packed = unpacked = rows = 0
    for table, split in tables:
        image = tree.read(table)
        try:
            with h5py.File(io.BytesIO(image), "r") as file:
                arrays = [file[name] for name in ("label", "data", "normal") if name != "normal" or name in file]
                names = [] if unused is None else _attribute_names(file, unused)
                arrays += [file[name] for name in names]
                packed, unpacked = packed + len(image), unpacked + sum(map(_declared_bytes, arrays))
                rows += max(arrays[0].size, len(arrays[1]))
                require_modest_tables(table, rows, unpacked, packed)
                labels, *columns = (array[...] for array in arrays)
            attributes = {(renamed or {}).get(name, name): columns.pop() for name in reversed(names)}
            clouds = np.concatenate(columns, axis=2)
            if attributes and clouds.shape[2] in (3, 6):
                clouds = _as_records(clouds, dict(sorted(attributes.items())))
        except InputError:
            raise
        except (OSError, KeyError, ValueError, TypeError, AttributeError) as error:
            raise InputError(f"{table} is not an HDF5 file with `data` (n, N, 3) and `label`: {error}") from None
        entries = _entries(table, split, len(clouds), labels.reshape(-1).tolist(), _row_ids(tree, table), class_count)
        yield from zip(entries, map(npy_bytes, clouds), strict=True)


def _attribute_names(file: "h5py.File", unused: Collection[str]) -> list[str]:
    """Return the names of the further arrays that have numbers for each point of `data`."""
    import h5py

    names = [name for name in file if name not in ("label", "data", "normal", *unused)]
    arrays = {name: file[name] for name in names if isinstance(file.get(name, getlink=True), h5py.HardLink)}
    numeric = {name: one for name, one in arrays.items() if isinstance(one, h5py.Dataset) and one.dtype.kind in "fiub"}
    return [name for name, one in numeric.items() if one.ndim in (2, 3) and one.shape[:2] == file["data"].shape[:2]]


def _as_records(clouds: "np.ndarray", attributes: dict[str, "np.ndarray"]) -> "np.ndarray":
    """Return (n, N) records of (n, N, 3 or 6) clouds, and of attributes that are (n, N) or (n, N, width)."""
    arrays = dict(zip(("x", "y", "z", "nx", "ny", "nz")[: clouds.shape[2]], clouds.transpose(2, 0, 1), strict=True))
    arrays |= {name + "_" * (name in arrays): array for name, array in attributes.items()}
    records = np.empty(clouds.shape[:2], [(name, one.dtype.str, one.shape[2:]) for name, one in arrays.items()])
    for name, array in arrays.items():
        records[name] = array
    return records


def _declared_bytes(array: "h5py.Dataset") -> int:
    """The memory that reading an array takes. HDF5 inflates a whole chunk, which may be larger than its array."""
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{array.name} holds {array.dtype}, not numbers")
    if array.is_virtual or array.external:
        raise TypeError(f"{array.name} is stored in another file")
    return max(math.prod(array.shape), math.prod(array.chunks or ())) * array.dtype.itemsize


def _row_ids(tree: Tree, table: str) -> list[str] | None:
    """The ids of the rows of `ply_data_train0.h5`, from `ply_data_train_0_id2file.json` if that is there."""
    listed = re.sub(r"(\d*)\.h5$", r"_\1_id2file.json", table)
    if listed not in tree.files or listed == table:
        return None
    text = tree.read(listed)
    try:
        return [path.rpartition("/")[2].removesuffix(".ply") for path in json.loads(text)]
    except (ValueError, TypeError, AttributeError):
        raise InputError(f"{listed} is not a JSON list of file names") from None


def _entries(
    table: str, split: str, count: int, labels: list[int], ids: list[str] | None, class_count: int
) -> list[Entry]:
    stem = table.rpartition("/")[2].removesuffix(".h5")
    ids = ids or [f"{stem}_{row:05}" for row in range(count)]
    if not count == len(labels) == len(ids):
        raise InputError(f"{table} has {count} shapes, with {len(labels)} labels and {len(ids)} names")
    for row, label in enumerate(labels):
        if label not in range(class_count):
            raise InputError(f"row {row} of {table} has the label {label}, but there are {class_count} classes")
    return [Entry(ids[row], split, int(label), f"{stem}.h5/{row}.npy") for row, label in enumerate(labels)]
