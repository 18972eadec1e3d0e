import json
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from pcprep import open_shards
from pcprep.formats import parse
from pcprep.sources.files import read_file
from pcprep.sources.record import load_source
from tests.datasets import (
    CLASSES,
    WRITERS,
    box_off,
    cloud,
    hdf5,
    inside,
    lines,
    mesh_files,
    modelnet_hdf5_files,
    resampled_files,
    snapshot,
    write_folder,
    write_tar,
    write_zip,
)

BOX = box_off(1, 2, 3)


def imported(cli, files, suffix="", options="", points=16):
    """The training and test splits, by the usual two commands."""
    WRITERS[suffix](Path(f"data{suffix}"), files)
    cli(f"import data{suffix} {options}")
    cli(f"resample --points {points}")
    return [open_shards(f"cache/data/points-{points}", split) for split in ("train", "test")]


def classes_by_id(shards):
    return {name: shards.classes[label] for name, label in zip(shards.ids, shards.labels, strict=True)}


def assert_upright_sample(shape, y_up_points):
    x, y, z = y_up_points.T
    restored = shape["points"] * shape["scale"] + shape["center"]
    assert np.abs(restored[:, None] - np.column_stack([x, -z, y])).max(axis=2).min(axis=1).max() < 1e-5


def scanobjectnn_files(variant, labels):
    table = hdf5(data=[cloud(n) for n in labels], label=labels, mask=np.zeros((len(labels), 64)))
    return {f"{split}_objectdataset{variant}.h5": table for split in ("training", "test")}


@pytest.mark.parametrize(("suffix", "top"), [("", "."), (".zip", "modelnet40_normal_resampled"), (".tar.gz", ".")])
def test_normal_resampled_stands_upright(cli, suffix, top):
    train, test = imported(cli, inside(top, resampled_files()), suffix)
    assert (train.classes, len(train)) == (CLASSES, 6)
    assert classes_by_id(test) == {f"{name}_0003": name for name in CLASSES}
    shape = test[test.ids.index("night_stand_0003")]
    assert_upright_sample(shape, cloud("night_stand3"))
    assert (shape["normals"] == [0, 0, 1]).all()


def test_normal_resampled_has_a_subset(cli):
    train, test = imported(cli, resampled_files(), options="--subset modelnet10")
    assert (train.classes, len(train), len(test)) == (CLASSES[1:], 4, 2)
    assert "nothing to do" in cli("import data")
    assert "9 shapes" in cli("import data --subset ''")
    assert "modelnet40, modelnet10" in cli("import data --subset modelnet20", fails=True)


def test_normal_resampled_may_have_its_older_list_of_classes(cli):
    files = resampled_files()
    files["shape_names.txt"] = files.pop("modelnet40_shape_names.txt")
    assert imported(cli, files)[0].classes == CLASSES


@pytest.mark.parametrize("suffix", WRITERS)
def test_modelnet_hdf5_keeps_ids_labels_and_normals(cli, suffix):
    train, test = imported(cli, inside("modelnet40_ply_hdf5_2048", modelnet_hdf5_files()), suffix)
    assert sorted(train.ids) == ["bed_0002", "night_stand_0003", "night_stand_0004", "table_0001"]
    assert classes_by_id(test) == {"bed_0005": "bed", "table_0006": "table"}
    shape = train[train.ids.index("night_stand_0004")]
    assert_upright_sample(shape, cloud(4))
    assert (shape["normals"] == [0, 0, 1]).all()
    assert len(list(Path("cache/data").glob("repacked-*"))) == 1
    assert "nothing to do" in cli(f"import data{suffix}")


def test_modelnet_hdf5_may_list_a_validation_split(cli):
    lists = {"train_files.txt": lines(["ply_data_train0.h5"]), "val_files.txt": lines(["ply_data_train1.h5"])}
    write_folder(Path("data"), modelnet_hdf5_files() | lists)
    assert "(3 train, 1 val, 2 test)" in cli("import data")


