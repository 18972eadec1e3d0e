import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest

import pcprep
from pcprep import Legend, Shape
from pcprep.formats import limits
from pcprep.sources import area_split
from pcprep.sources.record import load_source

FAR = np.array([770_500, 6_277_500, 0])


def tile(path, numbers=(2, 6), count=60, size=(50, 50, 10), seed=None):
    """Write a scene whose points take turns among `numbers`, and return it."""
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(list(str(path).encode()) if seed is None else seed)
    points, segment = (random.random((count, 3)) * size).round(2) + FAR, np.resize(numbers, count)
    if path.suffix == ".xyz":
        np.savetxt(path, np.column_stack([points, segment, segment * 0 + 2]), "%.2f")
    else:
        pcprep.write(path, Shape(points, attributes={"segment": segment}))
    return Shape(points, attributes={"segment": segment})


def source_of(name):
    return load_source(Path("cache", name))


def splits_of(name):
    return {entry.id: entry.split for entry in source_of(name).entries}


def scene_of(name, id):
    source = source_of(name)
    [entry] = [entry for entry in source.entries if entry.id == id]
    return source.member(entry).read(source.container, source.columns)


def names_of(name, id):
    legend = source_of(name).legend
    return [legend.name(index) if index >= 0 else None for index in scene_of(name, id).attributes["segment"]]


def test_las_tiles_in_split_folders_get_asprs_names(cli):
    tile("tiles/Train/a.laz", (0, 1, 2, 6, 64))
    tile("tiles/test/b.las")
    tile("tiles/unlabelled/c.las", (0,))
    printed = cli("import tiles")
    assert "2 scenes (1 train, 1 test) with ASPRS classes" in printed
    assert "Passed over 1 file: unlabelled/c.las" in printed
    assert printed.endswith("pcprep blocks --dataset tiles --cache cache\n")
    assert names_of("tiles", "a")[:5] == [None, "unclassified", "ground", "building", "class 64"]


def test_a_map_merges_classes_and_leaves_other_numbers_unlabelled(cli):
    tile("tiles/a.xyz", (1200, 1300, 1302, 7, 2000))
    Path("map.toml").write_text('\ufeff[classes]\n"the ground" = 1200\ntrees = [1302, 1300]\n', "utf-8")
    assert "--columns x,y,z,segment" in cli("import tiles", fails=True)
    assert "a.xyz has no class for its points" in cli("import tiles --segments map.toml", fails=True)
    assert "trees         1302, 1300" in cli("import tiles --segments map.toml --columns x,y,z,segment,_")
    assert names_of("tiles", "a")[:5] == ["the ground", "trees", "trees", None, None]
    assert pcprep.open_dataset().classes == ["the ground", "trees"]
    assert source_of("tiles").legend.number(1) == 1302


def test_a_map_can_make_a_class_of_a_tile_of_zeros(cli):
    tile("tiles/a.las", (0,))
    Path("map.toml").write_text("ground = [2]\nother = [0, 1]")
    cli("import tiles --segments map.toml")
    assert set(names_of("tiles", "a")) == {"other"}


def test_the_map_is_part_of_the_source_and_moves_with_it(cli):
    tile("project/tiles/a.las")
    Path("project/map.toml").write_text("ground = [2]\nbuilding = [6]")
    cli("import project/tiles --segments project/map.toml --cache project/cache")
    Path("project").rename("moved")
    Path("moved/map.toml").write_text("# A comment.\nground = [2]\nbuilding = [6]")
    assert cli("status --cache moved/cache").split()[-1] == "fresh"
    Path("moved/map.toml").write_text("building = [6]\nground = [2]")
    assert "map.toml was edited" in cli("status --cache moved/cache")
    assert "ASPRS classes" in cli("import moved/tiles --segments '' --cache moved/cache")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ground = [2]\nroad = [11, 2]", "gives 2 to both ground and road"),
        ("2 = 'ground'", "has 2 = 'ground', but a class needs"),
        ("ground = []", "has ground = \\[\\]"),
        ("ground = [-1]", "whole numbers from 0"),
        ("low trees = [3]", "is not TOML.*quotes around a name"),
        ("", "names no class"),
    ],
)
def test_a_bad_map_is_refused_with_its_cause(cli, text, message):
    tile("tiles/a.las")
    Path("map.toml").write_text(text)
    with pytest.raises(pcprep.InputError, match=f"map.toml.*{message}"):
        pcprep.import_dataset("tiles", segments=Path("map.toml"))
    assert not Path("cache").exists()


