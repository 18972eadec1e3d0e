import errno
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest

from pcprep import Dataset, open_shards
from pcprep.engine import build, task
from pcprep.errors import ShapeError
from pcprep.sources import files
from pcprep.store.manifest import load_manifest
from tests.datasets import (
    box_off,
    digests,
    flip_a_byte,
    mesh_files,
    shard_paths,
    snapshot,
    write_folder,
    write_zip,
)

BAD = {
    "bed/train/cut.off": box_off(1, 2, 3)[:30],
    "table/test/flat.off": b"OFF\n3 1 0\n0 0 0\n1 1 1\n2 2 2\n3 0 1 2\n",
}


@pytest.fixture
def computed(monkeypatch):
    """The number of shapes in each shard that a stage computes from here on."""
    sizes, execute = [], task.execute

    def counting(chains, given, context):
        made = execute(chains, given, context)
        sizes.extend(len(made[chain]) + len(made[chain].rejected) for chain in chains)
        return made

    monkeypatch.setattr(task, "execute", counting)
    return sizes


def test_a_repeated_command_does_no_work_and_says_so(cli, prepared):
    before = snapshot(prepared)
    for line in ("import shapes", "resample --points 128", "fps --npoint 32", "voxelize --grid 8"):
        assert "nothing to do" in cli(line).splitlines()[-1]
    assert snapshot(prepared) == before


def test_a_changed_setting_rebuilds_and_leaves_no_old_shards(cli, prepared):
    before, old = digests(prepared), shard_paths(prepared / "fps-32")
    cli("resample --points 128 --seed 1")
    cli("fps --npoint 32")
    assert digests(prepared)["fps-32"] != before["fps-32"]
    assert load_manifest(prepared / "fps-32").recipe["resample"] == {"points": 128, "seed": 1}
    assert not any(path.exists() for path in old)


def test_an_edited_file_costs_one_shard_of_each_stage(cli, prepared, computed):
    before = digests(prepared)
    Path("shapes/bed/train/bed_0000.off").write_bytes(box_off(9, 9, 1))
    assert "points-128" in cli("fps --npoint 32").splitlines()[0]
    assert len(computed) == 2
    cli("import shapes --cache anew")
    cli("fps --npoint 32 --points 128 --cache anew")
    assert digests(prepared)["fps-32"] == digests(Path("anew/shapes"))["fps-32"] != before["fps-32"]


def test_another_format_is_converted_without_the_source(cli, prepared, computed):
    before = digests(prepared)
    shutil.rmtree("shapes")
    cli("resample --points 128 --format hdf5")
    cli("voxelize --grid 8 --format hdf5")
    assert "nothing to do" in cli("voxelize --grid 8")
    assert {path.suffix for path in (prepared / "voxels-8/shards").iterdir()} == {".h5", ".json"}
    assert (digests(prepared), computed) == (before, [])


def test_without_the_source_only_triangles_are_missed(cli, prepared):
    before = digests(prepared)
    shutil.rmtree("shapes")
    assert "is gone" in cli("resample --points 128 --seed 1", fails=True)
    assert "is gone" in cli("voxelize --grid 4", fails=True)
    assert digests(prepared) == before
    assert "18 shapes" in cli("voxelize --grid 4 --mode occupancy")


def test_bad_files_are_all_named_and_the_good_work_is_kept(cli, small_shards, computed):
    write_folder(Path("shapes"), mesh_files() | BAD)
    cli("import shapes")
    error = cli("fps --points 64 --npoint 8", fails=True)
    assert "2 files" in error
    assert "bed/train/cut.off: " in error
    assert "table/test/flat.off: " in error
    assert digests(Path("cache/shapes")) == {}
    assert sum(computed) == 20 + 18

    computed.clear()
    assert "2 bad files skipped" in cli("resample --points 64 --skip-bad")
    assert computed == []
    cli("fps --npoint 8")
    assert load_manifest(Path("cache/shapes/fps-8")).skipped.keys() == {"cut", "flat"}
    kept = {name for split in ("train", "test") for name in open_shards("cache/shapes/fps-8", split).ids}
    assert kept == {Path(name).stem for name in mesh_files()}