@pytest.mark.parametrize("suffix", WRITERS)
def test_scanobjectnn_has_its_own_class_order(cli, suffix):
    hardest = scanobjectnn_files("_augmentedrot_scale75", [10, 4, 14])
    files = inside("h5_files/main_split", hardest | scanobjectnn_files("", [0]))
    files |= inside("h5_files/main_split_nobg", scanobjectnn_files("_augmentedrot_scale75", [1]))
    train, _ = imported(cli, files, suffix, points=64)
    assert [kind for _, kind in sorted(classes_by_id(train).items())] == ["bed", "chair", "toilet"]
    assert_upright_sample(train[int(train.labels.argmin())], cloud(4))
    assert "2 shapes" in cli(f"import data{suffix} --subset main_split/objectdataset")


def test_an_edited_table_is_repacked(cli):
    imported(cli, scanobjectnn_files("", [1, 2]))
    write_folder(Path("data"), scanobjectnn_files("", [1, 2, 3]))
    assert "was edited" in cli("status")
    assert "6 shapes" in cli("resample --points 16")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.off": BOX}, "no shapes were found"),
        (inside("one", mesh_files()) | inside("two", mesh_files()), "several places (one, two)"),
        (resampled_files() | {"modelnet40_test.txt": lines(["bed_0009"])}, "bed/bed_0009.txt is missing"),
        (
            resampled_files() | {"modelnet40_test.txt": lines(["cup_0001"])},
            "'cup' is not among the class names",
        ),
        (resampled_files() | {"modelnet40_test.txt": lines(["bed_0001"])}, "more than once: bed_0001"),
        (modelnet_hdf5_files() | {"ply_data_test0.h5": b"text"}, "ply_data_test0.h5 is not an HDF5 file"),
        (modelnet_hdf5_files() | {"ply_data_test_0_id2file.json": b'["a"]'}, "2 labels and 1 names"),
        (scanobjectnn_files("", [15]), "has the label 15"),
    ],
)
def test_a_layout_that_is_wrong_is_named_and_leaves_nothing(cli, files, message):
    write_tar(Path("data.tar.gz"), files)
    assert message in cli("import data.tar.gz", fails=True)
    assert snapshot(Path("cache")) == {}


@pytest.mark.parametrize("suffix", [".zip", ".tar.gz"])
def test_an_archive_that_is_cut_off_is_refused(cli, suffix):
    path = WRITERS[suffix](Path(f"data{suffix}"), mesh_files())
    path.write_bytes(path.read_bytes()[:-30])
    assert "whole" in cli(f"import {path}", fails=True)


def test_files_of_one_name_in_several_classes_are_all_kept(cli):
    train, test = imported(cli, {"a/train/1.off": BOX, "größe/TRAIN/1.off": BOX, "a/Test/2.OFF": BOX})
    assert classes_by_id(train) == {"a/train/1.off": "a", "größe/TRAIN/1.off": "größe"}
    assert test.ids == ["2"]


def test_files_that_are_passed_over_are_named(cli):
    write_folder(Path("data"), mesh_files() | {"bed/train/photo.jpg": b"", "bed/spare/x.off": BOX, ".DS_Store": b""})
    said = cli("import data")
    assert "18 shapes (12 train, 6 test) in 3 classes" in said
    assert "Passed over 2 files: bed/spare/x.off, bed/train/photo.jpg" in said
    write_folder(Path("data"), {"bed/test/new.skp": b""})
    assert "Passed over 3 files: bed/spare/x.off, bed/test/new.skp" in cli("import data")


@pytest.mark.parametrize("suffix", [".zip", ".tar.gz"])
def test_no_member_is_written_by_its_name(cli, tmp_path, suffix):
    climbers = {
        "../../bed/train/up.off": BOX,
        "bed/../../../train/x.off": BOX,
        f"{tmp_path}/absolute.txt": BOX,
    }
    train, _ = imported(cli, mesh_files() | climbers, suffix)
    assert len(train) == 12
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cache", f"data{suffix}"]
    assert not list(tmp_path.rglob("*.off"))


