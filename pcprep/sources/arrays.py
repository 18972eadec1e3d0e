"""Clouds that are in memory, written into a dataset's folder as a zip, which is then a source like any other."""

import io
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zipfile import ZipInfo

import msgspec
import numpy as np

from pcprep import formats
from pcprep.advice import command
from pcprep.cache import ARRAYS, locked
from pcprep.errors import InputError, ShapeError
from pcprep.formats.memory import as_shape
from pcprep.kernels.devices import is_tensor
from pcprep.parameters import Reading
from pcprep.progress import printable, some_of
from pcprep.shape import Shape
from pcprep.sources.files import npy_bytes
from pcprep.sources.layouts import SPLITS, Entry
from pcprep.sources.layouts.arrays import INDEX, Index
from pcprep.sources.limits import MAX_MEMBERS
from pcprep.sources.register import last_import, register
from pcprep.sources.repack import writing_zip
from pcprep.sources.summary import Registered


def import_arrays(
    dataset: Path, clouds: Any, labels: Any, splits: Any, classes: Any, ids: Any, reading: Reading
) -> Registered:
    """Write `clouds` into `dataset`, and register them. The arguments are those of `pcprep.from_arrays`."""
    started, clouds = time.perf_counter(), _as_clouds(clouds)
    if splits is not None and reading.test_fraction:
        raise InputError("give splits or test_fraction, not both")
    if reading.seed is not None and reading.test_fraction is None:
        raise InputError("seed chooses the split that test_fraction makes, so give that too")
    names, numbers = _classes(_one_each("labels", labels, len(clouds)), classes)
    entries = _entries(clouds, numbers, _splits(splits, len(clouds)), _ids(ids, len(clouds)))
    with locked(dataset):
        before, provenance = last_import(dataset)
        if provenance and provenance.location != ARRAYS:
            advice = f"Choose another name, or remove it with: {command(dataset, 'clean', '--all')}"
            raise InputError(f"{dataset} already holds other data, from {dataset / provenance.location}. {advice}")
        with writing_zip(dataset / ARRAYS) as archive:
            for index, (cloud, entry) in enumerate(zip(clouds, entries, strict=True)):
                archive.writestr(ZipInfo(entry.file), _file_of(cloud, index, entry.file, reading.columns))
            archive.writestr(ZipInfo(INDEX), msgspec.json.encode(Index(names, entries, splits is not None)))
        return register(dataset, before, ARRAYS, reading, refusal=None, started=started)


def _as_clouds(clouds: Any) -> Sequence[Any]:
    clouds = _from_tensor(clouds)
    if isinstance(clouds, np.ndarray) and clouds.dtype.kind not in "OV" and clouds.ndim != 3:
        raise InputError(f"clouds has the shape {clouds.shape}, and must be (B, N, 3 or more), or a list of clouds")
    clouds = clouds if isinstance(clouds, np.ndarray) and clouds.ndim else _as_list("clouds", clouds)
    if not 0 < len(clouds) < MAX_MEMBERS:
        raise InputError(f"there are {len(clouds):,} clouds, and there must be from 1 to {MAX_MEMBERS - 1:,}")
    return clouds


def _from_tensor(given: Any) -> Any:
    """Return a tensor as an array, and anything else as it is. NumPy has no bfloat16, so 16 bits become 32."""
    if not is_tensor(given):
        return given
    return (given.float() if given.is_floating_point() and given.element_size() < 4 else given).numpy(force=True)


def _as_list(what: str, given: Any) -> list[Any]:
    if isinstance(given, str | bytes | dict | set) or not np.iterable(given):
        raise InputError(f"{what} must be a list or an array, not a {type(given).__name__}")
    return list(given)


def _values(what: str, given: Any) -> list[Any]:
    """Return the items as Python's own strings and numbers. An array of one item, as in (B, 1) labels, is that item."""
    items = map(_from_tensor, _as_list(what, _from_tensor(given)))
    return [one.item() if isinstance(one, np.ndarray | np.generic) and one.size == 1 else one for one in items]


def _one_each(what: str, given: Any, count: int) -> list[Any]:
    if len(values := _values(what, given)) != count:
        raise InputError(f"there are {count:,} clouds and {len(values):,} {what}. Give one for each cloud")
    return values


