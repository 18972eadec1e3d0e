"""A shard as a zarr 3 group, in which each array is one uncompressed chunk.

Such a chunk is the array's own bytes. So zarr makes the metadata, and the bytes go straight between NumPy and
the file: no copy, no event loop to wait for or to lose in a fork, and a missing chunk is an error, not zeros.
"""

import json
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from pcprep.store.manifest import ArraySpec, bytes_of
from pcprep.store.places import Place, SizeOf
from pcprep.threads import run_in_threads

SUFFIX = ".zarr"
_METADATA = "zarr.json"


def write(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    path.mkdir()
    (path / _METADATA).write_bytes(_group_metadata())
    for name, array in arrays.items():
        (path / name).mkdir()
        (path / name / _METADATA).write_text(_array_metadata(array), "utf-8")
        (path / _chunk(name, array.ndim)).write_bytes(array.data)


def read(path: Place, specs: Mapping[str, ArraySpec]) -> dict[str, np.ndarray]:
    files = [*_documents(path, specs), *_chunks(path, specs)]
    # An object store is asked for all of them at once.
    group, *contents = run_in_threads(_read_file, files, 1 if isinstance(path, Path) else len(files))
    if json.loads(group.tobytes())["node_type"] != "group":
        raise ValueError("it is not a group")
    parts = zip(specs.items(), contents[: len(specs)], contents[len(specs) :], strict=True)
    return {name: _array(name, spec, json.loads(metadata.tobytes()), chunk) for (name, spec), metadata, chunk in parts}


def is_present(path: Place, specs: Mapping[str, ArraySpec], size_of: SizeOf) -> bool:
    """Whether every file is there, at its full length."""
    lengths = [bytes_of([spec]) for spec in specs.values()]
    return list(map(size_of, _chunks(path, specs))) == lengths and min(map(size_of, _documents(path, specs))) >= 0


def _read_file(file: Place) -> np.ndarray:
    """Its bytes, as a writable uint8 array."""
    if not isinstance(file, Path):
        return np.frombuffer(file.read_bytes(), np.uint8).copy()
    with file.open("rb") as stream:
        content = np.empty(os.fstat(stream.fileno()).st_size, np.uint8)
        return content[: stream.readinto(content.data)]


def _array(name: str, spec: ArraySpec, metadata: dict[str, Any], chunk: np.ndarray) -> np.ndarray:
    if (metadata["shape"], metadata["data_type"]) != (spec["shape"], spec["dtype"]):
        raise ValueError(f"{name} has another shape or type")
    if len(chunk) != bytes_of([spec]):
        raise ValueError(f"{name} has the wrong length")
    return chunk.view(spec["dtype"]).reshape(spec["shape"])


def _documents(path: Place, specs: Mapping[str, ArraySpec]) -> list[Place]:
    return [path / _METADATA, *(path / f"{name}/{_METADATA}" for name in specs)]


def _chunks(path: Place, specs: Mapping[str, ArraySpec]) -> list[Place]:
    return [path / _chunk(name, len(spec["shape"])) for name, spec in specs.items()]


def _chunk(name: str, dimensions: int) -> str:
    return f"{name}/c" + ".0" * dimensions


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
