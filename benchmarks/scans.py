"""`dela`, trained on ModelNet10's meshes, on simulated single views of the test meshes, and the removal of a floor.

The views are those of benchmarks/depth_camera.py. `predict` gets them as they are, with their floors and stray points.
It also needs the folder modelnet40-points/ in DATA.
"""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import open3d

import pcprep
import pctrain
from benchmarks.copies import spread
from benchmarks.depth_camera import single_view
from benchmarks.harness import Row, race
from pcprep import Shape
from pcprep.floor import TRIALS

VIEWS_A_MESH = 3
TIMED_VIEWS = 20


def run(data: Path) -> Iterator[Row]:
    random, source = np.random.default_rng(0), data / "ModelNet10"
    files = sorted(source.glob("*/test/*.off"))
    views = [Shape(single_view(mesh, random)) for mesh in map(pcprep.read, files) for _ in range(VIEWS_A_MESH)]
    cleaned = [pcprep.remove_floor(view) for view in views]
    truths = np.repeat([file.parts[-3] for file in files], VIEWS_A_MESH)
    found = np.mean([one is not view for one, view in zip(cleaned, views, strict=True)])
    yield Row(f"{len(views):,} simulated views whose floor is found", "%", 100 * found)
    clouds = [pcprep.read(file) for file in (data / "modelnet40-points").glob("*/test/*.npy")]
    mistaken = np.mean([pcprep.remove_floor(cloud) is not cloud for cloud in clouds])
    yield Row(f"{len(clouds):,} clouds of modelnet40-points, which have none, where one is", "%", 100 * mistaken)
    yield _speed(spread(views, TIMED_VIEWS))

    def accuracy(trained: pctrain.TrainedRun, shapes: list[Shape]) -> float:
        return 100 * np.mean([answer.label for answer in trained.predict(shapes)] == truths)

    with TemporaryDirectory() as scratch:
        points = pcprep.import_dataset(source, scratch).fps(1024)
        for name, scan in {"`dela --scan`": True, "`dela`": False}.items():
            trained = pctrain.fit("dela", points, scan=scan, out=Path(scratch, f"run-{scan}"), quiet=True)
            yield Row(f"{name}, on the whole test meshes", "%", 100 * trained.evaluate().accuracy)
            yield Row(f"{name}, on those views", "%", accuracy(trained, views))
        yield Row("`dela`, on those views with the floor removed", "%", accuracy(trained, cleaned))


def _speed(views: list[Shape]) -> Row:
    """Open3D only finds the largest plane, with as many trials, and drops its points."""
    clouds = [open3d.geometry.PointCloud(open3d.utility.Vector3dVector(view.points)) for view in views]
    bands = [0.02 * np.linalg.norm(view.points.std(0)) for view in views]

    def theirs() -> None:
        for cloud, band in zip(clouds, bands, strict=True):
            cloud.select_by_index(cloud.segment_plane(band, 3, TRIALS)[1], invert=True)

    seconds = race({"ours": lambda: list(map(pcprep.remove_floor, views)), "theirs": theirs})
    ours, peer = (1000 * one / len(views) for one in seconds.values())
    return Row("Removing the floor of a view", "ms", ours, "Open3D's `segment_plane`", peer)
