"""Training for scans, predicting on them, and `eval --corrupt`."""

import json
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import pcprep
import pctrain
import pctrain.cli
from pcprep import InputError
from pctrain.evaluation.corruption import CORRUPTIONS
from pctrain.models import MODELS
from pctrain.outputs import refuse_floors
from pctrain.settings import Training, training_for
from tests.datasets import npy, write_folder
from tests.pcprep.test_floor import TABLE, filled, scan


@pytest.fixture
def run(boxes, mlp, tmp_path):
    return pctrain.fit(mlp, boxes, scan=True, epochs=2, features="normals,size", out=tmp_path / "run", quiet=True)


@pytest.fixture
def scans(cli):
    files = {
        f"table/{split}/{split}{n}.npy": npy(scan(n + 2 * (split == "test")))
        for split in ("train", "test")
        for n in (0, 1)
    }
    write_folder(Path("scans"), files)
    cli("import scans")
    cli("fps --npoint 512")
    return Path("cache/scans")


def test_a_run_for_scans_removes_a_floor_that_its_meshes_never_had(run, tmp_path):
    left = pcprep.remove_floor(pcprep.Shape(scan()))
    assert left.dropped
    assert torch.equal(pctrain.load(run).logits(scan()), run.logits(left.points))
    np.save(file := tmp_path / "scan.npy", scan())
    said = CliRunner().invoke(pctrain.cli.main, ["predict", str(run.folder), str(file)]).stderr
    assert "floor removed from 1 of 1 shape" in said


def test_scans_that_still_have_their_floors_are_refused_with_the_cure(scans, boxes, mlp, cli):
    with pytest.raises(InputError, match=r"still have their floors.*--remove-floor"):
        pctrain.fit(mlp, scans, scan=True)
    run = pctrain.fit(mlp, boxes, scan=True, epochs=1)
    with pytest.raises(InputError, match=r"still have their floors.*--remove-floor"):
        run.evaluate(scans)
    cli("resample --remove-floor")
    cli("fps --npoint 512")
    assert run.evaluate(scans).samples == 2


@pytest.mark.parametrize("classes", [("floor", "none", "none", "none", "none"), ("none", "floor", "floor")])
def test_floors_are_sought_in_all_classes(classes, tmp_path):
    clouds = [scan()[::19] if kind == "floor" else filled(TABLE)[::9] for kind in classes for _ in range(32)]
    labels = np.arange(len(classes)).repeat(32)
    points = pcprep.from_arrays(clouds, labels, "mixed", tmp_path, ["train"] * len(clouds)).resample(600)
    with pytest.raises(InputError, match="still have their floors") if classes[0] == "none" else nullcontext():
        refuse_floors(points, "why")


def test_eval_gives_a_seeded_accuracy_for_each_kind_of_damage(boxes, mlp, cli):
    cli(f"pctrain fit {mlp} --shards {boxes} --epochs 40 --out run")
    found = json.loads(cli("pctrain eval run --corrupt --json"))
    assert list(found["corrupted"]) == list(CORRUPTIONS)
    assert found["corrupted"]["all"] < found["corrupted"]["noise"]
    assert pctrain.evaluate("run", corrupt=True, batch_size=2).corrupted == found["corrupted"]
    assert pctrain.evaluate("run", corrupt=True, seed=1).corrupted != found["corrupted"]
    assert "| occlusion |" in cli("pctrain eval run --corrupt")
    assert "corrupted" not in json.loads(cli("pctrain eval run --json"))


def test_features_and_voxels_can_be_corrupted(run, boxes, tmp_path):
    voxels = pctrain.fit("voxnet", boxes, epochs=1, out=tmp_path / "voxels")
    for one in run, voxels:
        assert one.evaluate(corrupt=True).corrupted.keys() == CORRUPTIONS.keys()


def test_a_stopped_run_ends_as_an_unbroken_one_though_its_dense_clouds_are_made_anew(prepared, mlp, cli):
    def stop(run, metrics):
        raise KeyboardInterrupt

    whole = pctrain.fit(mlp, prepared, scan=True, epochs=2)
    with pytest.raises(KeyboardInterrupt):
        pctrain.fit(mlp, prepared, scan=True, epochs=2, out="stopped", observers=[stop])
    cli("resample --points 128 --seed 1")
    torch.testing.assert_close(pctrain.resume("stopped").model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def test_a_segmenter_leaves_the_floor_unlabelled(objects, cli):
    run = pctrain.fit("dela", objects, scan=True, epochs=1, find_category=False)
    np.save("scan.npy", points := scan())
    [answer] = run.predict("scan.npy", category=run.classes[0], up="z", out="labelled")
    assert np.flatnonzero(answer.labels >= 0).tolist() == pcprep.remove_floor(pcprep.Shape(points)).rows.tolist()
    assert len(pcprep.read(answer.out).points) == len(points)
    with pytest.raises(InputError, match="--corrupt is for classifiers"):
        run.evaluate(corrupt=True)


@pytest.mark.parametrize(("given", "epochs"), [({}, 200), ({"epochs": 5}, 5), ({"size": "large"}, 600)])
def test_dela_trains_for_longer_unless_it_is_told_otherwise(given, epochs):
    assert training_for(MODELS["dela"], "points", Training(scan=True), Training(), given, "classify").epochs == epochs
