"""Small files of every format, written by hand or by the format's own library."""

import io
import json
import struct

import numpy as np

POINTS = np.array([[0, 0, 0], [2, 0, 0], [2, 2, 0], [0, 2, 0], [1, 3, 0.5]])
POLYGONS = [[0, 1, 2, 3], [3, 2, 4]]
TRIANGLES = [[0, 1, 2], [0, 2, 3], [3, 2, 4]]
NORMALS = np.array([[0, 0, 1], [0, -1, 0], [1, 0, 0], [0, 0, -1], [-1, 0, 0]], float)
SURVEY = POINTS + np.array([665187.522077, 5648349.895035, 241.767693])
PLY_ENCODINGS = ["ascii", "binary_little_endian", "binary_big_endian"]
PCD_ENCODINGS = ["ascii", "binary", "binary_compressed"]


def written(write):
    stream = io.BytesIO()
    write(stream)
    return stream.getvalue()


def npy(array):
    return written(lambda stream: np.save(stream, array))


def npz(save=np.savez_compressed, **arrays):
    return written(lambda stream: save(stream, **arrays))


def rows(table, prefix=""):
    return "".join(prefix + " ".join(map(repr, row)) + "\n" for row in np.asarray(table).tolist())


def ply(encoding, table=POINTS, names="x y z", polygons=POLYGONS):
    """Each face has a value before its indices and a list after them, and another element follows."""
    header = f"ply\nformat {encoding} 1.0\ncomment größe\nelement vertex {len(table)}\n"
    header += "".join(f"property double {name}\n" for name in names.split())
    header += f"element face {len(polygons)}\nproperty short flags\nproperty list uchar int vertex_indices\n"
    header += "property list uchar float texcoord\nelement edge 1\nproperty int a\nend_header\n"
    if encoding == "ascii":
        faces = "".join(f"-7 {len(face)} {' '.join(map(str, face))} 1 0.5\n" for face in polygons)
        return (header + rows(table) + faces + "9\n").encode()
    order = ">" if "big" in encoding else "<"
    faces = b"".join(struct.pack(f"{order}hB{len(face)}iBf", -7, len(face), *face, 1, 0.5) for face in polygons)
    return header.encode() + table.astype(order + "f8").tobytes() + faces + b"\1\1\1\1"


def ply_of(encoding, **elements):
    """Each element is its columns by name: an array, or a list of lists of whole numbers."""
    header, body = f"ply\nformat {encoding} 1.0\n", b""
    order = ">" if "big" in encoding else "<"
    for element, columns in elements.items():
        header += f"element {element} {len(next(iter(columns.values())))}\n"
        for name, column in columns.items():
            header += f"property {'list uchar short' if isinstance(column, list) else column.dtype} {name}\n"
        for row in zip(*columns.values(), strict=True):
            cells = [[np.uint8(len(cell)), *np.int16(cell)] if isinstance(cell, list) else [cell] for cell in row]
            values = [value for cell in cells for value in cell]
            if encoding == "ascii":
                body += " ".join(map(str, values)).encode() + b"\n"
            else:
                body += b"".join(np.array(value, value.dtype.newbyteorder(order)).tobytes() for value in values)
    return f"{header}end_header\n".encode() + body


def pcd_of(encoding, columns):
    """Each field is an (N,) or (N, count) array."""
    import lzf

    fields = [column if column.ndim == 2 else column[:, None] for column in columns.values()]
    entries = {
        "FIELDS": columns,
        "SIZE": [field.itemsize for field in fields],
        "TYPE": [field.dtype.kind.upper() for field in fields],
        "COUNT": [field.shape[1] for field in fields],
        "POINTS": [len(fields[0])],
        "DATA": [encoding],
    }
    header = "".join(f"{key} {' '.join(map(str, values))}\n" for key, values in entries.items()).encode()
    if encoding == "ascii":
        return header + rows(np.hstack([field.astype(object) for field in fields])).encode()
    if encoding == "binary":
        return header + b"".join(cell.tobytes() for row in zip(*fields, strict=True) for cell in row)
    body = b"".join(field.tobytes() for field in fields)
    packed = lzf.compress(body, 2 * len(body))
    return header + struct.pack("<II", len(packed), len(body)) + packed


def obj():
    return (rows(POINTS, "v ") + "f 1 2 3 4\nf 4 3 5\n").encode()


def text_stl():
    facets = [
        f"facet normal 0 0 0\n outer loop\n{rows(POINTS[face], '  vertex ')} endloop\nendfacet\n" for face in TRIANGLES
    ]
    return f"solid vertex 1 2 3\n{''.join(facets)}endsolid\n".encode()


def binary_stl():
    facets = [struct.pack("<12fH", 0, 0, 0, *POINTS[face].flat, 0) for face in TRIANGLES]
    return b"solid, says the comment".ljust(80) + struct.pack("<I", len(facets)) + b"".join(facets)


def pcd(encoding, table=POINTS, names="x y z"):
    import pypcd4

    cloud = pypcd4.PointCloud.from_points(table, names.split(), [np.float64] * table.shape[1])
    return written(lambda stream: cloud.save(stream, pypcd4.Encoding(encoding)))


def las(compressed, points=SURVEY, point_format=3, withheld=None):
    import laspy

    survey = laspy.create(point_format=point_format)
    survey.header.offsets, survey.header.scales = points[0].round(), np.full(3, 1e-6)
    survey.x, survey.y, survey.z = points.T
    if withheld is not None:
        survey.withheld, survey.synthetic, survey.key_point = withheld, ~withheld, ~withheld
    return written(lambda stream: survey.write(stream, do_compress=compressed))


def glb(mode=4, count=5, more=b"", **changes):
    """One mesh in one node, unless `changes` replace those parts of the header. `more` is at byte 156."""
    body = np.concatenate([POINTS, NORMALS]).astype("<f4").tobytes() + np.array(TRIANGLES, "<u4").tobytes() + more
    vectors = {"bufferView": 0, "componentType": 5126, "count": count, "type": "VEC3"}
    indices = {"bufferView": 0, "byteOffset": 120, "componentType": 5125, "count": 9, "type": "SCALAR"}
    part = {"attributes": {"POSITION": 0, "NORMAL": 1}, "mode": mode} | ({"indices": 2} if mode else {})
    header = {
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [part]}],
        "accessors": [vectors, vectors | {"byteOffset": 60}, indices],
        "bufferViews": [{"buffer": 0, "byteLength": len(body)}],
        "buffers": [{"byteLength": len(body)}],
    }
    text = json.dumps(header | changes).encode()
    chunks = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(body), b"BIN") + body
    return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks


def patched(data, offset, layout, value):
    copy = bytearray(data)
    struct.pack_into(layout, copy, offset, value)
    return bytes(copy)