def test_a_legend_agrees_with_a_plain_look_up():
    random = np.random.default_rng(0)
    for dtype in (np.uint8, np.int16, np.uint32, np.int64):
        groups = np.split(random.permutation(200)[:12], 4)
        index_of = {number: index for index, group in enumerate(groups) for number in group}
        legend = Legend({f"c{index}": tuple(group.tolist()) for index, group in enumerate(groups)})
        numbers = random.integers(-20, 256, 500).astype(dtype)
        assert legend.indices(numbers).tolist() == [index_of.get(number, -1) for number in numbers]
    assert Legend().indices(np.array([0, 3, -5])).tolist() == [0, 3, -1]


def test_las_beside_another_format_needs_a_map(cli):
    tile("tiles/a.las")
    tile("tiles/b.ply")
    assert "Name the classes with --segments" in cli("import tiles", fails=True)


def test_class_folders_of_labelled_surveys_stay_objects(cli):
    for name in ("trees/oak/a.las", "trees/birch/b.las", "one/site/c.las"):
        tile(name)
    assert "2 shapes (2 train) in 2 classes" in cli("import trees")
    assert "If it holds scenes, add --layout scenes" in cli("import one")
    assert "1 scene (1 train)" in cli("import one --layout scenes")


def test_predictions_inside_the_folder_are_not_trained_on(cli):
    for name in ("a.las", "b.las", "classified/a.las"):
        tile(f"tiles/{name}")
    assert "Passed over 1 file: classified/a.las" in cli("import tiles")
    assert splits_of("tiles") == {"a": "train", "b": "train"}


@pytest.mark.parametrize("out", ["test/classified", "classified/test", "classified"])
def test_labelled_copies_of_the_tiles_are_passed_over_wherever_they_lie(cli, out):
    tile("tiles/train/a.las")
    tile("tiles/test/b.las")
    pcprep.write_labelled("tiles/test/b.las", np.full(60, 5), f"tiles/{out}")
    assert f"Passed over 1 file: {out}/b.las" in cli("import tiles")
    assert splits_of("tiles") == {"a": "train", "b": "test"}


def test_a_zip_of_a_folder_of_tiles_is_the_same_source_as_the_folder(cli):
    tile("tiles/a.las")
    tile("tiles/b.las")
    shutil.make_archive("packed", "zip", ".", "tiles")
    assert "2 scenes" in cli("import packed.zip")
    cli("import tiles")
    assert source_of("packed").digest == source_of("tiles").digest


def test_an_empty_or_unlabelled_sliver_does_not_hide_the_labels_of_the_other_tiles(cli):
    tile("tiles/a.ply")
    pcprep.write("tiles/sliver.ply", Shape(np.eye(3)))
    Path("tiles/empty.ply").touch()
    assert "3 scenes" in cli("import tiles")


@pytest.mark.parametrize("seed", range(4))
def test_a_few_scenes_are_split_whole_with_some_on_each_side(cli, seed):
    for name in ("north", "south", "copy of south"):
        tile(f"tiles/{name}.las", seed=int(name == "north"))
    cli(f"import tiles --test-fraction 0.1 --seed {seed}")
    splits = splits_of("tiles")
    assert splits["north"] != splits["south"] == splits["copy of south"]


