"""The loader alone, on synthetic shapes: its speed beside h5py and litdata, and its memory under a budget.

Checksums are on, augmentation is off, and all read from the page cache. The memory rows need Linux.
"""

import multiprocessing
import os
import re
import shutil
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import h5py
import numpy as np
from torch.utils.data import DataLoader, Dataset

from benchmarks.harness import Row, race
from benchmarks.synthetic import write_output
from pcprep import open_shards
from pcprep.stage import Stage
from pcprep.stages import Fps, Voxelize
from pcprep.threads import usable_cores
from pctrain import ShardLoader

SMALL, LARGE, BATCH = 12_311, 123_000, 32
POINTS, VOXELS = Fps(npoint=1024), Voxelize(grid=32)

type Epoch = Callable[[], None]


def run(data: Path) -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        home = Path(folder)
        yield from _beside_peers(home)
        for settings in (POINTS, VOXELS):
            for shapes in (SMALL, LARGE):
                yield from _with_a_tenth(home / "tenth", settings, shapes)


def _beside_peers(home: Path) -> Iterator[Row]:
    zarr, hdf5 = (write_output(home / format, POINTS, SMALL, format) for format in ("zarr", "hdf5"))
    voxels = write_output(home / "zarr", VOXELS, SMALL)
    ours = {
        "from memory": partial(_drain, ShardLoader(zarr)),
        "first epoch, with loading": lambda: _drain(ShardLoader(zarr)),
        "streamed": partial(_drain, _streamed(zarr)),
        "streamed from HDF5": partial(_drain, _streamed(hdf5)),
        "voxels": partial(_drain, ShardLoader(voxels, sparse=True)),
    }
    stored = open_shards(zarr)[:]
    peers = dict(_at_its_best(name, make(home, stored)) for name, make in _PEERS.items())
    rates = {name: SMALL / seconds for name, seconds in race(ours | peers, rounds=3, warm_up=False).items()}
    for task in ("from memory", "streamed"):
        for peer in peers:
            yield Row(f"{SMALL:,} clouds of 1,024 points, {task}", "clouds/s", rates[task], peer, rates[peer])
    yield Row("The same, first epoch with loading", "clouds/s", rates["first epoch, with loading"])
    yield Row("The same, streamed from HDF5", "clouds/s", rates["streamed from HDF5"], "zarr", rates["streamed"])
    yield Row(f"{SMALL:,} sparse grids of 32, from memory", "shapes/s", rates["voxels"])
    size = open_shards(zarr).nbytes
    yield Row(f"Peak memory, {size / 1e6:,.0f} MB of clouds held whole", "MB", _peak_memory(zarr, 2 * size) / 1e6)


def _with_a_tenth(dataset: Path, settings: Stage, shapes: int) -> Iterator[Row]:
    loader = _streamed(output := write_output(dataset, settings, shapes))
    task, budget = f"{shapes:,} shapes of {output.name}, with a budget of a tenth", loader.memory_budget
    yield Row(task, "shapes/s", shapes / race({"": partial(_drain, loader)}, rounds=2, warm_up=False)[""])
    yield Row(f"{task}: peak memory", "MB", _peak_memory(output, budget) / 1e6, "the budget", budget / 1e6)
    shutil.rmtree(dataset)


def _streamed(output: Path) -> ShardLoader:
    return ShardLoader(output, sparse=True, memory_budget=open_shards(output).nbytes // 10)


def _drain(batches: Iterable[Any]) -> None:
    for _ in batches:
        pass


def _peak_memory(output: Path, budget: int) -> int:
    """In a new process, since this one would reuse what it has freed."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(_growth, output, budget).result()


def _growth(output: Path, budget: int) -> int:
    """All that opening the output and two epochs add to the resident memory, the manifest included."""

    def resident(field: str) -> int:
        return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])

    with TemporaryDirectory() as folder:  # A few shapes first, to bring in the libraries' code.
        few = write_output(Path(folder), VOXELS if "voxels" in output.name else POINTS, 4)
        _drain(ShardLoader(few, sparse=True, window=1))
    before, code = resident("VmRSS"), resident("RssFile")
    loader = ShardLoader(output, sparse=True, memory_budget=budget)
    for _ in range(2):
        _drain(loader)
    return resident("VmHWM") - before - (resident("RssFile") - code)


def _at_its_best(name: str, loader_with: Callable[..., Iterable[Any]]) -> tuple[str, Epoch]:
    """Workers stay between epochs, so their start is not timed."""
    epochs: dict[str, Epoch] = {}
    for workers in sorted({0, 1, 2, usable_cores()}):
        loader = loader_with(batch_size=BATCH, num_workers=workers, persistent_workers=workers > 0)
        epochs[f"{name}, {workers} workers"] = partial(_drain, loader)
    seconds = race(epochs, rounds=1)
    best = min(seconds, key=seconds.__getitem__)
    return best, epochs[best]


class _PerSample(Dataset):
    """One contiguous, uncompressed file, with the datasets kept open and the labels in memory."""

    def __init__(self, path: Path, labels: np.ndarray) -> None:
        self.path, self.labels = path, labels

    @cached_property
    def points(self) -> h5py.Dataset:
        return h5py.File(self.path, "r")["points"]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        return self.points[index], self.labels[index]


def _h5py(home: Path, stored: dict[str, np.ndarray]) -> Callable[..., Iterable[Any]]:
    with h5py.File(home / "clouds.h5", "w") as file:
        file["points"] = stored["points"]
    return lambda **options: DataLoader(_PerSample(home / "clouds.h5", stored["label"]), shuffle=True, **options)


def _litdata(home: Path, stored: dict[str, np.ndarray]) -> Callable[..., Iterable[Any]]:
    os.environ.update(LITDATA_DISABLE_VERSION_CHECK="1", LITDATA_CACHE_DIR=str(home / "litdata-cache"))
    warnings.filterwarnings("ignore", module="litdata")
    from litdata import StreamingDataLoader, StreamingDataset
    from litdata.streaming import Cache

    (folder := home / "litdata").mkdir()
    cache = Cache(str(folder), chunk_bytes="64MB")
    for index, (points, label) in enumerate(zip(stored["points"], stored["label"].tolist(), strict=True)):
        cache[index] = points, label
    cache.done()
    cache.merge()
    return lambda **options: StreamingDataLoader(StreamingDataset(str(folder), shuffle=True), **options)


_PEERS = {"h5py Dataset": _h5py, "litdata": _litdata}
