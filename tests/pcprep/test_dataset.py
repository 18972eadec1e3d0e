"""The whole job of pcprep from Python."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pcprep
from tests.datasets import cloud, digests, npy, shard_paths, write_folder


def test_methods_make_what_the_commands_make(prepared):
    data = pcprep.import_dataset("shapes", cache="python")
    data.resample(points=128)
    points, [_, voxels] = data.fps(npoint=32, jobs=1), data.voxelize([4, 8], format="hdf5")
    assert digests(data.path).items() > digests(prepared).items()
    assert (points.schema.npoint, voxels.schema.grid, voxels.manifest.format) == (32, 8, "hdf5")
    assert data.fps(32).seconds is None
    assert [row.state for row in data.verify()] == ["fresh"] * 5
    assert data.clean("voxels-4") == [f"{data.path / 'voxels-4'}: removed"]


def test_reprs_are_short_and_names_can_be_found(prepared):
    data = pcprep.open_dataset("cache")
    assert repr(data) == "<Dataset cache/shapes: 18 shapes in 3 classes; points-128, fps-32, voxels-8>"
    assert repr(data.fps(32)) == "<Output cache/shapes/fps-32: 18 shapes of 32 points with normals>"
    assert repr(data.fps(32).schema) == "Schema(npoint=32, points, normals, count, center, scale, label)"
    assert repr(pcprep.read(next(Path("shapes").rglob("*.off")))) == "<Shape: 8 points, 12 faces>"
    assert repr(data.status()).splitlines()[2].split()[0] == "points-128"
    assert {"fetch", "from_arrays", "open_dataset", "Output"} <= set(dir(pcprep))
    assert all(getattr(pcprep, name) for name in pcprep.__all__)


def test_a_wrong_keyword_is_named_with_the_right_ones(prepared):
    with pytest.raises(pcprep.InputError, match="no setting 'npoints'; the settings are npoint, jobs"):
        pcprep.open_dataset(prepared).fps(npoints=8)


def test_pictures_and_reports_display_and_write_nothing_until_saved(prepared):
    data, before = pcprep.open_dataset(prepared), set(Path().iterdir())
    picture, alone, report = data.show("bed_0000", grid=4), pcprep.show(cloud(0), up="y"), data.report()
    assert Image.open(io.BytesIO(picture._repr_png_())).width > Image.open(io.BytesIO(alone._repr_png_())).width
    assert report._repr_html_().startswith('<iframe srcdoc="&lt;!doctype html')
    assert set(Path().iterdir()) == before
    assert [picture.save().name, report.save("pages/a.html").name] == ["bed_0000.png", "a.html"]


@pytest.mark.parametrize("format", ["zarr", "hdf5"])
def test_short_clouds_are_stored_without_padding_and_read_with_it(cli, format):
    write_folder(Path("clouds"), {f"a/{count}.npy": npy(cloud(count, count)) for count in (300, 400, 500)})
    output = pcprep.import_dataset("clouds").resample(format=format)
    [shard], shapes = shard_paths(output.path), output.open()[:]
    assert sum(file.stat().st_size for file in [shard, *shard.rglob("*")] if file.is_file()) < 1200 * 12 + 8000
    for points, count in zip(shapes["points"], shapes["count"], strict=True):
        np.testing.assert_array_equal(points, points[np.arange(10_000) % count])


def test_taking_points_takes_their_attributes_and_the_faces_that_stay_whole():
    faces, shade = np.int32([[0, 1, 2], [1, 2, 3]]), np.array([0.1, 0.2])
    shape = pcprep.Shape(np.eye(4, 3), faces, attributes={"segment": np.arange(4)}, face_attributes={"shade": shade})
    taken = shape.take([3, 2, 1])
    assert (taken.attributes["segment"].tolist(), taken.faces.tolist()) == ([3, 2, 1], [[2, 1, 0]])
    assert taken.face_attributes["shade"].tolist() == [0.2]
    assert shape.take(np.arange(4) > 1).points.tolist() == [[0, 0, 1], [0, 0, 0]]


def test_a_stage_starts_from_the_parent_that_is_made_with_it(prepared):
    voxels, points = pcprep.open_dataset(prepared).make(pcprep.Voxelize(4), pcprep.Resample(64, seed=1))
    assert voxels.manifest.parent_digest == points.digest
