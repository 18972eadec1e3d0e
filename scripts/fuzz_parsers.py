"""Coverage-guided fuzzing of a hand-written parser. Needs `pip install atheris`.

    python scripts/fuzz_parsers.py off CORPUS -max_total_time=60    # explore; libFuzzer takes the options
    python scripts/fuzz_parsers.py off CORPUS --replay              # the same inputs, compiled

Coverage cannot see into compiled code, so exploring runs the kernels as plain Python, where every index is
checked. Replaying runs the corpus through the compiled kernels, with numba's bounds checks on.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

SEEDS = {
    "off": [
        b"OFF5 3 0\n0 0 0 # a\r\n2e0 1 0\n4. 0 0\n.2e+1 3 0\n1.2345678901234567890123 -1 1\n4 0 1 2 3\n3 0 1 4 9\n1 2",
        b"NOFF\n2 0\n1 2 3 0 0 1\nnan nan nan 0 0 0\n",
        b"COFF\n3 1\n0 0 0 1 0 0\n1 0 0 0 1 0\n0 1 0 0 0 1\n3 0 1 2 255 0 9\n",
        b"3 1 0\n0 0 0 1 0 0\n0 1 0 3 0\n1 2",
    ],
    "txt": [
        b"0.5,-1,2e-3,0,0,-1\r\n\n4, 5, 6e-300, 0.6, 0.8, 0",
        b'\xef\xbb\xbfScan\n2\nid;z (m);"y";x\n"a;b";1,5;"2";3e1\r\n;;;\n7;nan;nan;nan\n',
        b"# x y z nx ny nz\n1\n1,5\t2\t3 0 0 1\n1\n4 5 6 1 0 0\n",
        b'x,y,z,r,g,b,label,intensity,note\n1,2,3,255,0,9,4,"1.5",a\n-inf,2,3,0,1,2,,n/a,P7\n4,5,6,7,8,9,1,2,3\n',
        b"1.5 2.5 3 10 20 30\n-1.5 2 3 0 0 255\n",
    ],
    "obj": [
        b"v 0 0 0\nv 2 1 0\nv 4 0 0\nv 2 3 0\nvn 0 0 1\nf 1/1/1 2//1 -2 \\\n4\n",
        b"v 0,5 0 0 1 0 0\nv 1 1 0 0 1 0\nv -nan(ind) 0 0 0 0 1\nvn 1.#QNAN 0 0\n",
    ],
    "pcd": [
        b"FIELDS x y z rgb h\nSIZE 4 4 4 4 1\nTYPE F F F F U\nCOUNT 1 1 1 1 2\nPOINTS 1\nDATA ascii\n1 2 3 4e6 5 6\n",
        b"FIELDS x y z _ label\nSIZE 1 1 1 1 2\nTYPE U I U U U\nCOUNT 1 1 1 0 1\nWIDTH 2\nDATA binary\nabcdefghij",
        b"FIELDS x y z\nSIZE 1 1 1\nTYPE U U U\nPOINTS 1\nDATA binary_compressed\n\4\0\0\0\3\0\0\0\2abc",
    ],
    "ply": [
        b"ply\nformat binary_big_endian 1.0\nelement vertex 2\nproperty uchar x\nproperty uchar y\nproperty char z\n"
        b"element face 1\nproperty list uchar short vertex_indices\nend_header\nabcdef\3\0\0\0\1\0\1",
        b"ply\nformat ascii 1.0\nelement tristrips 1\nproperty list int int vertex_indices\nproperty uchar label\n"
        b"element vertex 3\nproperty int x\nproperty int y\nproperty list int int v\nproperty int z\n"
        b"property uint rgb\nend_header\n4 0 1 2 -1 7\n0 0 0 0 1\n1 0 1 9 0 2\n0 1 0 0 3\n",
    ],
}


def checker(suffix: str) -> Callable[[bytes], None]:
    """A function that fails unless its input gives a sound shape or a ShapeError."""
    import numpy as np

    from pcprep.errors import ShapeError
    from pcprep.formats import parse

    def check(data: bytes) -> None:
        try:
            shape = parse(data, f"fuzzed.{suffix}")
        except ShapeError:
            return
        assert shape.points.shape[1:] == (3,)
        assert np.isfinite(shape.points).all()
        assert shape.normals is None or shape.normals.shape == shape.points.shape
        for attributes, rows in ((shape.attributes, shape.points), (shape.face_attributes, shape.faces)):
            assert all(len(array) == len(rows) for array in attributes.values())
            assert "segment" not in attributes or attributes["segment"].dtype.kind in "iu"
            assert "colors" not in attributes or not (abs(attributes["colors"] - 0.5) > 0.5).any()
        assert np.array_equal(parse(data, f"fuzzed.{suffix}", attributes=()).points, shape.points)
        assert shape.faces is None or ((shape.faces >= 0) & (shape.faces < len(shape.points))).all()

    check(SEEDS[suffix][0])  # Imports the format's modules.
    return check


def explore(suffix: str, corpus: Path, options: list[str]) -> None:
    os.environ["NUMBA_DISABLE_JIT"] = "1"
    import atheris
    import numba  # noqa: F401 (imported first, to stay uninstrumented)

    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[suffix]):
        (corpus / f"seed-{number}").write_bytes(seed)
    with atheris.instrument_imports(include=["pcprep"]):
        check = checker(suffix)
    atheris.Setup([sys.argv[0], str(corpus), "-max_len=300", f"-artifact_prefix={corpus}/", *options], check)
    atheris.Fuzz()


def replay(suffix: str, corpus: Path) -> None:
    with tempfile.TemporaryDirectory() as cache:  # Cached kernels were compiled without the checks.
        os.environ |= {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": cache}
        check, inputs = checker(suffix), sorted(corpus.iterdir())
        for file in inputs:
            check(file.read_bytes())
    print(f"{len(inputs):,} inputs passed")


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in SEEDS:
        sys.exit(f"{__doc__}\nParsers: {', '.join(SEEDS)}")
    if sys.argv[3:] == ["--replay"]:
        replay(sys.argv[1], Path(sys.argv[2]))
    else:
        explore(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
