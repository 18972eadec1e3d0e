"""The unit of a survey's x and y, from the coordinate system in its header."""

import re

import laspy
from laspy.vlrs.known import GeoKeyDirectoryVlr, WktCoordinateSystemVlr

from pcprep.errors import ShapeError

_MODEL_KEY, _UNIT_KEY, _GEOGRAPHIC = 1024, 3076, 2  # As GeoTIFF numbers them.
_METRES_BY_CODE = {9001: 1.0, 9002: 0.3048, 9003: 0.3048}  # The survey foot is longer by two parts in a million.
_NOT_HORIZONTAL = re.compile(r"VERT_?CS|VERTCRS|TARGETCRS")
_LENGTH_UNIT = re.compile(r'\b(?:LENGTH)?UNIT\s*\[\s*"[^"]*"\s*,\s*(\d{1,9}(?:\.\d+)?)\s*[,\]]')


def unit_of(header: laspy.LasHeader) -> float | None:
    """Return the metres in one unit, to four digits, or None if the header does not state it.

    Raises:
        ShapeError: x and y are degrees, so no grid has cubes for cells.
    """
    keys = {
        key.id: key.value_offset for one in header.vlrs if isinstance(one, GeoKeyDirectoryVlr) for key in one.geo_keys
    }
    text = next((one.string for one in header.vlrs if isinstance(one, WktCoordinateSystemVlr)), "")
    horizontal = _NOT_HORIZONTAL.split(text.upper())[0]
    # In a projected system, the last unit is that of its axes. Earlier ones belong to the ellipsoid.
    if re.search(r"PROJCR?S", horizontal) and (lengths := _LENGTH_UNIT.findall(horizontal)):
        return float(f"{float(lengths[-1]):.4g}") or None
    is_geographic = keys.get(_MODEL_KEY) == _GEOGRAPHIC or re.search(r"GEOGCR?S", horizontal)
    if is_geographic and (header.maxs - header.mins)[:2].max() < 1:  # A wider one has a wrong header, and lengths.
        raise ShapeError("its x and y are degrees, and its z is a length. Project it first, as to its UTM zone")
    return _METRES_BY_CODE.get(keys.get(_UNIT_KEY, 0))


def unit_name(metres: float) -> str:
    return {1.0: "metres", 0.3048: "feet"}.get(metres, f"units of {metres:g} m")
