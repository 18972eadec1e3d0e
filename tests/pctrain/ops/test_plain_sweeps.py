import pytest
import torch

from pctrain.ops import sweeps
from tests.stand_in import stand_in_gpu


def moments_and_gradients(neighbors, terms, grad):
    terms = [term.detach().requires_grad_() for term in terms]
    *edges, sample = sweeps.list_edges(neighbors, len(terms[0]) // len(neighbors))
    moments = sweeps.first_moments(edges, terms, torch.float32)
    return (moments, *torch.autograd.grad(moments, terms, grad)), edges, sample


@pytest.mark.parametrize("seed", range(4))
def test_the_first_moments_on_a_gpu_are_those_of_the_cpu_with_no_wait(seed):
    torch.manual_seed(seed)
    clouds, points, centers, k = (int(torch.randint(1, high, ())) for high in (4, 9, 20, 22))
    neighbors = torch.randint(points, (clouds, centers, k))
    terms, grad = [torch.randn(clouds * size, 32) for size in (points, centers)], torch.randn(2, 32)
    expected, *_ = moments_and_gradients(neighbors, terms, grad)
    with stand_in_gpu() as gpu:
        arguments = neighbors.cuda(), [term.cuda() for term in terms], grad.cuda()
        gpu.waits.clear()
        found, edges, sample = moments_and_gradients(*arguments)
        assert gpu.waits == []
        torch.testing.assert_close([one.cpu() for one in found], expected, rtol=1e-4, atol=1e-3)
        assert edges[3].tolist() == list(range(0, neighbors.numel() + 1, centers * k))
        assert sample.tolist()[:: sweeps.SAMPLE_ROWS - 1] == [0, neighbors.numel() - 1]


def test_the_plain_edges_have_the_declared_shapes_and_types():
    neighbors = torch.randint(7, (3, 5, 4))
    listed = sweeps.plain_list_edges(neighbors, 7), sweeps.list_edges(neighbors.to("meta"), 7)
    found, declared = ([(one.shape, one.dtype) for one in tensors] for tensors in listed)
    assert found == declared
