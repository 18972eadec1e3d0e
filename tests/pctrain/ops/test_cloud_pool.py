import copy
from unittest.mock import patch

import pytest
import torch
from torch import nn

from pctrain.ops import cloud_pool
from pctrain.ops.cloud_pool import max_and_mean, plain_max_and_mean


def example(clouds=3, points=21, width=64):
    """Rows, and a batch norm with negative and zero scales."""
    torch.manual_seed(0)
    norm = nn.BatchNorm1d(width)
    norm.weight.data.normal_()[::5] = 0
    norm.bias.data.normal_(0, 0.5)
    norm.running_mean.normal_(0, 0.2)
    norm.running_var.uniform_(0.5, 2)
    return torch.randn(clouds, points, width), norm


def fused(*arguments):
    with patch.object(cloud_pool, "plain_max_and_mean", None):
        return max_and_mean(*arguments)


def outcome(form, rows, norm, slope=0.2):
    """The output, every gradient and the running statistics after one step."""
    rows, norm = rows.clone().requires_grad_(), copy.deepcopy(norm).to(torch.promote_types(rows.dtype, torch.float32))
    output = form(rows, norm, slope)
    output.backward(torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(output))
    return [
        tensor.detach().double() for tensor in (output, rows.grad, norm.weight.grad, norm.bias.grad, *norm.buffers())
    ]


def largest_error(found, expected):
    return max((own - other).norm() / other.norm().clamp_min(1e-3) for own, other in zip(found, expected, strict=True))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2)])
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("clouds", "points", "slope"), [(3, 21, 0.2), (1, 8, 0.2), (7, 1, 0.2), (2, 300, 0.0)])
def test_the_fused_form_matches_the_plain_one_in_float64(clouds, points, slope, training, dtype, tolerance):
    rows, norm = example(clouds, points)
    rows, norm = rows.to(dtype), norm.train(training)
    expected = outcome(plain_max_and_mean, rows.double(), norm, slope)
    assert largest_error(outcome(fused, rows, norm, slope), expected) < tolerance


def test_a_small_variance_survives_beside_a_large_mean():
    rows, norm = example()
    expected = outcome(plain_max_and_mean, (rows + 1000).double(), norm)
    assert largest_error(outcome(fused, rows + 1000, norm), expected) < 1e-5


def test_a_width_with_no_kernel_takes_the_plain_form():
    rows, norm = example(width=9)
    assert largest_error(outcome(max_and_mean, rows, norm), outcome(plain_max_and_mean, rows, norm)) == 0


@pytest.mark.parametrize("point", [0, 20])
def test_a_nan_reaches_its_own_cloud_and_channel_alone(point):
    rows, norm = example()
    rows[1, point, 3] = torch.nan
    assert fused(rows, norm.eval(), 0.2).isnan().nonzero().tolist() == [[1, 3], [1, 64 + 3]]


def test_the_operators_equal_their_plain_forms_and_pass_torchs_checks():
    rows = example()[0].repeat(1, 2, 1)  # So every maximum is a tie.
    arguments = rows, torch.randn(64), torch.randn(2, 64), 0.2
    sums, winner = cloud_pool.cloud_sums(*arguments)
    torch.testing.assert_close((sums, winner), cloud_pool.plain_cloud_sums(*arguments))
    backward = torch.randn_like(sums), winner, *arguments
    grad_rows = cloud_pool.cloud_sums_backward(*backward)
    torch.testing.assert_close(grad_rows, cloud_pool.plain_cloud_sums_backward(*backward))
    checks = ["test_schema", "test_autograd_registration", "test_faketensor"]
    torch.library.opcheck(cloud_pool.cloud_sums_backward, backward, test_utils=checks)
    torch.library.opcheck(cloud_pool.cloud_sums, (rows.requires_grad_(), *arguments[1:]), test_utils=checks)
