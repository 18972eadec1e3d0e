"""kNN against pykdtree, with both trees' builds, and kNN among features and interpolation against plain torch.

All on one thread. The LiDAR rows take the scans in DATA/scenes, and are left out if there are none.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from pykdtree.kdtree import KDTree
from threadpoolctl import threadpool_limits

from benchmarks.harness import Row, race
from benchmarks.mesh_clouds import mesh_clouds
from pcprep import knn, read
from pctrain import interpolate

K = 16
# Points, and the number of clouds that are averaged.
SIZES = [(1_024, 10), (10_000, 10), (100_000, 2), (1_000_000, 1)]
SCANS = {"airborne": ["airborne/*.laz", "lidarhd/*/*.laz"], "street": ["oakland/*/*.xyz", "semantickitti/**/*.bin"]}
# Points, queries and neighbours, in a batch of 32: the levels of a network.
LEVELS = [(64, 64, 12), (256, 256, 12), (1_024, 256, 16), (2_048, 2_048, 24), (512, 2_048, 3)]


def run(data: Path) -> Iterator[Row]:
    torch.set_num_threads(1)
    with threadpool_limits(1):  # pykdtree has no setting of its own.
        for size, count in SIZES:
            clouds = mesh_clouds(data, size, count)
            yield _race_tree(f"{K} neighbours of {size:,} points, shapes", clouds, clouds, K)
        for kind, patterns in SCANS.items():
            scene = _scene([file for pattern in patterns for file in sorted((data / "scenes").glob(pattern))])
            for size, count in SIZES:
                if size <= len(scene):
                    clouds = _crops(scene, size, count)
                    yield _race_tree(f"{K} neighbours of {size:,} points, {kind} LiDAR", clouds, clouds, K)
        batch = mesh_clouds(data, 2_048, 10)[np.arange(32) % 10]
        for size, length, k in LEVELS:
            task = f"{k} neighbours of {length:,} queries in {size:,} points, batch of 32"
            yield _race_tree(task, batch[:, :size].copy(), batch[:, :length].copy(), k)
        yield _race_features(torch.from_numpy(batch[:8, :1_024]), width=64, k=20)
        yield _race_interpolation(torch.from_numpy(batch[:8]), size=512, width=96)


def _scene(files: list[Path]) -> np.ndarray:
    """(N, 3) float32: the scans side by side along X, as no one of them has a million points."""
    scans, end = [np.empty((0, 3))], 0.0
    for file in files:
        points = read(file).points
        scans.append(points - points.min(0) + [end, 0, 0])
        end = scans[-1][:, 0].max()
    return np.vstack(scans).astype(np.float32)


def _crops(scene: np.ndarray, size: int, count: int) -> np.ndarray:
    """(count, size, 3): the points nearest to some of the scene's, in the scanner's order."""
    centers = scene[np.random.default_rng(0).integers(len(scene), size=count)]
    nearest = (np.square(scene - center).sum(1).argpartition(size - 1)[:size] for center in centers)
    return np.stack([scene[np.sort(index)] for index in nearest])


def _race_tree(task: str, clouds: np.ndarray, queries: np.ndarray, k: int) -> Row:
    knn(clouds[:, :k].copy(), queries[:, :k].copy(), k)  # Compiles, so that large clouds need no warm-up.
    times = race(
        {
            "ours": lambda: knn(clouds, queries, k, jobs=1),
            "pykdtree": lambda: [KDTree(cloud).query(some, k) for cloud, some in zip(clouds, queries, strict=True)],
        },
        rounds=5 if clouds.shape[1] <= 10_000 else 2,
        warm_up=False,
    )
    return _row(task, times, "pykdtree", len(clouds))


def _race_features(clouds: torch.Tensor, width: int, k: int) -> Row:
    """The features are those of a random layer."""
    features = (clouds @ torch.randn(3, width, generator=torch.Generator().manual_seed(0))).relu()
    peer = "torch (cdist, topk)"
    times = race(
        {
            "ours": lambda: knn(features, features, k),
            peer: lambda: [torch.cdist(cloud, cloud).topk(k, largest=False) for cloud in features],
        }
    )
    return _row(f"{k} neighbours of {clouds.shape[1]:,} rows of {width} features", times, peer, len(clouds))


def _race_interpolation(clouds: torch.Tensor, size: int, width: int) -> Row:
    features, points = torch.rand(len(clouds), size, width, requires_grad=True), clouds[:, :size].contiguous()
    grad = torch.rand(*clouds.shape[:2], width)

    def step(form: Callable[..., torch.Tensor]) -> Callable[[], None]:
        return lambda: form(features, points, clouds).backward(grad)

    peer = "torch (cdist, topk, gather)"
    times = race({"ours": step(interpolate), peer: step(_textbook_interpolation)})
    task = f"Interpolating {width} features, {size:,} -> {clouds.shape[1]:,} points, forward and backward"
    return _row(task, times, peer, len(clouds))


def _textbook_interpolation(features: torch.Tensor, points: torch.Tensor, queries: torch.Tensor) -> torch.Tensor:
    distances, nearest = torch.cdist(queries, points).topk(3, largest=False)
    weights = 1 / distances.square().clamp(min=1e-10)
    gathered = features[torch.arange(len(points))[:, None, None], nearest]  # (B, S, 3, C)
    return (gathered * (weights / weights.sum(2, keepdim=True))[..., None]).sum(2)


def _row(task: str, times: dict[str, float], peer: str, clouds: int) -> Row:
    return Row(f"{task}, one thread", "ms", 1e3 * times["ours"] / clouds, peer, 1e3 * times[peer] / clouds)
