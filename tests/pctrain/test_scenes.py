"""Segmenting scenes: from an output of blocks to a labelled file. All scenes here are synthetic."""

import json
import shutil
from dataclasses import replace

import laspy
import numpy as np
import pytest
import torch
from click.testing import CliRunner

import pcprep
import pctrain
from pcprep import InputError
from pctrain.cli import main
from pctrain.data import crops, heights
from pctrain.models import MODELS, Inputs
from pctrain.models.architecture import SCENE_UNIT
from pctrain.models.pyramid import pyramid
from pctrain.tasks.scene import Scene
from pctrain.tasks.scene_scores import SceneScores
from tests.surveys import FEET, METRES, with_wkt

GROUND, TREE, ROOF = 2, 5, 6
QUICK = {"epochs": 2, "npoint": 256, "batch_size": 2, "quiet": True, "device": "cpu"}


def tile(seed, size=3000, side=30):
    """A slope with flat roofs and round crowns. Returns the points, their classes and an intensity that tells them."""
    random = np.random.default_rng(seed)
    points = random.uniform(0, side, (size, 3)) * [1, 1, 0]
    x, y = points[:, :2].T % 15
    classes = np.select([(x < 6) & (y < 8), np.hypot(x - 11, y - 11) < 3], [ROOF, TREE], GROUND)
    points[:, 2] = 0.05 * points[:, 0] + np.select([classes == ROOF, classes == TREE], [5, random.uniform(2, 8, size)])
    return points, classes, classes * 100 + random.integers(300, size=size)


def save(path, points, classes, intensity, offset=(0, 0, 0), wkt=METRES):
    path.parent.mkdir(parents=True, exist_ok=True)
    header = laspy.LasHeader(point_format=6)
    header.scales, header.offsets = [0.01] * 3, offset
    las = laspy.LasData(header)
    las.X, las.Y, las.Z = np.rint(points * 100).astype(np.int32).T
    las.classification, las.intensity, las.gps_time = classes, intensity, np.arange(len(points))
    with_wkt(las, wkt).write(path)
    return path


def iou_of(truth, answer):
    return [np.sum((truth == one) & (answer == one)) / np.sum((truth == one) | (answer == one)) for one in (2, 5, 6)]


def blocks_of(folder, **options):
    return pcprep.import_dataset(folder / "tiles", cache=folder / "cache").blocks(0.5, **options)


@pytest.fixture(scope="module", autouse=True)
def short_epochs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(crops, "CROPS_AN_EPOCH", (4, 4))
        patch.setattr(crops, "_LEAST_CROPS_A_WINDOW", 2)
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    for seed, name in enumerate(["train/a", "train/b", "train/c", "test/d"]):
        points, classes, intensity = tile(seed)
        if seed == 0:  # One stray point.
            points[0, 2], classes[0] = 20, 64
        save(folder / f"tiles/{name}.las", points, classes, intensity)
    return folder


@pytest.fixture(scope="module")
def output(folder):
    return blocks_of(folder)


@pytest.fixture(scope="module")
def run(folder, output):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(crops, "CROPS_AN_EPOCH", (50, 50))
        return pctrain.fit("dela", folder / "cache", out=folder / "run", **QUICK)


def loader_of(output, **options):
    settings = pctrain.Training(**MODELS["dela"]().scene_defaults | {"npoint": 256, "batch_size": 2})
    shards = output.open("train")
    fields, everything = ["intensity", "segment"], np.arange(len(shards))
    return crops.CropLoader(shards, settings, fields, everything, torch.device("cpu"), **options)


def test_fit_learns_scenes_and_says_what_it_chose(run):
    assert run.result()["miou"] > 0.8
    assert list(run.result()["per_class"]) == ["ground", "high vegetation", "building"]
    assert [one.name for one in run.features] == ["intensity", "height"]
    said = "\n".join(Scene.of(run, torch.device("cpu")).remarks())
    assert "at a cell of 0.5" in said
    assert "Too few points to learn: class 64 (1)" in said


