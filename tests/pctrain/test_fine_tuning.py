"""`fit --from`."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import pcprep
import pctrain
from pcprep import PcprepError
from pctrain.models import MODELS, Inputs
from pctrain.pretrained.fine_tuning import FirstRun
from pctrain.pretrained.transfer import transfer
from tests.pctrain.own_modules import Mean

XYZ, NORMALS, COLORS = ["x", "y", "z"], ["nx", "ny", "nz"], ["r", "g", "b"]
SEGMENTERS = [name for name, one in MODELS.items() if one.build_segmenter is not pctrain.Architecture.build_segmenter]


def scrambled(model):
    """In evaluation mode, with no batch norm left that passes all or nothing."""
    for key, values in model.state_dict().items():
        if values.ndim == 1:
            values.uniform_(*(0.5, 1.5) if key.endswith(("weight", "var")) else (-0.1, 0.1))
    return model.eval()


def clouds(home, name, classes, numbers, splits, scale=1):
    """Returns an output of clouds that depend on their number alone."""
    arrays = [np.random.default_rng(number).random((40, 3)) * scale * (1 + number / 9) for number in numbers]
    labels = [classes[number % len(classes)] for number in numbers]
    ids = [f"shape{number}" for number in numbers]
    return pcprep.from_arrays(arrays, labels, name, home, splits, ids=ids).fps(32)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A run of dela on the shapes 0 to 11, with 12 to 14 as its test."""
    home = tmp_path_factory.mktemp("first")
    data = clouds(home, "first", "abc", range(15), ["train"] * 12 + ["test"] * 3)
    return pctrain.fit("dela", data, epochs=2, features="size", size="medium", out=home / "run", precision="fp32")


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    """Of its four test shapes, the first run was trained on two."""
    return clouds(
        tmp_path_factory.mktemp("few"), "few", "xy", [*range(20, 28), 0, 1, 12, 31], ["train"] * 8 + ["test"] * 4
    )


@pytest.mark.parametrize("name", MODELS)
def test_a_new_feature_starts_with_no_effect_and_the_others_keep_theirs(name):
    torch.manual_seed(0)
    is_points, model = MODELS[name].takes == "points", MODELS[name]()
    geometry, vectors = (XYZ, NORMALS) if is_points else (["cell"], [])
    before, now = [*geometry, "size"], [*geometry, *vectors, "height", "size"]
    old = scrambled(model.build(3, Inputs(len(before), 1, 9)))
    new = model.build(3, Inputs(len(now), 1 + is_points, 9)).eval()
    done = transfer(old.state_dict(), new, (before, now), 3, with_head=True)
    assert not done.new

    def logits(network, columns):
        if model.takes != "sparse":
            return network(inputs[..., columns])
        voxels = pctrain.data.voxels.SparseVoxels.from_dense(inputs[..., 0])
        return network(replace(voxels, attributes={str(one): inputs[..., one].reshape(-1, 1) for one in columns[1:]}))

    inputs = torch.rand(2, *[24] if is_points else [9] * 3, len(now))
    with torch.no_grad():
        torch.testing.assert_close(logits(new, [*range(len(now))]), logits(old, [*map(now.index, before)]))


def test_a_feature_that_takes_the_place_of_another_does_not_get_its_weights():
    old, new = (MODELS["pointnet2"]().build_segmenter(3, Inputs(6, categories=2)) for _ in range(2))
    transfer(old.state_dict(), new, (XYZ + NORMALS, XYZ + COLORS), 3, with_head=True)
    for layer in "fine.mlps.0.linears.0", "to_points":
        before, now = (model.get_submodule(layer).weight for model in (old, new))
        assert torch.equal(now[:, :-3], before[:, :-3])
        assert not now[:, -3:].any()


@pytest.mark.parametrize("name", SEGMENTERS)
def test_a_backbone_goes_whole_from_a_classifier_to_a_segmenter_and_back(name):
    model = MODELS[name]()
    for task, old, build in (
        ("classify", model.build(3, Inputs(3)), model.build_segmenter),
        ("segment", model.build_segmenter(3, Inputs(3, categories=2)), model.build),
    ):
        new = build(3, Inputs(3, categories=2, backbone=task))
        done = transfer(old.state_dict(), new, (XYZ, XYZ), 3, with_head=False)
        assert done.taken
        assert done.head <= done.new
        assert {key.partition(".")[0] for key in done.new - done.head} <= {"wide", "pooled"}  # Only classifiers have.


