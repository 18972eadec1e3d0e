"""`import --labels`, with tables as spreadsheets save them."""

import shutil
from pathlib import Path

import pytest

import pcprep
from pcprep.engine.recipes import require_made_by
from pcprep.sources.record import load_source
from tests.datasets import WRITERS, write_folder
from tests.pcprep.sources.test_folders import BOX, boxes, recorded

FILES = boxes("one.off scans/two.off scans/old/größe.off")
CLEAN = "file,class,split\none.off,cup,train\nscans/two.off,bed,test\nscans/old/größe.off,cup,val\n"
EXPECTED = {"one": "cup train", "two": "bed test", "größe": "cup val"}


def imported(cli, table, files=FILES, options="", **expecting):
    write_folder(Path("data"), files)
    Path("t.csv").write_bytes(table.encode() if isinstance(table, str) else table)
    return cli(f"import data --labels t.csv {options}", **expecting)


@pytest.mark.parametrize(
    "table",
    [
        CLEAN,
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", " , ")),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", ",,\n,,,\n\n", " \xa0\n")),
        "\ufeff" + CLEAN,
        'Our "scans; by file, and class\n\nsep=,\n' + CLEAN,
        "\n".join(",".join(f'"{cell}"' for cell in reversed(line.split(","))) for line in CLEAN.splitlines()),
        CLEAN.replace("file,class,split", "File Name,LABEL,Split ").replace("val", "Validation"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace(".off", ""),
        CLEAN.replace("scans/", ""),
        CLEAN.replace("\n", "\nC:\\Users\\me\\data\\", 3),
        CLEAN.replace("one.off", "./ONE.OFF").replace("ö", "o\u0308"),
        CLEAN + CLEAN,
        ",".join(["", *CLEAN.splitlines(keepends=True)]),
        CLEAN.replace("one.off,cup", "one.off,Cup"),
    ],
)
def test_a_table_is_read_however_it_was_saved(cli, table):
    said = imported(cli, table)
    assert recorded() == EXPECTED
    assert "No file" not in said


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CLEAN.encode("cp1252"), "t.csv, line 4: the text is not UTF-8"),
        (CLEAN.encode("utf-16"), "t.csv is not UTF-8"),
        ("one.off,cup\n", "no header with the columns file and class"),
        ("file,class\n", "it has no rows"),
        ("file,class\nother.off,cup\n", "no row of t.csv names a file: it lists other.off (line 2)"),
        ("file,label,category\none,a,b\n", "'label' and 'category' could each be the class"),
        (CLEAN + "one,bed,train\n", "line 5: one.off has the class 'bed', and on line 2 'cup'"),
        (CLEAN + "one,cup,test\n", "line 5: one.off has the split 'test', and on line 2 'train'"),
        (CLEAN.replace("bed", ""), "line 3: scans/two.off has no class"),
        (CLEAN.replace("test", ""), "line 3: scans/two.off has no split"),
        (CLEAN.replace("test", "2"), "line 3: the split '2' is not one of"),
        (CLEAN.replace("bed", "bed, double"), "line 3: it has 4 cells"),
        (CLEAN.replace("bed", '"bed'), "line 3: its quotes are not paired"),
        ("file,class,split,group\none,a,train,Hall\ntwo,b,test,hall\n", "line 3: the group 'hall' is in test"),
        ("file,class,split,group\none,a,train,g\ntwo,b,test,g\n", "line 3: the group 'g' is in test, and on line 2"),
    ],
)
def test_a_doubtful_table_gets_its_cause(cli, table, message):
    assert message in imported(cli, table, fails=True)
    assert not Path("cache").exists()


def test_a_name_that_several_files_have_needs_its_folder_or_suffix(cli):
    files = boxes("a/1.off b/1.off 2.off 2.obj")
    assert "1.off could be a/1.off, b/1.off" in imported(cli, "file,class\n1.off,x\n", files, fails=True)
    assert "2 could be 2.obj, 2.off" in imported(cli, "file,class\n2,x\n", files, fails=True)
    imported(cli, "file,class\na/1,10\nb/1,9\n2.obj,9\n", files)
    assert recorded() == {"a/1.off": "10 train", "b/1.off": "9 train", "2": "9 train"}
    assert load_source(Path("cache/data")).classes == ["9", "10"]


