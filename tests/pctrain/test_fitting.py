import json
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from torch import nn

import pctrain
from pcprep import PcprepError
from pctrain import Execution, Hardware, Training, train
from pctrain.hardware import Machine
from pctrain.network import Network
from pctrain.run import Run, beats_last, best_epoch
from pctrain.tasks.class_scores import Scores
from pctrain.tasks.classify import Classify
from pctrain.train import Trainer
from tests.datasets import flip_a_byte, shard_paths, snapshot
from tests.pctrain.own_modules import Mean, Penalized

QUICK = Training(epochs=3, batch_size=6, npoint=16)
CPU = Execution("cpu")


@pytest.fixture
def before_step(monkeypatch):
    """Maps a step's number to something that happens just before it."""
    events, step = {}, Trainer.step

    def eventful(self, batch, number, shapes):
        events.pop(number, lambda _: None)(batch)
        return step(self, batch, number, shapes)

    monkeypatch.setattr(Trainer, "step", eventful)
    return events


def weights(run):
    return (run / "weights.safetensors").read_bytes()


@pytest.mark.parametrize("model", ["pointnet2", "voxnet"])
def test_a_run_that_is_interrupted_twice_ends_with_the_same_weights(boxes, tmp_path, before_step, model):
    settings = QUICK if model == "pointnet2" else replace(QUICK, npoint=None)
    handler = signal.getsignal(signal.SIGINT)  # A shell's background job starts with it ignored.
    whole = pctrain.fit(model, boxes, settings, out=tmp_path / "whole", execution=CPU)
    before_step[1] = lambda _: signal.raise_signal(signal.SIGINT)  # In mid-epoch.
    before_step[5] = lambda _: signal.raise_signal(signal.SIGTERM)  # In an epoch's last step.
    with pytest.raises(train.InterruptedRunError, match=r"epoch 1/3.*pctrain fit --resume .*cut"):
        pctrain.fit(model, boxes, settings, out=tmp_path / "cut", execution=CPU)
    with pytest.raises(train.InterruptedRunError, match="epoch 2/3"):
        pctrain.resume(tmp_path / "cut")
    cut = pctrain.resume(tmp_path / "cut")
    assert weights(cut.folder) == weights(whole.folder)
    assert [epoch["loss"] for epoch in cut.history()] == [epoch["loss"] for epoch in whole.history()]
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_crash_goes_on_from_the_last_timed_checkpoint_in_a_moved_cache(boxes, tmp_path, before_step, monkeypatch):
    monkeypatch.setattr(train, "SYNC_EVERY_S", 0)
    monkeypatch.setattr(train, "CHECKPOINT_EVERY_S", 0)
    shutil.copytree(boxes, tmp_path / "here")
    before_step[2] = lambda _: 1 / 0
    with pytest.raises(ZeroDivisionError):
        pctrain.fit(Mean(), tmp_path / "here", QUICK, out=tmp_path / "run")
    (tmp_path / "here").rename(tmp_path / "there")
    with pytest.raises(PcprepError, match=r"is gone.*--shards"):
        pctrain.resume(tmp_path / "run", Mean())
    before_step[1] = lambda _: pytest.fail("a saved step was taken again")
    assert len(pctrain.resume(tmp_path / "run", Mean(), shards=tmp_path / "there").history()) == 3


def test_a_resumed_run_keeps_its_options_and_its_data_though_the_source_has_changed(prepared, cli, before_step):
    fit = "pctrain fit pointnet2 --epochs 1 --batch-size 6 --npoint 8 --device cpu --precision bf16 --no-test --out"
    cli(f"{fit} whole")
    before_step[0] = lambda _: signal.raise_signal(signal.SIGINT)
    assert "pctrain fit --resume cut" in cli(f"{fit} cut", fails=True)
    Path("shapes/bed/train/bed_0000.off").unlink()
    assert "accuracy" not in cli("pctrain fit --resume cut")
    assert weights(Path("cut")) == weights(Path("whole"))


