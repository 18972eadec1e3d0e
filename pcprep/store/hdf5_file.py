"""A shard as an HDF5 file, with one dataset for each array: contiguous, or one compressed chunk.

A shard has one writer and never changes afterwards, so HDF5's own file lock is left off: it fails on many
read-only and network mounts.
"""

from __future__ import annotations

from collections.abc import Mapping
from io import BytesIO
from pathlib import Path

from pcprep.lazy import np
from pcprep.store.manifest import ArraySpec, bytes_of
from pcprep.store.places import Place, SizeOf

SUFFIX = ".h5"
WINDOW_BITS = 15  # As zlib takes them, for a stream in its own wrapping.


def write(path: Path, arrays: Mapping[str, np.ndarray], deflated: Mapping[str, bytes]) -> None:
    import h5py

    # The file is put together in memory, since HDF5 may crash in closing one that a full disk has refused.
    with h5py.File(path, "w", driver="core", backing_store=False) as file:
        for name, array in arrays.items():
            if name not in deflated:
                file.create_dataset(name, data=array, track_times=False)
                continue
            filtered = {"chunks": array.shape, "compression": "gzip", "compression_opts": 1, "track_times": False}
            dataset = file.create_dataset(name, array.shape, array.dtype, **filtered)
            dataset.id.write_direct_chunk((0,) * array.ndim, deflated[name])
        file.flush()
        image = file.id.get_file_image()
    path.write_bytes(image)


def read(path: Place, specs: Mapping[str, ArraySpec], room: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    import h5py

    # HDF5 reads in many small steps, and a store takes as long over each as over the whole file.
    with h5py.File(path if isinstance(path, Path) else BytesIO(path.read_bytes()), "r", locking=False) as file:
        arrays = {}
        for name, spec in specs.items():
            dataset = h5py.h5d.open(file.id, name.encode())  # An `h5py.Dataset` takes longer to make than to read.
            if (dataset.shape, dataset.dtype) != (tuple(spec["shape"]), spec["dtype"]):
                raise ValueError(f"{name} has another shape or type")
            arrays[name] = room[name] if name in room else np.empty(spec["shape"], spec["dtype"])
            dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, arrays[name])
        return arrays


def is_present(file: str, specs: Mapping[str, ArraySpec], size_of: SizeOf) -> bool:
    """Whether the file is there, and long enough for its arrays."""
    return size_of(file) > bytes_of(spec for spec in specs.values() if "deflated" not in spec)
