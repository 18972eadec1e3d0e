import json
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import pcprep
from pcprep.export import modelnet
from pcprep.export.classes import as_in_source
from tests.datasets import CLASSES, box_off, cloud, flip_a_byte, mesh_files, npy, shard_paths, snapshot, write_folder

FOLDER = Path("data/modelnet40_ply_hdf5_2048")


def load(split):
    """As PointNet does: it opens each line of a list, from the folder that holds `data`."""
    tables = []
    for line in (FOLDER / f"{split}_files.txt").read_text().splitlines():
        with h5py.File(line, "r") as file:
            tables.append({name: file[name][:] for name in file})
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def by_id(output, split):
    shards = pcprep.open_shards(output, split)
    return {name: shards[row] | {"class": shards.classes[shards.labels[row]]} for row, name in enumerate(shards.ids)}


def test_the_layout_is_that_of_the_original(cli, small_shards, monkeypatch):
    monkeypatch.setattr(modelnet, "SHAPES_PER_FILE", 5)
    cli(f"import {write_folder(Path('shapes'), mesh_files() | {'bed/val/one.off': box_off(1, 2, 3)})}")
    assert "19 shapes (12 train, 1 val, 6 test) of 2,048 points with normals from fps-2048" in cli("export")
    assert (FOLDER / "shape_names.txt").read_text().splitlines() == CLASSES
    assert len(list(FOLDER.glob("ply_data_train*.h5"))) == 3  # As DGCNN finds them.
    assert [len(load(split)["data"]) for split in ("val", "test")] == [1, 6]
    found, ours = load("train"), pcprep.open_shards("cache/shapes/fps-2048", "train")
    assert {name: (array.shape, array.dtype.name) for name, array in found.items()} == {
        "data": ((12, 2048, 3), "float32"),
        "normal": ((12, 2048, 3), "float32"),
        "label": ((12, 1), "uint8"),
    }
    for theirs, name in ("data", "points"), ("normal", "normals"):
        assert np.array_equal(found[theirs], ours[:][name][..., [0, 2, 1]] * [1, 1, -1])
    listed = [name for n in range(3) for name in json.loads((FOLDER / f"ply_data_train_{n}_id2file.json").read_text())]
    assert listed == [
        f"{CLASSES[label]}/{name}.ply" for label, name in zip(found["label"][:, 0], ours.ids, strict=True)
    ]
    assert np.array_equal(found["label"][:, 0], ours.labels)


def test_importing_an_export_returns_the_labels_and_the_points(cli, small_shards):
    names = ["<b>=1+1", "größe", "$x$"]
    splits = ["train", "train", "val", "test"]
    files = {
        f"{name}/{split}/{name}_{number}.off": box_off(2 + number, 1 + label, 7, lean=1)
        for label, name in enumerate(names)
        for number, split in enumerate(splits)
    }
    cli(f"import {write_folder(Path('shapes'), files)}")
    cli("export --npoint 64 --out out")
    cli("import out --cache again")
    cli("resample --points 64 --cache again")
    for split in splits[1:]:
        before, after = by_id("cache/shapes/fps-64", split), by_id("again/out/points-64", split)
        assert before.keys() == after.keys()
        for name, shape in after.items():
            assert (shape["label"], shape["class"]) == (before[name]["label"], before[name]["class"])
            assert np.allclose(shape["points"] * shape["scale"] + shape["center"], before[name]["points"], atol=1e-6)
            assert np.allclose(shape["normals"], before[name]["normals"], atol=1e-6)


def test_labels_past_255_do_not_wrap_and_like_named_files_stay_apart(cli):
    cli(f"import {write_folder(Path('shapes'), {f'{n:03}/train/scan.npy': npy(cloud(n, 4)) for n in range(257)})}")
    assert "of 4 points from fps-4" in cli("export")
    assert sorted(load("train")) == ["data", "label"]
    assert sorted(load("train")["label"][:, 0]) == list(range(257))
    assert "257 shapes" in cli(f"import {FOLDER}")


def test_a_prefix_of_a_cached_sample_needs_no_source_and_writes_no_cache(cli, prepared):
    shutil.rmtree("shapes")
    before = snapshot(prepared)
    cli("export --npoint 10")
    assert np.array_equal(
        load("test")["data"][..., 0], pcprep.open_shards(prepared / "fps-32", "test")[:]["points"][:, :10, 0]
    )
    assert snapshot(prepared) == before


def test_a_stale_sample_is_rebuilt(cli, prepared):
    Path("shapes/bed/test/new.off").write_bytes(box_off(1, 1, 9))
    assert "7 test" in cli("export --npoint 32")


def test_nothing_is_overwritten(cli, prepared):
    write_folder(Path("out"), {"mine.ply": b"mine"})
    for line in ("export --out out", "export --out out/mine.ply", "export bed_0000 --out out/mine.ply"):
        assert "never overwrites" in cli(line, fails=True)
    assert [path.read_bytes() for path in Path("out").iterdir()] == [b"mine"]
    Path("empty").mkdir()
    cli("export --out empty")
    assert Path("empty/train_files.txt").is_file()


