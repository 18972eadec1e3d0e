"""The trainer as a script or a notebook uses it."""

import importlib
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import pcprep
import pctrain
from pcprep import PcprepError, Shape
from pcprep.stages import STAGES
from pctrain.models import MODELS
from pctrain.outputs import train_and_held_out
from tests.datasets import cloud, mesh_files, npy, write_folder
from tests.pctrain.test_seen import resplit


@pytest.fixture
def run(mlp, boxes, tmp_path):
    return pctrain.fit(mlp, boxes, out=tmp_path / "run", quiet=True)


def prepare(name, files):
    data = pcprep.import_dataset(write_folder(Path(name), files))
    data.resample(64)
    return data.fps(32)


def test_fit_takes_an_output_and_keywords_and_shows_each_epoch_unless_quiet(mlp, cli, capsys, caplog):
    caplog.set_level("WARNING", "pctrain")  # An earlier test's command may have lowered it.
    points = prepare("shapes", mesh_files())
    run = pctrain.fit(mlp, points, epochs=3, width=4, device="cpu", test=False)
    assert "epoch 3/3: loss" in capsys.readouterr().err
    assert (repr(run), run.result()) == (f"<Run {Path('runs/mlp-1')}: mlp, 3 classes, epoch 3/3>", None)
    assert pctrain.resume(run, test=True, quiet=True).result()["samples"] == 6
    pctrain.fit(mlp, pcprep.open_dataset("cache/shapes"), quiet=True)
    assert capsys.readouterr() == ("", "")


def test_a_keyword_that_is_no_setting_is_refused_with_those_that_are(mlp, boxes, run, monkeypatch):
    monkeypatch.setattr("pcprep.advice._is_as_written", False)
    for call, cause in [
        (lambda: pctrain.fit(mlp, boxes, epoks=3), r"no setting 'epoks'.* epochs, .* width, device"),
        (lambda: pctrain.fit(mlp, boxes, out=run), r"pctrain\.resume\("),
        (lambda: pctrain.Training(epoks=3), "no setting 'epoks'"),
        (lambda: pctrain.resume(run, epochs=3), "leave out epochs"),
        (lambda: run.evaluate(vote=3), r"no setting 'vote'.* votes"),
    ]:
        with pytest.raises(PcprepError, match=cause):
            call()


def test_a_cloud_gets_one_answer_in_any_form(run, tmp_path):
    clouds = np.stack([cloud(seed) * [1 + seed, 1, 1] for seed in range(3)])
    (tmp_path / "a.npy").write_bytes(npy(clouds[0]))
    expected = [run.predict(one)[0].probabilities for one in clouds]
    assert expected[0] != expected[1]
    mixed = [tmp_path / "a.npy", Shape(clouds[1]), clouds[2].tolist()]
    for given in clouds, torch.tensor(clouds), list(clouds), mixed, iter(clouds):
        assert [one.probabilities for one in run.predict(given)] == [pytest.approx(one) for one in expected]
    assert [one.file for one in run.predict(*mixed)] == [str(mixed[0]), None, None]
    assert repr(run.predict(clouds[0])[0]).startswith(f"<Prediction {next(iter(expected[0]))} ")


def test_a_bad_array_is_named_by_its_place_and_the_others_are_answered(run):
    for call in run.embed, run.predict:
        with pytest.raises(pctrain.PredictionError) as raised:
            call([cloud(0), np.zeros((5, 2)), None, cloud(1)])
        assert list(raised.value.failures) == ["shape 1", "shape 2"]
    assert len(raised.value.predictions) == 2


@pytest.mark.parametrize("name", ["mlp", "pointnet2", "voxnet", "sparsevoxnet"])
def test_an_embedding_is_what_the_head_turns_into_logits(mlp, boxes, tmp_path, name):
    run, clouds = pctrain.fit(name, boxes, epochs=1, out=tmp_path, test=False), [cloud(0), cloud(1) * [9, 1, 1]]
    head = run.model[1] if name == mlp else run.model.head[1:] if MODELS[name].takes == "voxels" else run.model.head
    torch.testing.assert_close(head(torch.tensor(run.embed(clouds))), torch.stack(list(map(run.logits, clouds))))


def test_a_run_or_its_folder_is_evaluated_with_keywords(run):
    scores = run.evaluate(split="train", votes=2)
    assert repr(scores).startswith(f"<Scores: accuracy {scores.accuracy:.2%}")
    assert "on 18 shapes; voted accuracy" in repr(scores)
    assert pctrain.evaluate(run.folder, split="train", votes=2, device="cpu").as_json() == scores.as_json()


def test_a_comparison_prints_as_a_table_and_displays_with_its_names_as_text(run, tmp_path):
    comparison = pctrain.compare([run, shutil.copytree(run, tmp_path / "a&b")])
    assert len(str(comparison).splitlines()) == 4
    assert "a&amp;b</td>" in comparison._repr_html_()
    assert comparison.plot()._repr_png_().startswith(b"\x89PNG")


def test_every_public_name_is_listed_and_is_no_module_by_mistake():
    assert {"fit", "compare", "evaluate", "register_model"} <= set(dir(pctrain))
    assert [name for name in dir(pctrain) if not callable(getattr(pctrain, name))] == ["data", "ops"]


def test_data_that_is_all_test_and_has_some_classes_is_matched_by_name_and_not_trained_on(mlp, cli):
    run = pctrain.fit(mlp, prepare("all", mesh_files()))
    some = prepare("some", {name: data for name, data in mesh_files().items() if "table/test" in name})
    whole, part = run.evaluate(), run.evaluate(some)
    assert part.confusion.tolist() == [[0, 0, 0], [0, 0, 0], whole.confusion[2].tolist()]
    with pytest.raises(PcprepError, match="has no train split"):
        pctrain.fit(mlp, some)


def test_the_items_of_one_shape_are_held_out_left_out_and_scored_together(mlp, cli):
    pcprep.register_stage(importlib.import_module("tests.plugins.slices").Slices)
    try:
        prepare("first", mesh_files()), prepare("second", resplit())
        first, second = (pcprep.open_dataset(f"cache/{name}").slices(3) for name in ("first", "second"))
        run = pctrain.fit(mlp, first, val_fraction=0.25)
        owners = np.array(first.open().owners)
        kept, held = (set(owners[part]) for part in train_and_held_out(first.open(), run.training, run.held_out))
        assert (len(kept), len(held), run.history()[0]["val_shapes"]) == (9, 3, 3)
        scores = run.evaluate(second)
        assert scores.left_out == sum(name.endswith("0000") for name in kept) > 0
        assert scores.samples == 9 - scores.left_out
        [file] = Path("second").rglob(f"{scores.ids[-1]}.off")
        np.testing.assert_allclose(run.logits(file), scores.logits[-1], atol=1e-5)
    finally:
        del STAGES["slices"]
