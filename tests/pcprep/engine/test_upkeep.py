"""Freshness, and the commands `status`, `verify` and `clean`."""

import json
import os
import shutil
from pathlib import Path

import pytest

from pcprep import PcprepError
from pcprep.engine.freshness import StaleError, require_fresh
from pcprep.stages import Fps
from pcprep.store.manifest import load_manifest
from tests.datasets import (
    box_off,
    digests,
    flip_a_byte,
    mesh_files,
    modelnet_hdf5_files,
    resampled_files,
    shard_paths,
    snapshot,
    write_folder,
    write_tar,
    write_zip,
)

MESH = Path("shapes/bed/train/bed_0000.off")
CHANGES = {
    "bed_0000.off was edited": lambda: MESH.write_bytes(box_off(7, 7, 7)),
    "bed_0000.off was removed": lambda: MESH.unlink(),
    "new.off was added": lambda: shutil.copy(MESH, MESH.with_name("new.off")),
}


def states(cli):
    return {row["name"]: row["state"] for row in json.loads(cli("status --json"))}


def remedy(output, reason):
    with pytest.raises(PcprepError, match=reason) as refusal:
        require_fresh(output)
    return str(refusal.value).partition("with: ")[2]


def printed_remedy(output):
    return output.partition("with: ")[2].splitlines()[0]


def test_status_shows_each_output(cli, prepared):
    [row] = [line for line in cli("status").splitlines() if "fps-32" in line]
    for fact in ("npoint=32", "seed=0", " 18 ", "kB zarr", digests(prepared)["fps-32"], "fresh"):
        assert fact in row


@pytest.mark.parametrize("reason", CHANGES)
def test_a_changed_source_is_refused_until_the_given_command_is_run(cli, prepared, reason):
    CHANGES[reason]()
    before = snapshot(prepared)
    assert set(states(cli).values()) == {"stale"}
    mend = remedy(prepared / "fps-32", reason)
    assert snapshot(prepared) == before
    cli(mend)
    require_fresh(prepared / "fps-32")
    assert states(cli) == {"source": "fresh", "points-128": "fresh", "fps-32": "fresh", "voxels-8": "stale"}


def test_a_hint_can_be_pasted_whatever_the_names(cli):
    write_folder(Path("my shapes; $x"), mesh_files())
    cli("import 'my shapes; $x' --cache 'a cache'")
    cli("voxelize --grid 4 --mode density --rotations 2 --points 64 --cache 'a cache'")
    cli("resample --points 64 --seed 3 --cache 'a cache'")
    output = Path("a cache/my shapes; $x/voxels-4-density-r2")
    cli(remedy(output, "points-64 has changed"))
    require_fresh(output)


def test_a_hint_keeps_the_seed_of_points_that_were_cleaned(cli, prepared):
    for line in ("resample --points 128 --seed 3", "fps --npoint 32", "clean points-128 voxels-8"):
        cli(line)
    MESH.unlink()
    cli(remedy(prepared / "fps-32", "was removed"))
    require_fresh(prepared / "fps-32")
    assert load_manifest(prepared / "fps-32").recipe["resample"]["seed"] == 3


def test_a_new_algorithm_makes_its_outputs_stale(cli, prepared, monkeypatch):
    monkeypatch.setattr(Fps, "version", Fps.version + 1)
    assert "nothing to do" not in cli(remedy(prepared / "fps-32", "another fps algorithm"))


def test_what_is_touched_unrelated_or_absent_is_not_stale(cli, prepared):
    os.utime(MESH, (0, 0))
    Path("shapes/notes.txt").write_text("about these shapes")
    assert set(states(cli).values()) == {"fresh"}
    assert "nothing to do" in cli("fps --npoint 32")
    shutil.rmtree("shapes")
    cli("clean points-128")
    assert states(cli) == {"source": "absent", "fps-32": "fresh", "voxels-8": "fresh"}
    require_fresh(shutil.copytree(prepared / "fps-32", "alone"))


