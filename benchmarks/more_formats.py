"""Reading synthetic glTF, KITTI, E57 and gzipped files, and writing PLY and LAS, beside the fastest peer."""

import gzip
import json
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import DracoPy
import laspy
import numpy as np
import open3d
import pye57
import trimesh

from benchmarks.formats import scan, terrain
from benchmarks.harness import Row, race
from pcprep.formats import read, write
from pcprep.shape import Shape

type Jobs = dict[str, Callable[[], object]]


def run(data: Path) -> Iterator[Row]:
    """Needs none of the real data. Every peer is asked for float64 points and the same attributes."""
    with tempfile.TemporaryDirectory() as folder:
        for size, rounds in ((2_000, 15), (2_000_000, 2)):
            for jobs in (reading_meshes, reading_scans, writing):
                for task, ours, peers in jobs(Path(folder), size):
                    best = race({"ours": ours, **peers}, rounds)
                    fastest = min(peers, key=best.__getitem__)
                    yield Row(task.format(f"{size:,}"), "ms", best["ours"] * 1e3, fastest, best[fastest] * 1e3)


def reading_meshes(folder: Path, faces: int) -> Iterator[tuple[str, Callable[[], object], Jobs]]:
    mesh = terrain(faces)
    mesh.export(file := folder / "mesh.gltf")
    yield "Read glTF, {} faces", partial(read, file), {"trimesh": partial(trimesh.load_mesh, file, process=False)}
    (folder / "draco.bin").write_bytes(stream := DracoPy.encode(mesh.vertices, mesh.faces, quantization_bits=16))
    extension = {"KHR_draco_mesh_compression": {"bufferView": 0, "attributes": {"POSITION": 0}}}
    header = {
        "asset": {"version": "2.0"},
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, "extensions": extension}]}],
        "accessors": [{"componentType": 5126, "count": len(mesh.vertices), "type": "VEC3"}],
        "bufferViews": [{"buffer": 0, "byteLength": len(stream)}],
        "buffers": [{"uri": "draco.bin", "byteLength": len(stream)}],
    }
    (file := folder / "draco.gltf").write_text(json.dumps(header))
    bare = {
        "DracoPy, the bare stream": lambda: DracoPy.decode((folder / "draco.bin").read_bytes()).points.astype(float)
    }
    yield "Read glTF with Draco, {} faces", partial(read, file), bare
    (packed := folder / "mesh.ply.gz").write_bytes(gzip.compress(mesh.export(file_type="ply"), 1))
    unpacking = {"gzip and trimesh": lambda: trimesh.load_mesh(gzip.GzipFile(packed), "ply", process=False)}
    yield "Read gzipped PLY, {} faces", partial(read, packed), unpacking


def reading_scans(folder: Path, count: int) -> Iterator[tuple[str, Callable[[], object], Jobs]]:
    points, intensity = scan(count), np.linspace(0, 1, count, dtype=np.float32)
    np.column_stack([points, intensity]).tofile(kitti := folder / "scan.bin")
    by_numpy = {"NumPy": lambda: np.fromfile(kitti, np.float32).reshape(-1, 4)[:, :3].astype(float)}
    yield "Read KITTI, {} points", partial(read, kitti), by_numpy
    columns = dict(zip(("cartesianX", "cartesianY", "cartesianZ"), points.T, strict=True))
    with pye57.E57(str(file := folder / "scan.e57"), "w") as made:
        made.write_scan_raw(columns | {"intensity": intensity}, rotation=np.full(4, 0.5))
    by_pye57 = {"pye57": lambda: pye57.E57(str(file)).read_scan(0, intensity=True, ignore_missing_fields=True)}
    yield "Read E57, {} points", partial(read, file), by_pye57


def writing(folder: Path, count: int) -> Iterator[tuple[str, Callable[[], object], Jobs]]:
    points = scan(count).astype(float)
    colors = (points / 100).astype(np.float32)
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))
    cloud.colors = open3d.utility.Vector3dVector(colors)
    file, shape = folder / "written.ply", Shape(points, attributes={"colors": colors})
    peers: Jobs = {
        "Open3D": partial(open3d.io.write_point_cloud, str(file), cloud),
        "trimesh": lambda: trimesh.PointCloud(points, colors).export(file),
    }
    yield "Write PLY with colours, {} points", partial(write, file, shape), peers
    survey = Shape(points.round(2), attributes={"colors": colors})
    for file in (folder / "written.las", folder / "written.laz"):
        task = f"Write {file.suffix[1:].upper()} with colours, {{}} points"
        yield task, partial(write, file, survey), {"laspy": partial(_by_laspy, file, survey)}


def _by_laspy(file: Path, shape: Shape) -> None:
    survey = laspy.create(point_format=7)
    survey.x, survey.y, survey.z = shape.points.T
    survey.red, survey.green, survey.blue = np.rint(shape.attributes["colors"].T * 65535).astype(np.uint16)
    survey.write(file)
