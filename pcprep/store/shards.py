"""Writing and reading one shard, in either format. Whatever is read has been checked against its checksum."""

import time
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
from pcprep.store.places import Place, sizes_under

Arrays = dict[str, np.ndarray]

REREAD_AFTER_S = (0.2, 1.0, 4.0)
"""A shard from a store may have been spoilt on its way, or be missing from a server that is still starting."""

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


def read_shard(path: Place, specs: Mapping[str, ArraySpec]) -> Arrays:
    """The arrays that `specs` describe, which need not be all that the shard holds."""
    for pause in () if isinstance(path, Path) else REREAD_AFTER_S:
        try:
            return _read_once(path, specs)
        except DamagedError:
            time.sleep(pause)
    return _read_once(path, specs)


def _read_once(path: Place, specs: Mapping[str, ArraySpec]) -> Arrays:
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


def incomplete_shards(output: Place, manifest: Manifest) -> list[Place]:
    """The shards with a file that is missing or cut, as far as can be told. This reads no data."""
    folder, is_present = output / manifest.folder, _FORMATS[manifest.format].is_present
    if not (size_of := sizes_under(folder)):
        return []
    paths = [(manifest.place_of(shard, output), shard.arrays) for shard in manifest.all_shards]
    return [path for path, specs in paths if not is_present(path, specs, size_of)]


def damaged(shard: Place, cause: str) -> DamagedError:
    repair = command(shard.absolute().parent.parent.parent, "verify", "--repair")
    return DamagedError(f"the shard {shard} is damaged ({cause}). Mend it with: {repair}")
