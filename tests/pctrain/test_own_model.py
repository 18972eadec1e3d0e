"""A model that is one file and one line of registration gets all that the built-in ones have."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import torch

import pcprep
import pctrain
from pcprep import PcprepError
from pctrain import Training
from pctrain.models import MODELS


def power_cut(run, metrics):
    raise InterruptedError


def test_it_is_trained_from_python_and_the_command_line_recorded_resumed_and_loaded(mlp, boxes, cli):
    whole = pctrain.fit(mlp, boxes, width=5, out="whole")
    assert (whole.training.epochs, whole.training.learning_rate, len(whole.history())) == (2, 0.02, 2)
    assert "--width" in cli("pctrain fit --help")
    cli(f"pctrain fit mlp --shards '{boxes}' --width 5 --out typed")
    with pytest.raises(InterruptedError):
        pctrain.fit(mlp, boxes, Training(width=5), out="cut", observers=[power_cut])
    cli("pctrain fit --resume cut")
    for folder in "typed", "cut":
        run = pctrain.load(folder)
        assert run.training.model_settings == {"width": 5}
        torch.testing.assert_close(run.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)
    assert run.embed(torch.rand(40, 3)).shape == (1, 5)


def test_what_is_stated_beats_a_models_default_even_where_it_is_the_general_one(mlp, prepared):
    Path("r.toml").write_text(
        '[source]\npath = "shapes"\n[resample]\npoints = 128\n[fps]\nnpoint = 32\n[train]\nwidth = 3'
    )
    stated = pctrain.fit(mlp, "cache", Training(learning_rate=Training.learning_rate), recipe="r.toml").training
    assert (stated.epochs, stated.learning_rate, stated.model_settings) == (2, Training.learning_rate, {"width": 3})
    assert pctrain.fit(mlp, "cache", pctrain.Run.open("runs/mlp-1").training).training == stated


def test_pointnets_switches_are_keywords_of_training_and_survive_replace(boxes, tmp_path):
    settings = replace(Training(input_transform=False), epochs=1)
    pctrain.fit("pointnet", boxes, settings, feature_transform=False, out=tmp_path)
    model = pctrain.load(tmp_path).model
    assert model.input_transform is model.feature_transform is None


def test_its_settings_are_checked_and_no_other_model_takes_them(mlp, boxes, cli):
    assert "width must be at least 1" in cli(f"pctrain fit mlp --shards '{boxes}' --width 0", fails=True)
    assert "--width would have no effect on voxnet" in cli("pctrain fit voxnet --width 4", fails=True)


def test_a_run_says_that_its_model_is_not_registered_and_is_still_compared(mlp, boxes, tmp_path, monkeypatch):
    pctrain.fit(mlp, boxes, out=tmp_path)
    with monkeypatch.context() as patch:
        patch.delitem(MODELS, mlp)
        assert "| mlp " in str(pctrain.compare(tmp_path))
        with pytest.raises(PcprepError, match="import the module that registers it"):
            pctrain.load(tmp_path)


def test_a_model_cannot_take_the_name_of_a_built_in_one_or_of_a_general_setting(boxes, monkeypatch):
    @dataclass(frozen=True)
    class Clash(pctrain.Architecture):
        name = "pointnet"
        epochs: int = pcprep.setting(3, "")

    with pytest.raises(PcprepError, match="built-in"):
        pctrain.register_model(Clash)
    monkeypatch.setitem(MODELS, "clash", Clash)
    with pytest.raises(PcprepError, match="epochs is a setting of every model"):
        pctrain.fit("clash", boxes)


def test_a_replaced_training_states_only_what_was_stated_or_changed(mlp, boxes, tmp_path):
    training = replace(replace(Training(batch_size=32), seed=1), width=4)
    assert training.stated == {"batch_size": 32, "seed": 1, "width": 4}
    run = pctrain.fit(mlp, boxes, training, out=tmp_path)
    assert (run.training.epochs, run.training.learning_rate) == (2, 0.02)
    for stored in run.training, pctrain.Run.open(run).training:
        assert replace(stored, seed=2).stated == stored.stated | {"seed": 2}
        assert "weight_decay" in stored.stated


def test_out_of_memory_in_predict_and_resume_names_only_options_that_they_have(mlp, boxes, tmp_path, monkeypatch):
    run = pctrain.fit(mlp, boxes, out=tmp_path)
    monkeypatch.setattr("pctrain.features.Encoder.points", lambda *_: torch.empty(2**58))
    for call in lambda: pctrain.load(run).predict(torch.rand(40, 3)), lambda: pctrain.resume(run):
        with pytest.raises(PcprepError, match="out of memory") as refusal:
            call()
        assert re.findall(r"--[\w-]+", str(refusal.value)) == ["--device"]
