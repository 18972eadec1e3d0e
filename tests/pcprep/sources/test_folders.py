"""Class folders as people lay them out. `import` parses no shape, so one box stands for every format."""

import json
import re
import shutil
from itertools import product
from pathlib import Path

import pytest

from pcprep import open_shards
from pcprep.engine.freshness import require_fresh
from pcprep.sources.record import load_source
from tests.datasets import WRITERS, box_off, cloud, inside, mesh_files, txt, write_folder, write_tar, write_zip

BOX = box_off(1, 2, 3)
PROSE = b"Version 1.2.3 of our 20 scans\nchair_1,0\n"


def boxes(names):
    """Each file has other bytes, as identical ones would share a split."""
    return {name: BOX + f"# {name!a}\n".encode() for name in names.split()}


def plain(numbers):
    return boxes(" ".join(f"{name}/{name}_{number}.off" for name in ("bed", "cup") for number in numbers))


def recorded(dataset="cache/data"):
    source = load_source(Path(dataset))
    return {entry.id: f"{source.classes[entry.label]} {entry.split}" for entry in source.entries}


def digest():
    return load_source(Path("cache/data")).digest


@pytest.mark.parametrize("top", [".", "one/two", "test"])
@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("a/Train/1.off a/VALID/2.OFF b/testing/3.npy", ["a train", "a val", "b test"]),
        ("TRAIN/a/1.off validation/a/2.off test/b/3.off", ["a train", "a val", "b test"]),
        ("train/Cup/1.off test/cup/2.off train/bed/3.off", ["Cup train", "Cup test", "bed train"]),
        ("train/A/1.off train/a/2.off test/a/3.off", ["A train", "a train", "a test"]),
        ("train/train/1.off train/test/2.off car/train/3.off", ["train train", "train test", "car train"]),
        ("train/train/1.off test/train/2.off train/car/3.off", ["train train", "train test", "car train"]),
    ],
)
def test_splits_are_found_above_or_below_the_classes(cli, top, names, expected):
    write_folder(Path("data"), inside(top, boxes(names)))
    cli("import data")
    assert recorded() == dict(zip("123", expected, strict=True))


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("names", ["a/train/1.off b/test/2.off", "train/a/1.off test/b/2.off", "a/1.off train/2.off"])
def test_paperwork_is_neither_a_shape_nor_a_class(cli, suffix, names):
    extras = dict.fromkeys(["README.txt", "labels.csv", "docs/about.txt", "a/train/ReadMe.txt"], PROSE)
    extras |= {"example.off": BOX, "train/sizes.txt": PROSE} if "test" in names else {"example.off": BOX}
    WRITERS[suffix](Path(f"data{suffix}"), inside("top", boxes(names) | extras))
    for _ in range(2):
        said = cli(f"import data{suffix}")
        assert f"Passed over {len(extras)} files: {', '.join(sorted(inside('top', extras)))}\n" in said
    assert recorded().keys() == {"1", "2"}


def test_a_class_of_text_clouds_is_a_class(cli):
    files = {"a/1.txt": txt(cloud(1)), "b/2.txt": b'x;y;z\n"-1,5";"2";"3"', "c/3.txt": "1\t2\t.3".encode("utf-16")}
    write_folder(Path("data"), files | boxes("d/4.off d/old/5.off"))
    assert "Passed over 1 file: d/old/5.off" in cli("import data")
    assert recorded() == {"1": "a train", "2": "b train", "3": "c train", "4": "d train"}


