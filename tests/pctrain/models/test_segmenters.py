"""The segmenters against forms that copy, interpolate and concatenate first, and multiply afterwards."""

import copy

import pytest
import torch
from torch import nn

from benchmarks import textbook
from pctrain import build_model
from tests.stand_in import stand_in_gpu

NAMES = ["pointnet", "pointnet2", "pointnet2-msg", "dgcnn"]
PARTS, CATEGORIES = 7, 4


class PlainPointNet(nn.Module):
    """With no T-Net."""

    def __init__(self, channels):
        super().__init__()
        self.layers = nn.ModuleList(textbook.point_mlp(*pair) for pair in [(channels, 64), (64, 64), (64, 64)])
        self.fourth, self.wide = textbook.point_mlp(64, 128), textbook.point_mlp(128, 1024)
        self.fourth_norm = nn.BatchNorm1d(128)
        self.head = nn.Sequential(textbook.point_mlp(1024 + CATEGORIES + 320, 256, 256, 128), nn.Conv1d(128, PARTS, 1))

    def forward(self, cloud, categories):
        outputs = [cloud.mT]
        for layer in self.layers:
            outputs.append(layer(outputs[-1]))
        shared = torch.cat([self.wide(self.fourth(outputs[-1])).max(2).values, categories], 1)
        outputs.append(self.fourth_norm(self.fourth[0](outputs[-1])).relu())
        return self.head(torch.cat([textbook.copied(shared, cloud.mT), *outputs[1:]], 1)).mT


class PlainDGCNN(textbook.DGCNN):
    def __init__(self, channels):
        super().__init__(PARTS, channels, k=6)
        pairs = [(2048 + CATEGORIES + 512, 256), (256, 256), (256, 128)]
        layers = [textbook.leaky(nn.Conv1d(*pair, 1, bias=False), nn.BatchNorm1d(pair[1])) for pair in pairs]
        self.head = nn.Sequential(*layers, nn.Conv1d(128, PARTS, 1))

    def forward(self, cloud, categories):
        features = self.backbone(cloud)
        shared = torch.cat([self.pool(features), categories], 1)
        return self.head(torch.cat([textbook.copied(shared, features), features], 1)).mT


def segmenter(name, categories=CATEGORIES, **settings):
    """A seeded model with no dropout."""
    torch.manual_seed(0)
    return without_dropout(build_model(name, PARTS, task="segment", categories=categories, **settings))


def without_dropout(model):
    for dropout in of_kind(model, nn.Dropout):
        dropout.p = 0
    return model


def of_kind(model, *kinds):
    return [module for module in model.modules() if isinstance(module, kinds)]


def layers(model):
    return of_kind(model, nn.Linear, nn.Conv1d, nn.Conv2d) + of_kind(model, nn.BatchNorm1d, nn.BatchNorm2d)


def twins(name, features):
    """Our model, and the plain one in float64 with the same weights. Some batch norm scales are negative."""
    if name == "pointnet":
        ours = segmenter(name, features=features, input_transform=False, feature_transform=False)
        theirs = PlainPointNet(3 + features)
    elif name == "dgcnn":
        ours, theirs = segmenter(name, features=features, neighbors=6), PlainDGCNN(3 + features)
    else:
        ours = segmenter(name, features=features)
        theirs = textbook.PointNet2Segmenter(PARTS, CATEGORIES, 3 + features, multi_scale=name == "pointnet2-msg")
    for norm in of_kind(ours, nn.BatchNorm1d):
        norm.weight.data.uniform_(0.5, 1.5)[::5].neg_()
        norm.bias.data.normal_(0, 0.3)
    for own, other in zip(layers(ours), layers(theirs), strict=True):
        other.load_state_dict({key: value.view_as(getattr(other, key)) for key, value in own.state_dict().items()})
    return ours, without_dropout(theirs).double()


def inputs(clouds, points, channels=3, categories=CATEGORIES):
    return torch.rand(clouds, points, channels) - 0.5, torch.eye(clouds, categories)


