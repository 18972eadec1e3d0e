"""Checks the CUDA kernels against the CPU's indices, and times them on the device. Needs a CUDA GPU."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch

from benchmarks.harness import Row
from benchmarks.mesh_clouds import mesh_clouds
from pcprep import ball_query, farthest_point_sample, knn
from pcprep.kernels.devices import backend_for, require_device

# Clouds, points and picks: all of ModelNet40, a training step, and the tiled kernel.
FPS_SIZES = [(12_311, 10_000, 1_024), (32, 1_024, 512), (128, 100_000, 1_024)]
# Clouds, points, centres, radius and neighbours: the levels of PointNet++.
BALL_SIZES = [(32, 1_024, 512, 0.2, 32), (32, 512, 128, 0.4, 64)]
# Clouds, points, queries and neighbours: a network's first level, its interpolation, and crops of a scene.
KNN_SIZES = [(32, 1_024, 1_024, 20), (32, 512, 2_048, 3), (4, 16_384, 16_384, 24)]


def run(data: Path) -> Iterator[Row]:
    require_device("cuda")
    if backend_for(torch.empty(0, device="cuda")) != "triton":
        raise AssertionError("the Triton kernels failed their check, so the times would be those of plain torch")
    for batch, size, npoint in FPS_SIZES:
        yield _time_fps(_clouds(data, batch, size), npoint)
    for batch, size, balls, radius, nsample in BALL_SIZES:
        yield _time_ball_query(_clouds(data, batch, size), balls, radius, nsample)
    for batch, size, length, k in KNN_SIZES:
        clouds = _clouds(data, batch, max(size, length))
        yield _time_knn(clouds[:, :size].contiguous(), clouds[:, :length].contiguous(), k)


def _clouds(data: Path, batch: int, size: int) -> torch.Tensor:
    """(batch, size, 3) on the GPU: ten real meshes, over and over."""
    clouds = torch.from_numpy(mesh_clouds(data, size, meshes=10)).cuda()
    return clouds[torch.arange(batch, device=clouds.device) % len(clouds)]


def _time_fps(clouds: torch.Tensor, npoint: int) -> Row:
    task = f"CUDA FPS, {len(clouds):,} clouds, {clouds.shape[1]:,} -> {npoint:,}"
    ours = partial(farthest_point_sample, clouds, npoint, check_finite=False)
    _require_equal(task, ours(), farthest_point_sample(clouds.cpu(), npoint))
    if find_spec("torch_fps") is None:
        return Row(task, "ms", _device_milliseconds(ours))

    from torch_fps import farthest_point_sampling

    valid = torch.ones_like(clouds[..., 0], dtype=torch.bool)
    unchecked = {"random_start": False, "validate": False, "assume_finite": True}
    theirs = partial(farthest_point_sampling, clouds, valid, npoint, **unchecked)
    return Row(task, "ms", _device_milliseconds(ours), "torch-fps", _device_milliseconds(theirs))


def _time_ball_query(clouds: torch.Tensor, balls: int, radius: float, nsample: int) -> Row:
    task = f"CUDA ball query, {len(clouds)} clouds, {balls} centres in {clouds.shape[1]:,} points"
    centers = clouds.take_along_dim(farthest_point_sample(clouds, balls)[..., None], 1)
    ours = partial(ball_query, clouds, centers, radius, nsample, check_finite=False)
    _require_equal(task, ours(), ball_query(clouds.cpu(), centers.cpu(), radius, nsample))
    return Row(task, "ms", _device_milliseconds(ours))


def _time_knn(clouds: torch.Tensor, queries: torch.Tensor, k: int) -> Row:
    task = f"CUDA kNN, {len(clouds)} clouds, {k} of {clouds.shape[1]:,} points for {queries.shape[1]:,} queries"
    ours = partial(knn, clouds, queries, k, check_finite=False)
    _require_equal(task, ours(), knn(clouds.cpu(), queries.cpu(), k))
    theirs = _device_milliseconds(lambda: torch.cdist(queries, clouds).topk(k, largest=False))
    return Row(task, "ms", _device_milliseconds(ours), "torch (cdist, topk)", theirs)


def _require_equal(task: str, on_gpu: torch.Tensor, on_cpu: torch.Tensor) -> None:
    if wrong := int((on_gpu.cpu() != on_cpu).sum()):
        raise AssertionError(f"{task}: {wrong:,} of {on_cpu.numel():,} indices differ from the CPU's")


def _device_milliseconds(work: Callable[[], object], repeats: int = 10) -> float:
    """The mean of calls queued back to back, after one that compiles."""
    work()
    begin, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    begin.record()
    for _ in range(repeats):
        work()
    end.record()
    end.synchronize()
    return begin.elapsed_time(end) / repeats
