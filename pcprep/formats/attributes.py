"""Named columns -> the attributes of a shape. Every reader goes through here, so a name means the same in all."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

import numpy as np

from pcprep.formats.names import plain_name, roles_of
from pcprep.kernels.jit import kernel
from pcprep.shape import Shape

type Wanted = Collection[str] | None
"""The names of the attributes to read, or None for all. Normals are always read."""

# Each attribute's usual spellings, as `plain_name` gives them. Of several in one file, the first here is taken.
_SPELLINGS = {
    "colors": "red,green,blue r,g,b diffusered,diffusegreen,diffuseblue colorr,colorg,colorb rf,gf,bf "
    "colors color colours colour vertexcolors rgb rgba",
    "intensity": "intensity intensities",
    "segment": "segment segments label labels classification class classes semantic semanticlabel classid labelid seg",
}
_NATIVE_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
_NATIVE_TYPES = {np.dtype(code) for code in "bBhHiIlLqQfd"}
_PACKED_COLORS = ("rgb", "rgba")
_NAMELESS = re.compile(r"[\W_]*|Unnamed: \d+")  # The second is what pandas calls a column without a name.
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
    found = {}
    for name, places in sources_of(names, wanted).items():
        parts = [_native(arrays[place]) for place in places]
        if any(part.dtype.kind not in "fiu" for part in parts):
            continue
        if name == "colors" and plain_name(names[places[0]]) in _PACKED_COLORS:
            parts = _unpacked(parts[0])
        converted = _CONVERTERS[name](parts) if name in _CONVERTERS else parts[0]
        if converted is not None:
            found[name] = converted
            continue
        for place, part in zip(places, parts, strict=True):
            own = _own_name(names[place])
            found[f"{own}_raw" if own in _CONVERTERS else own] = part
    attributes, blank = {}, []
    for name, array in found.items():
        if not is_wanted(name, wanted):
            continue
        if name in ("normals", "segment") or _has_values(array):
            attributes[name] = array
        elif not np.isnan(array).all():
            blank.append(name)
    return attributes, tuple(blank)


def with_faces(cloud: Shape, faces: np.ndarray, columns: Mapping[str, np.ndarray], wanted: Wanted = None) -> Shape:
    """Return the mesh of these triangles, with `columns`, which have a row for each, as its face attributes.

    Normals of faces are left out, since the triangles give them. A blank attribute is named `face_<name>`.
    """
    attributes, blank = attributes_of(columns, wanted) if columns else ({}, ())
    attributes.pop("normals", None)
    blank = (*cloud.blank, *(f"face_{name}" for name in blank))
    return Shape(cloud.points, faces, attributes=cloud.attributes, face_attributes=attributes, blank=blank)


def sources_of(names: Sequence[str], wanted: Wanted = None) -> Mapping[str, tuple[int, ...]]:
    """For each wanted attribute, the places among `names` of the columns that make it. Readers may skip the others."""
    return _sources_of(tuple(names), None if wanted is None else frozenset(wanted))


def is_wanted(name: str, wanted: Wanted) -> bool:
    return wanted is None or name in wanted or name == "normals"


@lru_cache(maxsize=256)  # The files of a dataset share their names.
def _sources_of(names: tuple[str, ...], wanted: frozenset[str] | None) -> Mapping[str, tuple[int, ...]]:
    roles = roles_of(names)
    plain = [plain_name(name).removeprefix("scalar") for name in names]  # CloudCompare writes `scalar_Intensity`.
    sources = {"normals": tuple(map(roles.index, (3, 4, 5)))} if {3, 4, 5} <= set(roles) else {}
    for attribute, spellings in _SPELLINGS.items():
        for spelling in spellings.split():
            if set(parts := spelling.split(",")) <= set(plain):
                sources.setdefault(attribute, tuple(map(plain.index, parts)))
    taken = {place for places in sources.values() for place in places}
    for place, name in enumerate(names):
        if place not in taken and not _NAMELESS.fullmatch(name):
            sources.setdefault(_own_name(name), (place,))
    return {
        name: places
        for name, places in sources.items()
        if any(is_wanted(one, wanted) for one in (name, f"{name}_raw", *(_own_name(names[place]) for place in places)))
    }


def _own_name(name: str) -> str:
    return name.strip().lower()


def _native(array: np.ndarray) -> np.ndarray:
    """The array in a type that kernels take."""
    if array.dtype in _NATIVE_TYPES:
        return array
    if array.dtype.kind == "b":
        return array.view(np.uint8)
    if array.dtype.kind == "f":
        return array.astype(np.float32 if array.dtype.itemsize <= 4 else np.float64)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _has_values(array: np.ndarray) -> bool:
    """Whether anything but zeros and NaN is there. The first rows nearly always tell."""
    if array.size and abs(array.item(0)) > 0:
        return True
    if array.dtype.kind != "f":
        return bool(array[:_HEAD_ROWS].any() or array.any())
    return bool((abs(array[:_HEAD_ROWS]) > 0).any() or (abs(array) > 0).any())


def _normals(parts: list[np.ndarray]) -> np.ndarray | None:
    channels = _channels(parts, widths=(3,))
    return side_by_side(channels) if channels else None


def _colors(parts: list[np.ndarray]) -> np.ndarray | None:
    """(N, 3) float32 from 0 to 1. Bytes are out of 255. Others are out of the first of 1, 255 and 65,535 to fit."""
    channels = _channels(parts, widths=(3, 4))
    if not channels:
        return None
    common = np.result_type(*channels)
    red, green, blue = (channel.astype(common, copy=False) for channel in channels)
    colors = np.empty((len(red), 3), np.float32)
    if common == np.uint8:
        _interleave_colors(red, green, blue, np.float32(255), colors)
        return colors
    least, most = _interleave_colors(red, green, blue, np.float32(1), colors)
    if least < 0 or most > 65535:
        return None
    if most < _FLOAT_COLOR_LIMIT and common != np.uint16:
        return colors if most <= 1 else np.minimum(colors, 1, out=colors)
    colors /= np.float32(255 if most <= 255 else 65535)
    return colors


def _channels(parts: list[np.ndarray], widths: tuple[int, ...]) -> list[np.ndarray]:
    """Three (N,) columns, from as many or from one array of one of these widths; or else none."""
    if len(parts) == 1 and parts[0].ndim == 2 and parts[0].shape[1] in widths:
        return list(parts[0].T[:3])
    return parts if len(parts) == 3 and all(part.ndim == 1 for part in parts) else []


def _unpacked(packed: np.ndarray) -> list[np.ndarray]:
    """The red, green and blue bytes of PCL's 0xAARRGGBB, whose 32 bits may be declared a float."""
    if packed.ndim != 1 or packed.dtype.itemsize != 4:
        return [packed]
    channels = packed.view(np.uint32).astype("<u4", copy=False)[:, None].view(np.uint8)
    return [channels[:, 2], channels[:, 1], channels[:, 0]]


def _intensity(parts: list[np.ndarray]) -> np.ndarray | None:
    [values] = parts
    return values.reshape(-1) if values.size == len(values) else None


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
def _interleave_colors(
    red: np.ndarray, green: np.ndarray, blue: np.ndarray, full: np.float32, colors: np.ndarray
) -> tuple[np.float32, np.float32]:
    """Fill `colors` with the channels divided by `full`. Returns their range, widened to hold 0, with NaN ignored."""
    least = most = np.float32(0)
    for row in range(len(colors)):
        r, g, b = np.float32(red[row]), np.float32(green[row]), np.float32(blue[row])
        colors[row, 0], colors[row, 1], colors[row, 2] = r / full, g / full, b / full
        if not ((least <= r) & (r <= most) & (least <= g) & (g <= most) & (least <= b) & (b <= most)):
            for value in (r, g, b):
                least, most = (value if value < least else least), (value if value > most else most)
    return least, most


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
