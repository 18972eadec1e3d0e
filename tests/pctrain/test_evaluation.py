import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import pcprep
import pctrain
from pctrain import Execution, Testing, Training
from pctrain.evaluation.tester import Tester as SplitTester
from pctrain.tasks.class_scores import Scores
from tests.datasets import box_off

CPU = Execution("cpu")


@pytest.fixture(scope="module", params=["pointnet2", "voxnet"])
def run(request, boxes, tmp_path_factory):
    settings = Training(epochs=2, batch_size=6, normals=request.param == "pointnet2")
    return pctrain.fit(request.param, boxes, settings, out=tmp_path_factory.mktemp("run"))


def test_five_shapes_with_only_the_last_wrong_score_eighty_percent(boxes, tmp_path, monkeypatch):
    run = pctrain.fit("voxnet", boxes, Training(epochs=1), out=tmp_path, execution=CPU)
    shards = pcprep.open_shards(boxes / "voxels-12", "test")
    tester = SplitTester(run, shards, Testing(batch_size=4), torch.device("cpu"), np.arange(5))
    answer = torch.eye(3)
    monkeypatch.setattr(run.network, "logits", lambda batch: answer[(batch["label"] + (batch["index"] == 4)) % 3])
    scores = tester.score(run.network)
    assert (scores.accuracy, scores.samples) == (0.8, 5)


def test_the_class_mean_counts_each_present_class_alike():
    logits = np.array([[1, 0, 0], [1, 0, 0], [0, 3, 0], [0, 0, 1], [0, 1, 0]], np.float32)
    scores = Scores(["a", "b", "c"], list("vwxyz"), np.array([0, 0, 0, 0, 1]), logits)
    assert scores.confusion.tolist() == [[2, 1, 1], [0, 1, 0], [0, 0, 0]]
    assert (scores.accuracy, scores.class_accuracy, scores.per_class) == (0.6, 0.75, {"a": 0.5, "b": 1.0})
    assert [(one["id"], one["predicted"]) for one in scores.worst()] == [("x", "b"), ("y", "c")]


def test_a_result_repeats_and_does_not_depend_on_the_batch_size(run):
    testing = Testing(votes=3, rotate="so3" if run.takes == "points" else "none")
    first, again = (pctrain.evaluate(run, testing=testing) for _ in range(2))
    other = pctrain.evaluate(run, testing=replace(testing, batch_size=4))
    for name in "logits", "voted_logits":
        np.testing.assert_array_equal(getattr(first, name), getattr(again, name))
        np.testing.assert_allclose(getattr(first, name), getattr(other, name), atol=1e-5)
    assert not np.array_equal(first.logits, first.voted_logits)


def test_fewer_points_and_rotations_change_what_a_point_model_sees_and_are_refused_for_voxels(run):
    plain = pctrain.evaluate(run).logits
    for testing in Testing(npoint=8), Testing(rotate="z"):
        if run.takes == "points":
            assert not np.allclose(pctrain.evaluate(run, testing=testing).logits, plain, atol=1e-6)
        else:
            with pytest.raises(pcprep.PcprepError, match="points"):
                pctrain.evaluate(run, testing=testing)


def test_a_raw_file_gets_the_logits_that_evaluation_gives_it_under_any_name(run, boxes, tmp_path):
    scores = pctrain.evaluate(run)
    for name, logits in zip(scores.ids, scores.logits, strict=True):
        [file] = (boxes.parents[1] / "boxes").rglob(f"{name.rpartition('/')[2]}*")
        np.testing.assert_allclose(run.logits(shutil.copy(file, tmp_path / "other.OFF")), logits, atol=1e-5)


def test_a_folder_gets_the_probabilities_that_its_files_get_one_by_one(run, boxes, monkeypatch):
    monkeypatch.setattr("pctrain.predict._SHAPES_AT_A_TIME", 8)
    predictions = run.predict(boxes.parents[1] / "boxes" / "bed")
    assert len(predictions) == 9
    for one in predictions:
        logits = run.logits(one.file) / run.network.calibration.temperature
        alone = dict(zip(run.classes, logits.softmax(0).tolist(), strict=True))
        assert one.probabilities == pytest.approx(alone, abs=1e-6)


def test_other_units_and_an_offset_give_the_same_arrays(run, tmp_path):
    (tmp_path / "a.off").write_bytes(box_off(4, 6, 5, lean=2))
    (tmp_path / "needle.off").write_bytes(box_off(1, 1, 50))
    lines = box_off(4, 6, 5, lean=2).decode().splitlines()
    lines[2:10] = [" ".join(str(float(value) * 25.4 + 1e6) for value in line.split()) for line in lines[2:10]]
    (tmp_path / "b.off").write_text("\n".join(lines))
    name = "points" if run.takes == "points" else "cells"
    original, moved, needle = (
        run.data.lineage.prepare(tmp_path / file).batched()[name] for file in ("a.off", "b.off", "needle.off")
    )
    np.testing.assert_allclose(moved, original, atol=1e-5)
    assert needle.shape != original.shape or not np.allclose(needle, original, atol=0.1)


def test_a_run_on_rotated_voxels_votes_over_them_in_evaluation_and_in_prediction(prepared, cli, tmp_path):
    cli("voxelize --grid 12 --rotations 3")
    [output] = prepared.glob("voxels-12-*")
    run = pctrain.fit("voxnet", output, Training(epochs=1), execution=CPU)
    scores, views = pctrain.evaluate(run), pcprep.open_shards(output, "test")[0]["voxels"]
    expected = run.model(torch.tensor(views)).mean(0).detach()
    [file] = (tmp_path / "shapes").rglob(f"{scores.ids[0].rpartition('/')[2]}*")
    np.testing.assert_allclose(scores.logits[0], expected, atol=1e-5)
    np.testing.assert_allclose(run.logits(file), expected, atol=1e-5)
