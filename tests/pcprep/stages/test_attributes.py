"""Attributes follow their points through resampling and FPS, and are never made up."""

from pathlib import Path

import numpy as np
import pytest

import pcprep
from pcprep.kernels.sampling import resample
from tests.datasets import cloud


def dataset(files):
    for name, arrays in files.items():
        Path("scans/a").mkdir(parents=True, exist_ok=True)
        np.savez(f"scans/a/{name}.npz", **arrays)
    return pcprep.import_dataset("scans")


def scan(seed, count=200):
    """Its attributes are functions of its positions."""
    points = cloud(seed, count)
    return {"points": points, "colors": points / 8, "segment": (points[:, 1] > 4) * 6, "time": 3e8 + points[:, 0]}


@pytest.mark.parametrize("format", ["zarr", "hdf5"])
def test_each_point_keeps_its_own(cli, format):
    output = dataset({"long": scan(0), "short": scan(1, 20)}).fps(32, points=64, format=format)
    shapes = output.open()[:]
    places = shapes["points"] * shapes["scale"][:, None, None] + shapes["center"][:, None]
    np.testing.assert_allclose(shapes["colors"], places / 8, atol=1e-6)
    np.testing.assert_allclose(shapes["time"] - 3e8, places[..., 0], atol=1e-6)
    assert (
        np.array(output.schema["segment"].classes)[shapes["segment"]].tolist()
        == np.where(places[..., 1] > 4, "6", "0").tolist()
    )


@pytest.mark.usefixtures("small_shards")
def test_a_field_that_some_files_lack_is_reported_and_comes_back_without_them(cli):
    zeros = {"colors": np.zeros((200, 3))}
    data = dataset({str(number): scan(number) for number in range(12)} | {"odd": scan(0) | zeros})
    assert "colors" not in data.fps(8).open()[:]
    assert data.outputs["points-10000"].remarks[-1] == "no colors, since 1 of the shapes have none or only zeros"
    Path("scans/a/odd.npz").unlink()
    again = data.fps(8)
    assert again.reused
    assert again.digest == pcprep.import_dataset("scans", "anew").fps(8).digest
    assert "colors" in again.schema


@pytest.mark.parametrize(("given", "kept"), [("none", []), ("Colors, time", ["colors", "time"])])
def test_attributes_can_be_chosen(cli, given, kept):
    output = dataset({"a": scan(0)}).resample(16, attributes=given)
    assert sorted(one.name for one in output.schema.per("point")) == sorted(["points", *kept])
    assert output.lineage.prepare("scans/a/a.npz").schema.fields.keys() == output.schema.fields.keys() - {"label"}


def test_a_name_in_a_file_cannot_leave_its_shard_or_take_a_built_in_arrays_place(cli):
    points = cloud(0)
    shape = pcprep.Shape(points, attributes={"../Up there": points[:, 0], "scale": points[:, 1]})
    items = dataset({"a": {"points": points}}).resample(16).lineage.prepare(shape)
    assert [one.name for one in items.schema.per("point")] == ["points", "_up_there", "scale_"]


@pytest.mark.parametrize("format", ["zarr", "hdf5"])
def test_names_that_would_be_stored_alike_stay_apart(cli, format):
    names = ["温度", "湿度", "कि", "का", "größe", "grüße", "höhe", "a b", "a-b", "a_b", "scale", "scale_"]
    names += ["x" * 70, "x" * 71]
    data = dataset({"a": {"points": cloud(0)} | {name: np.full(64, 1.0 + n) for n, name in enumerate(names)}})
    output = data.fps(8, points=16, format=format)
    values = {one.name: output.open()[0][one.name][0] for one in output.schema.attributes}
    assert sorted(values.values()) == list(range(1, len(names) + 1))
    assert [values[name] for name in ("温度", "का", "größe", "h_he", "a_b", "scale_")] == [1, 4, 5, 7, 10, 12]
    data.show("a", color_by="Größe")
    assert [one.name for one in data.resample(16, attributes="湿度,höhe").schema.attributes] == ["湿度", "h_he"]


def test_two_files_with_different_names_in_another_script_share_no_field(cli):
    output = dataset({name: {"points": cloud(0), name: np.ones(64)} for name in ("温度", "湿度")}).resample(16)
    assert not output.schema.attributes


def test_an_attribute_that_no_file_has_is_refused_and_the_old_output_stays(cli):
    data = dataset({"a": scan(0), "b": scan(1) | {"rare": np.ones(200), "nil": np.zeros(200)}})
    before = data.resample(16, attributes="colors,rare,nil")
    with pytest.raises(pcprep.InputError, match=r"names 'colours', which no file of .* has\. . has colors, segment"):
        data.make(pcprep.Resample(16, attributes="time,colours"), pcprep.Fps(8))
    assert [(row.name, row.digest) for row in data.status()[1:]] == [("points-16", before.digest)]


def test_a_segment_of_large_ids_is_kept_as_a_value_with_a_remark(cli):
    large = {"segment": np.arange(200) + (1 << 30)}
    output = dataset({"a": scan(0) | large}).resample(200)
    assert sorted(output.open()[0]["segment_raw"]) == large["segment"].tolist()
    assert output.remarks == ["no segment, since 1 of the shapes have a class of 65,536 or more (see segment_raw)"]
    assert dataset({"b": scan(1)}).resample(200).remarks == [output.remarks[0].partition(" (")[0]]


def test_an_export_is_imported_with_every_field(cli):
    more = {"温度": np.arange(200.0), "pair": np.ones((200, 2)), "normals": np.tile([0.0, 0, 1], (200, 1))}
    data = dataset({"a": scan(0) | more})
    first = data.resample(200)
    again = pcprep.import_dataset(data.export(out="tables")).resample(200)
    assert again.schema == first.schema
    ours, theirs = (output.open()[0] for output in (first, again))
    for one in first.schema.per("point"):
        rows = [arrays[one.name][arrays["温度"].argsort()] for arrays in (ours, theirs)]
        np.testing.assert_allclose(*rows, atol=1e-6)


def test_a_mesh_gives_interpolated_values_nearest_classes_and_its_faces_own():
    corners = np.array([[0.0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]])
    attributes, sides = {"colors": corners, "segment": np.array([5, 7, 7, 9])}, {"side": np.array([1.0, 2.0])}
    sample = resample(pcprep.Shape(corners, np.int32([[0, 1, 2], [1, 3, 2]]), None, 0, attributes, sides), 500, 0)
    places, found = sample.cloud.points * sample.scale + sample.center, sample.cloud.attributes
    np.testing.assert_allclose(found["colors"], places, atol=1e-6)
    np.testing.assert_array_equal(found["side"], 1 + (places.sum(axis=1) > 1))
    assert set(found["segment"][places.sum(axis=1) < 0.5]) == {5}
    assert set(found["segment"]) == {5, 7, 9}
