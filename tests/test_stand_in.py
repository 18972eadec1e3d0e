"""The stand-in GPU refuses what CUDA refuses, and waits where CUDA waits."""

import numpy as np
import pytest
import torch

from tests.stand_in import stand_in_gpu


@torch.library.custom_op("stand_in_test::scaled", mutates_args=())
def scaled(values: torch.Tensor, way: str) -> torch.Tensor:
    factor = torch.full((len(values),), 2.0, device="cpu" if way == "mixing" else values.device)
    return values * (factor[0].item() if way == "waiting" else factor)


scaled.register_autograd(lambda context, grad: (grad * torch.full((1,), 2.0, device=grad.device), None))


@pytest.fixture
def gpu():
    with stand_in_gpu() as stand_in:
        yield stand_in


@pytest.mark.parametrize(
    "slip",
    [
        lambda x: x + torch.ones(4),
        lambda x: torch.cat([x, torch.ones(4)]),
        lambda x: x.index_select(0, torch.arange(2)),
        lambda x: torch.ones(4)[x.long()],
        lambda x: torch.zeros(()).add_(x.sum()),
        lambda x: torch.nn.Linear(4, 2)(x),
        lambda x: scaled(x, "mixing"),
        lambda x: x.uniform_(generator=torch.Generator()),
        lambda x: torch.rand(4, generator=torch.Generator(x.device)),
        lambda x: np.asarray(x),
    ],
)
def test_mixing_with_the_host_is_refused(gpu, slip):
    with pytest.raises((RuntimeError, TypeError), match=r"same device|generator of the device|to numpy"):
        slip(torch.ones(4, device="cuda"))


@pytest.mark.parametrize(
    ("work", "waits"),
    [
        (lambda x: x.sum().item(), 1),
        (lambda x: bool(x.any()), 1),
        (lambda x: x.tolist(), 1),
        (lambda x: x.cpu(), 1),
        (lambda x: x[x > 0], 1),
        (lambda x: x.nonzero(), 1),
        (lambda x: x.unique(), 1),
        (lambda x: x[torch.arange(2)], 1),
        (lambda x: torch.ones(4).to(x.device), 1),
        (lambda x: torch.tensor([1.0], device=x.device), 1),
        (lambda x: scaled(x, "waiting"), 1),
        (lambda x: scaled(x, "well"), 0),
        (lambda x: torch.ones(4).pin_memory().to(x.device, non_blocking=True), 0),
        (lambda x: x[x.long()] * torch.tensor(2.0), 0),
        (lambda x: x.uniform_(generator=torch.Generator(x.device)).to("cuda").double(), 0),
    ],
)
def test_waits_for_the_device_are_counted(gpu, work, waits):
    work(torch.ones(4, device="cuda"))
    assert len(gpu.waits) == waits


def test_values_views_and_gradients_are_right(gpu):
    x = torch.arange(4.0, device="cuda")
    x[2:].add_(1)
    scaled(x.requires_grad_(), "well").square().sum().backward()
    assert (x.grad.device, x.grad.tolist()) == (torch.device("cuda:0"), [0, 8, 24, 32])


def test_a_capture_computes_nothing_and_a_replay_runs_no_python(gpu):
    x, total, factor = torch.ones(4, device="cuda"), torch.zeros((), device="cuda"), torch.tensor(2.0)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = x[:2] * factor
        total += y.sum()
    assert total.item() == 0
    assert y.isnan().all()
    x.fill_(3)
    factor.fill_(100)  # On the host, so the graph has its old value.
    graph.replay()
    graph.replay()
    assert (y.tolist(), total.item()) == ([6, 6], 24)


def test_a_replay_draws_from_the_seed_of_the_moment(gpu):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        drawn = torch.rand(4, device="cuda")
    for seed in 1, 2:
        torch.cuda.manual_seed(seed)
        graph.replay()
        assert drawn.tolist() == torch.rand(4, generator=torch.Generator().manual_seed(seed)).tolist()


@pytest.mark.parametrize(
    "slip",
    [
        lambda x: x.sum().item(),
        lambda x: x[x > 0],
        lambda x: torch.tensor([1.0], device=x.device),
        lambda x: torch.ones(4).to(x.device, non_blocking=True),
        lambda x: x.copy_(torch.ones(4), non_blocking=True),
        lambda x: scaled(x, "waiting"),
        lambda x: torch.Generator(x.device),
        lambda x: torch.cuda.manual_seed(0),
        lambda x: torch.manual_seed(0),
        lambda x: torch.optim.AdamW([x], fused=True).step(),
    ],
)
def test_what_a_graph_cannot_hold_is_refused_in_a_capture(gpu, slip):
    x = torch.ones(4, device="cuda")
    slip(x)
    with pytest.raises(RuntimeError, match="captur"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        slip(x)