def test_the_written_file_differs_only_in_its_classes_and_scores_as_eval_does(run, folder, tmp_path):
    file = folder / "tiles/test/d.las"
    before = file.read_bytes()
    done = CliRunner().invoke(main, ["predict", str(run.folder), str(file), "--out", str(tmp_path), "--confidence"])
    assert done.exit_code == 0, done.output
    given, written = laspy.read(file), laspy.read(tmp_path / "d.las")
    assert file.read_bytes() == before
    assert all(np.array_equal(given[name], written[name]) for name in ("X", "Y", "Z", "intensity", "gps_time"))
    assert 1 / 3 <= written.confidence.min() < written.confidence.max() <= 1
    scores = json.loads(CliRunner().invoke(main, ["eval", str(run.folder), "--json"]).stdout)
    assert scores["points"] == len(given)
    assert scores["miou"] == pytest.approx(np.mean(iou_of(given.classification, written.classification)), abs=1e-12)


def test_a_tile_that_is_moved_by_millions_of_metres_gets_the_same_labels(run, tmp_path):
    near, far = save(tmp_path / "near.las", *tile(7)), save(tmp_path / "far.las", *tile(7), (770_001, 6_277_503, 900))
    here, there = run.predict(near, far)
    assert np.array_equal(here.labels, there.labels)
    assert np.array_equal(here.confidence, there.confidence)


def test_another_sensors_intensity_changes_nothing_and_none_at_all_little(run, tmp_path, caplog):
    points, classes, intensity = tile(8)
    files = [save(tmp_path / f"{gain}.las", points, classes, intensity * gain) for gain in (1, 60, 0)]
    with caplog.at_level("INFO"):
        usual, brighter, blind, array = run.predict(files, points)
    assert np.array_equal(usual.labels, brighter.labels)
    assert min(np.mean(blind.labels == classes), np.mean(np.asarray(array) == classes)) > 0.9
    assert "0.las has no intensity" in caplog.text


def test_a_tile_in_feet_is_labelled_and_scored_as_in_metres(run, tmp_path):
    points, *rest = tile(13)
    feet = save(tmp_path / "tiles/test/feet.las", points / 0.3048, *rest, wkt=FEET)
    usual, converted = run.predict(save(tmp_path / "metres.las", points, *rest), feet)
    assert np.abs(usual.confidence - converted.confidence).mean() < 0.01
    with pytest.raises(InputError, match=r"--cell 1\.64"):
        run.evaluate(blocks_of(tmp_path))
    assert run.evaluate(pcprep.open_dataset(tmp_path / "cache").blocks(1.64)).miou > 0.8


def test_predicting_again_into_a_folder_among_the_tiles_replaces_only_its_own_copies(run, tmp_path, monkeypatch):
    file, out = save(tmp_path / "A.LAS", *tile(14, size=200)), tmp_path / "classified"
    for _ in range(2):
        assert [answer.out for answer in run.predict(tmp_path, out=out)] == [out / "A.LAS"]
    shutil.copy(file, out)
    monkeypatch.delattr(pcprep.Lineage, "open_scene")  # The refusal must come before the work.
    with pytest.raises(pctrain.PredictionError, match="not an earlier labelled copy"):
        run.predict(file, out=out)


def test_splits_with_no_labelled_point_neither_validate_nor_test(tmp_path):
    points, classes, intensity = tile(15, size=300)
    for name, own in {"train/a": classes, "val/b": classes * 0, "test/c": classes * 0}.items():
        save(tmp_path / f"tiles/{name}.las", points, own, intensity)
    run = pctrain.fit("dela", blocks_of(tmp_path), out=tmp_path / "run", **QUICK)
    assert "val_miou" not in run.history()[-1]
    with pytest.raises(InputError, match="no labelled point to score"):
        run.evaluate()


def test_an_area_of_a_file_is_not_scored_if_the_run_was_trained_there(run, folder, tmp_path):
    def areas(seed):
        file, cache = folder / "tiles/train/b.las", tmp_path / str(seed)
        return pcprep.import_dataset(file, cache=cache, test_fraction=0.3, seed=seed).blocks(0.5)

    west = pctrain.fit("dela", areas(0), out=tmp_path / "run", test=False, **QUICK)
    assert west.evaluate(pcprep.open_dataset(tmp_path / "0").blocks(0.5, npoint=500)).left_out == 0
    for trained in run, west:
        with pytest.raises(InputError, match="was trained on every"):
            trained.evaluate(areas(1))