@pytest.mark.parametrize(("name", "axis", "seed"), [("big.laz", 0, 0), ("big.ply", 1, 1), ("big.ply.gz", 0, 1)])
def test_one_scene_is_split_by_area_with_a_gap(cli, name, axis, seed):
    tile(name.removesuffix(".gz"), count=4000, size=np.roll((300, 100, 100), axis))
    if name.endswith(".gz"):
        Path(name).write_bytes(gzip.compress(Path("big.ply").read_bytes()))
    tile("neighbour.las")
    assert "2 areas (1 train, 1 test)" in cli(f"import {name} --test-fraction 0.25 --seed {seed}")
    train, test = (scene_of("big", f"big_{split}").points[:, axis] for split in ("train", "test"))
    assert (train.min() - test.max() if seed else test.min() - train.max()) >= 14
    assert (len(train), len(test)) == pytest.approx((2800, 1000), abs=60)
    assert cli("verify").split()[-1] == "fresh"


def test_a_survey_past_the_size_limit_is_split_from_a_few_of_its_points(cli, monkeypatch):
    points = tile("big.las", count=20_000, size=(300, 100, 10)).points
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1000)
    for name, value in {"_MOST_READ": 1000, "_CHUNK": 1000}.items():
        monkeypatch.setattr(area_split, name, value)
    cli("import big.las --test-fraction 0.2")
    assert source_of("big").areas["big_test"].holds(points).mean() == pytest.approx(0.2, abs=0.03)
    assert cli("verify").split()[-1] == "fresh"
    Path("cut.las").write_bytes(Path("big.las").read_bytes()[:-1000])
    assert "cut.las: the file is cut off" in cli("import cut.las --test-fraction 0.2", fails=True)


def test_a_file_with_no_labels_is_no_scene_until_it_has_a_seg(cli):
    pcprep.write("scan.ply", Shape(np.eye(3)))
    assert "scan.ply has no class for its points" in cli("import scan.ply", fails=True)
    Path("scan.seg").write_text("0\n4\n-1\n")
    cli("import scan.ply")
    assert names_of("scan", "scan") == ["0", "4", None]


def write_files(folder, files):
    for name, content in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        np.save(path, content) if name.endswith(".npy") else path.write_bytes(content)


ROW = b"1.5 2.5 3.5 185 187 51\n"
ROOMS = {
    "Area_1/office_1/office_1.txt": ROW * 3,
    "Area_1/office_1/Annotations/chair_1.txt": ROW * 2,
    "Area_1/office_1/Annotations/stairs_1.txt": b"1.5 2.5 3.5 0 0 0\n",
    "Area_5/hallway_6/Annotations/ceiling_1.txt": ROW
    + ROW.replace(b"185 ", b"185\0")
    + ROW.replace(b"51", b"51.0\x100"),
    "Area_5/hallway_6/Annotations/wall_3.txt": ROW,
    "Area_5/hallway_6/Annotations/wall_3 (1).txt": ROW,
}


def test_s3dis_is_read_with_its_known_defects(cli):
    write_files("s3dis/Stanford3dDataset_v1.2", ROOMS)
    printed = cli("import s3dis")
    assert "with 13 classes, laid out as S3DIS" in printed
    assert "Passed over 1 file: Stanford3dDataset_v1.2/Area_5/hallway_6/Annotations/wall_3 (1).txt" in printed
    assert splits_of("s3dis") == {"Area_1_office_1": "train", "Area_5_hallway_6": "test"}
    assert names_of("s3dis", "Area_1_office_1") == ["chair", "chair", "clutter"]
    assert names_of("s3dis", "Area_5_hallway_6") == ["ceiling"] * 3 + ["wall"]
    assert (scene_of("s3dis", "Area_5_hallway_6").attributes["colors"] * 255).round().tolist() == [[185, 187, 51]] * 4
    cli("import s3dis --subset Area_1")
    assert splits_of("s3dis") == {"Area_1_office_1": "test", "Area_5_hallway_6": "train"}