def test_a_bad_file_in_a_split_folder_is_reported_as_bad(cli):
    write_folder(Path("data"), mesh_files() | {"bed/val/scan.txt": PROSE})
    cli("import data")
    assert "bed/val/scan.txt" in cli("resample --points 16", fails=True)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("a/train/1.off b/train/2.off test/a/3.off", "mixes two layouts: a/train/1.off lies as <class>/<split>/"),
        ("a/1.off b/2.off c/train/3.off", "mixes two layouts"),
        ("a/1.off a/test/2.off b/3.off", "mixes two layouts"),
        ("x/a/1.off x/b/2.off x/test/3.off", "mixes two layouts"),
        ("train/1.off test/2.off", "test, train have a split but no class"),
        ("a/1.off b/2.off test/3.off", "the shapes in test have a split but no class"),
        ("x/bed/model.off x/cup/model.off y/bed/model.off", "several places (x, y)"),
        ("x/1/a.off x/2/b.off y/3/c.off", "several places (x, y)"),
        (" ".join(map("/".join, product(("Area_1", "Area_2"), "01", ("coord.npy", "color.npy")))), "several places"),
        ("train/s1/coord.npy train/s1/color.npy train/s2/coord.npy val/s3/coord.npy", "s1, s2, s3 are not classes"),
        (" ".join(map("/".join, product(("train", "test"), "01", ("coord.npy", "color.npy", "seg20.npy")))), "scene"),
        ("room1/points.ply room1/labels.txt room2/points.ply", "each holds one scene"),
        ("train/s1/s1.ply train/s2/s2.ply train/s3/s3.ply test/s4/s4.ply", "each holds one scene"),
        ("points/1.npy points/2.npy colors/1.npy colors/2.npy", "points and colors are not classes"),
        ("train/cup/1.npy train/cup_normals/1.npy", "they hold arrays of the same shapes"),
        ("a/1.off caf\udce9/2.off", r"not UTF-8: caf\udce9/2.off"),
        ("a/1.off b/\udcff.off", r"not UTF-8: b/\udcff.off"),
        ("1.off", "no shapes were found in class folders"),
    ],
)
def test_an_ambiguous_tree_gets_its_cause(cli, names, message):
    write_folder(Path("data"), boxes(names))
    assert message in cli("import data", fails=True)


def test_a_validation_split_reaches_the_shards(cli):
    write_folder(Path("data"), mesh_files() | boxes("bed/val/extra.off"))
    assert "19 shapes (12 train, 1 val, 6 test)" in cli("import data")
    cli("resample --points 16")
    assert open_shards("cache/data/points-16", "val").ids == ["extra"]


def test_one_stem_in_two_formats_gives_two_shapes_in_one_split(cli):
    write_folder(Path("data/top"), plain(range(1, 11)) | boxes(" ".join(f"bed/bed_{n}.npy" for n in range(1, 11))))
    assert "count as separate shapes: top/bed/bed_1.npy, top/bed/bed_1.off" in cli("import data --test-fraction 0.5")
    found = recorded()
    assert all(found[f"bed/bed_{n}.npy"] == found[f"bed/bed_{n}.off"] for n in range(1, 11))


def test_plain_folders_are_for_training_until_a_fraction_is_given(cli):
    write_folder(Path("data"), plain(range(1, 11)))
    assert "every shape is for training" in cli("import data")
    assert "--test-fraction" in cli("import data --seed 1", fails=True)
    assert "class  train  test\nbed        8     2\ncup        8     2\n" in cli("import data --test-fraction 0.2")
    assert "(20 train)" in cli("import data --test-fraction 0")


def test_no_shape_moves_when_files_come_and_go(cli):
    write_folder(Path("data"), plain(range(1, 11)) | boxes("bed/oak.off bed/elm.off cup/tin.off"))
    cli("import data --test-fraction 0.3 --seed 7 --up y")
    before = recorded()
    write_folder(Path("data"), plain([0, *range(11, 30)]) | boxes("ant/red.off"))
    for name in ("bed_1", "bed_2", "bed_3", "elm"):
        Path(f"data/bed/{name}.off").unlink()
        del before[name]
    cli("resample --points 16")
    assert (after := recorded()).items() > before.items()
    said = cli("import data")
    assert all(fact in said for fact in ("nothing to do", "--test-fraction 0.3 --seed 7", "Y is up"))
    cli("import data --test-fraction 0.3 --seed 7 --cache anew")
    assert recorded("anew/data") == after


