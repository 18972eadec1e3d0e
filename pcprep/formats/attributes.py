"""Named columns -> the attributes of a shape. Every reader goes through here, so a name means the same in all."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

import numpy as np

from pcprep.formats.names import plain_name, roles_of
from pcprep.kernels.jit import kernel

Wanted = Collection[str] | None
"""The names of the attributes to read, or None for all. Normals are always read."""

# Each attribute's usual spellings, as `plain_name` gives them. Of several in one file, the first here is taken.
_SPELLINGS = {
    "colors": "red,green,blue r,g,b diffusered,diffusegreen,diffuseblue colorr,colorg,colorb rf,gf,bf "
    "colors color colours colour vertexcolors rgb rgba",
    "intensity": "intensity intensities",
    "segment": "segment segments classification label labels class classes semantic semanticlabel classid labelid seg",
}
_NATIVE_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
_HEAD_ROWS = 32
_FLOAT_COLOR_LIMIT = 2  # Shading and interpolation overshoot 1 a little.


def attributes_of(
    columns: Mapping[str, np.ndarray], wanted: Wanted = None
) -> tuple[dict[str, np.ndarray], tuple[str, ...]]:
    """Return `Shape.attributes` and `Shape.blank` for the columns of a file, other than x, y and z.

    `nx, ny, nz` become `normals`. `red, green, blue`, an (N, 3) or (N, 4) `colors`, or a packed 32-bit `rgb` become
    `colors`, from 0 to 1. `label` and the like become `segment`. Any other column is kept as it is, not copied, under
    its name in lower case. So is one whose values do not suit its name, such as a label with fractions. Columns
    that hold no number are left out.

    Args:
        columns: (N,) or (N, width) arrays of any stride and byte order, by the file's names. NaN is a missing value.
        wanted: The attributes to give, or None for all.
    """
    names, arrays = tuple(columns), list(columns.values())
    attributes, blank = {}, []
    for name, places in sources_of(names, wanted).items():
        parts = [_native(arrays[place]) for place in places]
        if any(part.dtype.kind not in "fiu" for part in parts):
            continue
        converted = _CONVERTERS[name](parts) if name in _CONVERTERS else parts[0]
        if converted is not None:
            attributes[name] = converted
            continue
        for place, part in zip(places, parts, strict=True):
            own = _own_name(names[place])
            attributes[f"{own}_raw" if own in _CONVERTERS else own] = part
    for name, array in list(attributes.items()):
        if name not in ("normals", "segment") and not _has_values(array):
            del attributes[name]
            blank += [] if np.isnan(array).all() else [name]
    return attributes, tuple(blank)


def sources_of(names: Sequence[str], wanted: Wanted = None) -> dict[str, tuple[int, ...]]:
    """For each wanted attribute, the places among `names` of the columns that make it. Readers may skip the others."""
    sources = _sources_of(tuple(names))
    return {name: places for name, places in sources.items() if is_wanted(name, wanted)}


def is_wanted(name: str, wanted: Wanted) -> bool:
    return wanted is None or name in wanted or name == "normals"


@lru_cache(maxsize=256)  # The files of a dataset share their names.
def _sources_of(names: tuple[str, ...]) -> dict[str, tuple[int, ...]]:
    roles = roles_of(names)
    plain = [plain_name(name).removeprefix("scalar") for name in names]  # CloudCompare writes `scalar_Intensity`.
    sources = {"normals": tuple(map(roles.index, (3, 4, 5)))} if {3, 4, 5} <= set(roles) else {}
    for attribute, spellings in _SPELLINGS.items():
        for spelling in spellings.split():
            if set(parts := spelling.split(",")) <= set(plain):
                sources.setdefault(attribute, tuple(map(plain.index, parts)))
    taken = {place for places in sources.values() for place in places}
    for place, name in enumerate(names):
        if place not in taken and plain_name(name) and not _PLACEHOLDER.fullmatch(name):
            sources.setdefault(_own_name(name), (place,))
    return sources


_PLACEHOLDER = re.compile(r"Unnamed: \d+")  # What pandas calls a column without a name.


def _own_name(name: str) -> str:
    return name.strip().lower()


def _native(array: np.ndarray) -> np.ndarray:
    """The array in a type that kernels take."""
    if array.dtype.kind == "b":
        return array.view(np.uint8)
    if array.dtype.kind == "f" and array.dtype not in _NATIVE_FLOATS:
        return array.astype(np.float32 if array.dtype.itemsize <= 4 else np.float64)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _has_values(array: np.ndarray) -> bool:
    """Whether anything but zeros and NaN is there. The first rows nearly always tell."""
    return any(np.count_nonzero(rows) and np.count_nonzero(abs(rows) > 0) for rows in (array[:_HEAD_ROWS], array))


def _normals(parts: list[np.ndarray]) -> np.ndarray | None:
    channels = _channels(parts, widths=(3,))
    return side_by_side(channels) if channels else None


def _colors(parts: list[np.ndarray]) -> np.ndarray | None:
    """(N, 3) float32 from 0 to 1. Bytes are out of 255. Others are out of the first of 1, 255 and 65,535 to fit."""
    channels = _channels(parts, widths=(3, 4))
    if not channels and parts[0].ndim == 1 and len(parts) == 1:
        channels = _unpacked(parts[0])
    if not channels:
        return None
    red, green, blue = (channel.astype(np.result_type(*channels), copy=False) for channel in channels)
    colors = np.empty((len(red), 3), np.float32)
    if red.dtype == np.uint8:
        _scale_channels(red, green, blue, np.float32(255), colors)
        return colors
    _scale_channels(red, green, blue, np.float32(1), colors)
    least, most = (extreme.reduce(colors, axis=None, initial=0) for extreme in (np.fmin, np.fmax))
    if least < 0 or most > 65535:
        return None
    if most < _FLOAT_COLOR_LIMIT and red.dtype != np.uint16:
        return colors if most <= 1 else np.minimum(colors, 1, out=colors)
    colors /= np.float32(255 if most <= 255 else 65535)
    return colors


def _channels(parts: list[np.ndarray], widths: tuple[int, ...]) -> list[np.ndarray]:
    """Three (N,) columns, from as many or from one array of one of these widths. None if it is neither."""
    if len(parts) == 1 and parts[0].ndim == 2 and parts[0].shape[1] in widths:
        return list(parts[0].T[:3])
    return parts if len(parts) == 3 and all(part.ndim == 1 for part in parts) else []


def _unpacked(packed: np.ndarray) -> list[np.ndarray]:
    """The red, green and blue bytes of PCL's 0xAARRGGBB, whose 32 bits may be declared a float."""
    if packed.dtype.itemsize != 4:
        return []
    blue, green, red, _ = packed.astype(packed.dtype.newbyteorder("<"), copy=False)[:, None].view(np.uint8).T
    return [red, green, blue]


