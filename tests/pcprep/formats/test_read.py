import io
import random
import subprocess
import sys

import numpy as np
import pytest

import pcprep
from pcprep import formats
from pcprep.errors import ShapeError

MESH = b"OFF5 3 0\n0 0 0 # a\r\n2e0 1 0\n4. 0 0\n.2e+1 3 0\n1.2345678901234567890123 -1 1\n4 0 1 2 3\n3 0 1 4 9\n1 2"
CLOUD = b"0.5,-1,2e-3,0,0,-1\r\n\n4, 5, 6e-300, 0.6, 0.8, 0"


def test_the_suffix_counts_in_any_letter_case(tmp_path):
    (tmp_path / "mesh.OFF").write_bytes(MESH)
    assert pcprep.read(str(tmp_path / "mesh.OFF")).faces.shape == (3, 3)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.off", MESH[:-10], "line 8: "),
        ("a.npy", b"", "the file is empty"),
        ("a.doc", MESH, "the suffix '.doc'"),
    ],
    ids=["cut off", "empty", "unknown"],
)
def test_an_error_names_the_file_and_the_cause(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ShapeError) as error:
        pcprep.read(tmp_path / name)
    assert str(error.value).startswith(f"{tmp_path / name}: {cause}")


def test_a_file_past_the_limit_is_refused_unread(tmp_path, monkeypatch):
    (tmp_path / "a.off").write_bytes(MESH)
    monkeypatch.setattr(formats, "MAX_FILE_BYTES", 10)
    monkeypatch.setattr(type(tmp_path), "read_bytes", None)
    with pytest.raises(ShapeError, match="the limit is 10"):
        pcprep.read(tmp_path / "a.off")


def test_listing_the_formats_does_not_load_numba():
    code = "import sys, pcprep.formats; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def damaged_copies(data, count):
    yield from (data[:length] for length in range(len(data)))
    choose = random.Random(0)
    for _ in range(count):
        copy = bytearray(data)
        for _ in range(choose.randint(1, 3)):
            start = choose.randrange(len(copy))
            insert = choose.choices(b"0123456789 \t\r\n#.,+-eE\0\xff", k=choose.randrange(3))
            copy[start : start + choose.randrange(3)] = insert
        yield bytes(copy)


@pytest.mark.filterwarnings("ignore")  # NumPy takes some damaged headers for old ones, and says so.
@pytest.mark.parametrize("suffix", formats.SUFFIXES)
def test_a_damaged_file_gives_a_valid_shape_or_a_shape_error(suffix):
    array = io.BytesIO()
    np.save(array, np.eye(6))
    refused = 0
    for data in damaged_copies({".off": MESH, ".txt": CLOUD, ".npy": array.getvalue()}[suffix], 2000):
        try:
            shape = formats.parse(data, "damaged" + suffix)
        except ShapeError:
            refused += 1
            continue
        assert np.isfinite(shape.points).all()
        assert shape.faces is None or ((shape.faces >= 0) & (shape.faces < len(shape.points))).all()
    assert 200 < refused < 2400
