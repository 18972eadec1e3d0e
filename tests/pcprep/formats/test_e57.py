import struct
import sys

import numpy as np
import pytest

from pcprep.errors import PcprepError, ShapeError
from pcprep.formats import parse
from tests.pcprep.formats.files import NORMALS, POINTS, SURVEY
from tests.pcprep.formats.hostile import CAPPABLE, causes_under_a_cap, damaged

pye57 = pytest.importorskip("pye57")
libe57 = pye57.libe57

CARTESIAN = dict(zip(["cartesianX", "cartesianY", "cartesianZ"], POINTS.T, strict=True))
BYTES = np.arange(15).reshape(5, 3) * 17
COLORS = dict(zip(["colorRed", "colorGreen", "colorBlue"], BYTES.T, strict=True))
QUARTER_TURN = np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1]])
POSE = {
    "rotation": {"z": 0.5**0.5, "x": 0.0, "w": 0.5**0.5, "y": 0.0},
    "translation": dict(zip("xyz", SURVEY[0], strict=True)),
}


def structure(file, entries):
    node = libe57.StructureNode(file)
    for name, value in entries.items():
        if isinstance(value, dict):
            value = structure(file, value)
        elif isinstance(value, float):
            value = libe57.FloatNode(file, value)
        node.set(name, value)
    return node


@pytest.fixture
def e57(tmp_path):
    """Write scans, each a dict of columns and of the structures above them."""

    def write(*scans):
        with pye57.E57(str(tmp_path / "made.e57"), "w") as made:
            file = made.image_file
            file.extensionsAdd("nor", "urn:normals")
            for scan in scans:
                columns = {name: value for name, value in scan.items() if not isinstance(value, dict)}
                fields = {
                    name: libe57.FloatNode(file) if column.dtype.kind == "f" else libe57.IntegerNode(file, 0, 0, 255)
                    for name, column in columns.items()
                }
                points = libe57.CompressedVectorNode(file, structure(file, fields), libe57.VectorNode(file, True))
                above = {name: value for name, value in scan.items() if name not in columns}
                made.data3d.append(structure(file, above | {"points": points}))
                table, buffers = np.array(list(columns.values()), float), libe57.VectorSourceDestBuffer()
                for name, column in zip(columns, table, strict=True):
                    buffers.append(libe57.SourceDestBuffer(file, name, column, len(column), True, True))
                writer = points.writer(buffers)
                writer.write(table.shape[1])
                writer.close()
        return (tmp_path / "made.e57").read_bytes()

    return write


def checksum(page):
    """CRC-32C, bit by bit."""
    crc = 0xFFFFFFFF
    for byte in page:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return struct.pack(">I", crc ^ 0xFFFFFFFF)


