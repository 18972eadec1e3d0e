import pytest

from pcprep.errors import InputError
from pcprep.formats import check_columns, takes_columns


@pytest.mark.parametrize("columns", ["_,x,y,z,_,label", " _, X,Y ,Z,_,Label", ["_", "x", "y", "z", "_", "label"]])
def test_columns_have_one_spelling(columns):
    assert check_columns(columns) == "_,x,y,z,_,label"


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ("x,y", "x, y and z are required"),
        ("x y z", "commas between"),
        ("x,y,z,nx,ny", "go together"),
        ("x,y,z,X", "repeated"),
        ("x,y,z,nx,ny,nz,normal_x", "repeated"),
        ("x,y,z,,r", "needs a name"),
        (3, "must be names"),
    ],
)
def test_columns_that_cannot_describe_a_cloud_are_refused(columns, cause):
    with pytest.raises(InputError, match=cause):
        check_columns(columns)


def test_only_text_and_arrays_take_columns():
    assert [takes_columns(name) for name in ("a.CSV", "a.npz", "a.ply", "a.docx")] == [True, True, False, False]
