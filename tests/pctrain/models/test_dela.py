import numpy as np
import pytest
import torch
from torch import nn

import pcprep
import pctrain
from benchmarks import textbook
from pctrain import build_model
from pctrain.models.dela import Block


def awake(model):
    """The model with random batch norms. Fresh residual branches are zero, which would hide them."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d):
            nn.init.normal_(module.weight)
    return model


def nearest(points, queries, k):
    return torch.cdist(queries[..., :3], points[..., :3]).argsort(dim=2, stable=True)[..., :k]


def differences(rows, centers, neighbors):
    return textbook.pick(rows, neighbors) - centers[:, :, None]


def on_rows(module, rows):
    return module(rows.flatten(0, 1)).unflatten(0, rows.shape[:2])


def with_a_product_for_each_edge(model, cloud):
    """The small network's logits, from the differences along its edges."""
    ordered, features = textbook.pick(cloud, textbook.farthest_points(cloud[..., :3], 160)), None
    for level, count, patches in zip(model.levels, (160, 64), ((8, 24, 64), (16,)), strict=True):
        centers, geometry = ordered[:, :count], level.geometry
        offsets = [differences(cloud, centers, nearest(cloud, centers, k)) for k in patches]
        extents = [(one @ geometry.directions).amax(2) for one in offsets]
        height = centers[..., 2:3] - cloud[..., 2:3].amin(1, keepdim=True)
        described = on_rows(geometry.mlp, torch.cat([*extents, centers, height], 2))
        if features is not None:
            own = features[:, :count]
            pooled = differences(features, own, nearest(cloud, centers, 16)).amax(2)
            described = described + on_rows(level.down, torch.cat([pooled, own], 2))
        cloud, features, [block] = centers, described, level.blocks
        for linear, norm in zip(block.linears, block.norms, strict=True):
            edges = linear(differences(features, features, nearest(centers, centers, 8)))
            features = features + on_rows(norm, edges.amax(2))
        features = features + on_rows(block.mlp, features)
    return model.head(model.pooled(on_rows(model.wide, features).amax(1)))


def test_dela_is_the_network_that_makes_a_product_for_each_edge():
    torch.manual_seed(0)
    model, clouds = awake(build_model("dela", 7, features=2)).double(), torch.rand(4, 200, 5).double()
    model.head.eval()
    found, expected = model(clouds), with_a_product_for_each_edge(model, clouds)
    torch.testing.assert_close(found, expected)
    grads = [torch.autograd.grad(logits.square().sum(), list(model.parameters())) for logits in (found, expected)]
    torch.testing.assert_close(*grads)


def test_a_feature_counts_on_a_point_that_is_no_center():
    torch.manual_seed(0)
    model, cloud = build_model("dela", 7, features=1).eval(), torch.rand(1, 400, 4)
    centers = textbook.farthest_points(cloud[..., :3], 160)[0].tolist()
    marked = cloud.clone()
    marked[0, min(set(range(400)) - set(centers)), 3] = -50
    assert not torch.allclose(model(marked), model(cloud), atol=1e-4)


def test_drop_path_skips_a_branch_for_whole_clouds_and_only_in_training():
    torch.manual_seed(0)
    block, rows, neighbors = awake(Block(32, 1, 0.8)), torch.randn(20 * 6, 32), torch.randint(6, (20, 6, 3))
    is_unchanged = (block(rows, neighbors) == rows).all(1).view(20, 6)
    assert 0 < is_unchanged[:, 0].sum() < 20
    assert (is_unchanged == is_unchanged[:, :1]).all()
    assert not (block.eval()(rows, neighbors) == rows).all(1).any()


def test_the_large_size_has_the_papers_widths_and_depths():
    model = build_model("dela", 5, size="large")
    linears = [[one.in_features for block in level.blocks for one in block.linears] for level in model.levels]
    assert linears == [[96] * 4, [192] * 4, [384] * 4]
    model(torch.rand(2, 70, 3)).square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize(("size", "rate"), [("small", 3e-3), ("large", 2e-3)])
def test_each_size_has_its_own_defaults_and_a_stated_setting_wins(boxes, tmp_path, size, rate):
    pctrain.fit("dela", boxes, size=size, epochs=1, out=tmp_path, test=False, quiet=True)
    training = pctrain.load(tmp_path).training
    assert (training.epochs, training.learning_rate, training.model_settings) == (1, rate, {"size": size})


@pytest.mark.parametrize("categories", [0, 3])
def test_the_segmenter_gives_each_point_logits_that_follow_it_through_a_shuffle(categories):
    torch.manual_seed(0)
    model = awake(build_model("dela", 7, task="segment", categories=categories, features=1)).eval()
    clouds, told = torch.rand(2, 500, 4), torch.eye(3)[:2, :categories]
    order = torch.cat([torch.zeros(1).long(), 1 + torch.randperm(499)])  # Sampling starts from the first point.
    logits = model(clouds, told)
    assert logits.shape == (2, 500, 7)
    torch.testing.assert_close(model(clouds[:, order], told), logits[:, order])
    assert torch.equal(model(clouds, told.flip(0)), logits) == (categories == 0)


def test_dela_learns_parts_and_the_equivariant_model_classifies_their_shapes(tmp_path):
    clouds = np.random.default_rng(0).normal(size=(24, 100, 3))
    shapes = [pcprep.Shape(cloud, attributes={"segment": np.where(cloud[:, 2] > 0, 3, 60_000)}) for cloud in clouds]
    points = pcprep.from_arrays(shapes, ["ball"] * 24, cache=tmp_path / "cache", test_fraction=0.25).fps(100)
    run = pctrain.fit("dela", points, epochs=20, learning_rate=0.02, out=tmp_path / "dela")
    assert run.result()["instance_miou"] > 0.8
    assert run.model.labeler.out_features == 2  # The numbers that no point has cost nothing.
    assert set(run.predict(clouds[0])[0].labels) == {3, 60_000}
    assert pctrain.fit("equivariant", points, epochs=1, out=tmp_path / "turned", quiet=True).task == "classify"
