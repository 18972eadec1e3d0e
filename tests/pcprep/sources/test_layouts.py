"""Folders of objects, stated layouts, and the formats that bring other files with them."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest

from pcprep import open_shards
from pcprep.sources.record import load_source
from tests.datasets import WRITERS, box_off, cloud, inside, mesh_files, resampled_files, txt, write_folder
from tests.pcprep.sources.test_folders import boxes, recorded

OBJ = b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n"
SCAN = np.column_stack([cloud(1) * 9, np.full(64, 0.5)]).astype("<f4").tobytes()


def gltf(folder, name, buffer, height=1):
    """A triangle. Files of any height have the same JSON."""
    header = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}}]}],
        "accessors": [{"bufferView": 0, "componentType": 5126, "count": 3, "type": "VEC3"}],
        "bufferViews": [{"buffer": 0, "byteLength": 36}],
        "buffers": [{"uri": buffer, "byteLength": 36}],
    }
    corners = np.array([[0, 0, 0], [1, 0, 0], [0, height, 0]], "<f4")
    return {f"{folder}/{name}.gltf": json.dumps(header).encode(), f"{folder}/{buffer}": corners.tobytes()}


def scales(dataset="cache/data"):
    shards = open_shards(f"{dataset}/points-16", "train")
    return dict(zip(shards.ids, shards[:]["scale"].tolist(), strict=True))


@pytest.mark.parametrize("suffix", WRITERS)
def test_shapenet_core_has_a_folder_for_each_object(cli, suffix):
    files = {"taxonomy.json": b"[]", "all.csv": b"id,synset\n"}
    for folder in ("02691156/a1", "02691156/b2", "03001627/c3", "03001627/b2"):
        model = {"models/model_normalized.obj": OBJ, "models/model_normalized.json": b"{}", "images/0.jpg": b""}
        files |= inside(folder, model)
    WRITERS[suffix](Path(f"data{suffix}"), inside("core", files))
    assert "4 shapes (4 train) in 2 classes, laid out as <class>/<object>/<file>" in cli(f"import data{suffix}")
    assert recorded().keys() == {"a1", "c3", "02691156/b2", "03001627/b2"}
    assert "4 shapes" in cli("resample --points 16")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("a/1/model.obj a/2/model.off b/3/model.obj", ["a train", "a train", "b train"]),
        ("a/1/1.obj a/2/2_mesh.obj b/3/3.obj", ["a train", "a train", "b train"]),
        ("train/a/1/m.obj test/a/2/m.obj train/b/3/m.obj", ["a train", "a test", "b train"]),
        ("a/train/1/x/m.obj a/val/2/x/m.obj b/test/3/x/m.obj", ["a train", "a val", "b test"]),
        (" ".join(f"a/{n}/models/model_normalized.obj" for n in "123"), ["a train"] * 3),
    ],
)
def test_folders_of_objects_may_have_splits_and_any_inner_form(cli, names, expected):
    write_folder(Path("data"), boxes(names))
    cli("import data")
    assert recorded() == dict(zip("123", expected, strict=True))


def test_objects_are_drawn_by_their_folders(cli):
    write_folder(Path("data"), boxes(" ".join(f"{name}/{name}{n}/model.off" for name in "ab" for n in range(1, 11))))
    assert "(16 train, 4 test)" in cli("import data --test-fraction 0.2")
    write_folder(Path("data"), boxes("a/a1/other.off"))
    assert "must hold one shape, not a/a1/model.off, a/a1/other.off" in cli("import data", fails=True)


@pytest.mark.parametrize(
    ("names", "layout", "expected"),
    [
        ("a/1.off b/2.off test/3.off", "class", ["a train", "b train", "test train"]),
        ("test/a/1.off test/a/2.off test/b/3.off", "'<class>/<file>'", ["a train", "a train", "b train"]),
        ("train/test/1.off train/test/2.off val/test/3.off", "split/class", ["test train", "test train", "test val"]),
        ("a/train/1.off b/train/2.off b/val/3.off test/a/4.off", "Class/Split", ["a train", "b train", "b val"]),
        ("x/1/a.off x/2/b.off y/3/c.off", "objects", ["x train", "x train", "y train"]),
    ],
)
def test_a_stated_layout_settles_a_doubt_and_is_kept(cli, names, layout, expected):
    write_folder(Path("data"), boxes(names))
    cli(f"import data --layout {layout}")
    assert "nothing to do" in cli("import data")
    write_folder(Path("data"), {names.split()[0]: box_off(3, 2, 1)})
    cli("resample --points 16")
    assert recorded() == dict(zip("123", expected, strict=True))


def test_a_stated_layout_overrides_recognition_until_it_is_auto(cli):
    write_folder(Path("data"), resampled_files())
    assert "laid out as <class>/<file>; Z" in cli("import data --layout folders")
    assert "laid out as modelnet40_normal_resampled; Y" in cli("import data --layout auto")
    assert "the layouts are arrays, " in cli("import data --layout nope", fails=True)
    for layout in ("scanobjectnn", "modelnet40_ply_hdf5_2048", "split/class", "labels", "arrays", "objects"):
        assert "/data: " in cli(f"import data --layout {layout}", fails=True)


def test_a_dataset_may_be_all_test_data(cli):
    write_folder(Path("data"), boxes("test/a/1.off test/b/2.off"))
    assert "Every shape is for testing" in cli("import data")
    for line in ("fps --points 32 --npoint 8", "voxelize --grid 8", "verify", "report", "show 1", "export"):
        cli(line)
    assert len(open_shards("cache/data/fps-8", "test")) == 2


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("buffer", ["scene.bin", "parts/data.raw"])
def test_a_gltf_is_read_with_its_buffer_and_is_stale_when_that_changes(cli, suffix, buffer):
    def write(height):
        WRITERS[suffix](Path(f"data{suffix}"), gltf("a", "1", buffer) | gltf("b", "2", buffer, height))

    write(1)
    assert "Passed over" not in cli(f"import data{suffix}")
    cli("resample --points 16")
    before = scales()
    assert before["1"] == before["2"]
    cli("show 2")
    write(50)
    assert "source has changed" in cli("status")
    cli("resample --points 16")
    assert scales()["2"] > 10 * before["2"]
    cli("verify")


def test_a_missing_buffer_is_named_and_is_found_once_it_is_there(cli):
    files = gltf("a", "1", "1.bin") | gltf("a", "2", "2.bin")
    write_folder(Path("data"), {name: content for name, content in files.items() if name != "a/2.bin"})
    cli("import data")
    assert "'2.bin' is missing" in cli("resample --points 16", fails=True)
    write_folder(Path("data"), files)
    assert "2 shapes" in cli("resample --points 16")


def test_gltf_files_are_copies_only_if_their_buffers_are(cli):
    files = {}
    for n in range(1, 11):
        files |= gltf(f"a/{n}", "scene", "scene.bin", n) | gltf(f"b/{n + 10}", "scene", "scene.bin", n + 10)
    write_folder(Path("data"), files)
    assert "(16 train, 4 test)" in cli("import data --test-fraction 0.2")


@pytest.mark.parametrize("suffix", WRITERS)
def test_stray_files_beside_meshes_change_nothing(cli, suffix):
    strays = {
        "bed/train/bed_0000.bin": SCAN,
        "bed/train/bed_0001.off.gz": gzip.compress(box_off(1, 1, 1)),
        "bed/train/weights.bin": bytes(range(100)),
        "bed/val/index.bin": b"index",
        "keys/signature.asc": b"-----BEGIN PGP SIGNATURE-----\n",
        "table/test/log.txt.gz": gzip.compress(b"All went well\n"),
    }
    write_folder(Path("clean"), mesh_files())
    WRITERS[suffix](Path(f"data{suffix}"), mesh_files() | strays)
    cli("import clean")
    assert "Passed over 6 files" in cli(f"import data{suffix}")
    assert load_source(Path("cache/data")).digest == load_source(Path("cache/clean")).digest


@pytest.mark.parametrize("suffix", WRITERS)
def test_scans_and_gzipped_files_are_shapes(cli, suffix):
    files = {"a/1.bin": SCAN, "b/2.OFF.gz": gzip.compress(box_off(1, 2, 3)), "b/3.asc": txt(cloud(3))}
    WRITERS[suffix](Path(f"data{suffix}"), files | {"c/4.xyz.gz": gzip.compress(txt(cloud(4)))})
    cli(f"import data{suffix}")
    cli("resample --points 16")
    assert sorted(scales()) == ["1", "2", "3", "4"]


def test_a_bad_scan_among_scans_is_reported_as_bad(cli):
    write_folder(Path("data"), {"a/1.bin": SCAN, "a/2.bin": SCAN[:-3]} | boxes("b/3.off"))
    cli("import data")
    assert "a/2.bin" in cli("resample --points 16", fails=True)
