"""What the `blocks` stage and `open_scene` both assume. Nothing heavy is imported here."""

from pcprep.fields import ATTRIBUTES

NPOINT = 262_144
"""The most points of a block, with its margin."""
MARGIN = 32
"""The width of a block's margin, in cells."""
SMALLEST_CELL, LARGEST_CELL = 1e-9, 1e9
RETURNS = ("return_number", "number_of_returns")


def converted(cell: float, unit: float | None, other: float | None) -> float:
    """Return a cell in another unit, to four digits. Units are in metres, and if either is unknown the cell stays."""
    return float(f"{cell * unit / other:.4g}") if unit and other and unit != other else cell


def usual_attributes() -> tuple[str, ...]:
    """Return the attributes that blocks keep by default: those of the surface, and not of the flight, as times are."""
    return (*ATTRIBUTES, *RETURNS, "nir")