def with_xml(data, old, new):
    """A sound file whose XML, which comes last, has `new` for `old`."""
    content = bytearray(b"".join(data[at : at + 1020] for at in range(0, len(data), 1024)).replace(old, new, 1))
    content += bytes(-len(content) % 1020)
    _, start, length = struct.unpack_from("<3Q", data, 16)
    struct.pack_into("<3Q", content, 16, len(content) // 1020 * 1024, start, length + len(new) - len(old))
    return b"".join(content[at : at + 1020] + checksum(content[at : at + 1020]) for at in range(0, len(content), 1020))


def test_scans_are_joined_where_their_poses_put_them(e57):
    scan = CARTESIAN | dict(zip(["nor:normalX", "nor:normalY", "nor:normalZ"], NORMALS.T, strict=True))
    scan["intensity"] = np.arange(5) / 8
    shape = parse(e57(scan | COLORS, scan | {"pose": POSE}), "a.e57")
    np.testing.assert_allclose(shape.points, np.vstack([POINTS, POINTS @ QUARTER_TURN + SURVEY[0]]), rtol=0, atol=1e-9)
    np.testing.assert_allclose(shape.normals, np.vstack([NORMALS, NORMALS @ QUARTER_TURN]), atol=1e-12)
    assert shape.attributes["intensity"].tolist() == scan["intensity"].tolist() * 2
    assert "colors" not in shape.attributes


def test_a_long_scan_equals_what_pye57_reads(e57, tmp_path):
    random = np.random.default_rng(0)
    scan = {name: random.normal(size=70_000) for name in CARTESIAN} | {"pose": POSE}
    scan |= {name: random.integers(256, size=70_000) for name in COLORS}
    shape = parse(e57(scan | {"cartesianInvalidState": random.integers(3, size=70_000)}), "a.e57")
    with pye57.E57(str(tmp_path / "made.e57")) as file:
        theirs = file.read_scan(0, colors=True, transform=False)
    points = np.stack([theirs[name] for name in CARTESIAN], axis=1)
    np.testing.assert_allclose(shape.points, points @ QUARTER_TURN + SURVEY[0], rtol=0, atol=1e-8)
    np.testing.assert_allclose(shape.attributes["colors"].T * 255, [theirs[name] for name in COLORS], atol=1e-4)
    assert shape.dropped == 70_000 - len(points)


def test_spherical_coordinates_are_converted_and_a_range_of_zero_is_a_hole(e57):
    scan = {
        "sphericalRange": np.array([2, 3, 4, 0, 9.0]),
        "sphericalAzimuth": np.array([0, np.pi / 2, np.pi, 1, 1]),
        "sphericalElevation": np.array([0, 0, np.pi / 6, 1, 1]),
        "sphericalInvalidState": np.array([0, 0, 0, 0, 1]),
    }
    shape = parse(e57(scan), "a.e57")
    np.testing.assert_allclose(shape.points, [[2, 0, 0], [0, 3, 0], [-(12**0.5), 0, 2]], atol=1e-12)
    assert shape.dropped == 2


def test_colors_lie_between_their_limits_and_invalid_values_are_missing(e57):
    limits = {f"{name}{end}": value for name in COLORS for end, value in (("Minimum", 0.0), ("Maximum", 510.0))}
    flags = {"isColorInvalid": np.array([0, 0, 0, 0, 1]), "isIntensityInvalid": np.array([1, 0, 0, 0, 0])}
    data = e57(
        CARTESIAN | COLORS | flags | {"colorLimits": limits, "intensity": np.arange(5), "returnIndex": BYTES[:, 0]}
    )
    attributes = parse(data, "a.e57").attributes
    np.testing.assert_allclose(attributes.pop("colors"), [*BYTES[:4] / 510, [np.nan] * 3], rtol=1e-6)
    np.testing.assert_equal(attributes, {"intensity": [np.nan, 1, 2, 3, 4], "returnindex": BYTES[:, 0]})
    assert list(parse(data, "a.e57", attributes=["intensity"]).attributes) == ["intensity"]


def test_without_the_library_the_message_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pye57.libe57", None)
    with pytest.raises(PcprepError, match="pip install pye57"):
        parse(b"ASTM-E57", "a.e57")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"<e57Root", b'<!DOCTYPE e57Root [<!ENTITY a "b">]><e57Root', "a document type"),
        (b"<e57Root", b'<e57Root schemaLocation=""', "a schema's location"),
        (b"<data3D", b'<a type="Structure">' * 64 + b"</a>" * 64 + b"<data3D", "65 levels of XML"),
        (b'recordCount="5"', b'recordCount="9"', "cut off after 5 of its 9 points"),
        (b"<cartesianX", b"<cartesianW", "neither Cartesian nor spherical"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_description_names_its_cause(e57, old, new, cause):
    with pytest.raises(ShapeError, match=cause):
        parse(with_xml(e57(CARTESIAN), old, new), "a.e57")


@CAPPABLE
def test_overstated_and_damaged_files_are_refused_within_two_gigabytes(e57, tmp_path):
    data = e57(CARTESIAN | COLORS)
    counts = [with_xml(data, b'recordCount="5"', b'recordCount="%d"' % count) for count in (3 * 10**9, 199 * 10**6)]
    causes = causes_under_a_cap(tmp_path, [("e57", copy) for copy in [*counts, *damaged(data, 100)]])
    assert "the limit is 200,000,000" in causes[0]
    assert "cannot hold 199,000,000 points" in causes[1]
    assert set(filter(lambda cause: cause.startswith("read"), causes)) <= {"read 5 points"}
