"""Scans as they come: with stray points, in scan order, on any axis. Stages and single files treat them alike."""

import errno
import json
import os
from pathlib import Path

import numpy as np
import pytest

import pcprep
from pcprep import Lineage, formats
from tests.datasets import box_off, cloud, npy, resampled_files, txt, write_folder


def test_a_missing_return_in_a_survey_is_left_out_and_counted(cli):
    scan = cloud(0, 500) + np.array([500_000, 4_000_000, 100])
    write_folder(Path("scans"), {"a/clean.npy": npy(scan), "a/soiled.npy": npy(np.vstack([scan, [0, 0, 0]]))})
    cli("import scans")
    assert "1 stray point left out" in cli("voxelize --points 200")
    shards = pcprep.open_shards("cache/scans/voxels-32")
    np.testing.assert_array_equal(*shards[:]["voxels"])
    alone = Lineage.of(shards.manifest).prepare(Path("scans/a/soiled.npy")).batched()
    np.testing.assert_array_equal(alone["cells"], np.flatnonzero(shards[0]["voxels"]))


def test_a_scan_in_a_published_layout_is_not_cut_to_its_first_rows(cli):
    scan = cloud(0, 500)
    write_folder(Path("own"), resampled_files() | {"bed/bed_0003.txt": txt(scan[scan[:, 1].argsort()])})
    cli("import own")
    cli("resample --points 50")
    shards = pcprep.open_shards("cache/own/points-50", "test")
    stored = shards[shards.ids.index("bed_0003")]
    assert np.ptp(stored["points"][:, 2]) * stored["scale"] > 7
    alone = Lineage.of(shards.manifest).prepare(Path("own/bed/bed_0003.txt")).batched()
    np.testing.assert_array_equal(alone["points"][0], stored["points"])


@pytest.mark.parametrize(("trained", "expected"), [("-y", ["-y", None]), ("z", ["z", "z"])])
def test_a_file_gets_the_axis_of_its_format_in_training_or_is_asked_for_one(cli, trained, expected):
    write_folder(Path(), {"scans/a/a.npy": npy(cloud(0)), "new.NPY": npy(cloud(1)), "new.off": box_off(1, 2, 3)})
    cli(f"import scans --up {trained}")
    cli("resample --points 16")
    lineage = pcprep.open_output("cache/scans/points-16").lineage
    for name, up in zip(["new.NPY", "new.off"], expected, strict=True):
        assert len(lineage.prepare(name, "x")) == 1
        if up:
            assert lineage.up_of(name) == up
        else:
            with pytest.raises(pcprep.PcprepError, match=r"new\.off: its up axis is not known.*--up"):
                lineage.prepare(name)


def test_a_mended_reader_is_run_again_on_what_it_refused(cli, monkeypatch):
    write_folder(Path("scans"), {"a/good.npy": npy(cloud(0)), "a/odd.off": b"not yet understood"})
    cli("import scans")
    assert "1 bad file skipped" in cli("resample --points 16 --skip-bad")
    monkeypatch.setitem(formats.VERSIONS, ".off", 99)
    monkeypatch.setattr("pcprep.sources.files.parse", lambda *_: pcprep.Shape(cloud(0)))
    assert json.loads(cli("status --json"))[1]["state"] == "stale"
    assert "2 shapes" in cli("resample --points 16")


@pytest.mark.parametrize("versions", [{"fps": 99}, {"fps": 0}, {".off": 99}])
def test_data_of_another_algorithm_cannot_be_reproduced(versions):
    assert Lineage({}, {"resample": 1, "fps": 1, ".ply": 1}).why_irreproducible() is None
    with pytest.raises(pcprep.PcprepError, match="would prepare files differently"):
        Lineage({}, versions).prepare(cloud(0))


def test_pinned_shards_outlast_a_rebuild_until_the_pin_lapses(cli, prepared):
    shards = pcprep.open_shards(prepared / "fps-32")
    pcprep.open_output(shards.path).pin(Path("holder"))
    next(Path("shapes").glob("*/train/*")).unlink()
    cli("fps --npoint 32")
    assert len(pcprep.open_shards(shards.path)) == len(shards) - 1
    assert len(pcprep.open_version(shards.path, shards.digest).open()[:]["label"]) == len(shards)
    Path("holder").unlink()
    cli("clean --stale")
    assert pcprep.open_version(shards.path, shards.digest) is None
    with pytest.raises(pcprep.PcprepError, match="rebuilt"):
        shards[:]


def forbid(monkeypatch, name):
    """Refuse every look at a file of this name. A mode would not stop root."""
    stat = os.stat

    def guarded(path, **options):
        if str(path).endswith(name):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return stat(path, **options)

    monkeypatch.setattr(os, "stat", guarded)


def test_the_pin_of_a_run_in_a_colleagues_private_folder_holds(cli, prepared, monkeypatch):
    shards = pcprep.open_shards(prepared / "fps-32")
    pcprep.open_output(shards.path).pin(Path("private"))
    forbid(monkeypatch, "private")
    next(Path("shapes").glob("*/train/*")).unlink()
    cli("fps --npoint 32")
    assert len(pcprep.open_version(shards.path, shards.digest).open()[:]["label"]) == len(shards)


def test_a_forbidden_folder_is_not_called_missing(cli, monkeypatch):
    forbid(monkeypatch, "private")
    assert "Permission denied: 'private'" in cli("import private", fails=True)
    with pytest.raises(PermissionError):
        pcprep.open_output("private")


def test_records_reach_the_disk_before_they_take_their_names(cli, prepared, monkeypatch):
    synced = []
    monkeypatch.setattr("os.fsync", lambda descriptor: synced.append(Path(f"/dev/fd/{descriptor}").stat().st_ino))
    cli("import shapes --up y")
    cli("resample --points 8")
    records = ["source.json", "points-8/manifest.json", "points-8/recipe.json"]
    assert {(prepared / name).stat().st_ino for name in records} <= set(synced)


def test_running_out_of_memory_is_one_message(cli, prepared, monkeypatch):
    monkeypatch.setattr("pcprep.kernels.sampling.resample", lambda *_, **__: np.empty(1 << 60, np.uint8))
    assert cli("resample --points 8", fails=True).startswith("Error: out of memory")


def test_a_face_on_a_hole_is_left_out_and_counted(cli):
    write_folder(Path("scans"), {"a/a.off": b"OFF\n4 2 0\n0 0 0\n1 0 0\n0 1 0\nnan 1 1\n3 0 1 2\n3 0 1 3\n"})
    cli("import scans")
    assert "1 hole or withheld point left out, 1 face on them left out" in cli("resample --points 8")
