import json
import struct
import subprocess
import sys

import numpy as np
import pytest

from tests.pcprep.formats import files
from tests.pcprep.formats.files import POINTS, glb, las, patched, pcd, ply

CAPPED = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2_000_000_000, 2_000_000_000))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from pcprep.errors import ShapeError
from pcprep.formats import read
causes = []
for file in sys.argv[1:]:
    try:
        causes.append(f"read {len(read(file).points)} points")
    except ShapeError as error:
        causes.append(str(error))
print(json.dumps(causes))
"""


def overstated():
    """Small files whose headers ask for more than the cap, each with the words that its refusal must have."""
    many = 3_000_000_000
    yield "off", b"OFF\n3000000000 1 0\n0 0 0\n", "cannot hold 3,000,000,000 vertices"
    yield "pts", b"3000000000\n0 0 0\n", "cannot hold 3,000,000,000 points"
    for encoding in ("ascii", "binary_little_endian"):
        yield "ply", ply(encoding).replace(b"vertex 5", b"vertex %d" % many), "cannot hold 3,000,000,000 vertices"
        yield "ply", ply(encoding).replace(b"face 2", b"face %d" % many), "cannot hold 3,000,000,000 faces"
    yield "stl", patched(files.binary_stl(), 80, "<I", many), "cannot hold 3,000,000,000 triangles"
    for encoding in files.PCD_ENCODINGS:
        yield "pcd", pcd(encoding, np.zeros((99, 3))).replace(b"POINTS 99", b"POINTS %d" % many), "3,000,000,000 points"
    yield "pcd", pcd("binary").replace(b"COUNT 1", b"COUNT %d" % many), "values for each point, and the limit"
    yield "las", patched(las(False), 100, "<I", many), "cannot hold 3,000,000,000 header records"
    yield "las", patched(las(False), 107, "<I", 199_000_000), "cannot hold 199,000,000 points"
    packed = las(True)
    [table] = struct.unpack_from("<q", packed, struct.unpack_from("<I", packed, 96)[0])
    yield "laz", patched(packed, 107, "<I", many), "the limit is 200,000,000"
    yield "laz", patched(packed, 107, "<I", 199_000_000), "cannot hold 199,000,000 points"
    yield "laz", patched(packed, table + 4, "<I", many), "cannot hold 3,000,000,000 compressed chunks"
    yield "npy", files.npy(POINTS).replace(b"(5, 3), }" + b" " * 9, b"(%d, 3), }" % many), "cut off"
    archive = files.npz(points=POINTS)
    yield "npz", patched(archive, archive.index(b"PK\1\2") + 24, "<I", 2_000_000_000), "would expand"
    yield "glb", glb(count=many), "cannot hold 3,000,000,000 values"
    yield "glb", glb(accessors=[{"componentType": 5126, "count": many, "type": "VEC3"}]), "would expand"


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
def test_what_is_past_a_limit_is_refused_within_two_gigabytes(tmp_path):
    causes = {tmp_path / "sparse.xyz": "the limit is 2,147,483,648"}
    with (tmp_path / "sparse.xyz").open("wb") as file:
        file.truncate(3 << 30)
    for number, (suffix, data, cause) in enumerate(overstated()):
        (path := tmp_path / f"{number}.{suffix}").write_bytes(data)
        causes[path] = cause
    result = subprocess.run([sys.executable, "-c", CAPPED, *causes], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    pairs = zip(causes.values(), json.loads(result.stdout), strict=True)
    assert [(cause, message) for cause, message in pairs if cause not in message] == []
