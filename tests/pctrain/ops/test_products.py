"""The CPU's products against float64, by our kernel and by torch, whichever of them this CPU would choose."""

import pytest
import torch

from pctrain.ops import linear
from pctrain.ops.cpu.precision import as_array, as_tensor
from pctrain.ops.cpu.products import Multiplier, gram, sum_of_outer_products


@pytest.fixture(autouse=True, params=[True, False], ids=["kernel", "torch"])
def either_cpu(request, monkeypatch):
    monkeypatch.setattr(linear, "IS_AMD_WITH_AVX512", request.param)
    torch.manual_seed(0)


def assert_near(found, expected, bound=1e-6):
    assert (found - expected).norm() <= bound * expected.norm()


@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-6), (torch.bfloat16, 4e-3)])
@pytest.mark.parametrize(("rows", "channels", "width"), [(8, 32, 32), (13, 32, 64), (64, 160, 32), (200, 96, 64)])
def test_a_tiles_products_are_right(rows, channels, width, dtype, bound):
    tile, other, matrix = (torch.randn(size).to(dtype) for size in [(rows, channels), (rows, width), (width, channels)])
    exact, multiply, out = tile.double(), Multiplier(matrix.T, dtype), torch.full_like(other, torch.nan)
    multiply(as_array(tile), as_array(out))
    for product in out, as_tensor(multiply(as_array(tile))):
        assert_near(product, exact @ matrix.double().T, bound)
    assert_near(sum_of_outer_products(as_array(tile), as_array(other)), exact.T @ other.double(), bound)
    assert_near(gram(as_array(tile)), exact.T @ exact, bound)


@pytest.mark.parametrize("points", [1, 8, 700])
def test_a_linear_layer_has_torchs_first_and_second_derivatives(points):
    def derivatives(form, *given):
        given = [tensor.clone().requires_grad_() for tensor in given]
        product = form(*given)
        first = torch.autograd.grad(product.square().sum(), given, create_graph=True)
        return product, *first, *torch.autograd.grad(sum(one.square().sum() for one in first), given)

    inputs, weight = torch.randn(3, points, 32), torch.randn(64, 32)
    expected = derivatives(torch.nn.functional.linear, inputs.double(), weight.double())
    for pair in zip(derivatives(linear.linear, inputs, weight), expected, strict=True):
        assert_near(*pair, 1e-5)