def test_another_up_axis_makes_outputs_stale(cli, prepared):
    cli("import shapes --up y")
    with pytest.raises(StaleError):
        require_fresh(prepared / "voxels-8")


def test_a_missing_file_is_refused_before_any_shard_is_read(cli, prepared):
    (shard_paths(prepared / "fps-32")[-1] / "normals" / "c.0.0.0").unlink()
    assert states(cli)["fps-32"] == "damaged"
    cli(remedy(prepared / "fps-32", "missing or cut"))
    require_fresh(prepared / "fps-32")


def test_repair_rebuilds_only_what_is_damaged(cli, prepared):
    cli("verify")
    expected = digests(prepared)
    spoilt = [shard_paths(prepared / name)[1] for name in ("points-128", "fps-32")]
    for shard in spoilt:
        flip_a_byte(shard / "points" / "c.0.0.0")
    before = snapshot(prepared)
    assert all(shard.name in cli("verify", fails=True) for shard in spoilt)
    assert snapshot(prepared) == before
    cli("verify --repair")
    assert digests(prepared) == expected
    after = snapshot(prepared)
    assert {path.parents[1] for path in before if path.match("c.*") and after[path] != before[path]} == set(spoilt)


@pytest.mark.parametrize("spoil", [lambda path: path.write_text("{"), Path.unlink])
def test_repair_rebuilds_a_lost_manifest(cli, prepared, spoil):
    expected = digests(prepared)
    for name in ("points-128", "voxels-8"):
        spoil(prepared / name / "manifest.json")
    assert "voxels-8 is damaged" in cli("verify", fails=True)
    cli("verify --repair")
    assert digests(prepared) == expected


