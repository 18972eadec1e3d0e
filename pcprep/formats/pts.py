"""Leica's PTS: a text cloud whose rows stand below their count."""

from pcprep.formats import txt
from pcprep.shape import Shape


def parse(data: bytes) -> Shape:
    """Other readers stop at the count, so files that are one row too long go unnoticed and are in use."""
    return txt.parse(data, spare_rows=1)
