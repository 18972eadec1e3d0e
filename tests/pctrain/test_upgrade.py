"""Runs of format 1, beyond the frozen ones of tests/released."""

import json
from pathlib import Path

import pytest
import torch

import pctrain
from pctrain import Run
from pctrain.tasks.class_scores import Scores
from tests.datasets import mesh_files, write_folder
from tests.pctrain.own_modules import Mean
from tests.pctrain.test_own_model import power_cut

FILE = "shapes/bed/test/bed_0004.off"


@pytest.fixture(autouse=True)
def _y_up(cli):
    write_folder(Path("shapes"), mesh_files())
    for line in "import shapes --up y", "resample --points 32", "fps --npoint 16":
        cli(line)


def write_as_format_1(folder):
    record = json.loads((folder / "run.json").read_text())
    training, data = record["training"], record["data"]
    training |= {"input_transform": True, "feature_transform": True} | training.pop("model_settings")
    del training["features"], data["schema"], data["versions"], data["window"], data["ranks"]
    del record["task"], record["features"], record["keeps"], data["recipe"]["source"]["formats"]
    record |= {"format_version": 1, "model": record.pop("architecture")}
    (folder / "run.json").write_text(json.dumps(record))
    run = Run.open(folder)
    run.write_history([{key: one[key] for key in one if key != "val_shapes"} for one in run.history()])
    (folder / "best.safetensors").unlink(missing_ok=True)


def test_a_pointnet_keeps_its_switches_its_normals_and_its_files_up_axis():
    run = pctrain.fit("pointnet", "cache", epochs=1, normals=True, input_transform=False, feature_transform=False)
    write_as_format_1(run.folder)
    torch.testing.assert_close(pctrain.load(run).logits(FILE), run.logits(FILE), atol=0, rtol=0)


def test_a_run_that_is_resumed_on_a_cache_that_has_moved_keeps_its_up_axes():
    with pytest.raises(InterruptedError):
        pctrain.fit(Mean(), "cache", epochs=2, test=False, out="run", observers=[power_cut])
    write_as_format_1(Path("run"))
    Path("cache").rename("moved")
    for run in pctrain.resume("run", Mean(), shards="moved"), Run.open("run"):
        assert run.data.lineage.up_of(FILE) == "y"


def test_a_run_that_kept_its_best_epoch_by_any_margin_goes_on_doing_so(monkeypatch):
    accuracies = iter([0.51, 0.5, 0.5])
    monkeypatch.setattr(Scores, "accuracy", property(lambda _: next(accuracies)))
    with pytest.raises(InterruptedError):
        pctrain.fit(Mean(), "cache", epochs=3, val_fraction=0.25, test=False, out="run", observers=[power_cut])
    write_as_format_1(Path("run"))
    best = Path("run/weights.safetensors").read_bytes()
    run = Run.open(pctrain.resume("run", Mean()))
    assert (len(run.history()), run.kept_epoch(run.history())["epoch"]) == (3, 1)
    assert Path("run/weights.safetensors").read_bytes() == best
