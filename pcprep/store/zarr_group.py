"""A shard as a zarr 3 group, in which each array is one uncompressed chunk.

Such a chunk is the array's own bytes. So zarr makes the metadata, and the bytes go straight between NumPy and
the file: no copy, no event loop to wait for or to lose in a fork, and a missing chunk is an error, not zeros.
"""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from pcprep.store.manifest import ArraySpec, bytes_of

SUFFIX = ".zarr"
_METADATA = "zarr.json"


def write(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    path.mkdir()
    (path / _METADATA).write_bytes(_group_metadata())
    for name, array in arrays.items():
        (path / name).mkdir()
        (path / name / _METADATA).write_text(_array_metadata(array), "utf-8")
        _chunk(path, name, array.ndim).write_bytes(array.data)


def read(path: Path, specs: Mapping[str, ArraySpec]) -> dict[str, np.ndarray]:
    if json.loads((path / _METADATA).read_bytes())["node_type"] != "group":
        raise ValueError("it is not a group")
    return {name: _read_array(path, name, spec) for name, spec in specs.items()}


def is_present(path: Path, specs: Mapping[str, ArraySpec]) -> bool:
    """Whether every file is there, at its full length."""
    for name, spec in specs.items():
        chunk = _chunk(path, name, len(spec["shape"]))
        length = bytes_of([spec])
        if not (chunk.is_file() and chunk.stat().st_size == length and (path / name / _METADATA).is_file()):
            return False
    return (path / _METADATA).is_file()


def _read_array(path: Path, name: str, spec: ArraySpec) -> np.ndarray:
    metadata = json.loads((path / name / _METADATA).read_bytes())
    if (metadata["shape"], metadata["data_type"]) != (spec["shape"], spec["dtype"]):
        raise ValueError(f"{name} has another shape or type")
    array = np.empty(spec["shape"], spec["dtype"])
    with _chunk(path, name, array.ndim).open("rb") as file:
        if file.readinto(array.data) != array.nbytes or file.read(1):
            raise ValueError(f"{name} has the wrong length")
    return array


def _chunk(path: Path, name: str, dimensions: int) -> Path:
    return path / name / ("c" + ".0" * dimensions)


@cache
def _group_metadata() -> bytes:
    import zarr

    documents: dict[str, Any] = {}
    zarr.create_group(documents, zarr_format=3)
    return documents[_METADATA].to_bytes()


def _array_metadata(array: np.ndarray) -> str:
    """Shards differ in length, and asking zarr anew for each array takes longer than writing its data."""
    grid = {"name": "regular", "configuration": {"chunk_shape": array.shape}}
    return json.dumps(_template(array.dtype.name) | {"shape": array.shape, "chunk_grid": grid})


@cache
def _template(dtype: str) -> dict[str, Any]:
    import zarr

    documents: dict[str, Any] = {}
    zarr.create_array(
        documents,
        shape=(1,),
        dtype=dtype,
        filters=None,
        compressors=None,
        chunk_key_encoding={"name": "default", "separator": "."},
        zarr_format=3,
    )
    return json.loads(documents[_METADATA].to_bytes())