def _classes(labels: list[Any], given: Any) -> tuple[list[str], list[int]]:
    """Return the class names, and each label's place among them."""
    labels = [int(label) if isinstance(label, float | bool) and label % 1 == 0 else label for label in labels]
    kind = str if isinstance(labels[0], str) else int
    for index, label in enumerate(labels):
        if not isinstance(label, kind) or label == "" or not str(label).isprintable():
            raise InputError(f"labels[{index}] is {label!r}. Labels must be all names, or all whole numbers")
    names = sorted(set(labels)) if given is None else _names("classes", _values("classes", given))
    keys = range(len(names)) if given is not None and kind is int else names
    place_of = {key: place for place, key in enumerate(keys)}
    for index, label in enumerate(labels):
        if label not in place_of:
            raise InputError(f"labels[{index}] is {label!r}, which is none of the {len(names):,} classes")
    return list(map(str, names)), [place_of[label] for label in labels]


def _splits(given: Any, count: int) -> list[str]:
    if given is None or isinstance(given, str):
        given = ["train" if given is None else given] * count
    splits = _one_each("splits", given, count)
    for index, split in enumerate(splits):
        if not isinstance(split, str) or split not in SPLITS:
            raise InputError(f"splits[{index}] is {split!r}, and must be one of {', '.join(map(repr, SPLITS))}")
    return splits


def _ids(given: Any, count: int) -> list[str]:
    if given is None:
        return [f"{index:06}" for index in range(count)]
    return _names("ids", _one_each("ids", given, count))


def _names(what: str, values: list[Any]) -> list[str]:
    for index, value in enumerate(values):
        if not isinstance(value, str | int) or value == "" or not str(value).isprintable():
            raise InputError(f"{what}[{index}] is {value!r}, and must be a name or a whole number")
    names = list(map(str, values))
    if repeated := [name for name, uses in Counter(names).items() if uses > 1]:
        raise InputError(printable(f"{what} must differ, and these are repeated: {some_of(repeated)}"))
    return names


def _entries(clouds: Sequence[Any], labels: list[int], splits: list[str], ids: list[str]) -> list[Entry]:
    """Number the files within each class, so that a split that is drawn by their names is stratified."""
    entries, counts = [], Counter[int]()
    for cloud, label, split, name in zip(clouds, labels, splits, ids, strict=True):
        counts[label] += 1
        file = f"class{label}no{counts[label]}.{'npz' if isinstance(cloud, Shape) else 'npy'}"
        entries.append(Entry(name, split, label, file))
    return entries


def _file_of(cloud: Any, index: int, name: str, columns: str | None) -> bytes:
    """Return the bytes of a cloud's file, once its reader has accepted them."""
    try:
        if isinstance(cloud, Shape):
            if columns:
                raise ShapeError("it is a Shape, and columns applies only to arrays")
            np.savez(stream := io.BytesIO(), **_arrays_of(as_shape(cloud)))
            content = stream.getvalue()
        else:
            content = npy_bytes(table := _table_of(cloud))
            if table.shape[1:] == (3,) and table.dtype.kind == "f" and not columns and np.isfinite(table).all():
                return content  # The usual cloud, which needs no reader to vouch for it.
        formats.parse(content, name, columns)
    except (ShapeError, ValueError) as error:
        raise InputError(f"clouds[{index}]: {error}") from None
    return content


def _table_of(cloud: Any) -> np.ndarray:
    array = np.asarray(_from_tensor(cloud))
    if array.dtype.kind not in "fiuV" or array.dtype.hasobject:
        raise ShapeError(f"it is a {type(cloud).__name__} of {array.dtype}, and a cloud is real numbers or a Shape")
    if array.size == 0:
        raise ShapeError("it has no points")
    return array


def _arrays_of(shape: Shape) -> dict[str, Any]:
    if reserved := shape.attributes.keys() & {"points", "faces", "file", "allow_pickle"}:
        raise ShapeError(f"an attribute cannot be named {min(reserved)!r}")
    arrays = {"points": shape.points} | dict(sorted(shape.attributes.items()))
    if shape.faces is not None:
        arrays["faces"] = shape.faces
        arrays |= {f"face_{name}": _from_tensor(array) for name, array in sorted(shape.face_attributes.items())}
        for name, array in shape.face_attributes.items():
            if len(array) != len(shape.faces):
                raise ShapeError(f"it has {len(shape.faces):,} faces, and {len(array):,} rows of {name} for them")
    return {name: np.ascontiguousarray(array) for name, array in arrays.items()}
