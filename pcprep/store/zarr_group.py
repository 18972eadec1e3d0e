"""A shard as a zarr 3 group, in which each array is one chunk.

Such a chunk is the array's own bytes, perhaps gzipped. So zarr makes the metadata, and the bytes go straight between
NumPy and the file. Through zarr's arrays, `pcprep fps` and loading a split take well over 20% longer
(`benchmarks/plumbing.py`), and a missing chunk would be read as zeros.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from io import FileIO
from pathlib import Path
from typing import Any

from pcprep.lazy import np
from pcprep.store.manifest import ArraySpec, bytes_of
from pcprep.store.places import Place, SizeOf

SUFFIX = ".zarr"
WINDOW_BITS = 31  # As zlib takes them, for a stream in the wrapping of gzip.
_METADATA = "zarr.json"


def write(path: Path, arrays: Mapping[str, np.ndarray], deflated: Mapping[str, bytes]) -> None:
    path.mkdir()
    (path / _METADATA).write_bytes(_group_metadata())
    for name, array in arrays.items():
        (path / name).mkdir()
        (path / name / _METADATA).write_text(_array_metadata(array, name in deflated), "utf-8")
        (path / _chunk(name, array.ndim)).write_bytes(deflated.get(name, array.data))


def read(path: Place, specs: Mapping[str, ArraySpec], room: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    files = dict.fromkeys(_documents(specs)) | dict(zip(_chunks(specs), map(room.get, specs), strict=True))
    group, *contents = _read_files(path, files)
    if json.loads(group.tobytes())["node_type"] != "group":
        raise ValueError("it is not a group")
    parts = zip(specs.items(), contents[: len(specs)], contents[len(specs) :], strict=True)
    return {name: _array(name, spec, json.loads(metadata.tobytes()), chunk) for (name, spec), metadata, chunk in parts}


def is_present(group: str, specs: Mapping[str, ArraySpec], size_of: SizeOf) -> bool:
    """Whether every file is there, at its full length. The length of a compressed one depends on who wrote it."""
    sizes = zip((size_of(f"{group}/{name}") for name in _chunks(specs)), specs.values(), strict=True)
    has_documents = all(size_of(f"{group}/{name}") >= 0 for name in _documents(specs))
    return has_documents and all(size > 0 if "deflated" in spec else size == bytes_of([spec]) for size, spec in sizes)


def _read_files(folder: Place, names: Mapping[str, np.ndarray | None]) -> list[np.ndarray]:
    """Return the bytes of each file, as a writable uint8 array. An object store is asked for all of them at once."""
    if isinstance(folder, Path):
        return [_read_file(f"{folder}/{name}", room) for name, room in names.items()]
    # A plain pool, since joblib's takes longer to start and to stop than a near store takes to answer.
    with ThreadPoolExecutor(len(names)) as pool:
        return list(pool.map(lambda name: np.frombuffer((folder / name).read_bytes(), np.uint8).copy(), names))


def _read_file(file: str, room: np.ndarray | None) -> np.ndarray:
    """Return a file's bytes, in `room` if they just fill it. A `Path` or a buffer would cost more than a tiny file."""
    with FileIO(file) as stream:
        size, done = os.fstat(stream.fileno()).st_size, 0
        content = np.empty(size, np.uint8) if room is None or room.nbytes != size else room.reshape(-1).view(np.uint8)
        while done < size and (more := stream.readinto(content.data[done:])):
            done += more
        return content[:done]


def _array(name: str, spec: ArraySpec, metadata: dict[str, Any], chunk: np.ndarray) -> np.ndarray:
    if (metadata["shape"], metadata["data_type"]) != (spec["shape"], spec["dtype"]):
        raise ValueError(f"{name} has another shape or type")
    if "deflated" in spec:
        chunk = _inflated(name, chunk, bytes_of([spec]))
    if len(chunk) != bytes_of([spec]):
        raise ValueError(f"{name} has the wrong length")
    return chunk.view(spec["dtype"]).reshape(spec["shape"])


def _inflated(name: str, chunk: np.ndarray, size: int) -> np.ndarray:
    from isal import isal_zlib

    inflater = isal_zlib.decompressobj(WINDOW_BITS)
    try:
        content = inflater.decompress(chunk.data, size + 1)
    except isal_zlib.error as error:  # type: ignore[misc]
        raise ValueError(f"{name} cannot be inflated: {error}") from None
    if not inflater.eof:
        raise ValueError(f"{name} has the wrong length")
    return np.frombuffer(content, np.uint8).copy()


def _documents(specs: Mapping[str, ArraySpec]) -> list[str]:
    return [_METADATA, *(f"{name}/{_METADATA}" for name in specs)]


def _chunks(specs: Mapping[str, ArraySpec]) -> list[str]:
    return [_chunk(name, len(spec["shape"])) for name, spec in specs.items()]


def _chunk(name: str, dimensions: int) -> str:
    return f"{name}/c" + ".0" * dimensions


@cache
def _group_metadata() -> bytes:
    import zarr

    documents: dict[str, Any] = {}
    zarr.create_group(documents, zarr_format=3)
    return documents[_METADATA].to_bytes()


def _array_metadata(array: np.ndarray, is_deflated: bool) -> str:
    """Return an array's `zarr.json`, from a template: asking zarr for each takes longer than writing the data."""
    grid = {"name": "regular", "configuration": {"chunk_shape": array.shape}}
    return json.dumps(_template(array.dtype.name, is_deflated) | {"shape": array.shape, "chunk_grid": grid})


@cache
def _template(dtype: str, is_deflated: bool) -> dict[str, Any]:
    import zarr
    from zarr.codecs import GzipCodec

    documents: dict[str, Any] = {}
    zarr.create_array(
        documents,
        shape=(1,),
        dtype=dtype,
        filters=None,
        compressors=GzipCodec(level=1) if is_deflated else None,
        chunk_key_encoding={"name": "default", "separator": "."},
        zarr_format=3,
    )
    return json.loads(documents[_METADATA].to_bytes())
