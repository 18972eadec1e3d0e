"""The rule for stray points, on real clouds: what it takes from clean ones, what it finds, and what it costs.

It also needs the folders modelnet40-points/ and shapenetpart/ in DATA. The stray points are synthetic: 1 to 5 for each
cloud, in any direction, at 2 to 20 times its radius from its centroid.
"""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

import pcprep
import pctrain
from benchmarks.copies import spread
from benchmarks.harness import Row, race
from pcprep.kernels.strays import find_strays


def run(data: Path) -> Iterator[Row]:
    random = np.random.default_rng(0)
    for name, pattern in {"modelnet40-points": "*/*/*.npy", "shapenetpart": "*/points/*.pts"}.items():
        clouds = [pcprep.read(file).points for file in sorted((data / name).glob(pattern))]
        lose = [len(find_strays(cloud)) > 0 for cloud in clouds]
        yield Row(f"{len(clouds):,} clean clouds of {name} that lose any point", "%", 100 * np.mean(lose))
        soiled = (_with_strays(cloud, random) for cloud in clouds)
        found = [
            np.array_equal(np.delete(one, find_strays(one), 0), cloud)
            for one, cloud in zip(soiled, clouds, strict=True)
        ]
        yield Row("The same with stray points, that lose exactly those", "%", 100 * np.mean(found))
    with TemporaryDirectory() as scratch:
        yield from _predictions(data / "modelnet40-points", Path(scratch), random)


def _predictions(source: Path, scratch: Path, random: np.random.Generator) -> Iterator[Row]:
    dataset = pcprep.import_dataset(source, scratch)

    def prepare() -> None:
        dataset.clean()
        dataset.resample()

    def prepare_without_the_rule() -> None:
        with patch("pcprep.kernels.sampling.find_strays", lambda _: ()):
            prepare()

    seconds = race({"with": prepare, "without": prepare_without_the_rule})
    yield Row("Resampling modelnet40-points", "s", seconds["with"], "without the rule", seconds["without"])
    trained = pctrain.fit("pointnet2", dataset.fps(128), epochs=1, out=scratch / "run")
    files, soiled = spread(sorted(source.glob("*/test/*.npy")), 200), []
    for file in files:
        np.save(path := scratch / file.name, _with_strays(np.load(file), random))
        soiled.append(path)
    same = [
        clean.label == other.label for clean, other in zip(trained.predict(files), trained.predict(soiled), strict=True)
    ]
    yield Row("200 test shapes with strays that `predict` gives the clean file's class", "%", 100 * np.mean(same))


def _with_strays(cloud: np.ndarray, random: np.random.Generator) -> np.ndarray:
    center, count = cloud.mean(axis=0), random.integers(1, 6)
    directions = random.normal(size=(count, 3))
    reach = np.linalg.norm(cloud - center, axis=1).max() * 2 * 10 ** random.choice([0, 0.5, 1], (count, 1))
    strays = center + directions / np.linalg.norm(directions, axis=1, keepdims=True) * reach
    return np.insert(cloud, random.integers(len(cloud), size=count), strays, axis=0)