def test_rows_with_no_file_and_files_with_no_row_are_named(cli):
    said = imported(cli, "file,class,colour\none,cup,red\nlost.off,cup,red\n")
    assert "No file for 1 row of t.csv: lost.off (line 3)" in said
    assert "No row in t.csv for 2 files: scans/old/größe.off, scans/two.off" in said
    assert "are not used: colour" in said


def test_split_folders_count_where_the_table_has_no_splits(cli):
    imported(cli, "file,class\n1,train\n2,train\n", boxes("train/train/1.off test/train/2.off"))
    assert recorded() == {"1": "train train", "2": "train test"}
    for rows, doubtful in (("2,train\n3,a", "3.off"), ("2,a", "test/train/2.off")):
        assert f"{doubtful} does not lie in one" in imported(cli, f"file,class\n{rows}", boxes("3.off"), fails=True)


@pytest.mark.parametrize("seed", range(4))
def test_groups_and_copies_are_drawn_whole(cli, seed):
    files = boxes(" ".join(f"{n}.off" for n in range(60))) | {"0.off": BOX, "1.off": BOX}
    table = "file,class,group\n" + "".join(f"{n},{'abc'[n // 20]},site {n % 10}\n" for n in range(60))
    assert "60 files are in 10 groups" in imported(cli, table, files, f"--test-fraction 0.4 --seed {seed}")
    split = {int(entry.id): entry.split for entry in load_source(Path("cache/data")).entries}
    assert all(split[n] == split[n % 10] for n in split)
    assert split[0] == split[1]
    assert set(split.values()) == {"train", "test"}


def test_files_of_one_name_in_many_folders_are_drawn_apart(cli):
    names = [f"object{n}/scan.off" for n in range(1, 11)]
    table = "file,class\n" + "".join(f"{name},a\n" for name in names)
    assert "(8 train, 2 test)" in imported(cli, table, boxes(" ".join(names)), "--test-fraction 0.2")


@pytest.mark.parametrize("suffix", WRITERS)
def test_the_table_is_part_of_the_source(cli, suffix):
    WRITERS[suffix](Path(f"data{suffix}"), FILES)
    (table := Path("t.csv")).write_text(CLEAN, "utf-8")
    data = pcprep.import_dataset(f"data{suffix}", labels=table)
    data.resample(16)
    assert "nothing to do" in cli(f"import data{suffix}")
    table.write_text(CLEAN.replace("bed", "mug"), "utf-8")
    assert "t.csv was edited" in cli("status")
    assert data.resample(16).classes == ["cup", "mug"]
    table.unlink()
    assert "there is no table" in cli("resample --points 16", fails=True)
    assert "kept" in cli("clean --stale")


@pytest.mark.parametrize("table", ["data/mine.csv", "mine.csv"])
@pytest.mark.parametrize("carry", [shutil.copytree, shutil.move])
def test_a_recipes_table_moves_with_its_project(cli, table, carry):
    recipe = f'[source]\npath = "data"\nlabels = "{table}"\n[resample]\npoints = 16\n'
    write_folder(Path("one/data"), FILES)
    write_folder(Path("one"), {table: CLEAN.encode(), "recipe.toml": recipe.encode()})
    assert "mine.csv for" not in cli("run one/recipe.toml --cache one/cache")
    carry("one", "two")
    assert "stale" not in cli("status --cache two/cache")
    require_made_by(pcprep.load_recipe("two/recipe.toml"), pcprep.open_output("two/cache/data/points-16"))
    Path("two", table).write_text(CLEAN.replace("bed", "mug"), "utf-8")
    assert "mine.csv was edited" in cli("status --cache two/cache")


def test_a_table_inside_its_folder_is_found_again_when_that_has_moved(cli):
    write_folder(Path("data"), FILES | {"t.csv": CLEAN.encode()})
    cli("import data --labels data/t.csv")
    shutil.move("data", "moved")
    assert "nothing to do" in cli("import moved --name data")


def test_a_table_can_be_dropped_again(cli):
    imported(cli, "file,class,split\n1,x,test\n2,y,test\n", boxes("a/1.off b/2.off"))
    assert "--labels ''" in cli("import data --layout class", fails=True)
    cli("import data --labels ''")
    assert recorded() == {"1": "a train", "2": "b train"}
