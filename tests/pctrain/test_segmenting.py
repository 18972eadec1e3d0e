"""Training and scoring a segmenter, on synthetic clouds."""

import json
import shutil
import signal
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import pcprep
import pctrain
from pcprep import InputError, Output, PcprepError
from pctrain import ShardLoader, Training, graphs
from pctrain.outputs import why_unsegmentable
from pctrain.tasks.point_loss import plain_point_loss, point_loss
from pctrain.tasks.segment import Segment
from tests.pctrain.objects import PARTS, cloud
from tests.pctrain.own_modules import Labeller, Mean
from tests.stand_in import stand_in_gpu

QUICK = {"epochs": 2, "batch_size": 6, "learning_rate": 0.05, "device": "cpu", "precision": "fp32", "quiet": True}
QUICK |= {"find_category": False}


@pytest.fixture(scope="module")
def run(objects, tmp_path_factory):
    return pctrain.fit(
        Labeller(), objects, out=tmp_path_factory.mktemp("run"), **QUICK | {"epochs": 30, "find_category": True}
    )


def files_of(objects, split):
    return sorted(objects.path.parents[2].glob(f"objects/*/{split}/*.ply"))


def published_score(truth, answer, parts):
    """As in PointNet++'s evaluate.py, point by point, less the unlabelled."""
    pairs, ious = [(true, given) for true, given in zip(truth, answer, strict=True) if true >= 0], []
    for part in parts:
        both = sum(true == part and given == part for true, given in pairs)
        either = sum(true == part or given == part for true, given in pairs)
        ious.append(both / either if either else 1.0)
    return sum(ious) / len(ious)


def assert_same_weights(run, other):
    torch.testing.assert_close(
        *({k: v.cpu() for k, v in one.model.state_dict().items()} for one in (run, other)), rtol=0, atol=0
    )


@pytest.mark.parametrize(
    ("loss", "dtype"), list(product([point_loss, plain_point_loss], [torch.float32, torch.bfloat16]))
)
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("iou_weight", [0, 0.7])
def test_the_loss_is_each_shapes_cross_entropy_and_soft_iou_among_its_parts(loss, dtype, seed, iou_weight):
    torch.manual_seed(seed)
    size, classes, smoothing = [1, 33, 70, 200][seed], [9, 1, 5, 50][seed], [0.2, 0.1, 0, 0.3][seed]
    logits = (torch.randn(5, size, classes) * 3**seed).to(dtype).requires_grad_()
    allowed, targets = torch.rand(5, classes) < 0.4, torch.randint(-1, classes, (5, size))
    allowed[:, 0], allowed[0], targets[1], targets[0, 0] = True, True, -1, 0
    expected, counts = 0, torch.zeros(2, dtype=torch.int64)
    for rows, truth, mask in zip(logits, targets, allowed, strict=True):
        parts = mask.nonzero()[:, 0]
        points, places = (truth[:, None] == parts).nonzero().T
        if len(points):
            own = rows[points][:, parts].double()
            expected += functional.cross_entropy(own, places, label_smoothing=smoothing) / 5
            shares, is_true = own.softmax(1), functional.one_hot(places, len(parts))
            ious = ((shares * is_true).sum(0) + 2) / ((1 - (1 - shares) * (1 - is_true)).sum(0) + 2)
            expected += iou_weight * (1 - ious.mean()) / 5
            counts += torch.tensor([(own.argmax(1) == places).sum(), len(points)])
    value, counted = loss(logits, targets, allowed, smoothing, iou_weight)
    assert (value.item(), counted.tolist()) == (pytest.approx(expected.item(), rel=1e-5, abs=1e-6), counts.tolist())
    torch.testing.assert_close(*(torch.autograd.grad(3 * one, logits)[0] for one in (value, expected)))


def test_threads_change_neither_the_loss_nor_its_gradient(monkeypatch):
    torch.manual_seed(0)
    logits, targets = torch.randn(9, 4000, 5, requires_grad=True), torch.randint(-1, 5, (9, 4000))
    allowed, results = torch.arange(5) <= torch.arange(9)[:, None] % 5, []
    for threads in 1, 3:
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        loss, counts = point_loss(logits, targets, allowed, 0.1, 2)
        results.append([loss, counts, *torch.autograd.grad(loss, logits)])
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_logit_that_is_not_finite_shows_in_the_loss(bad):
    logits = torch.zeros(1, 3, 2)
    logits[0, 1, 1] = bad
    assert not point_loss(logits, torch.zeros(1, 3, dtype=torch.int64), torch.ones(1, 2, dtype=bool), 0)[0].isfinite()


@pytest.mark.parametrize("point_dropout", [0, 0.9])
def test_padding_copies_and_unlabelled_points_count_in_no_loss(run, objects, point_dropout):
    loader = ShardLoader(objects, batch_size=36, augmentation=Training(point_dropout=point_dropout))
    task = Segment.of(run, torch.device("cpu"))
    batch, logits = next(iter(loader)), torch.randn(36, 64, 7, requires_grad=True)
    loss, (_, labelled) = task.loss(logits, batch, run.training)
    is_learnt = torch.autograd.grad(loss, logits)[0].any(2)
    clouds = zip(batch["points"], batch["segment"], strict=True)
    assert batch["count"].min() < 64
    assert labelled == sum(len(points[segment >= 0].unique(dim=0)) for points, segment in clouds)
    assert not is_learnt[(batch["segment"] < 0) | (torch.arange(64) >= batch["count"][:, None])].any()


