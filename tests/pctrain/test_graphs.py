"""Training with CUDA graphs, on the stand-in GPU, whose replays run none of a step's Python."""

import pytest
import torch
from torch import nn

import pctrain
from pcprep import InputError, PcprepError
from pctrain import Training, graphs
from pctrain.hardware import Machine
from pctrain.models import MODELS
from pctrain.network import Network
from pctrain.ranks import Ranks
from pctrain.tasks.classify import Classify
from pctrain.train import Trainer
from tests.stand_in import stand_in_gpu

pytestmark = pytest.mark.filterwarnings("error:.*capturable")


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(graphs.gc, "collect", lambda: 0)  # It is slow, and the stand-in's graphs do not need it.
    with stand_in_gpu() as stand_in:
        yield stand_in


class Tiny(nn.Module):
    def __init__(self, look=lambda pooled: None):
        super().__init__()
        torch.manual_seed(0)
        self.look, self.lift = look, nn.Linear(3, 16)
        self.head = nn.Sequential(nn.BatchNorm1d(16), nn.Dropout(0.5), nn.Linear(16, 3))

    def forward(self, cloud):
        pooled = self.lift(cloud).amax(1)
        self.look(pooled)
        return self.head(pooled)


def outcome(run):
    """The weights, the running statistics, and each epoch's figures."""
    figures = [[epoch.get(name, 0) for name in ("loss", "train_accuracy", "val_accuracy")] for epoch in run.history()]
    return {name: value.cpu() for name, value in run.model.state_dict().items()}, figures


def assert_same(run, other):
    torch.testing.assert_close(outcome(run), outcome(other), rtol=0, atol=0)


@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if model.takes == "points"])
def test_a_run_with_graphs_ends_with_the_weights_of_one_without(gpu, monkeypatch, boxes, tmp_path, name):
    monkeypatch.setattr(graphs, "WARM_UP_STEPS", 1)
    settings = {
        "epochs": 1,
        "batch_size": 6,
        "npoint": 16,
        "features": "normals,size" if "height" in MODELS[name].refused_features else "normals,height",
        "device": "cuda",
        "test": False,
    }
    assert_same(*(pctrain.fit(name, boxes, out=tmp_path / str(on), cuda_graphs=on, **settings) for on in (True, False)))
    assert [graph.replays for graph in gpu.graphs] == [2]


def test_the_loss_for_rare_classes_is_captured_too(gpu, boxes, tmp_path, monkeypatch):
    monkeypatch.setattr(Classify, "recorded", lambda output: {"class_sizes": [100, 100, 5]})
    settings = {"epochs": 1, "batch_size": 6, "device": "cuda", "test": False}
    captured, eager, plain = (
        pctrain.fit(Tiny(), boxes, out=tmp_path / f"{on}-{balance}", cuda_graphs=on, balance=balance, **settings)
        for on, balance in ((True, None), (False, None), (False, False))
    )
    assert_same(captured, eager)
    assert [graph.replays for graph in gpu.graphs] == [1]
    assert eager.history()[0]["loss"] != plain.history()[0]["loss"]


@pytest.mark.parametrize("memory_budget", [None, "1kB"], ids=["in memory", "streamed"])
def test_a_last_batch_of_another_size_has_its_own_graph_and_validation_disturbs_neither(
    gpu, boxes, tmp_path, memory_budget
):
    settings = {"epochs": 4, "batch_size": 4, "val_fraction": 0.2, "memory_budget": memory_budget, "device": "cuda"}
    runs = [pctrain.fit(Tiny(), boxes, out=tmp_path / str(on), cuda_graphs=on, **settings) for on in (True, False)]
    assert_same(*runs)
    assert runs[0].data.order == ("streamed" if memory_budget else "global")
    assert [graph.replays + graphs.WARM_UP_STEPS for graph in gpu.graphs] == [4 * 2, 4]  # 15 shapes are 4 + 4 + 7.