def test_a_link_in_a_tar_is_not_dropped_silently(cli):
    link = tarfile.TarInfo("bed/train/link.off")
    link.type, link.linkname = tarfile.SYMTYPE, "../../elsewhere.off"
    with tarfile.open("data.tar.gz", "w:gz") as archive:
        archive.addfile(link)
    assert "link.off is a link" in cli("import data.tar.gz", fails=True)


def test_a_zip_that_is_packed_in_another_way_is_refused_at_once(cli):
    write_zip(Path("data.zip"), mesh_files(), zipfile.ZIP_BZIP2)
    assert "Unpack it" in cli("import data.zip", fails=True)


def test_the_cache_may_lie_inside_the_source(cli):
    write_folder(Path(), scanobjectnn_files("", [1, 2]))
    Path("circle").symlink_to(".")
    cli("import . --name here")
    cli("resample --points 16")
    assert "stale" not in cli("status")


def test_other_data_does_not_take_a_name_by_accident(cli):
    write_folder(Path("one/data"), mesh_files())
    write_folder(Path("two/data"), mesh_files(train=1))
    write_zip(Path("data.zip"), mesh_files())
    cli("import one/data")
    assert "nothing to do" in cli("import data.zip")
    assert "already holds other data" in cli("import two/data", fails=True)
    Path("data.zip").unlink()  # Now the outputs could not even be made again.
    assert "already holds other data" in cli("import two/data", fails=True)
    assert "9 shapes" in cli("import two/data --name data")
    assert "cannot name a dataset" in cli("import two/data --name ../data", fails=True)


def test_importing_again_keeps_the_up_axis_until_another_is_given(cli):
    write_folder(Path("data"), mesh_files())
    cli("import data --up y")
    write_folder(Path("data"), {"bed/train/new.off": BOX})
    assert "Y is up" in cli("import data")
    assert "Z is up" in cli("import data --up z")


@pytest.mark.parametrize("length", [1, 0.01, 37])
def test_the_normals_of_a_table_are_kept_whatever_their_length(cli, length):
    normals = np.random.default_rng(0).normal(size=(1, 64, 3))
    normals /= np.linalg.norm(normals, axis=2, keepdims=True)
    table = hdf5(data=[cloud(1)], normal=length * normals, label=[0])
    write_folder(Path("data"), {f"{split}_objectdataset.h5": table for split in ("training", "test")})
    cli("import data")
    source = load_source(Path("cache/data"))
    file = source.file_of(source.entries[0])
    read = parse(read_file(source.container, file), file.name).normals
    np.testing.assert_allclose(read / np.linalg.norm(read, axis=1, keepdims=True), normals[0], atol=1e-5)


def test_the_earliest_record_of_format_1_stays_fresh_beside_files_that_can_now_be_read(cli):
    write_folder(Path("data"), mesh_files())
    cli("import data")
    now = load_source(Path("cache/data"))
    record = {"format_version": 1, "location": now.location, "reading": {"up": None, "subset": None}}
    record |= {"digest": now.digest, "layout": "<class>/<split>/<file>", "up": "z", "in_fps_order": False}
    record |= {"classes": now.classes, "entries": now.entries, "files": [file[:7] for file in now.files.values()]}
    record |= {"repack": None, "repacked_files": [], "receipt": None}
    for name in (".pcprep", "source-spare.json"):
        Path("cache/data", name).unlink()
    Path("cache/data/source.json").write_text(json.dumps(record))
    write_folder(Path("data"), {"bed/train/new.ply": BOX, "bed/train/new.bin": BOX})
    assert "18 shapes" in cli("resample --points 16")
    assert load_source(Path("cache/data")).digest == now.digest
