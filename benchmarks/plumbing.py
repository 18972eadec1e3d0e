"""Paths of our own against the library's, as whole commands with their start-up. One stays only if it gains 20%.

"Ours" is pcprep as it is: shards as plain bytes, joblib's threads for commands, and a plain pool within a kernel and
for the files of one shard at an address.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from benchmarks.commands import PEERS, measure, pcprep
from benchmarks.harness import Row, race
from pcprep import farthest_point_sample
from pcprep.kernels import batches
from pcprep.store.atomic import remove
from pcprep.threads import run_in_threads

SWAPS = {"zarr_api": "zarr's arrays", "plain_pool": "a plain pool for joblib's", "joblib_pool": "joblib's threads"}


def run(data: Path, rounds: int = 3) -> Iterator[Row]:
    for folder in (data / "ModelNet10", data / "modelnet40-points"):
        if folder.is_dir():
            with TemporaryDirectory() as scratch:
                yield from _commands(folder, Path(scratch), rounds)
    yield from _kernel_calls()


def _commands(folder: Path, scratch: Path, rounds: int) -> Iterator[Row]:
    cache, spare, name = scratch / "cache", scratch / "spare", folder.name
    duel, dataset = partial(_duel, rounds=rounds), cache / name
    pcprep(cache, ["import", folder], ["fps", "--npoint", "512"])
    sample, fps = dataset / "fps-512", _command("fps", "--npoint", "512", "--cache", cache)
    loading = "import pcprep; pcprep.open_shards({!r})[:]".format

    def remove_outputs() -> None:
        remove(sample)
        remove(dataset / "points-10000")

    yield duel(f"`pcprep fps` from the files, {name}", "zarr_api", fps, remove_outputs)
    yield duel(f"`pcprep fps` from cached points, {name}", "zarr_api", fps, partial(remove, sample))
    yield duel(f"Load the train split, {name}", "zarr_api", loading(str(sample)))
    importing = _command("import", folder, "--cache", spare)
    yield duel(f"`pcprep import`, {name}", "plain_pool", importing, partial(remove, spare))
    yield duel(f"`pcprep fps` from cached points, {name}", "plain_pool", fps, partial(remove, sample))
    yield duel(f"`pcprep verify`, {name}", "plain_pool", _command("verify", "--cache", cache))
    yield duel(f"Load the train split from an address, {name}", "joblib_pool", loading(sample.as_uri()))


def _command(*words: object) -> str:
    return f"from pcprep.cli import main; main({list(map(str, words))})"


def _duel(task: str, swap: str, statements: str, before: Callable[[], None] = lambda: None, *, rounds: int) -> Row:
    seconds: dict[str, list[float]] = {"nothing": [], swap: []}
    for _ in range(rounds):
        for name, found in seconds.items():
            before()
            found.append(measure([sys.executable, PEERS / "swapped.py", name, statements]).seconds)
    return Row(task, "s", min(seconds["nothing"]), SWAPS[swap], min(seconds[swap]))


def _kernel_calls() -> Iterator[Row]:
    """A call from a user's loop is the whole job here, so no start-up hides the pool's cost."""
    clouds = np.random.default_rng(0).random((32, 1024, 3), np.float32)

    def ours() -> None:
        farthest_point_sample(clouds, 512, jobs=2)

    def under_joblib() -> None:
        pool = nullcontext(SimpleNamespace(map=partial(run_in_threads, jobs=2)))
        with patch.object(batches, "ThreadPoolExecutor", lambda _: pool):
            ours()

    best = race({"ours": ours, "joblib": under_joblib}, rounds=200)
    yield Row(
        "FPS of 32 clouds, 1,024 to 512 points", "ms", best["ours"] * 1e3, "joblib's threads", best["joblib"] * 1e3
    )