def test_it_learns_the_parts_and_to_find_the_category(run):
    result = run.result()
    assert (run.task, run.parts) == ("segment", PARTS)
    assert min(result["instance_miou"], result["class_miou"], run.history()[-1]["val_instance_miou"]) > 0.8
    assert (result["category_accuracy"], result["whole_clouds"]) == (1, True)


@pytest.mark.parametrize("batch_size", [1, 5, 32])
def test_scoring_the_files_of_predict_by_the_published_definition_gives_the_figure_of_eval(
    run, objects, tmp_path, batch_size
):
    by_category, points, has_absent_part = {}, 0, False
    for file in files_of(objects, "test"):
        [answer] = run.predict(file, category=(category := file.parents[1].name), out=tmp_path)
        truth, given = (pcprep.read(one).attributes["segment"].tolist() for one in (file, answer.out))
        by_category.setdefault(category, []).append(published_score(truth, given, PARTS[category]))
        points += sum(number >= 0 for number in truth)
        has_absent_part |= not set(PARTS[category]) <= {*truth, *given}
    scores = run.evaluate(batch_size=batch_size).as_json()
    assert has_absent_part
    assert scores["instance_miou"] == pytest.approx(np.mean(np.concatenate(list(by_category.values()))), abs=1e-14)
    assert scores["per_class"] == pytest.approx({name: np.mean(own) for name, own in by_category.items()}, abs=1e-14)
    assert scores["class_miou"] == pytest.approx(np.mean([np.mean(own) for own in by_category.values()]), abs=1e-14)
    assert scores["points"] == points
    assert scores == run.result()


def test_votes_turns_and_fewer_points_keep_each_point_with_its_label(run):
    plain, voted = run.evaluate(), run.evaluate(votes=4, split="train")
    assert voted.instance_miou == run.evaluate(split="train").instance_miou != voted.voted.instance_miou > 0.8
    turned, fewer = run.evaluate(rotate="z"), run.evaluate(npoint=24)
    assert turned.per_class["post"] > 0.8 > turned.per_class["slab"]  # A post's parts are told by height alone.
    assert (fewer.labelled == plain.labelled).all()
    assert plain.instance_miou != fewer.instance_miou > 0.6


def test_other_data_is_scored_by_its_names_and_numbers(run, objects, tmp_path):
    shutil.copytree(objects.path.parents[2] / "objects/slab/test", tmp_path / "slabs/slab/test")
    other = pcprep.import_dataset(tmp_path / "slabs", cache=tmp_path / "cache").fps(64)
    assert run.evaluate(other).per_class == {"slab": run.result()["per_class"]["slab"]}


def test_a_part_that_training_never_had_scores_nothing(run, tmp_path):
    ball = cloud("ball", 0)
    ball.attributes["segment"][:] = truth = np.where(ball.points[:, 2] > 10, 6, 9)
    (folder := tmp_path / "balls/ball/test").mkdir(parents=True)
    pcprep.write(folder / "ball.ply", ball)
    scores = run.evaluate(pcprep.import_dataset(tmp_path / "balls", cache=tmp_path / "cache").fps(32), npoint=32)
    assert scores.instance_miou == pytest.approx(published_score(truth, [6] * len(truth), [6, 9]))
    assert "does not know score 0, in 1 shape" in scores.text()


def test_a_copy_without_its_source_is_scored_on_its_samples_and_says_so(run, objects, tmp_path):
    scores = run.evaluate(shutil.copytree(objects.path, tmp_path / "copy"), split="val")
    assert scores.instance_miou == pytest.approx(run.history()[-1]["val_instance_miou"])
    assert "on the stored samples of 6 shapes" in scores.text()


@pytest.mark.parametrize("memory_budget", [None, "8kB"], ids=["in memory", "streamed"])
def test_a_run_that_is_stopped_within_an_epoch_ends_with_the_same_weights(objects, tmp_path, memory_budget):
    whole = pctrain.fit(Labeller(), objects, out=tmp_path / "whole", memory_budget=memory_budget, **QUICK)
    stopping = Labeller(before_step=lambda step: step == 8 and signal.raise_signal(signal.SIGTERM))
    with pytest.raises(PcprepError, match="stopped in epoch 2"):
        pctrain.fit(stopping, objects, out=tmp_path / "cut", memory_budget=memory_budget, **QUICK)
    resumed = pctrain.resume(tmp_path / "cut", Labeller())
    assert_same_weights(resumed, whole)
    assert resumed.history()[-1]["train_accuracy"] == whole.history()[-1]["train_accuracy"]
    assert resumed.data.order == ("streamed" if memory_budget else "global")


