import copy

import pytest
import torch
from torch import nn

from pctrain.ops.batch_norm import norm_and_rectify, plain_norm_and_rectify, rectified_norm
from pctrain.ops.cpu import threads


def random_norm(width, **options):
    """Some of its scales are negative or zero."""
    torch.manual_seed(0)
    norm = nn.BatchNorm1d(width, **options)
    norm.weight.data.normal_()[::9] = 0
    norm.bias.data.normal_(0, 0.5)
    return norm


def step(form, rows, norm, slope):
    rows = rows.clone().requires_grad_()
    activations = form(rows, norm, slope)
    grad = torch.randn(rows.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
    activations.backward(grad.to(activations.dtype))
    return [activations.detach(), rows.grad, norm.weight.grad, norm.bias.grad, *norm.buffers()]


@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-4), (torch.bfloat16, 4e-3)])
@pytest.mark.parametrize(("slope", "momentum"), [(0.0, 0.1), (0.2, None)])
@pytest.mark.parametrize("shape", [(1, 3, 32), (1, 256, 32), (3, 171, 96)])
def test_results_are_those_of_torchs_layers_in_float64(shape, slope, momentum, dtype, bound):
    norm = random_norm(shape[2], momentum=momentum)
    rows = (torch.randn(shape) + 2).to(dtype)
    expected = step(plain_norm_and_rectify, rows.double(), copy.deepcopy(norm).double(), slope)
    found = step(norm_and_rectify, rows, norm, slope)
    assert found[0].dtype == dtype
    for own, other in zip(found, expected, strict=True):
        assert (own.double() - other).norm() <= bound * other.double().norm()


def test_a_small_variance_survives_beside_a_large_mean():
    norm = random_norm(32, momentum=1.0)
    rows = 1000 + torch.randn(2, 500, 32) / 10
    norm_and_rectify(rows, norm)
    torch.testing.assert_close(norm.running_var, rows.double().var((0, 1)).float(), rtol=1e-4, atol=0)


def test_results_do_not_depend_on_the_threads(monkeypatch):
    monkeypatch.setattr(threads, "_WAKING_S", 1e-12)
    rows, results = torch.randn(3, 300, 32), []
    for count in 1, 3:
        with monkeypatch.context() as patch:
            patch.setattr(torch, "get_num_threads", lambda count=count: count)
            patch.setattr(threads, "_pool", threads.ThreadPoolExecutor)
            results.append(step(norm_and_rectify, rows, random_norm(32), 0.0))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_a_nan_reaches_its_whole_channel():
    rows = torch.randn(2, 9, 32)
    rows[1, 4, 5] = torch.nan
    assert torch.equal(norm_and_rectify(rows, random_norm(32)).isnan(), (torch.arange(32) == 5).expand_as(rows))


def test_the_operator_passes_torchs_checks():
    norm, checks = random_norm(32), ["test_schema", "test_autograd_registration", "test_faketensor"]
    arguments = torch.randn(9, 32, requires_grad=True), norm.weight, norm.bias, 1e-5, 0.0
    torch.library.opcheck(rectified_norm, arguments, test_utils=checks)
