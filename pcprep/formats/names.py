"""The names of a table's columns, from a file's header or from `--columns`, and which are x, y, z and the normals."""

import re
from collections.abc import Sequence
from functools import lru_cache

from pcprep.errors import InputError, ShapeError

_UNIT = re.compile(r"[(\[][^()\[\]]*[)\]]|[_ /](?:[mck]?m|ft|in)$")
_POINT_NAMES = ("{axis}", "{axis}coord", "{axis}coordinate", "{axis}pos", "pos{axis}", "position{axis}", "point{axis}")
_NORMAL_NAMES = ("n{axis}", "normal{axis}", "norm{axis}", "{axis}normal", "normals{number}")
_ROLE_OF = {
    name.format(axis=axis, number=number): first + number
    for first, names in ((0, (*_POINT_NAMES, "p{axis}", "points{number}")), (3, _NORMAL_NAMES))
    for name in names
    for number, axis in enumerate("xyz")
}
_SURVEY_ROLE_OF = {
    name: role
    for role, names in enumerate(("easting east e", "northing north n", "elevation height altitude h"))
    for name in names.split()
}


@lru_cache(maxsize=256)
def plain_name(name: str) -> str:
    """`X [mm]` -> `x`, `Normal_X` -> `normalx`."""
    return re.sub(r"[\W_]", "", _UNIT.sub("", name.strip().lower()))


def roles_of(names: Sequence[str]) -> list[int | None]:
    """For each name, 0 to 5 if it means x, y, z, nx, ny or nz. A `height` is z only where nothing else is."""
    plain = [plain_name(name) for name in names]
    taken = {_ROLE_OF.get(name) for name in plain}
    spare = {name: role for name, role in _SURVEY_ROLE_OF.items() if role not in taken}
    return [_ROLE_OF.get(name, spare.get(name)) for name in plain]


def named_columns(names: Sequence[str]) -> list[int]:
    """Where x, y and z stand among `names`, and then nx, ny and nz if all three are there."""
    roles = roles_of(names)
    wanted = range(6 if {3, 4, 5} <= set(roles) else 3)
    if any(roles.count(role) != 1 for role in wanted):
        raise ShapeError(f"expected one column each for x, y and z, found {', '.join(map(repr, names[:20]))}")
    return [roles.index(role) for role in wanted]


def require_name_for_each(names: Sequence[str], width: int) -> None:
    """Refuse a `--columns` that does not suit a table of `width` columns."""
    if len(names) != width:
        raise ShapeError(
            f"--columns names {len(names)} columns, and the file has {width}. Name each, with _ to skip one"
        )


def names_for(width: int, axes: int = 0, normals: int | None = None) -> list[str]:
    """The names of a table with x in column `axes`, nx in column `normals`, and `_` for all other columns."""
    names = ["_"] * width
    names[axes : axes + 3] = "xyz"
    if normals is not None:
        names[normals : normals + 3] = "nx", "ny", "nz"
    return names


def suggestion(width: int, axes: int = 0, normals: int | None = None) -> str:
    return f"--columns {','.join(names_for(width, axes, normals))}"


def check_columns(columns: str | Sequence[str]) -> str:
    """Check a `--columns` value, such as `"_,x,y,z,nx,ny,nz"` or a list of names, and return it in one spelling.

    Raises:
        InputError: x, y or z is missing, a name is empty or repeated, or only some of nx, ny and nz are there.
    """
    given = columns.split(",") if isinstance(columns, str) else columns
    if not isinstance(given, Sequence) or not all(isinstance(name, str) for name in given):
        raise InputError(f"--columns must be names, as in x,y,z,nx,ny,nz, not {columns!r}")
    names = [name.strip().lower() for name in given]
    roles = [role for role in roles_of(names) if role is not None]
    kept = [name for name in names if name != "_"]
    if not all(name and "," not in name for name in names):
        cause = "every column needs a name, or _ to skip it"
    elif len(set(kept)) < len(kept) or len(set(roles)) < len(roles):
        cause = "only _ may be repeated"
    elif not {0, 1, 2} <= set(roles):
        cause = "x, y and z are required, with commas between the names"
    elif len(roles) not in (3, 6):
        cause = "nx, ny and nz go together"
    else:
        return ",".join(names)
    raise InputError(f"--columns {','.join(names)!r}: {cause}")