@pytest.mark.parametrize(
    ("first", "then"), [(True, {}), (True, {"cuda_graphs": False}), (False, {"cuda_graphs": True})]
)
def test_a_run_is_resumed_with_or_without_graphs(gpu, boxes, tmp_path, first, then):
    def power_cut(run, metrics):
        raise InterruptedError

    settings = {"epochs": 2, "batch_size": 3, "device": "cuda", "test": False}
    whole = pctrain.fit(Tiny(), boxes, out=tmp_path / "whole", **settings)
    with pytest.raises(InterruptedError):
        pctrain.fit(Tiny(), boxes, out=tmp_path / "cut", cuda_graphs=first, observers=[power_cut], **settings)
    assert_same(pctrain.resume(tmp_path / "cut", Tiny(), **then), whole)
    assert len(gpu.graphs) == first + then.get("cuda_graphs", first)


def test_a_replayed_step_never_waits_and_is_a_few_calls(gpu):
    network = Network(Tiny(), "points", Machine(torch.device("cuda"), "fp32"))
    trainer = Trainer(network, Classify([]), Training(), 10, graphs=True)
    batch = {"points": torch.rand(4, 9, 3).cuda(), "label": torch.arange(4).cuda() % 3, "index": torch.arange(4).cuda()}
    for number in range(graphs.WARM_UP_STEPS + 2):
        gpu.operations, gpu.waits = 0, []
        trainer.step(batch, number, 4)
    assert (gpu.operations, gpu.waits) == (1 + len(batch), [])  # The rate is set, and the batch is copied.


def test_a_model_that_reads_from_the_gpu_is_refused_and_goes_on_without_graphs(gpu, boxes, tmp_path):
    model = Tiny(look=lambda pooled: pooled.sum().item())
    with pytest.raises(PcprepError, match=r"cannot be captured.*_local_scalar_dense.*--no-cuda-graphs"):
        pctrain.fit(model, boxes, out=tmp_path, epochs=1, batch_size=3, device="cuda", cuda_graphs=True)
    assert len(pctrain.resume(tmp_path, model, cuda_graphs=False).history()) == 1


def test_running_out_of_memory_in_a_capture_is_called_that(gpu, boxes, tmp_path):
    def look(pooled):
        if torch.cuda.is_current_stream_capturing():
            raise torch.OutOfMemoryError

    with pytest.raises(PcprepError, match="ran out of memory"):
        pctrain.fit(Tiny(look), boxes, out=tmp_path, epochs=1, batch_size=3, device="cuda", cuda_graphs=True)


@pytest.mark.parametrize(
    ("model", "device", "ranks", "cause"),
    [
        ("pointnet", "cpu", 1, "need a CUDA GPU, and this run is on cpu"),
        ("voxnet", "cuda", 1, "need a model of points"),
        ("sparsevoxnet", "cuda", 1, "need a model of points"),
        ("pointnet", "cuda", 2, "one rank only"),
    ],
)
def test_graphs_are_refused_before_any_work_where_they_cannot_serve(
    gpu, monkeypatch, tmp_path, model, device, ranks, cause
):
    monkeypatch.setattr(Ranks, "launched", lambda: Ranks(count=ranks))
    with pytest.raises(InputError, match=f"{cause}.*--no-cuda-graphs"):
        pctrain.fit(model, tmp_path / "no data", out=tmp_path / "run", device=device, cuda_graphs=True)
    assert list(tmp_path.iterdir()) == []


def test_on_the_cpu_a_rate_in_a_tensor_gives_the_weights_of_a_plain_number():
    batch = {"points": torch.rand(4, 9, 3), "label": torch.arange(4) % 3, "index": torch.arange(4)}
    weights = []
    for is_plain in False, True:
        trainer = Trainer(Network(Tiny(), "points", Machine(torch.device("cpu"), "fp32")), Classify([]), Training(), 20)
        for number in range(20):
            for group in trainer.optimizer.param_groups * is_plain:
                group["lr"] = trainer.learning_rate(number)
            trainer.step(batch, number, 4)
        weights.append(trainer.model.state_dict())
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_graphs_are_the_default_for_a_built_in_model_and_not_for_a_users(gpu, boxes, tmp_path):
    settings = {"epochs": 1, "batch_size": 6, "npoint": 16, "device": "cuda", "test": False}
    pctrain.fit(Tiny(), boxes, out=tmp_path / "own", **settings)
    assert gpu.graphs == []
    pctrain.fit("dela", boxes, out=tmp_path / "built-in", **settings)
    assert [graph.replays for graph in gpu.graphs] == [1]
