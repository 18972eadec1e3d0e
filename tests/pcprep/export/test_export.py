import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import pcprep
from pcprep.export import modelnet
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
