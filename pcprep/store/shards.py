"""Writing and reading one shard, in either format. Whatever is read has been checked against its checksum."""

from collections.abc import Mapping
from pathlib import Path
from types import ModuleType

import numpy as np

from pcprep.parameters import Format
from pcprep.store import hdf5_file, zarr_group
from pcprep.store.atomic import replacing
from pcprep.store.cache import command
from pcprep.store.hashing import checksum
from pcprep.store.manifest import ArraySpec, DamagedError, Manifest

Arrays = dict[str, np.ndarray]

_FORMATS: dict[Format, ModuleType] = {"zarr": zarr_group, "hdf5": hdf5_file}
SUFFIXES: dict[Format, str] = {name: module.SUFFIX for name, module in _FORMATS.items()}
_BY_SUFFIX = {module.SUFFIX: module for module in _FORMATS.values()}


def write_shard(path: Path, arrays: Mapping[str, np.ndarray]) -> dict[str, ArraySpec]:
    """Store arrays in the format that the suffix of `path` gives, all or nothing, and describe them."""
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    with replacing(path) as private:
        _BY_SUFFIX[path.suffix].write(private, arrays)
    return {
        name: ArraySpec(dtype=array.dtype.name, shape=list(array.shape), checksum=checksum(array))
        for name, array in arrays.items()
    }


def read_shard(path: Path, specs: Mapping[str, ArraySpec]) -> Arrays:
    """The arrays that `specs` describe, which need not be all that the shard holds."""
    try:
        arrays: Arrays = _BY_SUFFIX[path.suffix].read(path, specs)
    except FileNotFoundError:
        raise damaged(path, "a file is missing") from None
    except PermissionError:
        raise
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise damaged(path, str(error)) from None
    for name, array in arrays.items():
        if checksum(array) != specs[name]["checksum"]:
            raise damaged(path, f"{name} does not match its checksum")
    return arrays


def incomplete_shards(output: Path, manifest: Manifest) -> list[Path]:
    """The shards with a file that is missing or cut. This reads no data."""
    paths = [(output / manifest.folder / shard.file, shard.arrays) for shard in manifest.all_shards]
    return [path for path, specs in paths if not _FORMATS[manifest.format].is_present(path, specs)]


def damaged(shard: Path, cause: str) -> DamagedError:
    repair = command(shard.absolute().parents[2], "verify", "--repair")
    return DamagedError(f"the shard {shard} is damaged ({cause}). Mend it with: {repair}")