def test_no_seam_shows_between_blocks(run, monkeypatch):
    points, _, _ = tile(9, size=12_000, side=60)
    [whole] = run.predict(points)
    blocks = pcprep.Scene.blocks
    monkeypatch.setattr(pcprep.Scene, "blocks", lambda scene, *_: blocks(scene, 8000))
    [cut] = run.predict(points)
    assert not np.array_equal(whole.confidence, cut.confidence)
    assert np.mean(whole.labels == cut.labels) > 0.99


def test_holes_get_no_class_and_one_point_is_a_scene(run):
    points = tile(10, size=300)[0]
    points[5] = np.nan
    [answer] = run.predict(points)
    assert np.flatnonzero(answer.labels < 0).tolist() == [5]
    assert sum(answer.counts.values()) == 299
    assert len(run.predict(points[:1])[0].labels) == 1


def test_a_scene_in_other_units_gets_a_warning(run, caplog):
    run.predict(points := tile(10)[0])
    assert "far sparser" not in caplog.text
    run.predict(points[:200] * 100)
    assert "far sparser" in caplog.text


def test_pointnet2_covers_every_point_with_crops(output, tmp_path):
    run = pctrain.fit("pointnet2", output, out=tmp_path, test=False, precision="fp32", **QUICK | {"epochs": 1})
    [answer] = run.predict(tile(11, size=500, side=12)[0])
    assert answer.confidence.min() >= 0.33


def test_batches_depend_on_the_seed_the_epoch_and_the_step_alone(output):
    for memory in {}, {"window": 1}:
        first, second = loader_of(output, **memory).batches(0)
        [resumed] = loader_of(output, **memory).batches(0, 1)
        halves = [next(loader_of(output, rank=rank, ranks=2, **memory).batches(0)) for rank in range(2)]
        torch.testing.assert_close(resumed, second, rtol=0, atol=0, equal_nan=True)
        torch.testing.assert_close(torch.cat([half["points"] for half in halves]), first["points"])
        assert not torch.equal(next(loader_of(output, **memory).batches(1))["points"], first["points"])
    assert loader_of(output, memory_budget=1000).order == "streamed"


