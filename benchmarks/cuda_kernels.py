"""Checks the CUDA kernels against the CPU's results, and times them on the device. Needs a CUDA GPU."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch

from benchmarks.harness import Row
from benchmarks.mesh_clouds import mesh_clouds
from pcprep import ball_query, farthest_point_sample, knn
from pcprep.kernels.devices import backend_for, require_device
from pctrain.ops import edge_pool, sweeps

# Clouds, points and picks: all of ModelNet40, a training step, and the tiled kernel.
FPS_SIZES = [(12_311, 10_000, 1_024), (32, 1_024, 512), (128, 100_000, 1_024)]
# Clouds, points, centres, radius and neighbours: the levels of PointNet++.
BALL_SIZES = [(32, 1_024, 512, 0.2, 32), (32, 512, 128, 0.4, 64)]
# Clouds, points, queries and neighbours: a network's first level, its interpolation, and crops of a scene.
KNN_SIZES = [(32, 1_024, 1_024, 20), (32, 512, 2_048, 3), (4, 16_384, 16_384, 24)]
# Clouds, points, neighbours and channels: the first and the last layer of DGCNN.
EDGE_SIZES = [(32, 1_024, 20, 64), (32, 1_024, 20, 256)]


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
    for batch, size, k, width in EDGE_SIZES:
        clouds = _clouds(data, batch, size)
        neighbors = knn(clouds, clouds, k)
        for dtype in torch.float32, torch.bfloat16:
            yield _time_edge_max(neighbors, width, dtype)
        yield _time_moments(neighbors, width)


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


def _time_edge_max(neighbors: torch.Tensor, width: int, dtype: torch.dtype) -> Row:
    def plain(per_point, per_center, neighbors):
        return sweeps.gather_rows(per_point, per_center, neighbors).max(2).values

    name = f"edge maximum in {str(dtype).removeprefix('torch.')}"
    return _time_on_edges(name, edge_pool.edge_max, plain, neighbors, width, dtype)


def _time_moments(neighbors: torch.Tensor, width: int) -> Row:
    def ours(per_point, per_center, neighbors):
        edges = sweeps.list_edges(neighbors, per_point.shape[1])[:4]
        return sweeps.first_moments(edges, [per_point.flatten(0, 1), per_center.flatten(0, 1)], torch.float32)

    def plain(per_point, per_center, neighbors):
        rows = sweeps.gather_rows(per_point, per_center, neighbors).flatten(0, 2)
        return torch.stack([rows.sum(0), rows.square().sum(0)])

    return _time_on_edges("moments of edges", ours, plain, neighbors, width, torch.float32)


def _time_on_edges(
    name: str, ours: Callable, plain: Callable, neighbors: torch.Tensor, width: int, dtype: torch.dtype
) -> Row:
    """Time both passes on random features, and check our result and its gradients against the CPU's."""
    clouds, points, k = neighbors.shape
    task = f"CUDA {name}, forward and backward, {clouds} clouds of {points:,} points, {k} neighbours, {width} channels"
    terms = torch.randn(2, clouds, points, width, generator=torch.Generator().manual_seed(0)).to(dtype).unbind()
    on_cpu = *terms, neighbors.cpu()
    on_gpu = [tensor.cuda() for tensor in on_cpu]
    for found, expected in zip(_both_passes(ours, *on_gpu), _both_passes(ours, *on_cpu), strict=True):
        error = (found.cpu().double() - expected).norm() / expected.double().norm()
        if not error < max(
            1e-4, torch.finfo(dtype).eps
        ):  # Sums go in another order, and bfloat16 rounds ties otherwise.
            raise AssertionError(f"{task}: a result differs from the CPU's by {error:.1e} of its norm")
    times = [_device_milliseconds(partial(_both_passes, form, *on_gpu)) for form in (ours, plain)]
    return Row(task, "ms", times[0], "plain torch", times[1])


def _both_passes(form: Callable, per_point: torch.Tensor, per_center: torch.Tensor, neighbors: torch.Tensor) -> tuple:
    terms = [term.detach().requires_grad_() for term in (per_point, per_center)]
    result = form(*terms, neighbors)
    return result.detach(), *torch.autograd.grad(result, terms, torch.ones_like(result))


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