def test_a_run_whose_output_is_rebuilt_ends_on_the_shards_that_it_began_with(prepared, cli, before_step):
    whole = pctrain.fit(Penalized(), prepared, QUICK, out="whole", execution=CPU)
    before_step[1] = lambda _: signal.raise_signal(signal.SIGINT)
    with pytest.raises(train.InterruptedRunError):
        pctrain.fit(Penalized(), prepared, QUICK, out="cut", execution=CPU)
    old = shard_paths(prepared / "fps-32")
    cli("resample --points 128 --seed 1")
    cli("fps --npoint 32")
    cut = pctrain.resume("cut", Penalized())
    assert (weights(cut.folder), cut.result()) == (weights(whole.folder), whole.result())
    cli("resample --points 128 --seed 2")
    cli("fps --npoint 32")
    assert not any(path.exists() for path in old)


def test_a_module_with_the_wrong_number_of_outputs_is_refused_before_training(boxes, tmp_path):
    with pytest.raises(PcprepError, match=r"gives 40 logits a shape, but .* has 3 classes"):
        pctrain.fit(nn.Sequential(Mean(), nn.Linear(3, 40)), boxes, QUICK, out=tmp_path)
    assert not any(tmp_path.iterdir())


def test_a_device_that_runs_out_of_memory_gives_one_message(prepared, cli, before_step):
    def run_out(_):
        raise torch.OutOfMemoryError

    before_step[0] = run_out
    assert "Lower --batch-size" in cli("pctrain fit pointnet2", fails=True)