def test_on_a_gpu_a_run_with_graphs_ends_with_the_weights_of_one_without(objects, tmp_path, monkeypatch):
    monkeypatch.setattr(graphs.gc, "collect", lambda: 0)
    settings = QUICK | {"device": "cuda", "epochs": 1, "point_dropout": 0.5}
    with stand_in_gpu() as gpu:
        runs = [
            pctrain.fit(Labeller(), objects, out=tmp_path / str(on), cuda_graphs=on, **settings) for on in (True, False)
        ]
        assert_same_weights(*runs)
        assert [graph.replays for graph in gpu.graphs] == [6 - graphs.WARM_UP_STEPS]
        labels = runs[0].predict(file := files_of(objects, "test")[-1], category="slab")[0].labels
    assert (
        labels == pctrain.load(tmp_path / "True", Labeller(), device="cpu").predict(file, category="slab")[0].labels
    ).all()


def test_the_task_is_segment_where_the_points_have_labels_and_the_model_can(cli, mlp, objects, boxes, capsys):
    run = pctrain.fit(mlp, objects, out="parts")
    assert "task: segment into 6 parts of 3 categories, since the points have labels" in capsys.readouterr().err
    assert (run.task, run.training.epochs) == ("segment", 12)
    assert pctrain.fit(mlp, objects, task="classify", out="classes").training.epochs == 2
    assert {pctrain.fit(*given, epochs=1).task for given in [(mlp, boxes), (Mean(), objects)]} == {"classify"}
    assert "| slab" in cli("pctrain eval parts --confusion --plot worst.png")
    assert Path("worst.png").read_bytes().startswith(b"\x89PNG")
    assert [one.id for one in run.evaluate().examples] == [one["id"] for one in run.result()["worst"][:6]]
    assert json.loads(cli("pctrain eval parts --json")) == run.result()
    _, parts, _, classes = cli("pctrain compare parts classes --plot curves.png").split("\n\n")
    assert "| instance mIoU | class mIoU |" in parts
    assert "| accuracy | class mean |" in classes
    assert "instance mIoU" in cli("pctrain fit --resume parts")


def test_scans_with_one_label_throughout_are_classified(mlp, tmp_path):
    names = [*PARTS] * 4
    clouds = [cloud(name, seed).points for seed, name in enumerate(names)]
    scans = [pcprep.Shape(points, attributes={"segment": np.ones(len(points), int)}) for points in clouds]
    output = pcprep.from_arrays(scans, names, name="scans", cache=tmp_path / "cache", test_fraction=0.25).fps(32)
    assert pctrain.fit(mlp, output, out=tmp_path / "run", epochs=1).task == "classify"


def test_a_module_that_takes_no_category_segments_when_asked(objects, tmp_path):
    with pytest.raises(InputError, match="use --task segment"):
        pctrain.fit(nn.Linear(3, 7), objects, out=tmp_path)
    with pytest.raises(InputError, match=r"the shape \(6, 64, 5\), but .* needs \(6, 64, 7\)"):
        pctrain.fit(nn.Linear(3, 5), objects, out=tmp_path, task="segment", **QUICK)
    assert (
        pctrain.fit(nn.Linear(3, 7), objects, out=tmp_path, task="segment", **QUICK).result()["per_class"]["post"] > 0.7
    )


def test_what_cannot_be_done_is_refused(run, objects, boxes, mlp, tmp_path):
    with pytest.raises(InputError, match="cannot be segmented: its points have no labels"):
        pctrain.fit(mlp, boxes, task="segment", out=tmp_path)
    with pytest.raises(InputError, match="--find-category would have no effect"):
        pctrain.fit(mlp, boxes, find_category=False, out=tmp_path)
    with pytest.raises(InputError, match="no val split"):
        pctrain.fit(mlp, boxes, train_on_val=True, out=tmp_path)
    with pytest.raises(InputError, match="is for classifiers"):
        run.embed(np.eye(3))
    assert list(tmp_path.iterdir()) == []


def test_training_on_val_too_validates_on_nothing_and_never_scores_it(objects, tmp_path):
    run = pctrain.fit(Labeller(), objects, out=tmp_path, train_on_val=True, **QUICK)
    assert sum(map(len, run.model.told)) == 2 * (36 + 6)
    assert "val_shapes" not in run.history()[-1]
    with pytest.raises(InputError, match="trained on every shape of the val split"):
        run.evaluate(split="val")


def test_the_finder_changes_nothing_in_the_segmenter_and_is_made_again_after_a_kill(objects, tmp_path):
    without = pctrain.fit(Labeller(), objects, out=tmp_path / "without", **QUICK)
    assert_same_weights(
        pctrain.fit(Labeller(), objects, out=tmp_path / "with", **QUICK | {"find_category": True}), without
    )
    weights = (file := tmp_path / "with/finder.safetensors").read_bytes()
    file.unlink()
    pctrain.resume(tmp_path / "with", Labeller())
    assert file.read_bytes() == weights


def test_the_output_of_a_users_stage_is_refused_since_its_points_may_not_be_the_files(objects):
    own = Output(objects.path, replace(objects.manifest, recipe=objects.manifest.recipe | {"bend": {}}))
    assert why_unsegmentable(objects) is None
    assert "the stage bend may have moved its points" in why_unsegmentable(own)