def test_renaming_an_s3dis_object_changes_the_source_and_a_new_name_is_a_class(cli):
    write_files("s3dis", ROOMS)
    cli("import s3dis")
    objects = Path("s3dis/Area_1/office_1/Annotations")
    (objects / "chair_1.txt").rename(objects / "door_1.txt")
    assert "stale" in cli("status")
    (objects / "door_1.txt").rename(objects / "fire_hose_1.txt")
    assert "S3DIS has no fire_hose" in cli("import s3dis")
    assert names_of("s3dis", "Area_1_office_1") == ["fire_hose", "fire_hose", "stairs"]


def test_semantic_kitti_has_19_classes_and_validates_on_sequence_8(cli):
    scan = np.array([[1, 2, 3, 0.5]] * 4, "<f4").tobytes()
    labels = (np.array([10, 252, 60, 1], "<u4") + (7 << 16)).tobytes()
    scans = {f"sequences/{name}/velodyne/00000{n}.bin": scan for name in ("00", "08", "11") for n in (0, 1)}
    write_files(
        "kitti", scans | {f"sequences/{name}/labels/00000{n}.label": labels for name in ("00", "08") for n in (0, 1)}
    )
    shutil.make_archive("packed", "gztar", "kitti")
    assert "Left out 2 scans with no labels, in sequence 11" in cli("import kitti")
    assert "4 scenes (2 train, 2 val) with 19 classes" in cli("import packed.tar.gz")
    assert source_of("packed").digest == source_of("kitti").digest
    assert names_of("packed", "08_000001") == ["car", "car", "road", None]
    assert source_of("kitti").groups == [["00_000000", "00_000001"], ["08_000000", "08_000001"]]
    write_files("kitti", {"sequences/00/labels/000000.label": labels[:-1]})
    cli("import kitti")
    with pytest.raises(pcprep.ShapeError, match=r"000000\.label has 15 bytes, and 4 points need 4 each"):
        scene_of("kitti", "00_000000")


def pointcept_scene(folder, **arrays):
    usual = {"coord": np.array([[0, 0, 0], [1, 0, 0], [np.nan] * 3, [0, 1, 0]], "f4"), "color": np.full((4, 3), 51.0)}
    write_files(folder, {f"{name}.npy": array for name, array in (usual | arrays).items()})


def test_pointcept_scenes_are_assembled_from_their_arrays(cli):
    pointcept_scene("scans/train/a", segment20=np.array([[0], [-1], [1], [3]]), segment200=np.arange(100, 104))
    pointcept_scene("scans/val/b", segment20=np.zeros(3, int), segment200=np.arange(4))
    pointcept_scene("scans/test/c")
    assert "Left out 1 scene with no segment20.npy: test/c/" in cli("import scans")
    assert splits_of("scans") == {"a": "train", "b": "val"}
    assert names_of("scans", "a") == ["0", None, "3"]
    assert scene_of("scans", "a").attributes["colors"] == pytest.approx(np.full((3, 3), 0.2))
    with pytest.raises(pcprep.ShapeError, match=r"val/b/segment20\.npy holds int64 of shape \(3,\)"):
        scene_of("scans", "b")
    cli("import scans --subset segment200")
    assert names_of("scans", "a") == ["100", "101", "103"]


def test_pointcept_s_copy_of_s3dis_has_its_names_and_its_test_area(cli):
    for area in (1, 5):
        pointcept_scene(f"s3dis/Area_{area}/office_1", segment=np.array([0, 2, 2, 12]))
    cli("import s3dis")
    assert splits_of("s3dis") == {"Area_1_office_1": "train", "Area_5_office_1": "test"}
    assert names_of("s3dis", "Area_5_office_1") == ["ceiling", "wall", "clutter"]


def test_the_demo_scenes_have_every_class_and_pinned_bytes(cli):
    assert "8 scenes (6 train, 2 test) with 5 classes" in cli("fetch demo-scenes")
    for number in (1, 8):
        assert set(names_of("demo-scenes", f"tile_{number}")) == {"ground", "building", "tree", "car", "pole"}
    assert source_of("demo-scenes").digest == "4dce5274ca04ceda0fbdc4e0e29334d9"
