import pytest
import torch

from pcprep import InputError
from pctrain.ops import edge_max
from pctrain.ops.cpu import threads
from pctrain.ops.edge_pool import edge_extreme, edge_extreme_backward


def random_edges(seed, dtype=torch.float32):
    """Any sizes, around the kernels' vector widths, and few distinct values, so that there are ties."""
    torch.manual_seed(seed)
    clouds, points, centers, k = (int(torch.randint(1, high, ())) for high in (4, 40, 20, 22))
    width = [1, 5, 31, 32, 33, 48, 64, 100][seed % 8]
    per_point = (torch.randn(clouds, points, width) * 4).round().to(dtype)
    per_center = torch.randn(clouds, centers, width).to(dtype)
    return per_point.requires_grad_(), per_center.requires_grad_(), torch.randint(points, (clouds, centers, k))


def by_definition(per_point, per_center, neighbors, sign=None):
    members = torch.stack([cloud[indices] for cloud, indices in zip(per_point, neighbors, strict=True)])
    slot = (members * (1 if sign is None else sign)).argmax(2, keepdim=True)
    return members.gather(2, slot)[:, :, 0] - per_center


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("is_signed", [False, True])
def test_values_and_gradients_are_those_of_the_definition(dtype, is_signed):
    for seed in range(16):
        *rows, neighbors = random_edges(seed, dtype)
        sign = torch.randint(-1, 2, rows[0].shape[2:]).float() if is_signed else None
        found = edge_extreme(*rows, neighbors, sign)[0] if is_signed else edge_max(*rows, neighbors)
        exact = [one.detach().double().requires_grad_() for one in rows]
        expected, grad = by_definition(*exact, neighbors, sign), torch.randn_like(found)
        torch.testing.assert_close(found, expected.to(dtype))
        grads = torch.autograd.grad(expected, exact, grad.double())
        torch.testing.assert_close(torch.autograd.grad(found, rows, grad), [one.to(dtype) for one in grads])


@pytest.mark.parametrize("slot", [0, 1, 2])
@pytest.mark.parametrize("sign", [None, 1.0, -1.0, 0.0])
def test_a_nan_among_the_neighbors_comes_through(slot, sign):
    per_point = torch.randn(1, 4, 40)
    per_point[0, slot, 35] = torch.nan
    neighbors, signs = torch.tensor([[[0, 1, 2], [3, 3, 3]]]), None if sign is None else torch.full((40,), sign)
    found = edge_extreme(per_point, torch.zeros(1, 2, 40), neighbors, signs)[0]
    assert found.isnan().nonzero().tolist() == [[0, 0, 35]]


def test_threads_do_not_change_the_result(monkeypatch):
    *rows, neighbors = random_edges(7)
    rows, neighbors = [one.detach().repeat(3, 1, 1).requires_grad_() for one in rows], neighbors.repeat(3, 1, 1)

    def result():
        found = edge_max(*rows, neighbors)
        return found, *torch.autograd.grad(found.square().sum(), rows)

    alone = result()
    monkeypatch.setattr(threads, "_WAKING_S", 1e-12)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    torch.testing.assert_close(result(), alone, rtol=0, atol=0)


def test_it_has_a_second_derivative():
    torch.manual_seed(0)
    rows = [torch.randn(2, size, 3, dtype=torch.float64, requires_grad=True) for size in (6, 4)]
    neighbors = torch.randint(6, (2, 4, 3))
    assert torch.autograd.gradgradcheck(lambda *rows: edge_max(*rows, neighbors).square(), rows)


def test_the_operators_pass_torchs_checks():
    arguments = *random_edges(5), None
    torch.library.opcheck(edge_extreme, arguments)
    pooled, winner = edge_extreme(*arguments)
    torch.library.opcheck(edge_extreme_backward, (pooled.detach().requires_grad_(), winner, arguments[0].shape[1]))


def test_no_centers_give_no_rows():
    assert edge_max(torch.rand(2, 5, 40), torch.rand(2, 0, 40), torch.zeros(2, 0, 3).long()).shape == (2, 0, 40)


@pytest.mark.parametrize(
    ("per_center", "neighbors", "cause"),
    [
        (torch.rand(1, 2, 32), torch.tensor([[[0], [5]]]), "indices from 0 to 4"),
        (torch.rand(1, 2, 32), torch.tensor([[[0], [-1]]]), "indices from 0 to 4"),
        (torch.rand(1, 2, 31), torch.zeros(1, 2, 1).long(), r"not \(1, 5, 32\), \(1, 2, 31\)"),
        (torch.rand(1, 2, 32), torch.zeros(1, 2, 0).long(), "K above 0"),
        (torch.rand(1, 2, 32), torch.zeros(1, 2, 1).int(), "int64 indices"),
        (torch.rand(1, 2, 32).bfloat16(), torch.zeros(1, 2, 1).long(), "one float type"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(per_center, neighbors, cause):
    with pytest.raises(InputError, match=cause):
        edge_max(torch.rand(1, 5, 32), per_center, neighbors)