@pytest.mark.parametrize("place", ["training_data.ShardLoader", "fitting.new_model"])
def test_running_out_of_memory_before_the_first_step_gives_one_message(prepared, cli, monkeypatch, place):
    def run_out(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(f"pctrain.{place}", run_out)
    assert "out of memory" in cli("pctrain fit pointnet2", fails=True)


def test_a_loss_that_is_not_finite_stops_the_run_and_leaves_the_last_good_checkpoint(boxes, tmp_path, before_step):
    before_step[4] = lambda batch: batch["points"].fill_(torch.nan)
    with pytest.raises(train.DivergedError, match="epoch 2"):
        pctrain.fit(Mean(), boxes, QUICK, out=tmp_path / "run")
    assert len(Run.open(tmp_path / "run").history()) == 1
    assert pctrain.load(tmp_path / "run", Mean()).model.linear.weight.isfinite().all()
    assert pctrain.resume(tmp_path / "run", Mean()).model.linear.weight.isfinite().all()


def test_a_few_lucky_validation_shapes_do_not_choose_the_epoch(boxes, tmp_path, monkeypatch, before_step):
    accuracies, kept, trained_on = iter([1 / 6, 5 / 6, 3 / 6]), [], set()
    monkeypatch.setattr(Scores, "accuracy", property(lambda _: next(accuracies)))
    before_step |= dict.fromkeys(range(6), lambda batch: trained_on.update(batch["index"].tolist()))
    observers = [lambda run, _: kept.append(weights(run.folder))]
    settings = replace(QUICK, val_fraction=1 / 3)
    pctrain.fit(Mean(), boxes, settings, out=tmp_path, execution=Execution(test=False), observers=observers)
    assert len(set(kept)) == 3
    assert len(trained_on) == 12


def test_a_collapse_in_validation_brings_back_the_best_epoch(boxes, tmp_path, monkeypatch, before_step):
    accuracies, kept = iter([1, 5 / 6, 0]), []
    monkeypatch.setattr(Scores, "accuracy", property(lambda _: next(accuracies)))
    options = {"execution": Execution(test=False), "observers": [lambda run, _: kept.append(weights(run.folder))]}
    before_step[4] = lambda _: signal.raise_signal(signal.SIGINT)
    with pytest.raises(train.InterruptedRunError):
        pctrain.fit(Mean(), boxes, replace(QUICK, val_fraction=1 / 3), out=tmp_path, **options)
    run = pctrain.resume(tmp_path, Mean(), **options)
    assert kept[0] == kept[2] != kept[1]
    assert run.kept_epoch(run.history())["epoch"] == 1


@pytest.mark.parametrize(("epochs", "shapes", "kept"), [(2, 1000, 1), (100, 1000, 100), (100, 10_000, 1), (2, 50, 2)])
def test_a_lead_of_three_points_counts_only_with_enough_shapes_for_the_number_of_epochs(epochs, shapes, kept):
    history = [{"epoch": n + 1, "val_accuracy": 0.87 if n else 0.9, "val_shapes": shapes} for n in range(epochs)]
    assert beats_last(best_epoch(history), history) == (kept == 1)


@pytest.mark.parametrize("lost", [[], ["metrics.jsonl", "test.json"], ["weights.safetensors"]])
def test_resuming_a_finished_run_that_has_no_checkpoint_leaves_it_untouched(boxes, tmp_path, lost):
    pctrain.fit(Mean(), boxes, QUICK, out=tmp_path)
    for name in "checkpoint.safetensors", *lost:
        (tmp_path / name).unlink()
    before = snapshot(tmp_path)
    with pytest.raises(PcprepError, match=r"no checkpoint\.safetensors"):
        pctrain.resume(tmp_path, Mean())
    assert snapshot(tmp_path) == before


def test_one_changed_bit_in_the_weights_or_the_checkpoint_is_noticed(boxes, tmp_path):
    pctrain.fit(Mean(), boxes, QUICK, out=tmp_path)
    for name, use in ("checkpoint", pctrain.resume), ("weights", pctrain.load):
        flip_a_byte(tmp_path / f"{name}.safetensors", -4)
        with pytest.raises(PcprepError, match=rf"{name}\.safetensors is damaged .*checksum"):
            use(tmp_path, Mean())


class Overflowing(Mean):
    """Its weights and its training loss are finite, as in a run whose batch norm has diverged."""

    def forward(self, points):
        return super().forward(points) * (1 if self.training else torch.inf)


def test_logits_that_are_not_finite_get_no_score_and_no_class(boxes, tmp_path):
    for name, fraction in ("validated", 0.2), ("tested", 0):
        with pytest.raises(PcprepError, match="logits that are not finite"):
            pctrain.fit(Overflowing(), boxes, replace(QUICK, val_fraction=fraction), out=tmp_path / name)
    run = pctrain.load(tmp_path / "tested", Overflowing())
    assert run.result() is None
    for use in pctrain.evaluate, lambda one: one.predict(boxes.parents[1] / "boxes" / "bed"):
        with pytest.raises(PcprepError, match="logits that are not finite"):
            use(run)


def test_settings_that_would_do_nothing_are_refused_from_python(boxes, tmp_path):
    for model, settings in ("voxnet", Training(jitter=0.1)), (Mean(), Training(feature_transform=False)):
        with pytest.raises(PcprepError, match="would have no effect"):
            pctrain.fit(model, boxes, settings, out=tmp_path)
    with pytest.raises(PcprepError, match="pointnet takes points"):
        pctrain.fit("pointnet", boxes, takes="voxels", out=tmp_path)
    with pytest.raises(PcprepError, match="--votes"):
        pctrain.evaluate(pctrain.fit(Mean(), boxes, QUICK, out=tmp_path), testing=pctrain.Testing(seed=1))


def test_a_run_that_began_in_memory_never_starts_to_stream(prepared, before_step):
    whole = pctrain.fit(Penalized(), prepared, QUICK, out="whole", execution=CPU)
    before_step[0] = lambda _: signal.raise_signal(signal.SIGINT)
    with pytest.raises(train.InterruptedRunError):
        pctrain.fit(Penalized(), prepared, QUICK, out="cut", execution=CPU)
    with pytest.raises(PcprepError, match="streaming would change its batches"):
        pctrain.resume("cut", Penalized(), memory_budget="2kB")
    assert weights(pctrain.resume("cut", Penalized()).folder) == weights(whole.folder)


def test_a_last_batch_of_one_does_not_fail_batch_norm(boxes, tmp_path):
    run = pctrain.fit("pointnet2", boxes, replace(QUICK, epochs=1, batch_size=17), out=tmp_path)
    assert len(run.history()) == 1


def test_a_run_of_one_step_has_that_batchs_statistics_and_not_the_starting_ones(boxes, tmp_path):
    norm, seen = nn.BatchNorm1d(3 * 32), []
    norm.register_forward_pre_hook(lambda _, given: seen.append(given[0]) if norm.training else None)
    model = nn.Sequential(nn.Flatten(), norm, nn.Linear(3 * 32, 3))
    pctrain.fit(model, boxes, epochs=1, batch_size=18, test=False, out=tmp_path)
    torch.testing.assert_close(norm.running_var, seen[0].var(0))


def test_weights_trained_in_bfloat16_are_float32_and_load_in_either_precision(boxes, tmp_path):
    pctrain.fit("pointnet2", boxes, replace(QUICK, epochs=1), out=tmp_path, execution=Execution("cpu", "bf16"))
    exact, rounded = (pctrain.load(tmp_path, hardware=Hardware("cpu", name)) for name in ("auto", "bf16"))
    assert (exact.precision, exact.network.machine.precision) == ("bf16", "fp32")
    logits = [torch.tensor(pctrain.evaluate(run).logits) for run in (exact, rounded)]
    assert 0 < (logits[0] - logits[1]).abs().max() < 0.05 * logits[0].abs().max()


@pytest.mark.parametrize(("supported", "precision"), [(True, "bf16"), (False, "fp32")])
def test_auto_takes_bfloat16_only_where_the_cpu_has_it(monkeypatch, supported, precision):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: supported)
    assert Machine.choose(CPU, training=True).precision == precision


