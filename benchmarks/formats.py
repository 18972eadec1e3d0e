"""Reading synthetic files of every format beside the fastest peer, and how reading and sampling grow with size."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import laspy
import numpy as np
import open3d
import pyarrow.csv
import pypcd4
import trimesh

from benchmarks.harness import Row, race
from pcprep.formats import read

type Reader = Callable[[Path], object]
type Peers = dict[str, Reader]

SMALL, LARGE, HUGE = 2_000, 200_000, 2_000_000
# The peak of the resident set is a process's own in /proc. `getrusage` starts from its parent's.
GROWTH_JOB = """
import re, sys, time
from pathlib import Path
from pcprep import read
from pcprep.kernels.sampling import resample
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
resample(read(sys.argv[1]), 10_000, seed=0)
before, start = peak(), time.perf_counter()
resample(read(sys.argv[2]), 10_000, seed=0)
print(time.perf_counter() - start, (peak() - before) * 1024)
"""


def run(data: Path) -> Iterator[Row]:
    """Needs none of the real data. Every peer is asked for what `read` gives: float64 points, and any faces."""
    with tempfile.TemporaryDirectory() as folder:
        for size in (SMALL, LARGE):
            for unit, files in (("faces", mesh_files), ("points", cloud_files)):
                for kind, file, peers in files(Path(folder), size):
                    yield _compare(f"Read {kind}, {size:,} {unit}", file, peers, rounds=15 if size == SMALL else 2)
        yield from with_attributes(Path(folder))
        yield from growth(Path(folder))


def terrain(faces: int) -> trimesh.Trimesh:
    """A rough sheet of `faces` triangles, 100 squares wide."""
    rows = faces // 200
    points = (
        np.random.default_rng(0).random((rows + 1, 101, 3))
        + np.moveaxis(np.mgrid[: rows + 1, :101, :1], 0, -1)[:, :, 0]
    )
    corners = (np.arange(rows)[:, None] * 101 + np.arange(100)).reshape(-1, 1)
    triangles = (corners + np.array([0, 101, 1, 1, 101, 102])).reshape(-1, 3)
    return trimesh.Trimesh(points.reshape(-1, 3), triangles, process=False)


def scan(points: int) -> np.ndarray:
    return np.random.default_rng(0).random((points, 3), np.float32) * 100


def write_survey(file: Path, points: np.ndarray) -> None:
    survey = laspy.create(point_format=1)
    survey.x, survey.y, survey.z = points.T
    survey.write(file)


def mesh_files(folder: Path, faces: int) -> Iterator[tuple[str, Path, Peers]]:
    mesh = terrain(faces)
    peers: Peers = {
        "Open3D": lambda file: open3d.io.read_triangle_mesh(str(file)),
        "trimesh": lambda file: trimesh.load_mesh(file, process=False),
    }
    for kind, suffix, options in [
        ("OFF", "off", {}),
        ("OBJ", "obj", {}),
        ("text PLY", "ply", {"encoding": "ascii"}),
        ("binary PLY", "ply", {}),
        ("text STL", "stl", {"file_type": "stl_ascii"}),
        ("binary STL", "stl", {}),
        ("GLB", "glb", {}),
    ]:
        mesh.export(folder / f"mesh.{suffix}", **options)
        yield kind, folder / f"mesh.{suffix}", peers


def cloud_files(folder: Path, count: int) -> Iterator[tuple[str, Path, Peers]]:
    points = scan(count)
    by_open3d: Peers = {"Open3D": lambda file: open3d.io.read_point_cloud(str(file))}
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))
    for kind, suffix, options in [
        ("binary PLY", "ply", {}),
        ("text PCD", "pcd", {"write_ascii": True}),
        ("binary PCD", "pcd", {}),
        ("compressed PCD", "pcd", {"compressed": True}),
        ("PTS", "pts", {}),
    ]:
        open3d.io.write_point_cloud(str(file := folder / f"cloud.{suffix}"), cloud, **options)
        yield kind, file, by_open3d | ({"pypcd4": _by_pypcd4} if suffix == "pcd" else {})
    for kind, suffix, separator in [("XYZ and TXT", "xyz", " "), ("CSV", "csv", ",")]:
        np.savetxt(file := folder / f"cloud.{suffix}", points, "%.6f", separator)
        yield (
            kind,
            file,
            {"NumPy": partial(np.loadtxt, delimiter=separator), "pyarrow": partial(_by_pyarrow, separator)},
        )
    for suffix in ("las", "laz"):
        write_survey(file := folder / f"cloud.{suffix}", points)
        yield suffix.upper(), file, {"laspy": lambda file: laspy.read(file).xyz}
    np.save(file := folder / "cloud.npy", points)
    yield "NPY", file, {"NumPy": lambda file: np.load(file).astype(np.float64)}
    np.savez_compressed(file := folder / "cloud.npz", points=points)
    yield "compressed NPZ", file, {"NumPy": lambda file: np.load(file)["points"].astype(np.float64)}


def with_attributes(folder: Path) -> Iterator[Row]:
    """Every peer is asked for float64 points, colours from 0 to 1, and each other field that it reads as an array."""
    open3d.utility.set_verbosity_level(open3d.utility.VerbosityLevel.Error)  # It warns at each PTS with intensities.
    for size in (SMALL, HUGE):
        for kind, file, peers in attribute_files(folder, size):
            yield _compare(f"Read {kind} with attributes, {size:,} points", file, peers, 15 if size == SMALL else 2)


def attribute_files(folder: Path, count: int) -> Iterator[tuple[str, Path, Peers]]:
    """A scan with colours, and with intensities and labels where the format has a place for them."""
    points, random = scan(count), np.random.default_rng(1)
    colors = random.integers(0, 256, (count, 3), np.uint8)
    intensity, labels = random.integers(0, 2048, count, np.uint16), random.integers(1, 10, count, np.uint8)
    cloud = open3d.t.geometry.PointCloud(points)
    cloud.point.colors, cloud.point.label = colors, labels[:, None]
    cloud.point.intensity = intensity[:, None].astype(np.float32)
    by_open3d: Peers = {"Open3D": _by_open3d, "Open3D, legacy": lambda file: open3d.io.read_point_cloud(str(file))}
    for kind, suffix, options in [
        ("text PLY", "ply", {"write_ascii": True}),
        ("binary PLY", "ply", {}),
        ("text PCD", "pcd", {"write_ascii": True}),
        ("binary PCD", "pcd", {}),
        ("compressed PCD", "pcd", {"compressed": True}),
    ]:
        open3d.t.io.write_point_cloud(str(file := folder / f"scan.{suffix}"), cloud, **options)
        if kind == "text PCD":  # Open3D ends a row with a blank, which pypcd4 refuses.
            file.write_bytes(file.read_bytes().replace(b" \n", b"\n"))
        yield kind, file, by_open3d | ({"trimesh": _by_trimesh} if suffix == "ply" else {"pypcd4": _all_by_pypcd4})
    np.savetxt(file := folder / "scan.xyzrgb", np.hstack([points, colors / 255]), "%.6f")
    yield "XYZRGB", file, by_open3d
    table = np.column_stack([points, intensity, colors])
    np.savetxt(file := folder / "scan.pts", table, "%.6f %.6f %.6f %d %d %d %d", header=str(count), comments="")
    yield "PTS", file, by_open3d
    survey = laspy.create(point_format=3)
    survey.x, survey.y, survey.z = points.T
    survey.red, survey.green, survey.blue = colors.T.astype(np.uint16) * 257
    survey.intensity, survey.classification, survey.gps_time = intensity, labels, np.arange(count) / 1e5
    survey.return_number = survey.number_of_returns = np.ones(count, np.uint8)
    for suffix in ("las", "laz"):
        survey.write(file := folder / f"scan.{suffix}")
        yield suffix.upper(), file, {"laspy": _by_laspy}


def growth(folder: Path) -> Iterator[Row]:
    """The cost of one face or point, beside that in a file of a tenth the size. Linear growth is a gain of 1."""
    cases: list[tuple[str, int, str, Callable[[Path, int], object]]] = [
        ("binary PLY of {:,} faces", 5_000_000, "ply", lambda file, size: terrain(size).export(file)),
        ("LAS of {:,} points", 20_000_000, "las", lambda file, size: write_survey(file, scan(size))),
    ]
    for kind, size, suffix, write in cases:
        warm_up, file = folder / f"warm-up.{suffix}", folder / f"growth.{suffix}"
        write(warm_up, SMALL)
        costs = []
        for count in (size, size // 10):
            write(file, count)
            costs.append(np.min([cost(warm_up, file) for _ in range(5)], axis=0) / count)
        (seconds, memory), (tenth_seconds, tenth_memory) = costs
        task = f"Read and sample a {kind.format(size)}"
        yield Row(f"{task}: time", "ns each", seconds * 1e9, "a tenth of the size", tenth_seconds * 1e9)
        yield Row(f"{task}: peak memory", "bytes each", memory, "a tenth of the size", tenth_memory)


def cost(warm_up: Path, file: Path) -> np.ndarray:
    """Seconds and bytes, in a process of its own."""
    output = subprocess.check_output([sys.executable, "-c", GROWTH_JOB, warm_up, file])
    return np.array(output.split(), float)


def _compare(task: str, file: Path, peers: Peers, rounds: int) -> Row:
    best = race({name: partial(reader, file) for name, reader in {"ours": read, **peers}.items()}, rounds)
    fastest = min(peers, key=best.__getitem__)
    return Row(task, "ms", best["ours"] * 1e3, fastest, best[fastest] * 1e3)


def _by_pypcd4(file: Path) -> np.ndarray:
    return pypcd4.PointCloud.from_path(file).numpy(("x", "y", "z")).astype(np.float64)


def _all_by_pypcd4(file: Path) -> object:
    cloud = pypcd4.PointCloud.from_path(file)
    colors = cloud.decode_rgb(np.ascontiguousarray(cloud.pc_data["rgb"]).view(np.float32)) / np.float32(255)
    return cloud.numpy(("x", "y", "z")).astype(np.float64), colors, cloud.pc_data


def _by_open3d(file: Path) -> object:
    fields = open3d.t.io.read_point_cloud(str(file)).point
    colors = fields.colors.numpy()
    colors = colors / np.float32(255) if colors.dtype == np.uint8 else colors
    return fields.positions.numpy().astype(np.float64, copy=False), colors, fields


def _by_trimesh(file: Path) -> object:
    cloud = trimesh.load(file, process=False)
    return cloud.vertices, cloud.colors[:, :3] / np.float32(255), cloud.metadata


def _by_laspy(file: Path) -> object:
    survey = laspy.read(file)
    colors = np.column_stack([survey.red, survey.green, survey.blue]) / np.float32(65535)
    return survey.xyz, colors, {name: np.asarray(survey[name]) for name in survey.point_format.dimension_names}


def _by_pyarrow(separator: str, file: Path) -> np.ndarray:
    options = pyarrow.csv.ReadOptions(autogenerate_column_names=True), pyarrow.csv.ParseOptions(delimiter=separator)
    return np.column_stack([column.to_numpy() for column in pyarrow.csv.read_csv(file, *options).columns])