def test_an_edit_that_kept_the_size_and_the_time_is_seen(cli, prepared):
    before, status = digests(prepared), MESH.stat()
    MESH.write_bytes(box_off(3, 2, 9, lean=1))
    os.utime(MESH, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert set(states(cli).values()) == {"stale"}
    cli(printed_remedy(cli("verify", fails=True)))
    assert not digests(prepared).items() & before.items()


def test_verify_inflates_a_zip(cli):
    flip_a_byte(write_zip(Path("shapes.zip"), mesh_files()), 70)
    cli("import shapes.zip")
    before = Path("shapes.zip").read_bytes()
    assert "bed_0000.off cannot be read" in cli("verify --repair", fails=True)
    assert Path("shapes.zip").read_bytes() == before


def test_repair_repacks_a_tar_again(cli):
    write_tar(Path("shapes.tar.gz"), mesh_files())
    cli("import shapes.tar.gz")
    flip_a_byte(*Path("cache/shapes").glob("repacked-*.zip"), 100)
    cli("verify", fails=True)
    cli("verify --repair")
    assert len(list(Path("cache/shapes").glob("repacked-*.zip"))) == 1


def test_clean_removes_outputs_by_name_by_state_or_all(cli, prepared):
    assert "has no output '../shapes'" in cli("clean ../shapes", fails=True)
    cli("resample --points 128 --seed 1")
    cli("fps --npoint 32")
    cli("clean --stale")
    assert digests(prepared).keys() == {"points-128", "fps-32"}
    cli("clean")
    assert states(cli) == {"source": "fresh"}
    cli("clean --all")
    assert list(Path("cache").iterdir()) == []
    assert len(snapshot(Path("shapes"))) == 18


def test_clean_never_removes_a_users_files_even_inside_the_cache(cli):
    mine = {"fps-8/notes.txt": b"1", "fps-8/shards/mine.json": b"2", "points-1/mine.off": b"3"}
    write_zip(Path("download.zip"), mesh_files())
    cli("import download.zip")
    dataset = write_folder(Path("cache/download"), mine | {"download.zip": b"4", "repacked-2024.zip": b"5"})
    before = {path: stamp for path, stamp in snapshot(dataset).items() if len(path.read_bytes()) == 1}
    cli("fps --points 64 --npoint 8")
    cli("clean --all")
    assert snapshot(dataset) == before


def test_a_users_copy_of_an_output_is_neither_built_upon_nor_cleaned(cli, prepared):
    before = snapshot(copy := shutil.copytree(prepared / "points-128", prepared / "points-128-old"))
    assert "nothing to do" in cli("fps --npoint 32")
    cli("clean --all")
    assert snapshot(copy) == before


def test_clean_keeps_what_could_not_be_made_again(cli, prepared):
    before = digests(prepared)
    shutil.rmtree("shapes")
    (prepared / "fps-32" / "manifest.json").write_text("{")
    assert cli("clean").count("kept, since its source is gone") == 3
    cli("verify --repair")
    assert digests(prepared) == before


def test_a_disk_that_is_not_mounted_makes_nothing_stale(cli, prepared):
    shutil.rmtree("shapes")
    Path("shapes").mkdir()
    assert "nothing to do" in cli("clean --stale")
    assert "no shapes were found" in cli("import shapes", fails=True)
    require_fresh(prepared / "fps-32")


def empty(*paths):
    for path in paths:
        Path(path).write_bytes(b"")


def plain_files():
    return {f"{name}/{name}_{n}.off": box_off(n, len(name), 1) for name in ("bed", "table") for n in range(1, 6)}


@pytest.mark.parametrize("line", ["status", "verify", "verify --repair", "fps --npoint 32", "clean --stale"])
def test_an_empty_record_is_an_error_whose_remedy_works(cli, prepared, line):
    before = digests(prepared)
    empty(prepared / "source.json")
    mend = printed_remedy(cli(line, fails=True))
    remedy(prepared / "fps-32", "source.json is damaged")
    cli(mend)
    cli("verify")
    assert digests(prepared) == before


def test_a_fetched_dataset_with_an_empty_record_is_fetched_again(cli):
    cli("fetch demo")
    empty("cache/demo/source.json")
    cli(printed_remedy(cli("status", fails=True)))
    assert states(cli) == {"source": "fresh"}


def test_importing_over_an_empty_record_keeps_the_settings_or_asks_for_them(cli):
    write_folder(Path("data"), plain_files())
    cli("import data --up -y --test-fraction 0.2")
    cli("resample --points 16")
    empty("cache/data/source.json")
    assert "(8 train, 2 test)" in cli("import data")
    empty(*Path("cache/data").glob("*.json"))
    assert "--up (the outputs have -y) and --test-fraction" in cli("import data", fails=True)
    cli("import data --up -y --test-fraction 0.2")
    require_fresh("cache/data/points-16")


@pytest.mark.parametrize("name", ["points-128", "fps-32"])
def test_repair_rebuilds_an_output_whose_records_are_both_empty(cli, prepared, name):
    for line in ("resample --points 128 --seed 3", "fps --npoint 32", "voxelize --grid 8"):
        cli(line)
    before = digests(prepared)
    empty(*(prepared / name).glob("*.json"))
    cli(printed_remedy(cli("status")))
    assert digests(prepared) == before


def test_an_output_whose_settings_are_lost_can_be_made_by_its_command(cli, prepared):
    before = digests(prepared)
    empty(*prepared.glob("*/*.json"))
    assert "run its command again" in cli("verify --repair")
    for line in ("resample --points 128", "fps --npoint 32", "voxelize --grid 8"):
        cli(line)
    assert digests(prepared) == before


@pytest.mark.parametrize("line", ["import demo.zip", "fetch demo", "clean --all", "clean --all --dataset demo"])
@pytest.mark.parametrize("name", ["source.json", "download.zip", "repacked-20240101.zip", "fps-8/manifest.json"])
def test_a_users_folder_with_our_names_is_left_as_it_is(cli, line, name):
    write_zip(Path("demo.zip"), mesh_files())
    write_folder(Path("demo"), {name: b'{"mine": 1}'})
    before = snapshot(Path()), sorted(Path().rglob("*"))
    cli(f"{line} --cache .", fails=True)
    assert (snapshot(Path()), sorted(Path().rglob("*"))) == before


def test_a_refused_import_leaves_no_folder(cli):
    write_folder(Path("data"), {"a.off": b""})
    cli("import data --cache new/cache", fails=True)
    assert not Path("new").exists()


def test_fetch_refuses_before_it_writes_over_an_import(cli):
    write_zip(Path("demo.zip"), mesh_files())
    cli("import demo.zip")
    shutil.copy("demo.zip", "cache/demo/download.zip")
    cli("import cache/demo/download.zip --name demo")
    cli(printed_remedy(cli("fetch demo", fails=True)))
    cli("fetch demo", fails=True)
    assert Path("cache/demo/download.zip").read_bytes() == Path("demo.zip").read_bytes()


def test_a_cache_with_no_marker_and_no_records_is_still_ours(cli, prepared):
    (prepared / ".pcprep").unlink()
    empty(*prepared.glob("*.json"), *prepared.glob("*/*.json"))
    cli("clean --all")
    assert not prepared.exists()


@pytest.mark.parametrize(
    ("files", "shapes"),
    [
        (mesh_files() | {"README.md": b"Mine", "docs/about.txt": b"Mine"}, "*.off"),
        (resampled_files(), "*_000?.txt"),
        (modelnet_hdf5_files(), "*.h5"),
    ],
    ids=["folders", "lists", "tables"],
)
def test_a_source_with_only_paperwork_left_is_gone(cli, files, shapes):
    write_folder(Path("data"), files)
    cli("import data")
    cli("fps --points 32 --npoint 8")
    for path in Path("data").rglob(shapes):
        path.unlink()
    Path("data/why.txt").write_text("Deleted to save space")
    assert states(cli) == {"source": "absent", "points-32": "fresh", "fps-8": "fresh"}
    assert "nothing to do" in cli("fps --npoint 8")
    assert "nothing to do" in cli("clean --stale")


def test_a_source_whose_shapes_were_all_replaced_is_not_gone(cli, prepared):
    shutil.rmtree("shapes")
    write_folder(Path("shapes"), plain_files())
    assert set(states(cli).values()) == {"stale"}


def test_stale_outputs_are_cleaned_only_while_most_of_their_shapes_remain(cli, prepared):
    for name in ("night_stand", "table"):
        shutil.move(f"shapes/{name}", name)
    assert cli("clean --stale").count("kept, since most of its shapes are gone") == 3
    shutil.move("table", "shapes/table")
    assert cli("clean --stale").count("removed") == 3


@pytest.mark.parametrize("carry", [shutil.copytree, shutil.move])
def test_a_source_beside_its_cache_moves_with_it(cli, carry):
    write_folder(Path("one/data"), mesh_files())
    cli("import one/data --cache one/cache")
    cli("resample --points 16 --cache one/cache")
    carry("one", "two")
    require_fresh("two/cache/data/points-16")
    Path("two/data/bed/train/bed_0000.off").unlink()
    assert "17 shapes" in cli(remedy("two/cache/data/points-16", "was removed"))


@pytest.mark.parametrize("neighbours", [{}, dict.fromkeys(mesh_files(), b"OFF")], ids=["alone", "namesake"])
def test_a_cache_that_is_moved_alone_finds_its_source_where_it_was(cli, prepared, neighbours):
    write_folder(Path("away/shapes"), neighbours)
    shutil.move("cache", "away/cache")
    require_fresh("away/cache/shapes/fps-32")
    MESH.unlink()
    remedy("away/cache/shapes/fps-32", "bed_0000.off was removed")


def test_class_folders_swapped_at_equal_sizes_and_times_are_noticed(cli):
    write_folder(Path("data"), {"a/1.off": box_off(1, 2, 3), "b/1.off": box_off(3, 2, 1)})
    for path in Path("data").glob("*/*"):
        os.utime(path, (0, 0))
    cli("import data")
    cli("resample --points 16")
    for old, new in ("ax", "ba", "xb"):
        Path("data", old).rename(f"data/{new}")
    cli(remedy("cache/data/points-16", "a/1.off was edited"))
    cli("verify")