def test_a_stopped_run_ends_with_the_same_weights(output, tmp_path):
    def stop(*_):
        raise KeyboardInterrupt

    settings = QUICK | {"test": False, "val_fraction": 0.34}
    whole = pctrain.fit("dela", output, out=tmp_path / "whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        pctrain.fit("dela", output, out=tmp_path / "stopped", observers=[stop], **settings)
    resumed = pctrain.resume(tmp_path / "stopped", quiet=True)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    assert 0 < resumed.history()[-1]["val_miou"] == whole.history()[-1]["val_miou"]


def test_a_run_with_other_features_starts_from_all_its_weights(run, output, tmp_path):
    tuned = pctrain.fit("dela", output, from_run=run, features="height", out=tmp_path, test=False, **QUICK)
    assert tuned.start.share == 1


def test_other_data_is_matched_by_class_name_and_scored_as_stored_once_its_files_are_gone(run, tmp_path):
    points, classes, intensity = tile(12)
    classes[:10] = 9
    save(tmp_path / "tiles/test/e.las", points, classes, intensity)
    other = blocks_of(tmp_path)
    assert run.evaluate(other).per_class["water"] == 0
    shutil.rmtree(tmp_path / "tiles")
    assert "stored points of 1 scene" in run.evaluate(other).text()


def test_a_class_in_neither_truth_nor_answer_is_left_out_of_the_mean():
    scores = SceneScores(["ground", "car", "pole"], np.array([[3, 1, 0], [0, 4, 0], [0, 0, 0]]), 1, is_whole=True)
    assert scores.miou == pytest.approx((3 / 4 + 4 / 5) / 2)
    assert "in neither truth nor answer: pole" in scores.text(confusion=True)


def test_the_loss_ignores_unlabelled_points(run):
    task, logits = Scene.of(run, torch.device("cpu")), torch.randn(1, 5, 3, requires_grad=True)
    segment = torch.tensor([[*run.known_parts, -1, 64]])
    loss, counts = task.loss(logits, {"segment": segment}, replace(run.training, label_smoothing=0.0))
    entropy = torch.nn.functional.cross_entropy(logits[0, :3], torch.arange(3), task.weights)
    assert 0 < loss - entropy < 1
    assert counts.tolist() == [(logits[0, :3].argmax(1) == torch.arange(3)).sum(), 3]
    assert not torch.autograd.grad(loss, logits)[0][0, 3:].any()


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("dela", {"task": "classify"}, "holds scenes"),
        ("dela", {"find_category": False}, "no effect"),
        ("dela", {"features": "colors"}, "no feature 'colors'"),
        ("equivariant", {}, "cannot label points"),
    ],
)
def test_what_scenes_cannot_do_is_refused(output, tmp_path, model, settings, message):
    with pytest.raises(InputError, match=message):
        pctrain.fit(model, output, out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_options_for_shapes_are_refused(run):
    with pytest.raises(InputError, match="is for shapes"):
        run.evaluate(votes=2)
    with pytest.raises(InputError, match="no effect"):
        run.predict(tile(0)[0], category="car")


def test_heights_follow_their_definition_even_with_far_outliers():
    random = np.random.default_rng(0)
    points = random.uniform(0, [400, 30, 9], (300, 3)).astype(np.float32)
    points[:2, :2] = [[3e6, 3e6], [-2e5, 9]]
    pixels, z = np.floor(points[:, :2] / heights.PIXEL), points[:, 2]
    gaps = np.abs(pixels[:, None] - pixels).max(2)
    found = np.exp(heights.local_heights(points)) - 0.25
    assert found[:, heights.COUNT_CHANNEL] == pytest.approx((gaps == 0).sum(1), abs=1e-4)
    assert found[:, 2] == pytest.approx(np.where(gaps <= 1, z, -np.inf).max(1) - z, abs=1e-4)
    for number, radius in enumerate(heights.RADII):
        assert found[:, 4 + 2 * number] == pytest.approx(z - np.where(gaps <= radius, z, np.inf).min(1), abs=1e-4)


def test_a_box_on_a_slope_has_its_height_above_the_opening():
    x, y = np.mgrid[:120:2, :120:2].reshape(2, -1).astype(np.float32)
    box = (np.maximum(abs(x - 60), abs(y - 60)) < 5) * np.float32(6)
    above = np.exp(heights.local_heights(np.stack([x, y, 0.2 * x + box], 1))[:, 7]) - 0.25
    assert above[(box == 0) & (x < 100)] == pytest.approx(0, abs=1e-4)
    assert above[box > 0] == pytest.approx(5, abs=1.1)


def test_a_pyramid_keeps_clouds_apart_and_puts_each_point_in_its_cell():
    clouds = np.random.default_rng(0).uniform(-9, 9, (2, 200, 3)).astype(np.float32)
    fine, coarse = pyramid(clouds, (1, 6), 8)
    cells = np.c_[np.arange(400) // 200, np.floor(clouds.reshape(-1, 3) / 6)]
    assert np.array_equal(coarse.parents[:, None] == coarse.parents, (cells[:, None] == cells).all(2))
    assert (coarse.parents[coarse.children] == np.arange(len(coarse.children))[:, None]).all()
    assert (fine.neighbors // 200 == np.arange(400)[:, None] // 200).all()
    turned = clouds @ np.float32([[0.6, 0.8, 0], [0.8, -0.6, 0], [0, 0, 1]])
    assert pyramid(turned, (1,), 8)[0].shapes == pytest.approx(fine.shapes, abs=1e-3)


@pytest.mark.parametrize("size", ["small", "medium", "large"])
def test_dela_gives_finite_logits_for_copies_of_one_point(size):
    model = MODELS["dela"](size=size).build_scene_segmenter(4, Inputs(5)).eval()
    assert model(torch.ones(1, 3, 5) / SCENE_UNIT).isfinite().all()