def test_a_frozen_backbone_stays_as_it_was_and_a_run_resumes_with_the_first_gone(first, few, cli, capsys):
    def power_cut(*_):
        raise InterruptedError

    shutil.copytree(first, "copy")
    whole = pctrain.fit(None, few, from_run="copy", freeze=True, epochs=2, out="whole")
    said = capsys.readouterr().err
    assert "from copy: took levels, wide, pooled" in said
    assert "New: head" in said
    assert (whole.training.model_settings, whole.features) == ({"size": "medium"}, first.features)
    before, now = first.model.state_dict(), whole.model.state_dict()
    assert all(torch.equal(now[key], before[key]) for key in now if not key.startswith("head"))
    assert now["head.0.1.num_batches_tracked"] == 2
    assert all(one.requires_grad for one in whole.model.parameters())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pctrain.train.Trainer.step", power_cut)
        with pytest.raises(InterruptedError):
            pctrain.fit("dela", few, from_run="copy", freeze=True, epochs=2, out="cut")
    shutil.rmtree("copy")
    cli("pctrain fit --resume cut")
    torch.testing.assert_close(pctrain.load("cut").model.state_dict(), now, atol=0, rtol=0)


def test_shapes_that_an_earlier_run_trained_on_are_left_out_of_each_later_test(first, few, cli, tmp_path):
    assert "on 2 shapes; left out 2" in cli(f"pctrain fit --from '{first.folder}' --shards '{few.path}' --epochs 1")
    cli(f"pctrain fit --from runs/dela-1 --shards '{few.path}' --epochs 1 --out third")
    assert json.loads(cli("pctrain eval third --json"))["left_out"] == 2
    assert sorted(pctrain.evaluate("third").ids) == ["shape12", "shape31"]
    seen = clouds(tmp_path, "seen", "xy", [20, 21, 2, 3], ["train"] * 2 + ["test"] * 2)
    assert pctrain.fit(None, seen, from_run=first, epochs=1).result() is None


def test_the_head_is_kept_for_the_same_classes_and_a_feature_in_other_units_is_measured_anew(first, tmp_path, capsys):
    data = clouds(tmp_path, "millimeters", "abc", range(40, 46), "train", scale=1000)
    run = pctrain.fit("dela", data, from_run=first, epochs=1, learning_rate=0, out=tmp_path / "run")
    assert torch.equal(run.model.head[-1].weight, first.model.head[-1].weight)
    assert run.features[0].mean[0] > 6
    assert "standardized anew: size" in capsys.readouterr().err


def test_a_classifier_becomes_a_segmenter_that_loads_again(first, objects, tmp_path):
    run = pctrain.fit(
        None, objects, from_run=first, epochs=1, freeze=True, find_category=False, out=tmp_path, test=False
    )
    assert (run.task, run.start.frozen) == ("segment", ["levels"])
    torch.testing.assert_close(pctrain.load(run).model.levels.state_dict(), first.model.levels.state_dict())


def test_a_module_of_ones_own_gets_all_but_its_last_layer(boxes, few, cli):
    def module(channels, classes):
        return nn.Sequential(pctrain.PooledMLP(channels, [8]), nn.Linear(8, classes))

    old = pctrain.fit(module(3, 3), boxes, epochs=1)
    new = pctrain.fit(module(4, 2), few, from_run=old, features="size", freeze=True, epochs=2)
    assert (new.start.taken, new.start.new, new.start.frozen) == (["0"], ["1"], ["0.norms"])
    assert new.model[0].linears[0].weight[:, 3].any()  # So the new feature is learned.
    with pytest.raises(PcprepError, match="holds no code"):
        pctrain.fit(None, few, from_run=old)


@pytest.mark.parametrize(("batch_size", "epochs"), [(32, 100), (2, 50)])
def test_a_few_shapes_get_more_epochs_and_a_lower_rate(first, few, batch_size, epochs):
    usual = pctrain.Training(epochs=30, learning_rate=0.003, batch_size=batch_size)
    defaults = FirstRun.open(first).defaults(usual, set(), "classify", few)
    assert (defaults["epochs"], defaults["learning_rate"]) == (epochs, pytest.approx(0.001))


def test_what_cannot_be_taken_is_refused_before_a_run_is_made(first, few, boxes, cli):
    start = f"--shards '{few.path}' --from '{first.folder}'"
    assert "is a run of dela, not of pointnet" in cli(f"pctrain fit pointnet {start}", fails=True)
    assert "are for size = medium, not small" in cli(f"pctrain fit dela {start} --size small", fails=True)
    assert "name one with --from" in cli("pctrain fit dela --freeze", fails=True)
    with pytest.raises(
        PcprepError, match=r"no layer of .* That run has head, levels, pooled, wide, and this model linear"
    ):
        pctrain.fit(Mean(), boxes, from_run=first, features="")
    assert not Path("runs").exists()
