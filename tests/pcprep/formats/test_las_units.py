"""The unit that a survey's header states."""

import struct

import laspy
import pytest

from pcprep import ShapeError
from pcprep.formats import open_survey
from pcprep.formats.las_units import unit_of
from tests.surveys import DEGREES, FEET, save, survey, with_wkt

HEIGHTS = 'VERT_CS["NAVD88",UNIT["metre",1]]'
WKT2 = (
    'PROJCRS["x",BASEGEOGCRS["y",ELLIPSOID["z",6378137,298,LENGTHUNIT["metre",1]]],'
    'AXIS["e",east,LENGTHUNIT["US survey foot",0.304800609601219]],SCALEUNIT["unity",1]]'
)


def unit_in(made, folder):
    with open_survey(save(made, folder / "a.las")) as opened:
        return unit_of(opened.header)


@pytest.mark.parametrize(
    ("text", "unit"), [(FEET, 0.3048), (f'COMPD_CS["x",{FEET},{HEIGHTS}]', 0.3048), (WKT2, 0.3048), ("unknown", None)]
)
def test_the_unit_is_that_of_the_horizontal_axes(tmp_path, text, unit):
    assert unit_in(with_wkt(survey(9), text), tmp_path) == unit


def test_an_older_file_states_it_in_geotiff_keys(tmp_path):
    made, keys = survey(9, point_format=1), struct.pack("<8H", 1, 1, 0, 1, 3076, 0, 1, 9003)
    made.vlrs.append(laspy.VLR("LASF_Projection", 34735, "", keys))
    assert unit_in(made, tmp_path) == 0.3048


def test_degrees_are_refused_unless_the_extent_belies_them(tmp_path):
    assert unit_in(with_wkt(survey(9), DEGREES), tmp_path) is None
    with pytest.raises(ShapeError, match="are degrees"):
        unit_in(with_wkt(survey(9, size=(1, 1, 9)), DEGREES), tmp_path)
