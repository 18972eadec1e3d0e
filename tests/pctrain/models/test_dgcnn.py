import copy

import pytest
import torch
from torch import nn

from benchmarks import textbook
from pcprep import PcprepError
from pctrain import build_model
from pctrain.models import dgcnn
from pctrain.ops import knn


def twins(features=0, k=6):
    """Our model, and the textbook's in float64 with the same weights. Some batch norm scales are negative or zero."""
    torch.manual_seed(0)
    ours, theirs = build_model("dgcnn", 7, features=features, neighbors=k), textbook.DGCNN(7, 3 + features, k)
    for module in [*ours.modules(), *theirs.modules()]:
        if isinstance(module, nn.Dropout):
            module.p = 0
        if isinstance(module, nn.BatchNorm1d):
            module.weight.data.normal_()[::9] = 0
            module.bias.data.normal_(0, 0.5)
            module.running_mean.normal_(0, 0.2)
            module.running_var.uniform_(0.5, 2)
    pairs = zip(theirs.state_dict().items(), ours.state_dict().values(), strict=True)
    theirs.load_state_dict({name: own.view_as(other) for (name, other), own in pairs})
    return ours, theirs.double()


def step(model, clouds):
    """The logits, every gradient and the running statistics."""
    clouds = clouds.clone().requires_grad_()
    logits = model(clouds)
    logits.backward(torch.randn(logits.shape, generator=torch.Generator().manual_seed(1)).to(logits))
    return [logits.detach(), clouds.grad, *(parameter.grad for parameter in model.parameters()), *model.buffers()]


def largest_error(found, expected):
    pairs = ((own.double().flatten(), other.double().flatten()) for own, other in zip(found, expected, strict=True))
    return max(float((own - other).norm() / other.norm().clamp_min(1e-3)) for own, other in pairs)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("features", [0, 4])
def test_outputs_gradients_and_statistics_are_those_of_the_textbook_network(features, training):
    """Each side finds its own neighbors. These clouds have no near-tie at the k-th, which rounding could settle."""
    ours, theirs = twins(features)
    clouds = torch.randn(6, 20, 3 + features)
    assert largest_error(step(ours.train(training), clouds), step(theirs.train(training), clouds.double())) < 1e-4


def test_the_first_graph_is_of_positions_and_later_ones_of_features(monkeypatch):
    searches = []
    monkeypatch.setattr(dgcnn, "knn", lambda rows, *rest: searches.append((rows, rest[1])) or knn(rows, *rest))
    clouds = torch.rand(2, 30, 6)
    assert build_model("dgcnn", 5, normals=True).backbone(clouds).shape == (2, 30, 512)
    assert [(rows.shape[2], k) for rows, k in searches] == [(3, 20), (64, 20), (64, 20), (128, 20)]
    assert torch.equal(searches[0][0], clouds[..., :3])


@pytest.mark.parametrize("points", [1, 5])
def test_in_a_cloud_of_fewer_than_k_points_all_are_neighbors(points):
    (ours, theirs), clouds = twins(k=20), torch.randn(8, points, 3)
    theirs.k = points
    assert largest_error([ours(clouds).detach()], [theirs(clouds.double()).detach()]) < 1e-4


@pytest.mark.parametrize("training", [True, False])
def test_bfloat16_stays_near_float32(training):
    model, clouds = twins()[0].train(training), torch.randn(4, 20, 3)
    twin = copy.deepcopy(model)
    with torch.autocast("cpu"):
        found = twin.embed(clouds)
    expected = model.embed(clouds)
    assert 1e-5 < largest_error([found.detach()], [expected.detach()]) < 1e-2
    grads = [
        torch.autograd.grad(pooled.square().sum(), one.backbone.layers[0].linear.weight)[0].flatten()
        for pooled, one in [(found, twin), (expected, model)]
    ]
    assert torch.cosine_similarity(*grads, 0) > 0.97


def test_a_model_that_is_cast_to_bfloat16_trains():
    model = build_model("dgcnn", 5).bfloat16()
    model.embed(torch.rand(2, 8, 3).bfloat16()).sum().backward()
    assert model.backbone.layers[0].linear.weight.grad.isfinite().all()


def test_no_neighbors_is_refused():
    with pytest.raises(PcprepError, match="neighbors"):
        build_model("dgcnn", 5, neighbors=0)
