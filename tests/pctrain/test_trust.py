"""Calibration, novelty, rare classes and `eval`'s further scores, on synthetic clouds."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch import nn

import pcprep
import pctrain
from pcprep import DamagedError, InputError
from pctrain.calibration import bulk
from pctrain.run import CALIBRATION
from pctrain.tasks import calibrating
from pctrain.tasks.rare_classes import logit_offsets

NPOINT = 256


def surfaces(heights, seed=0, count=NPOINT):
    """Ellipsoids as wide as they are deep, of these heights."""
    points = np.random.default_rng(seed).normal(size=(len(heights), count, 3))
    points /= np.linalg.norm(points, axis=2, keepdims=True)
    points[..., 2] *= np.asarray(heights)[:, None]
    return points.astype(np.float32)


def prepared(home, sizes, spread, test=100):
    """Low and tall ellipsoids. `spread` makes the two classes overlap."""
    labels = np.repeat([0, 1, 0, 1], [*sizes, test, test])
    heights = np.exp(np.random.default_rng(1).normal(0.3 * labels - 0.5, spread))
    splits = ["train"] * sum(sizes) + ["test"] * 2 * test
    return pcprep.from_arrays(surfaces(heights), labels, "eggs", home, splits, classes=["low", "tall"]).fps(NPOINT)


class Extents(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.head = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 2))

    def forward(self, points):
        return self.head(points.std(1))


def fit(data, out, model=None, **settings):
    settings = {"epochs": 10, "learning_rate": 0.03, "scale": (1, 1), "precision": "fp32"} | settings
    return pctrain.fit(model or Extents(), data, out=out, quiet=True, **settings)


@pytest.fixture(scope="module")
def eggs(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("eggs"), (100, 100), spread=0.07)


@pytest.fixture(scope="module")
def run(eggs, tmp_path_factory):
    return fit(eggs, tmp_path_factory.mktemp("run"), label_smoothing=0.4)


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / "copy")


def test_probabilities_are_calibrated_by_default_and_a_run_with_no_calibration_answers_as_before(run, copy):
    (copy / CALIBRATION).unlink()
    older, [cloud] = pctrain.load(copy, Extents()), surfaces([0.6])
    assert run.result()["calibration_error"] < 0.05 < 0.12 < older.evaluate().calibration_error
    assert "the run is not calibrated" in older.evaluate().text()
    [before], [after] = older.predict(cloud), run.predict(cloud)
    assert before.probabilities["low"] == pytest.approx(float(older.logits(cloud).softmax(0)[0]))
    assert before.probabilities["low"] < 0.9 < after.probabilities["low"]
    assert (before.novelty, before.is_novel) == (None, None)
    assert pctrain.load(run, Extents()).predict(cloud) == [after]


def test_resuming_a_finished_run_calibrates_it_as_fit_did(run, copy):
    (copy / CALIBRATION).unlink()
    pctrain.resume(copy, Extents(), quiet=True)
    assert pctrain.load(copy, Extents()).predict(surfaces([0.7])) == run.predict(surfaces([0.7]))


def test_the_test_split_has_no_part_in_the_calibration(run, monkeypatch):
    opened, original = [], pcprep.Output.open
    output = pcprep.open_output(run.data.path)
    monkeypatch.setattr(pcprep.Output, "open", lambda self, split: opened.append(split) or original(self, split))
    calibrating.calibrate(run, run.network, output)
    assert set(opened) == {"train"}


def test_validation_shapes_correct_a_model_that_has_learned_random_labels_by_heart(tmp_path):
    labels = np.random.default_rng(0).integers(2, size=460)
    splits = np.repeat(["train", "val", "test"], [30, 330, 100])
    data = pcprep.from_arrays(surfaces(np.ones(460), count=32), labels, cache=tmp_path, splits=splits).fps(32)
    settings = {"epochs": 15, "shuffle_points": False, "shift": 0, "label_smoothing": 0}
    blind, checked = (
        fit(data, tmp_path / name, nn.Sequential(nn.Flatten(), nn.Linear(96, 2)), val_fraction=share, **settings)
        for name, share in (("blind", 0), ("checked", None))
    )
    assert checked.result()["temperature"] > 2 * blind.result()["temperature"]
    assert checked.result()["calibration_error"] < blind.result()["calibration_error"]


def test_validation_shapes_that_the_first_run_was_trained_on_have_no_part_in_the_calibration(run, eggs, tmp_path):
    with patch.object(calibrating, "_temperature", return_value=1.0) as fitted:
        for name, first in ("tuned", run), ("new", None):
            fit(eggs, tmp_path / name, from_run=first, val_fraction=0.2, epochs=1, test=False)
    assert [call.args[1] is None for call in fitted.call_args_list] == [True, False]


def test_a_compiled_model_is_calibrated_as_the_plain_one_is(eggs, tmp_path):
    models = {"plain": Extents(), "compiled": torch.compile(Extents(), backend="eager")}
    runs = [fit(eggs, tmp_path / name, model, epochs=1, test=False) for name, model in models.items()]
    torch.testing.assert_close(*(one.network.calibration.state_dict() for one in runs))


def test_noise_and_a_shape_of_another_kind_are_flagged_and_few_ordinary_shapes_are(run):
    noise, needle = np.random.default_rng(0).uniform(-1, 1, (5, NPOINT, 3)), surfaces([8])
    answers = run.predict(noise, needle)
    assert all(one.is_novel and one.as_json()["novelty"] > 1 for one in answers)
    assert "(unlike the training shapes: novelty " in answers[0].text(top=1)
    ordinary = run.predict(surfaces(np.exp(np.random.default_rng(2).normal(-0.5, 0.07, 100)), seed=2))
    assert np.mean([one.is_novel for one in ordinary]) <= 0.1


def test_a_model_with_no_linear_layer_still_flags_noise(eggs, tmp_path):
    model = nn.Sequential(nn.Conv1d(NPOINT, 2, 3), nn.Flatten())
    answers = fit(eggs, tmp_path, model, epochs=1).predict(np.random.default_rng(0).random((NPOINT, 3)), surfaces([1]))
    assert [one.is_novel for one in answers] == [True, False]


def test_copies_among_the_training_shapes_do_not_tighten_the_limit(tmp_path):
    clouds, labels = surfaces(np.linspace(0.2, 3, 8), count=32), np.arange(8) // 4
    data = pcprep.from_arrays(clouds.repeat(5, 0), labels.repeat(5), cache=tmp_path, splits="train").fps(32)
    run = fit(data, tmp_path / "run", epochs=1, shift=0)
    assert run.network.calibration.distance_limit > 0.01


def test_threads_that_share_a_run_get_their_own_novelty(run):
    clouds = surfaces(np.linspace(0.2, 4, 40))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run.predict, clouds)) == list(map(run.predict, clouds))


def test_bulk_is_blind_to_pose_scale_and_padding():
    torch.manual_seed(0)
    noise, turn = torch.rand(3, 300, 3), torch.linalg.qr(torch.randn(3, 3))[0]
    padded = noise.repeat(1, 3, 1)
    torch.testing.assert_close(bulk(padded @ turn * 1e-3, torch.full((3,), 300)), bulk(noise), atol=2e-3, rtol=0)
    assert bulk(noise).min() > 0.55
    assert bulk(torch.cat([noise * torch.tensor([1, 1, 0]), torch.ones_like(noise)])).max() < 1e-6


def test_a_large_split_is_sampled_with_some_shapes_of_every_class():
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [100_000, 20, 3]))
    drawn = calibrating._drawn(labels, np.random.default_rng(0))
    assert len(set(drawn)) == calibrating.MOST_SHAPES
    assert (np.bincount(labels[drawn])[1:] >= [calibrating.LEAST_OF_A_CLASS, 3]).all()


def test_a_damaged_calibration_is_refused(copy):
    shutil.copy(copy / "shapes.safetensors", copy / CALIBRATION)
    with pytest.raises(DamagedError, match=CALIBRATION):
        pctrain.load(copy, Extents())


def test_a_rare_class_is_not_ignored_and_does_not_swallow_the_common_one(tmp_path):
    data = prepared(tmp_path, (300, 8), spread=0.15, test=50)
    plain, default = (fit(data, tmp_path / str(on), balance=on).result()["recall"] for on in (False, None))
    assert plain["tall"] < 0.3
    assert min(default.values()) > 0.6


def test_mildly_uneven_classes_train_as_without_balance(run):
    assert not any(logit_offsets(replace(run, class_sizes=[100, 15, 0])))
    assert logit_offsets(replace(run, class_sizes=[100, 10, 0])) == pytest.approx([0, -1.524, 0], abs=1e-3)


def test_balance_is_refused_for_a_segmenter(objects):
    with pytest.raises(InputError, match="balance"):
        pctrain.fit("pointnet", objects, balance=True)


def test_precision_recall_f1_the_interval_and_the_calibration_error_of_known_answers():
    shares = np.array([[0.9, 0.05, 0.05]] * 4 + [[0.3, 0.5, 0.2]] * 2)
    scores = pctrain.Scores(
        list("abc"), list("uvwxyz"), np.array([0, 0, 0, 2, 1, 0]), 2 * np.log(shares), temperature=2
    )
    found = json.loads(json.dumps(scores.as_json()))
    assert found["precision"] == {"a": 0.75, "b": 0.5, "c": None}
    assert found["recall"] == {"a": 0.75, "b": 1, "c": 0}
    assert found["f1"] == pytest.approx({"a": 0.75, "b": 2 / 3, "c": 0})
    assert found["accuracy_interval"] == pytest.approx([0.3000, 0.9032], abs=1e-4)  # Wilson's, for 4 of 6.
    assert found["calibration_error"] == pytest.approx(4 / 6 * (0.9 - 0.75))
    assert "| c     | 1      | -         | 0.0%   | 0.0%  |" in scores.text()
