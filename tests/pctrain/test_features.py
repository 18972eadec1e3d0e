"""Training on attributes, size and height. The data is synthetic."""

import shutil

import numpy as np
import pytest
import torch

import pcprep
import pctrain
from pcprep import PcprepError, Shape
from pctrain.features import Encoder
from pctrain.run import Feature
from tests.datasets import cloud

GREY = (0.5, 0.5, 0.5)
CLASSES = {"red": ((0.8, 0.2, 0.2), 2), "blue": ((0.2, 0.2, 0.8), 2), "small": (GREY, 1), "large": (GREY, 4)}


def blob(name, random):
    """Every class has the same forms. Two differ only in colour, and two only in size."""
    color, size = CLASSES[name]
    points = random.uniform(-1, 1, (48, 3)) * random.uniform(0.8, 1, 3) * size + random.normal(size=3)
    attributes = {"colors": random.normal(color, 0.03, (48, 3)), "intensity": random.uniform(1e4, 2e4, 48)}
    return Shape(points, attributes=attributes | {"segment": random.integers(3, size=48, dtype=np.int32)})


@pytest.fixture(scope="module")
def blobs():
    random, labels = np.random.default_rng(0), list(CLASSES) * 32
    return [blob(name, random) for name in labels], labels


@pytest.fixture(scope="module")
def data(blobs, tmp_path_factory):
    data = pcprep.from_arrays(*blobs, cache=tmp_path_factory.mktemp("blobs"), splits=["train"] * 64 + ["test"] * 64)
    data.resample(48), data.fps(32), data.voxelize(12)
    return data


def test_colour_and_size_separate_classes_that_positions_cannot(mlp, data, cli):
    fit = f"pctrain fit mlp --shards '{data.path}' --task classify --epochs 30 --batch-size 16"
    cli(f"{fit} --out plain")
    cli(f"{fit} --out both --features colors,size")
    assert pctrain.Run.open("plain").result()["accuracy"] < 0.45
    assert pctrain.Run.open("both").result()["accuracy"] > 0.95


@pytest.mark.parametrize("name", ["pointnet", "voxnet", "sparsevoxnet"])
def test_a_shape_gets_the_logits_of_evaluation_with_every_feature(data, blobs, tmp_path, name):
    features = ["height", "colors", "size", "intensity"]
    output = data.outputs["fps-32" if name == "pointnet" else "voxels-12"]
    pctrain.fit(name, output, task="classify", features=features, epochs=1, out=tmp_path, test=False)
    run = pctrain.load(tmp_path)
    scores = run.evaluate(votes=2)
    shape = blobs[0][int(scores.ids[0])]
    np.testing.assert_allclose(run.logits(shape), scores.logits[0], atol=1e-4)
    darker = Shape(shape.points, attributes=shape.attributes | {"colors": shape.attributes["colors"] / 2})
    assert not np.allclose(run.logits(darker), scores.logits[0], atol=1e-4)


def test_the_statistics_are_those_of_the_training_split_and_need_no_cache(mlp, data, blobs, tmp_path):
    output = shutil.copytree(data.fps(32), tmp_path / "copy")
    run = pctrain.fit(mlp, output, task="classify", features="intensity, Size,height", out=tmp_path / "run")
    stored = pcprep.open_shards(output)[:]
    z = stored["points"][..., 2] * stored["scale"][:, None]
    expected = [stored["intensity"].astype(float), np.log(stored["scale"]), z - z.min(1, keepdims=True)]
    shutil.rmtree(output)
    loaded = pctrain.load(run)
    for feature, values in zip(loaded.features, expected, strict=True):
        assert (*feature.mean, *feature.std) == pytest.approx((values.mean(), values.std()), rel=1e-5)
    assert loaded.predict(blobs[0][0]) == run.predict(blobs[0][0])


@pytest.mark.parametrize("voxel_size", [None, 1.0])
def test_a_cells_height_is_in_the_sources_units(data, blobs, voxel_size):
    output = data.voxelize(12, voxel_size=voxel_size)
    loader = pctrain.ShardLoader(output, batch_size=4, shuffle=False, fields=["scale"], sparse=True)
    heights = Encoder([Feature("height", 1, False, (0,), (1,))], voxel_size, loader.device).voxels(next(iter(loader)))
    for name, grid in zip(loader.shards.ids, heights, strict=False):
        assert grid[..., 1].max() == pytest.approx(np.ptp(blobs[0][int(name)].points[:, 2]), abs=1, rel=0.2)


def test_missing_values_and_constant_channels_are_harmless():
    batch = {"points": torch.zeros(1, 3, 3), "wet": torch.tensor([[[1, 7], [3, 7], [torch.nan, 7]]])}
    features = Encoder([Feature("wet", 2)], None, torch.device("cpu")).measured([batch, batch])
    encoded = Encoder(features, None, torch.device("cpu")).points(batch)
    assert encoded[0, :, 3:].tolist() == [[-1, 0], [1, 0], [0, 0]]


def test_the_t_net_turns_positions_and_normals_and_no_colours():
    model, seen = pctrain.build_model("pointnet", 2, normals=True, features=3).eval(), []
    model.input_transform.head[-1].bias.data = -2 * torch.eye(3).flatten()  # The transform is now -I.
    model.first.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    model(clouds := torch.rand(1, 5, 9))
    torch.testing.assert_close(seen[0], clouds[0] * torch.tensor([-1] * 6 + [1] * 3))


@pytest.mark.parametrize("name", ["pointnet", "voxnet"])
@pytest.mark.parametrize(
    ("feature", "cause"), [("colour", "'colour'"), ("normals", "'normals'"), ("segment", "classes")]
)
def test_a_feature_that_the_data_cannot_give_is_refused_with_those_that_it_can(data, tmp_path, name, feature, cause):
    output = data.outputs["fps-32" if name == "pointnet" else "voxels-12"]
    with pytest.raises(PcprepError, match=rf"{cause}.*features are: colors, intensity, size, height"):
        pctrain.fit(name, output, features=feature, out=tmp_path)
    assert not any(tmp_path.iterdir())


def test_predict_says_which_feature_a_file_lacks(mlp, data, blobs, tmp_path):
    run = pctrain.fit(mlp, data, task="classify", features="colors,intensity", out=tmp_path / "run")
    shape = blobs[0][0]
    pcprep.formats.write(tmp_path / "a.ply", Shape(shape.points, attributes={"colors": shape.attributes["colors"]}))
    with pytest.raises(pctrain.PredictionError, match=r"a\.ply: the run was trained with the feature intensity"):
        run.predict(tmp_path / "a.ply")


def test_normals_come_first_and_are_estimated_for_a_cloud_that_has_none(mlp, boxes, tmp_path):
    run = pctrain.fit(mlp, boxes, features="size,normals", normals=True, out=tmp_path)
    assert [one.name for one in run.features] == ["normals", "size"]
    points = cloud(0)
    given = Shape(points, normals=pcprep.estimate_normals(points))
    torch.testing.assert_close(run.logits(points), run.logits(given), atol=1e-3, rtol=0)
    assert not torch.allclose(run.logits(points), run.logits(Shape(points, normals=cloud(1))), atol=1e-3)
