"""FPS against fpsample's best exact setting, and ball query against SciPy's k-d tree, on real shapes."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import fpsample
import numpy as np
from joblib import Parallel, delayed
from scipy.spatial import cKDTree

from benchmarks.harness import Row, race
from benchmarks.mesh_clouds import mesh_clouds
from pcprep import ball_query, farthest_point_sample
from pcprep.threads import usable_cores

type Sampler = Callable[[np.ndarray, int], np.ndarray]

# Points, picks, and the number of meshes that are averaged.
SIZES = [(32, 8, 10), (1_024, 512, 10), (10_000, 1_024, 10), (100_000, 4_096, 4), (1_000_000, 16_384, 2)]
# Points, centres, radius, neighbours and meshes. The first two are the levels of PointNet++.
BALLS = [(1_024, 512, 0.2, 32, 10), (512, 128, 0.4, 64, 10), (100_000, 4_096, 0.02, 32, 2)]
AWKWARD = {
    "flat": lambda points: points * [1, 1, 0],
    "collinear": lambda points: points[:, :1] * [1, 2, 3],
    "each point ten times": lambda points: np.tile(points[: len(points) // 10], (10, 1)),
    "a dense cluster and one far outlier": lambda points: np.vstack([points[1:], [[1e6, 0, 0]]]),
    "lattice": lambda points: np.indices((25, 20, 20)).reshape(3, -1).T,
}


def run(data: Path) -> Iterator[Row]:
    for size, npoint, meshes in SIZES:
        yield _race_fps(f"FPS {size:,} -> {npoint:,}", mesh_clouds(data, size, meshes), npoint)
    clouds = mesh_clouds(data, 10_000, 10)
    yield _race_fps("FPS 10,000 -> 10,000", clouds[:2], 10_000)
    for name, distort in AWKWARD.items():
        awkward = np.array([distort(cloud) for cloud in clouds[:2]], np.float32, order="C")
        yield _race_fps(f"FPS 10,000 -> 1,024, {name}", awkward, 1_024)
    yield _race_all_cores(np.tile(clouds, (50, 1, 1)), 1_024)
    for size, balls, radius, nsample, meshes in BALLS:
        yield _race_ball_query(mesh_clouds(data, size, meshes), balls, radius, nsample)


def _fpsample_finalists(cloud: np.ndarray, npoint: int) -> dict[str, Sampler]:
    """The three fastest of fpsample's exact settings on this cloud. Its NPDU modes are approximate."""
    # Buckets hold from about 16 to 4,096 points, which brackets the best at every size.
    depth = len(cloud).bit_length()
    modes: dict[str, Sampler] = {
        f"kdline, h={height}": partial(fpsample.bucket_fps_kdline_sampling, h=height, start_idx=0)
        for height in range(max(depth - 12, 1), min(max(depth - 4, 2), 12))
    }
    modes["kdtree"] = partial(fpsample.bucket_fps_kdtree_sampling, start_idx=0)
    is_small = len(cloud) <= 10_000
    if is_small:
        modes["plain"] = partial(fpsample.fps_sampling, start_idx=0)
    trials = {name: partial(mode, cloud, npoint) for name, mode in modes.items()}
    times = race(trials, rounds=5 if is_small else 1, warm_up=False)
    return {f"fpsample ({name})": modes[name] for name in sorted(times, key=times.__getitem__)[:3]}


def _race_fps(task: str, clouds: np.ndarray, npoint: int) -> Row:
    def each_cloud(sample: Sampler) -> list[np.ndarray]:
        return [sample(cloud, npoint) for cloud in clouds]

    samplers = {"ours": farthest_point_sample, **_fpsample_finalists(clouds[0], npoint)}
    contenders = {name: partial(each_cloud, sample) for name, sample in samplers.items()}
    return _per_cloud(task, race(contenders, rounds=10 if clouds.shape[1] <= 10_000 else 3), len(clouds))


def _race_all_cores(clouds: np.ndarray, npoint: int) -> Row:
    with Parallel(usable_cores()) as parallel:

        def under_joblib(sample: Sampler) -> list[np.ndarray]:
            return parallel(delayed(sample)(cloud, npoint) for cloud in clouds)

        peers = _fpsample_finalists(clouds[0], npoint)
        contenders = {f"{name} under joblib": partial(under_joblib, sample) for name, sample in peers.items()}
        times = race({"ours": partial(farthest_point_sample, clouds, npoint), **contenders}, rounds=3)
    task = f"FPS {clouds.shape[1]:,} -> {npoint:,}, {len(clouds)} clouds on {usable_cores()} cores"
    peer = _best_peer(times)
    return Row(task, "clouds/s", len(clouds) / times["ours"], peer, len(clouds) / times[peer])


def _race_ball_query(clouds: np.ndarray, balls: int, radius: float, nsample: int) -> Row:
    """SciPy has no such query. The faster of its two nearest ones is timed, with no cutting or padding."""
    pairs = [(cloud, cloud[farthest_point_sample(cloud, balls)]) for cloud in clouds]
    tree = partial(cKDTree, balanced_tree=False)
    times = race(
        {
            "ours": lambda: [ball_query(*pair, radius, nsample, jobs=1) for pair in pairs],
            "SciPy (query_ball_point)": lambda: [
                tree(cloud).query_ball_point(centers, radius) for cloud, centers in pairs
            ],
            "SciPy (query)": lambda: [
                tree(cloud).query(centers, nsample, distance_upper_bound=radius) for cloud, centers in pairs
            ],
        }
    )
    task = f"Ball query, {balls:,} centres in {clouds.shape[1]:,} points, radius {radius}, {nsample} neighbours"
    return _per_cloud(task, times, len(clouds))


def _best_peer(times: dict[str, float]) -> str:
    return min(times.keys() - {"ours"}, key=times.__getitem__)


def _per_cloud(task: str, times: dict[str, float], clouds: int) -> Row:
    peer = _best_peer(times)
    return Row(f"{task}, one thread", "ms", 1e3 * times["ours"] / clouds, peer, 1e3 * times[peer] / clouds)
