import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pcprep
from pcprep import formats
from pcprep.errors import ShapeError
from tests.pcprep.formats import files

MESH = b"OFF5 3 0\n0 0 0 # a\r\n2e0 1 0\n4. 0 0\n.2e+1 3 0\n1.2345678901234567890123 -1 1\n4 0 1 2 3\n3 0 1 4 9\n1 2"
CLOUD = b"0.5,-1,2e-3,0,0,-1\r\n\n4, 5, 6e-300, 0.6, 0.8, 0"
TABLE = b'Scan\n2\nid;z;"y";x\n"a;b";1,5;"2";3e1\r\n;;;\n# 7;nan;nan;nan\n7;;;'
SAMPLES = {
    "a.off": MESH,
    "a.txt": CLOUD,
    "a.csv": TABLE,
    "a.obj": files.obj() + b"vn 0 0 1\nf -1/1/1 2//1 3/1",
    "text.ply": files.ply("ascii"),
    "binary.ply": files.ply("binary_big_endian"),
    "text.stl": files.text_stl(),
    "binary.stl": files.binary_stl(),
    "a.glb": files.glb(),
    "a.pcd": files.pcd("binary_compressed", np.tile(files.POINTS, (9, 1))),
    "a.las": files.las(False),
    "a.laz": files.las(True),
    "a.npy": files.npy(np.hstack([files.POINTS, files.NORMALS])),
    "a.npz": files.npz(points=files.POINTS, faces=files.TRIANGLES),
}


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


def test_listing_the_formats_does_not_load_numba():
    code = "import sys, pcprep.formats; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_threads_read_what_one_thread_reads():
    names = list(SAMPLES) * 8
    with ThreadPoolExecutor(4) as pool:
        shapes = list(pool.map(lambda name: formats.parse(SAMPLES[name], name), names))
    for name, shape in zip(names, shapes, strict=True):
        np.testing.assert_array_equal(shape.points, formats.parse(SAMPLES[name], name).points)


def damaged_copies(data, count):
    yield from (data[:length] for length in range(len(data)))
    choose = random.Random(0)
    for _ in range(count):
        copy = bytearray(data)
        for _ in range(choose.randint(1, 3)):
            start = choose.randrange(len(copy))
            insert = choose.choices(b'0123456789 \t\r\n#.,;"/+-eE\0\xff', k=choose.randrange(3))
            copy[start : start + choose.randrange(3)] = insert
        yield bytes(copy)


@pytest.mark.filterwarnings("ignore")  # NumPy takes some damaged headers for old ones, and says so.
@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_gives_a_valid_shape_or_a_shape_error(name):
    copies, refused = list(damaged_copies(SAMPLES[name], 2000 if name in ("a.off", "a.txt") else 400)), 0
    for data in copies:
        try:
            shape = formats.parse(data, name)
        except ShapeError:
            refused += 1
            continue
        assert np.isfinite(shape.points).all()
        assert shape.faces is None or ((shape.faces >= 0) & (shape.faces < len(shape.points))).all()
    assert 100 < refused < len(copies)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", " \n"])
@pytest.mark.parametrize(
    ("name", "content"),
    [("a.off", "OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 -2e1\n3 0 1 2\n"), ("a.txt", "0,0,0\n1,0,0\n0,1,-2e1\n")],
)
def test_a_plain_file_is_read_without_compiling_the_general_row_kernel(monkeypatch, name, content, line_end):
    monkeypatch.setattr("pcprep.formats.text.scan_rows", None)
    shape = formats.parse(content.replace("\n", line_end).encode(), name)
    assert shape.points.tolist() == [[0, 0, 0], [1, 0, 0], [0, 1, -20]]