def test_a_failure_leaves_no_part_of_an_export(cli, prepared):
    flip_a_byte(shard_paths(prepared / "fps-32")[-1] / "points" / "c.0.0.0")
    assert "is damaged" in cli("export --npoint 32", fails=True)
    assert list(FOLDER.parent.iterdir()) == []


def test_one_shape_as_ply(cli):
    trimesh = pytest.importorskip("trimesh")
    files = {"a/train/short.npy": npy(cloud(0, 10, normals=True)), "a/train/long.npy": npy(cloud(1, normals=True))}
    cli(f"import {write_folder(Path('shapes'), files)}")
    assert cli("export short") == "short.ply: 10 points with normals from fps-64; Z is up\n"
    stored = by_id("cache/shapes/fps-64", "train")["short"]
    assert np.array_equal(trimesh.load("short.ply").vertices, stored["points"][:10])
    assert np.array_equal(pcprep.read("short.ply").normals, stored["normals"][:10])
    assert f"comment scale {stored['scale']}\n".encode() in Path("short.ply").read_bytes()
    assert "Near ones are short" in cli("export shrot", fails=True)


def test_a_small_cached_sample_does_not_set_the_default_size(cli, prepared):
    cli("clean points-128")
    cli("export --out tables")
    with h5py.File("tables/ply_data_train0.h5") as file:
        assert file["data"].shape[1] == 2048


@pytest.fixture
def scans(cli):
    """Clouds whose attributes can be told from their points."""
    points = np.random.default_rng(0).random((2, 50, 3))
    for name, one in zip(("a/train/one.npy", "a/test/two.npy"), points, strict=True):
        rows = np.zeros(50, [*((key, "f8") for key in ("x", "y", "z", "intensity", "data")), ("label", "u1")])
        rows["x"], rows["y"], rows["z"] = one.T
        rows["intensity"], rows["data"], rows["label"] = 100 * one[:, 0], one[:, 1], np.where(one[:, 2] > 0.5, 40, 2)
        Path("shapes", name).parent.mkdir(parents=True)
        np.save(Path("shapes", name), rows)
    cli("import shapes")


def test_every_field_of_one_shape_stays_with_its_point(cli, scans):
    said = cli("export one --npoint 20")
    assert all(name in said for name in ("intensity", "segment", "data"))
    found, stored = pcprep.read("one.ply"), by_id("cache/shapes/fps-20", "train")["one"]
    x, y, z = (found.points * stored["scale"] + stored["center"]).T
    np.testing.assert_allclose(found.attributes["intensity"], 100 * x, atol=1e-4)
    np.testing.assert_allclose(found.attributes["data"], y, atol=1e-6)
    assert np.array_equal(found.attributes["segment"], np.where(z > 0.5, 40, 2))


def test_every_field_gets_a_dataset_and_the_export_still_imports(cli, scans):
    cli("export --npoint 20")
    found, stored = load("train"), pcprep.open_shards("cache/shapes/fps-20")[:]
    assert sorted(found) == ["data", "data_", "intensity", "label", "segment"]
    assert np.array_equal(found["intensity"], stored["intensity"])
    assert np.array_equal(found["data_"], stored["data"])
    assert np.array_equal(
        found["segment"], np.where(stored["points"][..., 2] * stored["scale"] + stored["center"][0, 2] > 0.5, 40, 2)
    )
    assert "2 shapes" in cli(f"import {FOLDER} --cache again")


def test_a_direction_is_turned_to_y_up_and_a_colour_is_not():
    row = np.array([[1.0, 2, 3]])
    assert modelnet._exported(pcprep.Field("flow", kind="direction", width=3), row).tolist() == [[1, 3, -2]]
    assert modelnet._exported(pcprep.Field("colors", width=3), row).tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(("names", "written"), [(("2", "40"), [40, -1, 2]), (("ground", "40"), [1, -1, 0])])
def test_classes_are_written_as_the_numbers_that_name_them(names, written):
    assert as_in_source(pcprep.Field("segment", kind="class", classes=names), np.array([1, -1, 0])).tolist() == written


def test_a_full_disk_gives_one_message_and_leaves_nothing(prepared):
    pytest.importorskip("resource")
    script = """
import pcprep, resource
data = pcprep.open_dataset("cache")
for room in (1000, 2500, 5000, 9000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    try:
        data.export(out="full/out", npoint=32)
    except OSError as error:
        print(error.strerror, error.filename.endswith("out"))
"""
    done = subprocess.run([sys.executable, "-Bc", script], capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr, done.stdout) == (0, "", "File too large True\n" * 4)
    assert list(Path("full").iterdir()) == []