@pytest.mark.parametrize("epochs", [1, 20, 250])
def test_the_rate_warms_up_to_its_peak_and_decays_to_nothing(epochs):
    steps = 300 * epochs
    network = Network(Mean(), "points", Machine.choose(CPU, training=True))
    trainer = Trainer(network, Classify([]), Training(learning_rate=1.0), steps)
    rates = [trainer.learning_rate(step) for step in range(steps)]
    assert rates.index(1.0) + 1 == round(0.08 * steps)
    assert 0 < rates[-1] < 1e-4 < rates[0] * epochs < 0.05


def test_a_new_run_never_overwrites_an_old_one(boxes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (pctrain.fit(Mean(), boxes, QUICK).folder for _ in range(2))
    assert (first, second) == (Path("runs/Mean-1"), Path("runs/Mean-2"))
    before = weights(first)
    with pytest.raises(PcprepError, match="never overwrites"):
        pctrain.fit(Mean(), boxes, QUICK, out=first)
    with FileLock(first / ".lock"), pytest.raises(PcprepError, match="another process"):
        pctrain.resume(first, Mean())
    assert weights(first) == before


def test_a_run_that_cannot_be_opened_says_why(boxes, tmp_path):
    pctrain.fit(Mean(), boxes, QUICK, out=tmp_path)
    with pytest.raises(PcprepError, match="trained Mean, a module of your own"):
        pctrain.load(tmp_path)
    with pytest.raises(PcprepError, match="does not fit the model"):
        pctrain.load(tmp_path, nn.Linear(1, 1))
    (tmp_path / "weights.safetensors").write_bytes(weights(tmp_path)[:-1])
    with pytest.raises(PcprepError, match=r"weights\.safetensors is damaged"):
        pctrain.load(tmp_path, Mean())
    record = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(record | {"format_version": 3}))
    with pytest.raises(PcprepError, match="newer pcprep"):
        pctrain.load(tmp_path)


def test_help_loads_nothing_heavy_and_importing_changes_nothing_process_wide():
    program = """
import os, signal, sys
import pctrain.cli
assert not {"torch", "numba", "numpy"} & set(sys.modules)
import ctypes, torch
def state():
    return dict(os.environ), torch.get_num_threads(), torch.get_rng_state().tolist(), signal.getsignal(signal.SIGINT)
before, calls = state(), []
sys.addaudithook(lambda event, details: calls.append(details[1]) if event == "ctypes.dlsym" else None)
from pctrain import *
assert state() == before and "mallopt" not in calls
"""
    subprocess.run([sys.executable, "-c", program], check=True)
