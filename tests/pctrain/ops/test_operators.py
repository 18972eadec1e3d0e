import subprocess
import sys

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import textbook
from pctrain import PooledMLP, ops
from pctrain.models.layers import Ball
from pctrain.ops import grouping, sweeps

SWEEPS = ["first_moments", "hidden_layer", "pooled_layer"]
OPERATORS = ["ball_query", "farthest_point_sample", "frozen_layers", "list_edges", *SWEEPS]
BACKWARD_OPERATORS = [f"{name}_backward" for name in SWEEPS]


def grouped(clouds):
    centers = clouds.gather(1, ops.farthest_point_sample(clouds, 30)[..., None].expand(-1, -1, 3))
    return clouds, centers, ops.ball_query(clouds, centers, 0.3, 20)


def all_rows(neighbors, points):
    """The edges as a compiled model has them."""
    *edges, sample = sweeps.list_edges(neighbors, points)
    return edges, sample


def recorded_calls(dtype):
    """Each operator's arguments in a step of training and in a prediction, with the unused rows left in."""
    calls = {}

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function.namespace == "pctrain":
                calls[function.__name__.removesuffix(".default")] = args
            return function(*args, **kwargs or {})

    torch.manual_seed(0)
    layer = PooledMLP(3, (8, 40, 16))
    with Record(), torch.autocast("cpu", enabled=dtype == torch.bfloat16), pytest.MonkeyPatch.context() as patch:
        patch.setattr(grouping, "_list_edges", all_rows)
        arguments = grouped(torch.rand(2, 50, 3))
        layer(*arguments).square().sum().backward()
        with torch.no_grad():
            layer.eval()(*arguments)
    return calls


def leaves(arguments, requires_grad):
    """Fresh copies. `repeats`, `mean` and `sign`, the only vectors, have no gradient."""
    if isinstance(arguments, list | tuple):
        return type(arguments)(leaves(argument, requires_grad) for argument in arguments)
    if isinstance(arguments, torch.Tensor):
        is_differentiable = arguments.is_floating_point() and arguments.ndim > 1
        return arguments.detach().clone().requires_grad_(requires_grad and is_differentiable)
    return arguments


@pytest.fixture(scope="module", params=[torch.float32, torch.bfloat16], ids=str)
def calls(request):
    return recorded_calls(request.param)


@pytest.mark.parametrize("name", OPERATORS + BACKWARD_OPERATORS)
def test_an_operator_passes_torchs_checks(calls, name):
    assert calls.keys() - {"row_product", "transposed_product"} == {*OPERATORS, *BACKWARD_OPERATORS}  # On some CPUs.
    checks = ["test_schema", "test_autograd_registration", "test_faketensor"]
    if calls["frozen_layers"][-1] == torch.float32:  # The slow check, which the dtype has no part in.
        checks.append("test_aot_dispatch_dynamic")
    operator = getattr(torch.ops.pctrain, name).default
    torch.library.opcheck(operator, leaves(calls[name], name in OPERATORS), test_utils=checks)


def test_rows_that_are_not_used_hold_zeros(calls):
    edges = calls["hidden_layer"][0]
    rows, used = sweeps.hidden_layer(*calls["hidden_layer"])[0], int(edges[3][-1])
    assert used < len(rows)
    assert not any(tensor[used:].any() for tensor in (rows, *edges[:3]))


def test_the_searches_give_the_textbook_indices():
    torch.manual_seed(0)
    clouds = torch.randint(-20, 20, (3, 90, 3)) / 64  # Both ways of measuring a distance are then exact.
    assert torch.equal(ops.farthest_point_sample(clouds, 30), textbook.farthest_points(clouds, 30))
    _, centers, neighbors = grouped(clouds)
    assert torch.equal(neighbors, textbook.neighbors(clouds, centers, Ball(0.3, 20, ())))


def test_the_inference_sweep_equals_its_plain_form(calls):
    *arguments, sign, dtype = calls["frozen_layers"]
    sign = torch.arange(len(sign)) % 3 - 1.0
    found, expected = (form(*arguments, sign, dtype) for form in (sweeps.frozen_layers, sweeps.plain_frozen_layers))
    assert (found - expected).norm() < (1e-5 if dtype == torch.float32 else 1e-2) * expected.norm()


def test_a_second_derivative_is_refused():
    clouds = torch.rand(2, 20, 3, requires_grad=True)
    (grad,) = torch.autograd.grad(PooledMLP(3, (8, 8))(clouds).square().sum(), clouds, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        grad.sum().backward()


def test_a_prediction_does_not_wait_for_torchs_compiler_to_load():
    script = """
import sys, torch, pctrain
with torch.no_grad():
    pctrain.build_model("pointnet2", 5).eval()(torch.rand(1, 20, 3))
assert "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
