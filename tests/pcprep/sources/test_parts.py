"""Labels for points: ShapeNetPart's forms, `.seg` files, each category's parts, and the whole clouds."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pcprep
from pcprep import InputError, MissingSourceError, PcprepError
from pcprep.formats import SUFFIXES
from pcprep.report.coloring import Coloring
from pcprep.sources import demo
from pcprep.sources.record import load_source
from tests.datasets import WRITERS, box_off, cloud, hdf5, inside, lines, npy, write_folder

pytestmark = pytest.mark.usefixtures("cli", "small_shards")

CAP, CHAIR = "02954340", "03001627"
CATEGORIES = lines([f"Cap\t{CAP}", f"Chair\t{CHAIR}"])
# `b` is listed for training and for testing, and `c` for training and validation.
LISTS = {"train": "a b c e", "val": "c", "test": "b d"}
SYNSET_OF = {"a": CAP, "b": CHAIR, "c": CHAIR, "d": CAP, "e": CHAIR}


def points_of(model):
    return cloud(model, count=40 if model == "a" else 60)


def parts_of(model):
    """The upper half along Y has the category's second part."""
    return {CAP: 6, CHAIR: 12}[SYNSET_OF[model]] + (points_of(model)[:, 1] > 4)


def rows(table):
    return lines(" ".join(f"{cell:.6f}" for cell in row) for row in table)


def shapenetpart(form):
    if form == "hdf5":
        files = {"all_object_categories.txt": CATEGORIES}
        for number, (split, listed) in enumerate(LISTS.items()):
            models, picks = listed.split(), np.random.default_rng(number).permutation(40)[:36]
            data, pid = (np.array([of(model)[picks] for model in models]) for of in (points_of, parts_of))
            label = np.array([[SYNSET_OF[model] == CHAIR] for model in models], np.uint8)
            files[f"ply_data_{split}0.h5"] = hdf5(data=data.astype(np.float32), pid=pid.astype(np.uint8), label=label)
            files[f"{split}_hdf5_file_list.txt"] = lines([f"ply_data_{split}0.h5"])
        return files
    files = {"synsetoffset2category.txt": CATEGORIES}
    for split, listed in LISTS.items():
        entries = [f"shape_data/{SYNSET_OF[model]}/{model}" for model in listed.split()]
        files[f"train_test_split/shuffled_{split}_file_list.json"] = json.dumps(entries).encode()
    for model, synset in SYNSET_OF.items():
        points, parts = points_of(model), parts_of(model)
        if form == "normals":
            files[f"{synset}/{model}.txt"] = rows(
                np.column_stack([points, np.tile([0, 1, 0], (len(points), 1)), parts])
            )
        else:
            files[f"{synset}/points/{model}.pts"] = rows(points)
            files[f"{synset}/points_label/{model}.seg"] = lines(parts % 6 + 1)
    return files | {f"{CAP}/points/unlisted.pts": rows(cloud(0))}


def own_objects():
    """A mug has the parts 1 and 2, and a lamp 2 and 5. Only the lamp that is for testing has a 7."""
    files = {}
    for name, split, parts in [("mug", "train", [1, 2]), ("lamp", "train", [2, 5, -1]), ("lamp", "test", [2, 7])]:
        files[f"{name}/{split}/{name}_{split}.xyz"] = rows(cloud(name + split))
        files[f"{name}/{split}/{name}_{split}.seg"] = lines(np.resize(parts, 64))
    return files


def imported(files, **options):
    return pcprep.import_dataset(write_folder(Path("objects"), files), **options)


@pytest.mark.parametrize("packing", WRITERS)
@pytest.mark.parametrize("form", ["plain", "normals", "hdf5"])
def test_each_form_of_shapenetpart_gives_the_published_parts_and_trains_on_no_test_shape(form, packing, caplog):
    source = WRITERS[packing](Path(f"copy{packing}"), inside("wrapper", shapenetpart(form)))
    output = pcprep.import_dataset(source).fps(32)
    assert "2 shapes in more than one list" in caplog.text
    assert output.parts == {"Cap": [6, 7], "Chair": [12, 13, 14, 15]}
    assert output.schema["segment"].classes[14] == "Chair leg"
    assert output.segment_numbers == list(range(16))
    assert ("normals" in output.schema) == (form == "normals")
    for split, models in {"train": "ae", "val": "c", "test": "bd"}.items():
        shards = output.open(split)
        assert len(shards) == len(models)
        for index in range(len(shards)):
            item = shards.unpadded(index)
            heights = item["points"][:, 2] * item["scale"] + item["center"][2]
            assert item["segment"].tolist() == (6 + 6 * item["label"] + (heights > 4)).tolist()
            assert any(np.isclose(heights[:, None], points_of(one)[:, 1], atol=1e-5).any(1).all() for one in models)


