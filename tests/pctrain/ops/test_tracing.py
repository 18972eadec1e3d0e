"""`torch.compile` and `torch.export` give the eager result, for any size of batch.

Tracing a whole model takes seconds, so the forms of PointNet++, which share all their layers, take one test each.
"""

import copy
import io

import pytest
import torch
from torch import nn

from pctrain import build_model
from pctrain.models.dgcnn import EdgeConv
from pctrain.models.layers import Ball, PointDropout, PointMLP, Propagation, SetAbstraction, farthest_centers
from pctrain.ops import knn
from pctrain.ops.cloud_pool import max_and_mean


class OneLevel(nn.Module):
    """Has every operator of PointNet++, and takes a fraction of its time to trace."""

    def __init__(self):
        super().__init__()
        self.level = SetAbstraction(3, Ball(0.3, 20, (32, 32, 16)))

    def forward(self, clouds):
        return self.level(clouds, farthest_centers(clouds, 30))


class OneEdgeLayer(nn.Module):
    """Has every operator of DGCNN."""

    def __init__(self):
        super().__init__()
        self.layer, self.norm = EdgeConv(3, 32), nn.BatchNorm1d(32)

    def forward(self, clouds):
        return max_and_mean(self.layer(clouds, knn(clouds, clouds, 5)), self.norm, 0.2)


class OnePropagation(nn.Module):
    """Has every operator of a decoder, but for dropout."""

    def __init__(self):
        super().__init__()
        self.propagation, self.mlp = Propagation(3, 3, 32, shared=3), PointMLP((32, 32))

    def forward(self, clouds):
        return self.mlp(self.propagation(clouds[:, :9].sin(), clouds[:, :9], clouds, clouds, clouds.mean(1)))


@pytest.fixture(autouse=True)
def fresh_start():
    torch.compiler.reset()
    torch.manual_seed(0)


def batch(name, size):
    return (torch.rand(size, 12, 12, 12) < 0.1).float() if name == "voxnet" else torch.rand(size, 40, 3)


def exported(model, example):
    program = torch.export.export(model, (example,), dynamic_shapes=[{0: torch.export.Dim("batch", min=1)}])
    file = io.BytesIO()
    torch.export.save(program, file)
    file.seek(0)
    return torch.export.load(file).module()


def gradients(model):
    return {name: parameter.grad for name, parameter in model.named_parameters()}


@pytest.mark.filterwarnings("ignore:No complete tensor")  # Torch's remark on voxnet's channels-last weights.
@pytest.mark.parametrize("name", ["pointnet", "pointnet2", "pointnet2-mrg", "dgcnn", "equivariant", "voxnet"])
def test_a_model_is_exported_saved_and_loaded(name):
    model = build_model(name, 5, grid=12).eval()
    with torch.no_grad():
        loaded = exported(model, batch(name, 2))
        for inputs in batch(name, 1), batch(name, 3):
            torch.testing.assert_close(loaded(inputs), model(inputs))


@pytest.mark.parametrize("name", ["pointnet", "pointnet2-msg", "dgcnn", "dela", "voxnet"])
def test_a_model_compiles_to_one_graph(name):
    model, inputs = build_model(name, 5, grid=12).eval(), batch(name, 2)
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(model, fullgraph=True, backend="aot_eager")(inputs), model(inputs))


@pytest.mark.parametrize("name", ["pointnet", "pointnet2", "dgcnn"])
def test_a_segmenter_is_exported_and_compiles_to_one_graph(name):
    settings = {"input_transform": False} if name == "pointnet" else {}
    model = build_model(name, 5, task="segment", categories=4, **settings).eval()
    example, inputs = ((batch(name, size), torch.eye(size, 4)) for size in (2, 3))
    with torch.no_grad():
        program = torch.export.export(model, example, dynamic_shapes=[{0: torch.export.Dim("batch", min=1)}] * 2)
        for traced in program.module(), torch.compile(model, fullgraph=True, backend="eager"):
            torch.testing.assert_close(traced(*inputs), model(*inputs))


def test_compiled_dropout_has_a_new_mask_at_each_step():
    compiled = torch.compile(PointDropout(), fullgraph=True, backend="aot_eager")
    rows = torch.ones(2, 9, 32, requires_grad=True)
    first, second = compiled(rows), compiled(rows)
    assert not torch.equal(first, second)
    assert torch.equal(torch.autograd.grad(first.sum(), rows)[0], first)


@pytest.mark.parametrize("exported_with_gradients", [False, True])
def test_an_exported_program_has_the_eager_gradients(exported_with_gradients):
    model, clouds = OneLevel().eval(), torch.rand(3, 40, 3)
    with torch.set_grad_enabled(exported_with_gradients):
        loaded = exported(model, torch.rand(2, 40, 3))
    outputs = loaded(clouds), model(clouds)
    for output in outputs:
        output.square().sum().backward()
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(gradients(loaded), gradients(model), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("small_model", "training", "bfloat16"),
    [
        (OneLevel, True, False),
        (OneLevel, True, True),
        (OneLevel, False, False),
        (OneEdgeLayer, True, False),
        (OnePropagation, True, True),
    ],
)
def test_compiled_steps_give_the_eager_gradients_and_statistics(small_model, training, bfloat16):
    model = small_model().train(training)
    twin = copy.deepcopy(model)
    compiled = torch.compile(twin, fullgraph=True, backend="aot_eager")
    for size in 2, 5:
        clouds = torch.rand(size, 40, 3)
        torch._dynamo.mark_dynamic(clouds, 0)  # Which fails if the graph holds for this size alone.
        with torch.autocast("cpu", enabled=bfloat16):
            outputs = compiled(clouds), model(clouds)
        for output in outputs:
            output.square().sum().backward()
        torch.testing.assert_close(*outputs)
    torch.testing.assert_close(gradients(twin), gradients(model))
    torch.testing.assert_close(twin.state_dict(), model.state_dict())
