"""A stage that is one file and one line of registration gets all that the built-in ones have."""

import importlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import pcprep
import pctrain
from pcprep.stages import STAGES
from tests.datasets import box_off, flip_a_byte, shard_paths


@pytest.fixture(autouse=True)
def _registered():
    pcprep.register_stage(importlib.import_module("tests.plugins.slices").Slices)
    yield
    STAGES.pop("slices", None)


@pytest.mark.parametrize("format", ["zarr", "hdf5"])
def test_each_piece_says_whose_it_is_and_keeps_its_points_attributes(prepared, format):
    pieces, whole = (
        pcprep.open_dataset(prepared).slices(3, format=format).open(),
        pcprep.open_shards(prepared / "fps-32"),
    )
    assert pieces.ids == [f"{name}#{number}" for name in whole.ids for number in range(3)]
    assert pieces.owners == np.repeat(whole.ids, 3).tolist()
    np.testing.assert_array_equal(pieces.labels, whole.labels.repeat(3))
    assert pieces[:3]["count"].tolist() == [11, 11, 10]
    rows = [np.hstack([one["points"], one["normals"]]) for one in (pieces[0], pieces[1], pieces[2], whole[0])]
    np.testing.assert_array_equal(np.unique(np.vstack(rows[:3]), axis=0), np.unique(rows[3], axis=0))


def test_a_command_a_recipe_and_python_make_the_same_output(cli, prepared):
    made = pcprep.open_dataset(prepared).slices(pieces=4)
    assert "nothing to do; 72 shapes from fps-32" in cli("slices --pieces 4 --npoint 32")
    Path("r.toml").write_text('source.path = "shapes"\nresample.points = 128\nfps.npoint = 32\nslices.pieces = 4')
    assert pcprep.run("r.toml", "anew").outputs["slices-4"].digest == made.digest
    assert repr(made.lineage) == "<Lineage: resample(points=128, seed=0) -> fps(npoint=32) -> slices(pieces=4)>"


def test_a_change_two_levels_up_makes_it_stale_and_its_remedy_rebuilds_the_chain(cli, prepared):
    before = pcprep.open_dataset(prepared).slices()
    cli("resample --points 128 --seed 1")
    status = json.loads(cli("status --json"))[-1]
    assert (status["name"], status["state"], status["reason"]) == ("slices-2", "stale", "points-128 has changed")
    assert [line.split(":")[0] for line in cli(status["remedy"]).splitlines()] == [
        str(prepared / name) for name in ("fps-32", "slices-2")
    ]
    assert pcprep.open_output(before.path).digest != before.digest


def test_a_damaged_shard_is_repaired_alone(cli, prepared):
    data = pcprep.open_dataset(prepared)
    digest, shards = data.slices().digest, shard_paths(prepared / "slices-2")
    flip_a_byte(next(shards[0].glob("points/c.*")))
    assert f"{len(shards) - 1} of {len(shards)} shards reused" in cli("verify --repair")
    assert data.outputs["slices-2"].digest == digest


def test_fit_trains_on_it_and_predict_replays_it(prepared):
    pieces = pcprep.open_dataset(prepared).slices()
    run = pctrain.fit("pointnet2", pieces, pctrain.Training(epochs=1), out="run")
    scores = pctrain.evaluate(run)
    name = pieces.open("test").owners[0]
    [file] = Path("shapes").rglob(f"{name}.off")
    rows = [row for row, one in enumerate(scores.ids) if one.startswith(name)]
    np.testing.assert_allclose(pctrain.load("run").logits(file), scores.logits[rows].mean(0), atol=1e-5)


@pytest.mark.parametrize("has_names", [True, False])
def test_where_it_is_not_registered_its_output_turns_stale_and_is_cleaned_but_a_copy_is_not(cli, prepared, has_names):
    path = pcprep.open_dataset(prepared).slices().path
    if not has_names:
        (path / "manifest.json").write_text((path / "manifest.json").read_text().replace('"outputs"', '"other"'))
    copy = shutil.copytree(path, prepared / "slices-2-old")
    del STAGES["slices"]
    assert "slices-2 " in cli("verify")
    cli("resample --points 128 --seed 1")
    with pytest.raises(pcprep.PcprepError, match="points-128 has changed"):
        pcprep.require_fresh(path)
    assert f"{path.name}: removed" in cli("clean --stale")
    cli("clean --all")
    assert list(prepared.glob("[!.]*")) == [copy]


def test_its_shards_are_read_where_it_is_not_registered_and_files_are_not_prepared(prepared):
    path = shutil.copytree(pcprep.open_dataset(prepared).slices(), "copy")
    del STAGES["slices"]
    pcprep.require_fresh(output := pcprep.open_output(path))
    assert output.open()[0]["points"].shape == (16, 3)
    Path("a.off").write_bytes(box_off(1, 2, 3))
    with pytest.raises(pcprep.PcprepError, match="'slices' is not registered"):
        output.lineage.prepare("a.off")
