import pytest
import torch

from pctrain.ops.dropout import dropout


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("chance", [0.2, 0.5])
def test_values_are_dropped_by_the_chance_and_the_gradient_has_the_same_mask(chance, dtype):
    torch.manual_seed(0)
    rows = torch.ones(4, 1000, 64, dtype=dtype, requires_grad=True)
    result = dropout(rows, chance)
    result.sum().backward()
    assert result.unique().tolist() == [0, 1 / (1 - chance)]
    assert torch.equal(rows.grad, result)
    assert ((result == 0).float().mean((0, 1)) - chance).abs().max() < 0.03  # Four standard deviations.


def test_channels_points_and_calls_are_dropped_independently():
    torch.manual_seed(0)
    first, second = (dropout(torch.ones(1, 10_001, 32), 0.5)[0] for _ in range(2))
    correlations = torch.cat([first[1:], first[:-1], second[1:]], 1).T.corrcoef()
    assert (correlations - torch.eye(96)).abs().max() < 0.05  # Five standard deviations.


def test_torchs_seed_decides_the_mask():
    masks = []
    for seed in 1, 1, 2:
        torch.manual_seed(seed)
        masks.append(dropout(torch.ones(2, 5, 32), 0.5))
    assert torch.equal(masks[0], masks[1])
    assert not torch.equal(masks[0], masks[2])
