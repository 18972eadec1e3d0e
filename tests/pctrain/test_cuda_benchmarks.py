"""The code of the CUDA benchmarks, at tiny sizes on the stand-in GPU. Its times mean nothing."""

from unittest.mock import Mock

import pytest
import torch

from benchmarks import cuda_kernels
from benchmarks.duel import Duel
from pctrain.ops import edge_pool
from tests.stand_in import stand_in_gpu


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "Event", lambda enable_timing: Mock(elapsed_time=lambda end: 1.0))
    monkeypatch.setattr(cuda_kernels, "backend_for", lambda tensor: "triton")
    monkeypatch.setattr(cuda_kernels, "_clouds", lambda data, batch, size: torch.rand(batch, size, 3).cuda())
    sizes = {"FPS": (2, 20, 4), "BALL": (2, 20, 4, 0.4, 3), "KNN": (2, 20, 9, 3), "EDGE": (2, 20, 5, 32)}
    for name, size in sizes.items():
        monkeypatch.setattr(cuda_kernels, f"{name}_SIZES", [size])
    with stand_in_gpu() as stand_in:
        yield stand_in


def test_every_kernel_gets_a_row(gpu, tmp_path):
    names = [row.task.split(",")[0].removeprefix("CUDA ") for row in cuda_kernels.run(tmp_path)]
    assert names[:3] == ["FPS", "ball query", "kNN"]
    assert names[3:] == ["edge maximum in float32", "edge maximum in bfloat16", "moments of edges"]


def test_a_wrong_gradient_on_the_gpu_stops_the_benchmark(gpu, monkeypatch, tmp_path):
    right = edge_pool.plain_edge_extreme_backward
    monkeypatch.setattr(edge_pool, "plain_edge_extreme_backward", lambda *given: right(*given).flip(1))
    with pytest.raises(AssertionError, match=r"edge maximum.*differs from the CPU's"):
        list(cuda_kernels.run(tmp_path))


def test_the_timed_steps_of_one_side_are_all_replays(gpu, boxes, mlp):
    [row] = Duel(mlp, boxes / "fps-32", 6, 16, "cuda", steps=3, rounds=1).graphs()
    assert (row.task, row.peer) == ("Train mlp, 16 points, batch 6, cuda, fp32, CUDA graphs", "without graphs")
    assert [graph.replays for graph in gpu.graphs] == [1 + 3]