def test_mending_a_bad_file_redoes_only_its_shard(cli, small_shards, computed):
    write_folder(Path("shapes"), mesh_files() | {"bed/train/cut.off": b"OFF\n8 6 0\n"})
    cli("import shapes")
    cli("resample --points 64", fails=True)
    computed.clear()
    Path("shapes/bed/train/cut.off").write_bytes(box_off(1, 2, 3))
    assert "19 shapes" in cli("resample --points 64")
    assert len(computed) == 1


def test_skipping_some_files_does_not_allow_skipping_others(cli):
    write_folder(Path("shapes"), mesh_files() | BAD)
    cli("import shapes")
    cli("resample --points 64 --skip-bad")
    assert "cut.off" in cli("resample --points 64 --no-skip-bad", fails=True)
    Path("shapes/bed/train/good.off").write_bytes(box_off(1, 2, 3))
    assert "19 shapes" in cli("fps --npoint 8")
    Path("shapes/bed/train/new.off").write_bytes(b"")
    assert "new.off: the file is empty" in cli("fps --npoint 8", fails=True)


def test_only_bad_files_cannot_be_published(cli):
    write_folder(Path("shapes"), BAD)
    cli("import shapes")
    assert "No other shape is left" in cli("resample --skip-bad", fails=True)


def test_a_long_list_of_bad_files_is_cut_short(cli):
    write_folder(Path("shapes"), mesh_files() | {f"bed/train/empty{number}.off": b"" for number in range(25)})
    cli("import shapes")
    error = cli("resample --points 64", fails=True)
    assert "25 files" in error
    assert error.count("the file is empty") == 20
    assert "and 5 more" in error


def test_a_later_stage_that_refuses_a_shape_publishes_nothing(cli, prepared, monkeypatch):
    def refuse_the_first(variants, items, context):
        return [replace(items, rejected={items.owners[0]: ShapeError("too large")})]

    monkeypatch.setattr("pcprep.stages.Voxelize.apply_each", refuse_the_first)
    error = cli("voxelize --grid 4 --skip-bad", fails=True)
    assert error.count(".off: too large") == len(shard_paths(prepared / "points-128"))
    assert "voxels-4" not in digests(prepared)
    assert not list(prepared.glob("voxels-4/shards/*.zarr"))


def test_a_recipe_reads_the_points_once_for_all_stages(cli, prepared, monkeypatch):
    Path("recipe.toml").write_text('source.path = "shapes"\nresample.points = 128\nfps.npoint = 8\nvoxelize.grid = 4')
    monkeypatch.setattr(task, "read_items", read := Mock(wraps=task.read_items))
    cli("run recipe.toml")
    assert sum("points" in call.args[2] for call in read.call_args_list) == len(shard_paths(prepared / "points-128"))


@pytest.mark.parametrize("kept_bytes", [1, 1 << 20])
def test_a_recipe_parses_each_file_once(cli, prepared, monkeypatch, kept_bytes):
    Path("recipe.toml").write_text('source.path = "shapes"\nresample.points = 128\nfps.npoint = 32\nvoxelize.grid = 8')
    monkeypatch.setattr(task, "_KEPT_FILE_BYTES", kept_bytes)
    monkeypatch.setattr(files, "parse", parse := Mock(wraps=files.parse))
    cli("run recipe.toml --cache anew")
    assert sorted(call.args[1] for call in parse.call_args_list) == sorted(mesh_files())
    assert digests(Path("anew/shapes")) == digests(prepared)


def test_the_shard_with_a_huge_file_starts_first(cli, small_shards, monkeypatch):
    write_folder(Path("shapes"), mesh_files() | {"table/test/huge.off": box_off(1, 2, 3) + b"\n" * 1_000_000})
    cli("import shapes")
    started, run = [], task.Task.run
    monkeypatch.setattr(
        task.Task, "run", lambda self: started.append([member.id for member in self.members]) or run(self)
    )
    cli("resample --points 64 --jobs 1")
    assert "huge" in started[0]


