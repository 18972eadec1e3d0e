"""The commands around the stages, and reading shards from Python."""

import hashlib
import shlex
import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np

from benchmarks.commands import Command, measure, pcprep
from benchmarks.harness import Row, race
from pcprep import open_shards


def run(data: Path) -> Iterator[Row]:
    for program in ("pcprep", "pctrain"):
        yield Row(f"`{program} --help`", "s", _best([sys.executable, "-m", program, "--help"]))
    with TemporaryDirectory() as scratch:
        cache = Path(scratch, "cache")
        yield _fetch(data / "ModelNet10", Path(scratch), cache)
        pcprep(cache, ["fps", "--npoint", "1024"])
        yield Row("`pcprep status`, ModelNet10", "s", min(pcprep(cache, ["status"]).seconds for _ in range(3)))
        hashing = _shell("find {} -type f -print0 | xargs -0 -n 200 -P 0 sha256sum", cache)
        yield Row("`pcprep verify`, ModelNet10", "s", pcprep(cache, ["verify"]).seconds, "sha256sum", hashing)
        yield from _indexing(cache / "modelnet10" / "fps-1024", Path(scratch, "plain.h5"))
        shutil.copytree(points := cache / "modelnet10" / "points-10000", copy := Path(scratch, "copy"))
        cleaning = pcprep(cache, ["clean", points.name]).seconds
        yield Row(f"`pcprep clean {points.name}`, ModelNet10", "s", cleaning, "rm -r", _shell("rm -r {}", copy))


def _best(command: Command) -> float:
    return min(measure(command).seconds for _ in range(5))


def _shell(line: str, *words: object) -> float:
    return measure(["sh", "-c", line.format(*(shlex.quote(str(word)) for word in words))]).seconds


def _fetch(meshes: Path, scratch: Path, cache: Path) -> Row:
    (served := scratch / "served").mkdir()
    archive = Path(shutil.copy(meshes.with_suffix(".zip"), served))
    checksum = hashlib.sha256(archive.read_bytes()).hexdigest()
    with _serving(served) as address:
        url = f"{address}/{archive.name}"
        ours = pcprep(cache, ["fetch", "modelnet10", "--url", url, "--sha256", checksum]).seconds
        theirs = _shell(
            "cd {} && curl -sSf --noproxy '*' -o a.zip {} && sha256sum a.zip && unzip -q a.zip", scratch, url
        )
    return Row("`pcprep fetch`, ModelNet10 over loopback", "s", ours, "curl, sha256sum and unzip", theirs)


@contextmanager
def _serving(folder: Path) -> Iterator[str]:
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def _indexing(output: Path, plain: Path) -> Iterator[Row]:
    """Each round opens the data anew, so ours pays for its checksums. h5py reads the same arrays from one file."""
    arrays = open_shards(output)[:]
    with h5py.File(plain, "w") as file:
        file.update(arrays)
    order = np.random.default_rng(0).permutation(len(arrays["label"]))

    def ours(requests: list) -> None:
        shards = open_shards(output)
        for request in requests:
            shards[request]

    def theirs(requests: list) -> None:
        with h5py.File(plain) as file:
            datasets = list(file.values())
            for request in requests:
                [dataset[request] for dataset in datasets]

    batches = [np.sort(order[start : start + 32]) for start in range(0, len(order), 32)]
    for name, requests in {"one shape": order.tolist(), "32 shapes": batches, "all shapes": [slice(None)]}.items():
        best = race({"ours": partial(ours, requests), "h5py": partial(theirs, requests)}, rounds=3)
        rates = [len(order) / seconds for seconds in best.values()]
        yield Row(f"`open_shards(...)[...]`, {name} at a time", "shapes/s", rates[0], "h5py", rates[1])