def step(model, *given):
    """The logits, the running statistics, and every weight's gradient."""
    logits = model(*given)
    logits.backward(torch.randn(logits.shape, generator=torch.Generator().manual_seed(1)).to(logits))
    statistics = [buffer for layer in layers(model) for buffer in layer.buffers()]
    return [logits.detach()], statistics, [weight.grad for layer in layers(model) for weight in layer.parameters()]


def largest_error(found, expected):
    pairs = ((own.double().flatten(), other.double().flatten()) for own, other in zip(found, expected, strict=True))
    return max(float((own - other).norm() / other.norm().clamp_min(1e-1)) for own, other in pairs)


@pytest.mark.parametrize(
    ("name", "points", "features"),
    [("pointnet", 50, 2), ("pointnet2", 600, 0), ("pointnet2-msg", 132, 2), ("dgcnn", 20, 2)],
)
def test_outputs_statistics_and_gradients_are_those_of_the_plain_network(monkeypatch, name, points, features):
    """In float32, rounding takes a few of the millions of values across a ReLU's kink, which moves the gradients."""
    monkeypatch.setattr(textbook, "EPSILON", 1e-14)  # Ours has none.
    ours, theirs = twins(name, features)
    cloud, categories = inputs(2, points, 3 + features)
    expected = step(theirs, cloud.double(), categories.double())
    exact = step(copy.deepcopy(ours).double(), cloud.double(), categories.double())
    assert max(map(largest_error, exact, expected)) < 1e-8
    logits, statistics, gradients = map(largest_error, step(ours, cloud, categories), expected)
    assert max(logits, statistics) < 1e-4
    assert gradients < 3e-2
    with torch.no_grad():
        assert (
            largest_error([ours.eval()(cloud, categories)], [theirs.eval()(cloud.double(), categories.double())]) < 1e-4
        )


@pytest.mark.parametrize("points", [1, 2, 37])
@pytest.mark.parametrize("name", NAMES)
def test_a_few_points_with_normals_and_no_category_are_learned_from(name, points):
    model = build_model(name, PARTS, task="segment", normals=True)
    with torch.autocast("cpu"):
        logits = model(*inputs(3, points, 6, categories=0))
    logits.square().sum().backward()
    assert logits.shape == (3, points, PARTS)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("name", NAMES)
def test_a_cloud_is_labeled_by_its_own_points_and_category_alone(name):
    model, (cloud, categories) = segmenter(name).eval(), inputs(3, 140)
    cloud[2, 139, 0] = torch.nan
    with torch.no_grad():
        together = model(cloud, categories)
        torch.testing.assert_close(together[1:2], model(cloud[1:2], categories[1:2]))
        assert not torch.equal(together[1:2], model(cloud[1:2], categories[:1]))
    assert together[2].isnan().all()


@pytest.mark.parametrize("name", ["pointnet", "pointnet2", "dgcnn"])
def test_a_segmenter_has_its_classifiers_backbone(name):
    torch.manual_seed(0)
    classifier = {key: value for key, value in build_model(name, 5).state_dict().items() if not key.startswith("head")}
    weights = segmenter(name).state_dict()
    torch.testing.assert_close({key: weights[key] for key in classifier}, classifier)


@pytest.mark.parametrize("name", ["pointnet", "pointnet2", "dgcnn"])
def test_a_step_is_captured_on_a_gpu_and_gives_the_cpus_logits(name):
    """A capture refuses any wait for the device."""
    model, given = segmenter(name), inputs(4, 16)
    expected = copy.deepcopy(model)(*given)
    with stand_in_gpu():
        model, given, graph = model.to("cuda"), [tensor.to("cuda") for tensor in given], torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            logits = model(*given)
            logits.square().sum().backward()
        graph.replay()
        assert largest_error([logits.detach().cpu()], [expected.detach()]) < 1e-3