def test_a_member_damaged_in_its_zip_is_tried_again_in_a_sound_copy(cli):
    sound = write_zip(Path("shapes.zip"), mesh_files()).read_bytes()
    flip_a_byte(Path("shapes.zip"), 70)
    cli("import shapes.zip")
    assert "bed_0000.off: it is damaged" in cli("resample --points 64", fails=True)
    Path("shapes.zip").write_bytes(sound)
    assert "18 shapes" in cli("resample --points 64")


@pytest.mark.parametrize("format", ["zarr", "hdf5"])
@pytest.mark.parametrize("room", [3, 6])
def test_a_full_disk_loses_nothing(cli, prepared, monkeypatch, format, room):
    before, open_file, writes = digests(prepared), Path.open, []

    def fill_up(path, mode="r", *arguments, **options):
        writes.extend([path] * ("w" in mode))
        if "w" in mode and len(writes) > room:
            path.touch()
            raise OSError(errno.ENOSPC, "full")
        return open_file(path, mode, *arguments, **options)

    line = f"resample --points 128 --seed 1 --format {format} --jobs 1"
    with monkeypatch.context() as full:
        full.setattr(Path, "open", fill_up)
        assert "No space left on device: 'cache/shapes/points-128" in cli(line, fails=True)
    assert digests(prepared) == before
    assert not list(prepared.rglob(".unfinished-*"))
    cli(line)
    cli("import shapes --cache anew")
    cli(f"{line} --cache anew")
    assert digests(prepared)["points-128"] == digests(Path("anew/shapes"))["points-128"]


def test_an_interrupted_stage_goes_on_from_its_finished_shards(cli, prepared, computed, monkeypatch):
    execute = task.execute

    def interrupt_the_third(*arguments):
        if len(computed) == 2:
            raise KeyboardInterrupt
        return execute(*arguments)

    with monkeypatch.context() as interrupted:
        interrupted.setattr(task, "execute", interrupt_the_third)
        cli("fps --npoint 16 --jobs 1", fails=True)
    assert "unfinished" in cli("status")
    assert "2 of " in cli("fps --npoint 16")
    assert sum(computed) == 18


def test_a_rerun_sweeps_what_was_left_just_after_publishing(cli, prepared, monkeypatch):
    old = shard_paths(prepared / "points-128")
    with monkeypatch.context() as interrupted:
        interrupted.setattr(build, "sweep", Mock(side_effect=KeyboardInterrupt))
        cli("resample --points 128 --seed 1", fails=True)
    cli("resample --points 128 --seed 1")
    assert not any(path.exists() for path in old)


def test_two_commands_at_once_do_the_work_once(prepared, computed):
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda _: Dataset(prepared).fps(16), range(2)))
    assert sorted(outcome.seconds is None for outcome in runs) == [False, True]
    assert sum(computed) == 18


def test_two_commands_with_other_settings_leave_one_whole_output(prepared):
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda seed: Dataset(prepared).resample(128, seed=seed), (1, 2)))
    assert digests(prepared)["points-128"] in {outcome.manifest.digest for outcome in runs}


def test_a_task_survives_pickling_and_running_twice(cli, prepared, monkeypatch):
    before, run = digests(prepared), task.Task.run
    shutil.rmtree(prepared / "fps-32")
    monkeypatch.setattr(task.Task, "run", lambda self: run(pickle.loads(pickle.dumps(self))) and run(self))
    cli("fps --npoint 32")
    assert digests(prepared) == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork and SIGKILL")
def test_stages_survive_sigkill():
    script = Path(__file__).parents[3] / "scripts" / "kill_stages.py"
    finished = subprocess.run([sys.executable, script, "--kills", "3"], capture_output=True, text=True)
    assert finished.stdout.startswith("3 kills"), finished.stderr
