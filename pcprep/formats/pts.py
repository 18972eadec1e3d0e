"""Leica's PTS: a text cloud whose rows stand below their count."""

from collections.abc import Sequence

from pcprep.formats import txt
from pcprep.shape import Shape


def parse(data: bytes, names: Sequence[str] = ()) -> Shape:
    return txt.parse(data, names, is_pts=True)