def test_a_model_that_is_tested_in_one_category_is_not_trained_on_in_another():
    files = shapenetpart("normals") | {f"{CAP}/b.txt": b"", f"{CAP}/e.txt": b""}
    listed = [f"shape_data/{entry}" for entry in (f"{CAP}/b", f"{CAP}/e", f"{CHAIR}/e")]
    files["train_test_split/shuffled_train_file_list.json"] = json.dumps(listed).encode()
    entries = load_source(imported(files).path).entries
    assert [entry.id for entry in entries if entry.split == "train"] == [f"{CAP}/e", f"{CHAIR}/e"]


def test_a_short_cloud_keeps_all_its_points_with_their_labels():
    shards = imported(shapenetpart("plain")).fps(50).open()
    assert sorted(shards.unpadded(shards.ids.index("a"))["segment"]) == sorted(parts_of("a"))


@pytest.mark.parametrize(
    ("form", "name", "content", "cause"),
    [
        ("plain", f"{CAP}/points_label/a.seg", lines([3] * 40), r"a\.pts.*a\.seg: it has the label 3.* 1 to 2"),
        ("normals", f"{CAP}/a.txt", rows(np.c_[cloud(0, normals=True), [12] * 64]), r"a\.txt.*label 12.* 6 to 7"),
        ("plain", f"{CAP}/points_label/a.seg", None, r"train_file_list\.json lists a, but .*a\.seg is missing"),
        ("plain", "train_test_split/shuffled_test_file_list.json", b"[1]", "is not a JSON list"),
        ("plain", "synsetoffset2category.txt", lines([f"Cap {CAP}"]), f"'{CHAIR}' is not in synsetoffset2category"),
    ],
    ids=range(5),
)
def test_a_spoilt_copy_of_shapenetpart_is_refused(form, name, content, cause):
    files = {path: data for path, data in (shapenetpart(form) | {name: content}).items() if data}
    with pytest.raises(PcprepError, match=cause):
        imported(files).fps(32)


def test_other_categories_in_the_same_form_keep_their_own_numbers():
    files = shapenetpart("plain").items()
    renamed = {path.replace(CAP, "hat"): data.replace(CAP.encode(), b"hat") for path, data in files}
    assert imported(renamed).fps(32).parts == {"Cap": [1, 2], "Chair": [1, 2]}


def test_the_parts_of_own_objects_are_those_outside_the_test_split_also_in_a_copy(cli):
    write_folder(Path("objects"), own_objects())
    assert "Passed over" not in cli("import objects")
    data = pcprep.open_dataset()
    assert data.voxelize(32).parts == {"lamp": [2, 5], "mug": [1, 2]}
    copy = shutil.copytree(data.fps(64), "elsewhere/copy")
    shutil.rmtree("cache")
    assert pcprep.open_output(copy).parts == {"lamp": [2, 5], "mug": [1, 2]}
    with pytest.raises(MissingSourceError, match="it is a copy"):
        pcprep.open_originals(copy)


def test_an_edited_seg_makes_the_outputs_stale_and_is_no_other_shape():
    data = imported(own_objects())
    before = data.fps(64)
    Path("objects/mug/train/mug_train.seg").write_bytes(lines([3] * 64))
    with pytest.raises(PcprepError, match=r"mug_train\.seg was edited"):
        pcprep.require_fresh(before)
    assert data.fps(64).parts["mug"] == [3]
    assert data.fps(64).open().origins == before.open().origins


def test_a_cache_from_before_seg_files_were_read_stays_fresh_until_it_is_imported_again(caplog):
    files = own_objects()
    data = imported({name: content for name, content in files.items() if name.endswith(".xyz")})
    replace(load_source(data.path), suffixes=SUFFIXES).save()
    digest = data.fps(64).digest
    write_folder(Path("objects"), files)
    assert data.fps(64).digest == digest
    assert "can now be read too" in caplog.text
    assert "segment" in pcprep.import_dataset("objects").fps(64).schema


def test_a_wrong_count_of_labels_names_both_files():
    data = imported(own_objects() | {"mug/train/mug_train.seg": lines([1] * 63)})
    with pytest.raises(PcprepError, match=r"mug_train\.xyz: .*mug_train\.seg: it has 63 labels for 64 points"):
        data.fps(32)


def test_shapes_that_lack_a_seg_are_named(caplog):
    imported(own_objects() | {"mug/train/bare.xyz": rows(cloud(0))})
    assert "No .seg beside 1 shape: mug/train/bare.xyz" in caplog.text


def test_a_seg_that_two_shapes_could_own_is_refused():
    files = own_objects() | {"mug/train/mug_train.off": box_off(1, 2, 3)}
    with pytest.raises(InputError, match=r"mug_train\.seg may hold the labels of .*\.off or of .*\.xyz"):
        imported(files)
    assert imported(files | {"mug/train/mug_train.off.seg": lines([9] * 8)}).fps(64).parts["mug"] == [1, 2, 9]


def test_files_are_found_and_read_without_their_seg():
    write_folder(Path("objects"), own_objects() | {"mug/train/mug_train.seg": b"spoilt"})
    files, failures = pcprep.find_files(["objects/mug"])
    assert (files, failures) == ([Path("objects/mug/train/mug_train.xyz")], {})
    assert not pcprep.read(files[0]).attributes


