"""What the `blocks` stage and `open_scene` both assume. Nothing heavy is imported here."""

from pcprep.fields import ATTRIBUTES

NPOINT = 262_144
"""The most points of a block, with its margin."""
MARGIN = 32
"""The width of a block's margin, in cells."""
SMALLEST_CELL, LARGEST_CELL = 1e-9, 1e9
RETURNS = ("return_number", "number_of_returns")


def usual_attributes() -> tuple[str, ...]:
    """Return those that tell of the surface that a point is on. A survey's times and angles tell of the flight."""
    return (*ATTRIBUTES, *RETURNS, "nir")
