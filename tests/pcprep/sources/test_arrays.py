import re
from pathlib import Path

import numpy as np
import pytest

import pcprep
from pcprep import InputError, PcprepError, Shape
from pcprep.sources.files import read_shape
from pcprep.sources.record import load_source
from tests.datasets import mesh_files, write_folder

CLOUDS = np.random.default_rng(0).normal(size=(24, 40, 3)).astype(np.float32)
LABELS = np.arange(24) % 12


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def states(data):
    return [row.state for row in data.status()]


def test_numbers_as_labels_keep_their_order():
    data = pcprep.from_arrays(CLOUDS, LABELS, splits=["train"] * 12 + ["test"] * 12)
    assert data.classes == [str(number) for number in range(12)]
    found = [entry[:3] for entry in load_source(data.path).entries]
    assert found == [(f"{row:06}", "train" if row < 12 else "test", row % 12) for row in range(24)]


def test_classes_and_ids_can_be_named():
    data = pcprep.from_arrays(CLOUDS[:3], np.array([[2], [0], [2]]), classes=["z", "y", "x"], ids=["a", "b/c", 7])
    assert data.classes == ["z", "y", "x"]
    assert {entry.id: entry.label for entry in load_source(data.path).entries} == {"a": 2, "b/c": 0, "7": 2}


def test_the_same_call_has_nothing_to_do_and_other_arrays_make_outputs_stale(caplog):
    data = pcprep.from_arrays(CLOUDS, LABELS)
    data.fps(8)
    written = (data.path / "arrays.zip").read_bytes()
    with caplog.at_level("INFO", "pcprep.results"):
        pcprep.from_arrays(list(np.asfortranarray(CLOUDS)), LABELS.tolist())
    assert "nothing to do" in caplog.text
    assert (data.path / "arrays.zip").read_bytes() == written
    assert states(data) == ["fresh"] * 3
    for clouds, labels in ((CLOUDS + 1, LABELS), (CLOUDS, LABELS[::-1])):
        assert states(pcprep.from_arrays(clouds, labels)) == ["fresh", "stale", "stale"]


def test_tensors_give_the_dataset_that_arrays_give():
    torch = pytest.importorskip("torch")
    arrays = pcprep.from_arrays(CLOUDS, LABELS, "arrays")
    tensors = pcprep.from_arrays(torch.tensor(CLOUDS, requires_grad=True), list(torch.tensor(LABELS)), "tensors")
    assert load_source(arrays.path).digest == load_source(tensors.path).digest


@pytest.mark.parametrize("as_shapes", [False, True])
def test_one_more_array_is_prepared_with_the_same_up_axis(as_shapes):
    clouds = [Shape(cloud) if as_shapes else cloud for cloud in (CLOUDS[0], CLOUDS[1, :20])]
    output = pcprep.from_arrays(clouds, ["b", "a"], up="y").fps(8)
    upright = pcprep.from_arrays([CLOUDS[0][:, [0, 2, 1]] * [1, -1, 1]], ["b"], "upright").fps(8)
    expected = pcprep.open_shards(upright.path, "train")[0]["points"]
    np.testing.assert_array_equal(output.lineage.prepare(CLOUDS[0]).arrays["points"].reshape(-1, 3), expected)


def test_a_mesh_is_sampled_on_its_faces():
    mesh = Shape(np.eye(4)[:, :3], np.array([[0, 1, 2], [0, 1, 3]]))
    points = pcprep.open_shards(pcprep.from_arrays([mesh], ["a"]).resample(64).path, "train")[0]["points"]
    assert len(np.unique(points, axis=0)) == 64


def test_a_shape_keeps_its_attributes():
    colors = np.random.default_rng(0).random((40, 3), np.float32)
    given = Shape(CLOUDS[0], np.array([[0, 1, 2]]), attributes={"colors": colors, "segment": np.arange(40)})
    source = load_source(pcprep.from_arrays([given], ["a"]).path)
    stored = read_shape(source.container, source.file_of(source.entries[0]), None)
    assert stored.attributes.keys() == given.attributes.keys()
    for name, array in given.attributes.items():
        np.testing.assert_array_equal(stored.attributes[name], array)


