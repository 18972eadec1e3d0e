"""Writing and reading one shard, in either format. Whatever is read has been checked against its checksum."""

import time
from collections.abc import Collection, Mapping
from pathlib import Path
from types import ModuleType

from pcprep.advice import command
from pcprep.errors import DamagedError
from pcprep.fields import COUNT, Schema
from pcprep.items import Arrays, Items
from pcprep.lazy import np
from pcprep.parameters import Format
from pcprep.store import hdf5_file, zarr_group
from pcprep.store.atomic import replacing
from pcprep.store.hashing import checksum, padded_checksum
from pcprep.store.manifest import ArraySpec, Contents, Manifest, Shard
from pcprep.store.places import Place, sizes_under

REREAD_AFTER_S = (0.2, 1.0, 4.0)
"""A shard from a store may have been spoilt on its way, or be missing from a server that is still starting."""

_FORMATS: dict[Format, ModuleType] = {"zarr": zarr_group, "hdf5": hdf5_file}
SUFFIXES: dict[Format, str] = {name: module.SUFFIX for name, module in _FORMATS.items()}
_BY_SUFFIX = {module.SUFFIX: module for module in _FORMATS.values()}


def laid_out(items: Items) -> tuple[Arrays, dict[str, ArraySpec]]:
    """Return the arrays of items as a shard holds them, and their descriptions.

    Clouds have no padding. If all are full, their arrays are shaped (n, npoint, ...), which moves no byte.
    """
    arrays = {name: np.ascontiguousarray(array) for name, array in items.arrays.items()}
    npoint, padded = items.schema.npoint or 0, {}
    for field in items.schema.per("point"):
        array, shape = arrays[field.name], [len(items), npoint, *field.row_shape]
        if len(array) == len(items) * npoint:
            arrays[field.name] = array.reshape(shape)
        else:
            padded[field.name] = Contents(shape=shape, checksum=padded_checksum(array, items.counts, npoint))
    specs = {
        name: ArraySpec(dtype=array.dtype.name, shape=list(array.shape), checksum=checksum(array))
        for name, array in arrays.items()
    }
    for name, contents in padded.items():
        specs[name]["padded"] = contents
    for name in (name for name, field in items.schema.fields.items() if not field.in_digest):
        specs[name]["in_digest"] = False
    return arrays, specs


def write_shard(path: Path, arrays: Arrays, deflate: Collection[str] = ()) -> dict[str, int]:
    """Store C-contiguous arrays in the format that the suffix of `path` gives, all or nothing.

    Those named in `deflate` are compressed, and their sizes are returned for their descriptions.
    """
    from isal import isal_zlib

    module = _BY_SUFFIX[path.suffix]
    deflated = {name: isal_zlib.compress(arrays[name].data, 1, module.WINDOW_BITS) for name in deflate}
    with replacing(path) as private:
        module.write(private, arrays, deflated)
    return {name: len(content) for name, content in deflated.items()}


def read_items(path: Place, shard: Shard, schema: Schema, room: Arrays | None = None) -> Items:
    """The fields of `schema`, as items that are their own owners. Clouds come with their counts."""
    per_point = schema.per("point")
    names = [*schema, COUNT.name] if per_point else schema
    arrays = read_shard(path, {name: shard.arrays[name] for name in names}, room)
    for field in per_point:
        array, counts = arrays[field.name], arrays[COUNT.name]
        if array.ndim > 1 + len(field.row_shape):
            is_full = counts.min() == array.shape[1]
            is_real = slice(None) if is_full else (np.arange(array.shape[1]) < counts[:, None]).ravel()
            arrays[field.name] = array.reshape(-1, *field.row_shape)[is_real]
    arrays |= {name: arrays[name].astype(schema[name].dtype, copy=False) for name in schema}
    return Items(np.arange(len(shard.ids)), schema, arrays, shard.notes)


def read_shard(path: Place, specs: Mapping[str, ArraySpec], room: Arrays | None = None) -> Arrays:
    """The arrays that `specs` describe, which need not be all that the shard holds.

    Args:
        room: C-contiguous arrays, by name. One of the stored shape and type may be read into, which spares a copy.
    """
    room = {
        name: array
        for name, array in (room or {}).items()
        if (list(array.shape), array.dtype) == (specs[name]["shape"], specs[name]["dtype"])
    }
    for pause in () if isinstance(path, Path) else REREAD_AFTER_S:
        try:
            return _read_once(path, specs, room)
        except DamagedError:
            time.sleep(pause)
    return _read_once(path, specs, room)


def _read_once(path: Place, specs: Mapping[str, ArraySpec], room: Arrays) -> Arrays:
    try:
        arrays: Arrays = _BY_SUFFIX[path.suffix].read(path, specs, room)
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
    cut = [shard for shard in manifest.all_shards if not is_present(shard.file, shard.arrays, size_of)]
    return [manifest.place_of(shard, output) for shard in cut]


def damaged(shard: Place, cause: str) -> DamagedError:
    repair = command(shard.absolute().parent.parent.parent, "verify", repair=True)
    return DamagedError(f"the shard {shard} is damaged ({cause}). Mend it with: {repair}")
