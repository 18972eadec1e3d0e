import hashlib
import re
import zipfile
from collections import Counter

import numpy as np
import pytest

from pcprep.formats import parse
from pcprep.kernels.sampling import resample
from pcprep.kernels.voxels import voxelize
from pcprep.sources.demo import write_demo
from pcprep.sources.solids import Solids


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("demo") / "demo.zip"
    write_demo(path)
    return path


@pytest.fixture(scope="module")
def shapes(archive):
    with zipfile.ZipFile(archive) as files:
        return {name: parse(files.read(name), name) for name in files.namelist()}


def test_the_bytes_are_pinned(archive):
    assert hashlib.sha256(archive.read_bytes()).hexdigest()[:16] == "25bab4585caaf5cc"


def test_ten_classes_have_40_training_and_10_test_shapes_and_no_two_are_alike(shapes):
    counts = Counter(re.fullmatch(r"(\w+)/(train|test)/\1_\d{4}\.off", name).groups() for name in shapes)
    assert Counter((split, count) for (_, split), count in counts.items()) == {
        ("train", 40): 10,
        ("test", 10): 10,
    }
    assert len({shape.points.tobytes() for shape in shapes.values()}) == 500


def test_every_shape_stands_on_the_floor(shapes):
    assert {shape.points[:, 2].min() for shape in shapes.values()} == {0}


def test_the_classes_can_be_learnt_but_overlap(shapes):
    grids = np.stack([voxelize(resample(shape, 1024, 0).cloud.points, 8).ravel() for shape in shapes.values()])
    labels, splits, _ = np.array([name.split("/") for name in shapes]).T
    train = splits == "train"
    nearest = [np.abs(grids[train] - grid).sum(axis=1).argmin() for grid in grids[~train]]
    assert 0.5 < np.mean(labels[train][nearest] == labels[~train]) < 0.9


def test_solids_are_closed_and_wound_outward():
    solids = Solids()
    solids.box((5, 6, 7), (1, 2, 3), lean=0.5)
    solids.cylinder((-3, 2, 1), radius=2, height=5)
    volume = np.linalg.det(np.array(solids.vertices)[solids.faces]).sum() / 6
    assert volume == pytest.approx(1 * 2 * 3 + 3 * 2**2 * 5)  # A regular 12-gon has the area 3 r^2.