def test_moved_data_keeps_its_options_and_other_data_does_not_get_them(cli):
    write_folder(Path("data"), plain(range(1, 11)))
    cli("import data --test-fraction 0.2 --up y")
    shutil.move("data", "moved")
    assert "nothing to do" in cli("import moved --name data")
    write_folder(Path("other"), plain(range(1, 6)))
    assert re.search(r"\(10 train\).*Z is taken to be up; took [\d.]+ s\n$", cli("import other --name data"))


def test_a_class_that_a_split_misses_is_named(cli):
    write_folder(Path("data"), plain(range(1, 6)) | boxes("rare/only.off"))
    assert re.search("No (test|train) shapes in 1 class: rare", cli("import data --test-fraction 0.2"))


def test_splits_that_exist_are_not_drawn_again(cli):
    write_folder(Path("data"), mesh_files())
    assert "splits of its own" in cli("import data --test-fraction 0.2", fails=True)


def test_names_stay_plain_text(cli):
    write_zip(Path("data.zip"), {f"{name}/1.off": BOX for name in ("<b>=1+1", "größe", "a\x1b[2J\nb")} | {"\a": b""})
    said = cli("import data.zip")
    assert [line.split()[0] for line in said.splitlines()[:4]] == ["class", "<b>=1+1", r"a\x1b[2J\nb", "größe"]
    assert r"Passed over 1 file: \x07" in said


def test_long_lists_are_cut_but_still_add_up(cli):
    write_zip(Path("data.zip"), {f"c{n:02}/{n}.{suffix}": BOX for n in range(70) for suffix in ("off", "jpg")})
    said = cli("import data.zip")
    assert "(10 more)     10\n" in said
    assert "and 60 more (in all, 70 .jpg)" in said


def test_the_digest_follows_each_shapes_up_axis(cli):
    write_folder(Path("data"), boxes("a/1.glb b/2.off"))
    assert "Y is taken to be up in .glb and Z is taken to be up in .off" in cli("import data")
    mixed = digest()
    cli("import data --up z")
    upright = digest()
    cli("import data --up y")
    assert len({mixed, upright, digest()}) == 3


def test_naming_the_axis_that_a_format_has_changes_nothing(cli):
    write_folder(Path("data"), boxes("a/1.glb"))
    assert "Y is taken to be up;" in cli("import data")
    assert "nothing to do" in cli("import data --up y")
    assert "nothing to do" not in cli("import data --up z")


def forget_the_formats():
    """Leave the record as a release would that reads only three formats."""
    record = json.loads((path := Path("cache/data/source.json")).read_text())
    record["suffixes"] = [".npy", ".off", ".txt"]
    path.write_text(json.dumps(record))


@pytest.mark.parametrize("suffix", ["", ".zip"])
def test_newly_readable_files_wait_for_the_next_import(cli, suffix):
    WRITERS[suffix](Path(f"data{suffix}"), mesh_files())
    cli(f"import data{suffix}")
    cli("resample --points 16")
    forget_the_formats()
    WRITERS[suffix](Path(f"data{suffix}"), mesh_files() | boxes("bed/train/scan.ply"))
    require_fresh("cache/data/points-16")
    assert "nothing to do" in cli("resample --points 16")
    assert "1 file (bed/train/scan.ply) can now be read too" in cli("fps --npoint 17", fails=True)
    assert "19 shapes" in cli(f"import data{suffix}")


def test_an_older_import_of_a_tar_is_repacked_once_more(cli):
    write_tar(Path("data.tar.gz"), mesh_files())
    cli("import data.tar.gz")
    forget_the_formats()
    [before] = Path("cache/data").glob("repacked-*")
    assert "nothing to do" in cli("import data.tar.gz")
    [after] = Path("cache/data").glob("repacked-*")
    assert after != before


def test_files_of_all_sizes_hash_as_in_a_zip(cli):
    files = {f"a/{n}.off": BOX + b" " * 9_000 * n for n in range(40)}
    write_folder(Path("data"), files)
    write_zip(Path("data.zip"), files)
    cli("import data")
    assert "nothing to do" in cli("import data.zip")