def test_a_test_fraction_is_drawn_from_each_class_and_keeps_copies_together():
    clouds = np.random.default_rng(1).normal(size=(40, 9, 3))
    entries = load_source(pcprep.from_arrays(clouds, ["a", "b"] * 20, test_fraction=0.25).path).entries
    assert sorted(entry.label for entry in entries if entry.split == "test") == [0] * 5 + [1] * 5
    entries = load_source(pcprep.from_arrays([*clouds, *clouds], ["a"] * 80, "twice", test_fraction=0.5).path).entries
    assert [entry.split for entry in entries[:40]] == [entry.split for entry in entries[40:]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": [0]}, "2 clouds and 1 labels"),
        ({"labels": [0, "a"]}, "labels[1] is 'a'"),
        ({"labels": [0, 0.5]}, "labels[1] is 0.5"),
        ({"labels": np.eye(2)}, "labels[0] is array"),
        ({"labels": "ab"}, "labels must be a list"),
        ({"classes": ["a"]}, "labels[1] is 1, which is none of the 1 classes"),
        ({"ids": ["a", "a"]}, "repeated: a"),
        ({"splits": ["train", "eval"]}, "splits[1] is 'eval'"),
        ({"splits": "test", "test_fraction": 0.2}, "not both"),
        ({"clouds": CLOUDS[0]}, "clouds has the shape (40, 3)"),
        ({"clouds": []}, "there are 0 clouds"),
        ({"clouds": [CLOUDS[0], CLOUDS[1, :, :2]]}, "clouds[1]: the array has shape (40, 2)"),
        ({"clouds": [CLOUDS[0], CLOUDS[1] * np.nan]}, "clouds[1]: all 40 points"),
        ({"clouds": [CLOUDS[0], CLOUDS[1, :0]]}, "clouds[1]: it has no points"),
        ({"clouds": [CLOUDS[0], "a.ply"]}, "clouds[1]: it is a str"),
        ({"clouds": [CLOUDS[0], Shape(CLOUDS[1], np.array([[0, 1, 40]]))]}, "clouds[1]: "),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(change, message):
    with pytest.raises(InputError, match=re.escape(message)):
        pcprep.from_arrays(**{"clouds": CLOUDS[:2], "labels": [0, 1]} | change)
    assert not Path("cache").exists()


def test_a_bad_cloud_leaves_the_earlier_arrays_in_place():
    data = pcprep.from_arrays(CLOUDS, LABELS)
    with pytest.raises(InputError):
        pcprep.from_arrays([CLOUDS[0], None], [0, 1])
    assert [(row.state, row.shapes) for row in data.verify()] == [("fresh", 24)]


def test_arrays_and_other_sources_do_not_replace_each_other(tmp_path):
    write_folder(tmp_path / "mine", mesh_files())
    write_folder(tmp_path / "demo", mesh_files())
    pcprep.import_dataset("mine")
    pcprep.from_arrays(CLOUDS, LABELS, "demo")
    for call in (
        lambda: pcprep.from_arrays(CLOUDS, LABELS),
        lambda: pcprep.fetch("demo"),
        lambda: pcprep.import_dataset("demo"),
    ):
        with pytest.raises(InputError, match="already holds other data"):
            call()


def test_verify_finds_damage_which_the_same_call_mends_and_clean_removes_all():
    data = pcprep.from_arrays(CLOUDS, LABELS)
    with (data.path / "arrays.zip").open("r+b") as file:
        file.seek(300)
        file.write(b"oops")
    with pytest.raises(PcprepError, match="source is damaged"):
        data.verify()
    pcprep.from_arrays(CLOUDS, LABELS).verify()
    data.clean(all=True)
    assert not data.path.exists()