def test_an_original_has_every_point_in_the_files_order_and_the_outputs_frame():
    points = cloud(0, count=200)
    points[7], points[9] = np.nan, 1000  # A hole and a stray.
    output = imported({"a/a.npy": npy(points), "a/a.seg": lines(range(200))}, up="y").fps(16)
    [original], item = pcprep.open_originals(output), output.open().unpadded(0)
    assert "1 stray point left out" in pcprep.open_dataset().resample().remarks
    assert original.attributes["segment"].tolist() == original.rows.tolist() == [*range(7), *range(8, 200)]
    upright = np.delete(points, 7, axis=0)[:, [0, 2, 1]] * [1, -1, 1]
    np.testing.assert_allclose(original.points * item["scale"] + item["center"], upright, rtol=1e-6, atol=1e-5)
    np.testing.assert_allclose(original.points[original.rows.searchsorted(item["segment"])], item["points"], atol=1e-6)
    items, alone = output.lineage.prepare_with_original("objects/a/a.npy")
    assert np.array_equal(items.arrays["points"], item["points"])
    assert np.array_equal(alone.points, original.points)
    assert np.array_equal(alone.rows, original.rows)


def test_the_originals_of_meshes_are_their_vertices_in_the_order_of_the_shards(monkeypatch):
    monkeypatch.setattr("pcprep.originals._TASK_BYTES", 1)
    files = {f"a/{number}.off": box_off(1 + number, 2, 3) for number in range(9)}
    files |= {f"a/{number}.seg": lines([number] * (12 if number % 2 else 8)) for number in range(9)}
    originals = pcprep.open_originals(imported(files).resample(32), jobs=2)
    assert [one.attributes["segment"].tolist() for one in originals] == [[int(name)] * 8 for name in originals.ids]


def test_a_vertex_has_the_commonest_label_of_its_faces():
    mesh = lines(["OFF", "6 4 0", "0 0 0", "1 0 0", "1 1 0", "0 1 0", "0 0 1", "1 1 1"])
    mesh += lines(["3 0 1 2", "3 0 2 3", "3 0 3 4", "3 0 4 1"])
    [original] = pcprep.open_originals(imported({"a/a.off": mesh, "a/a.seg": lines([2, 2, 7, -1])}).resample(32))
    assert original.attributes["segment"].tolist() == [2, 2, 2, 2, 7, -1]


def test_originals_say_when_the_source_is_gone_or_has_changed():
    output = imported(own_objects()).fps(16)
    originals = pcprep.open_originals(output, "test")
    Path("objects/lamp/test/lamp_test.seg").unlink()
    with pytest.raises(MissingSourceError, match=r"lamp_test\.seg is gone"):
        originals[0]
    Path("objects").rename("moved")
    with pytest.raises(MissingSourceError, match="objects is gone"):
        pcprep.open_originals(output)
    pcprep.import_dataset("moved", name="objects")
    with pytest.raises(MissingSourceError, match="has changed"):
        pcprep.open_originals(output)


def colors_in(picture):
    return {color for _, color in picture.image.convert("RGB").getcolors(1 << 24)}


def swatch(number):
    return tuple(round(255 * channel) for channel in Coloring("segment", "class").colors_of(np.array([number]))[0])


def test_show_draws_labels_unasked_with_a_legend():
    picture = imported(shapenetpart("plain")).show("b")
    assert picture.figure.parts[13] == "Chair seat"
    assert colors_in(picture) & set(map(swatch, range(17))) >= {swatch(12), swatch(13)}
    write_folder(Path("own"), own_objects())
    assert colors_in(pcprep.show("own/lamp/test/lamp_test.xyz")) >= {swatch(2), swatch(7)}
    assert Coloring("segment", "class", (-1, 1, 2), ["leg", "top"]).key[1][0] == "top"


def test_labellings_are_drawn_side_by_side_with_every_part_in_the_legend():
    pair = cloud(0), {"truth": np.zeros(64, int), "predicted": np.arange(64) % 6}
    picture = pcprep.show_labels(dict.fromkeys("abc", pair), [f"Motorbike part {number}" for number in range(6)])
    assert picture.image.width == 4 * 420
    assert colors_in(picture) >= set(map(swatch, range(6)))
    with pytest.raises(InputError, match=r"a, truth: it has 64 points, but segment has the shape \(3,\)"):
        pcprep.show_labels({"a": (cloud(0), {"truth": [1, 2, 3]})})


def test_the_labelled_demo_has_every_part_where_it_belongs(monkeypatch):
    monkeypatch.setattr(demo, "_NUMBERS", {"train": range(1, 13), "test": range(41, 42)})
    output = pcprep.fetch("demo-parts").fps(256)
    shapes, names = output.open()[:], output.schema["segment"].classes
    for label, name in enumerate(output.classes):
        assert np.unique(shapes["segment"][shapes["label"] == label]).tolist() == output.parts[name]

    def height(part):
        return shapes["points"][shapes["segment"] == names.index(part)][:, 2].mean()

    assert height("chair leg") < height("chair seat") < height("chair arm") < height("chair back")
    assert height("lamp stand") < height("lamp shade")