@pytest.mark.parametrize("classes", [("bed", "cup"), ("bed",)])
def test_an_export_inside_the_folder_never_becomes_the_source(cli, classes):
    write_folder(Path("data"), {f"train/{name}/{name}_1.off": BOX for name in classes})
    for line in ("import data", "resample --points 64", "export --npoint 16 --out data/exported"):
        cli(line)
    write_folder(Path("data"), {"train/bed/bed_2.off": BOX})
    cli("resample --points 64")
    assert open_shards("cache/data/points-64")[:]["count"].tolist() == [64] * (len(classes) + 1)


def test_a_folder_that_is_left_with_litter_is_absent_and_its_outputs_stay_fresh(prepared):
    shutil.rmtree("shapes")
    write_folder(Path("shapes"), {".DS_Store": b"1"})
    require_fresh(prepared / "fps-32")


def test_the_names_in_a_zip_are_utf8_even_where_it_does_not_say_so(cli):
    packed = write_zip(Path("data.zip"), {"gr----e/a.off": BOX}).read_bytes()
    Path("data.zip").write_bytes(packed.replace(b"gr----e", "größe".encode()))
    cli("import data.zip")
    assert recorded() == {"a": "größe train"}
    Path("data.zip").write_bytes(packed.replace(b"gr----e", "größe12".encode("cp437")))
    assert "not UTF-8" in cli("import data.zip", fails=True)


def test_only_the_names_of_shapes_must_be_utf8(cli):
    others = {"a/--bersicht.pdf": b"%PDF", "--bersicht.txt": PROSE}
    packed = write_zip(Path("data.zip"), boxes("a/1.off b/2.off") | others).read_bytes()
    Path("data.zip").write_bytes(packed.replace(b"--bersicht", "?Übersicht".encode("cp437")))
    assert "Passed over 2 files" in cli("import data.zip")
    cli("resample --points 16")
    assert "nothing to do" in cli("import data.zip")


@pytest.mark.parametrize(
    ("shape", "sidecar"),
    [
        ("{}.npy", "{}_colors.npy"),
        ("{}.ply", "{}.Labels.txt"),
        ("{}_points.npy", "{}_normals.npy"),
        ("{}.off", "seg_{}.npy"),
    ],
)
def test_sidecars_are_passed_over(cli, shape, sidecar):
    names = [f"{folder}/{form.format(f'{folder}{n}')}" for folder in "ab" for n in (1, 2) for form in (shape, sidecar)]
    write_folder(Path("data"), boxes(" ".join(names[1:])))  # The first sidecar has lost its shape.
    assert "Passed over 4 files" in cli("import data")
    assert len(recorded()) == 3


@pytest.mark.parametrize(
    "names",
    [
        "normal/1.npy normal/2.npy defect/1.npy defect/2.npy",
        "mask/mask_1.npy mask/1.npy hat/hat_1.npy hat/1.npy",
        "a/part_normal.npy a/part_bent.npy b/bunny.ply b/bunny_color.ply",
        "train/a/model.obj test/a/model.obj train/b/model.obj test/b/model.obj",
        "a/scan.ply a/scan(1).ply b/scan.ply b/scan(1).ply",
        "cloud/scan_1.npy cloud/scan_2.npy face/scan_3.npy face/scan_4.npy",
    ],
)
def test_shapes_and_classes_may_have_the_names_of_arrays(cli, names):
    write_folder(Path("data"), boxes(names))
    assert re.search(r"4 shapes \(.*\) in 2 classes", cli("import data"))


def test_columns_are_checked_remembered_and_part_of_the_digest(cli):
    write_folder(Path("data"), {"a/1.txt": txt(cloud(1, normals=True))})
    cli("import data")
    guessed = digest()
    assert "x, y and z are required" in cli("import data --columns x,y", fails=True)
    cli("import data --columns 'X, Y, Z,_,_,_'")
    assert "the columns are x,y,z,_,_,_" in cli("import data")
    assert "columns=x,y,z,_,_,_" in cli("status")
    assert digest() != guessed
    cli("import data --columns ''")
    assert digest() == guessed