def _intensity(parts: list[np.ndarray]) -> np.ndarray | None:
    [values] = parts
    return values.reshape(len(values)) if values.size == len(values) else None


def _segment(parts: list[np.ndarray]) -> np.ndarray | None:
    """(N,) whole numbers, with -1 where a label is missing."""
    labels = _intensity(parts)
    if labels is None or labels.dtype.kind != "f":
        return labels
    is_missing = np.isnan(labels)
    labels = np.where(is_missing, -1, labels)
    whole = labels.astype(np.int64)
    return whole if (whole == labels).all() and not is_missing.all() else None


_CONVERTERS = {"normals": _normals, "colors": _colors, "intensity": _intensity, "segment": _segment}


@kernel
def _scale_channels(red: np.ndarray, green: np.ndarray, blue: np.ndarray, full: np.float32, colors: np.ndarray) -> None:
    for row in range(len(colors)):
        colors[row, 0] = np.float32(red[row]) / full
        colors[row, 1] = np.float32(green[row]) / full
        colors[row, 2] = np.float32(blue[row]) / full


def side_by_side(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Three (N,) arrays of any real type and stride -> (N, 3) float64."""
    x, y, z = (column if column.dtype in _NATIVE_FLOATS else column.astype(np.float64) for column in columns)
    table = np.empty((len(x), 3))
    _interleave(x, y, z, table)
    return table


@kernel
def _interleave(x: np.ndarray, y: np.ndarray, z: np.ndarray, table: np.ndarray) -> None:
    """One pass over memory, where NumPy would take three."""
    for row in range(len(table)):
        table[row, 0], table[row, 1], table[row, 2] = x[row], y[row], z[row]
