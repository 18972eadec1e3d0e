"""Against a real `dask scheduler` and real `dask worker` processes on loopback, which all tests here share.

The tests that kill processes come last.
"""

import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from benchmarks.loopback import LoopbackCluster
from pcprep import Dataset
from pcprep.engine import cluster as client_side
from tests.datasets import box_off, digests, flip_a_byte, mesh_files, write_folder, write_zip
from tests.surveys import save, survey

pytest.importorskip("distributed")

RECIPE = """
source = { path = "shapes" }
resample = { points = 128 }
fps = { npoint = 32 }
voxelize = { grid = 8 }
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with LoopbackCluster(tmp_path_factory.mktemp("cluster"), workers=2) as cluster:
        yield cluster


@pytest.fixture
def on_cluster(cli, cluster):
    return lambda line, **options: cli(f"{line} --scheduler {cluster.address}", **options)


@contextmanager
def on_workers(cluster, script):
    """Run a script on each worker. What it changes through `patch`, a `MonkeyPatch`, is undone afterwards."""
    start = "import sys, pytest; patch = sys.patch = pytest.MonkeyPatch()\n"
    cluster.client.run(exec, start + script, {})
    try:
        yield
    finally:
        cluster.client.run(exec, "import sys; sys.patch.undo()", {})


def stalling(cluster, gate):
    """Each worker stops in mid-write, with a file `<pid>` in `gate`, until that folder is removed."""
    gate.mkdir()
    script = f"""
import os, pathlib, time
from pcprep.store import atomic
def stall(private, target, move=atomic._move, gate=pathlib.Path({str(gate)!r})):
    if gate.exists():
        (gate / str(os.getpid())).touch()
    while gate.exists():
        time.sleep(0.01)
    move(private, target)
patch.setattr(atomic, "_move", stall)
"""
    return on_workers(cluster, script)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_blocks_have_the_same_digest_as_without_a_cluster(cli, on_cluster):
    for seed, name in enumerate(["train/a.laz", "train/b.las", "test/c.las"]):
        save(survey(600, seed=seed), f"tiles/{name}")
    cli("import tiles")
    on_cluster("blocks --npoint 300")
    made = digests(Path("cache/tiles"))
    cli("clean")
    cli("blocks --npoint 300")
    assert digests(Path("cache/tiles")) == made != {}


def test_a_recipe_gives_the_local_digests(on_cluster, cluster, prepared, monkeypatch):
    monkeypatch.setattr("pcprep.engine.task.execute", None)  # Nothing is computed on this side.
    Path("recipe.toml").write_text(RECIPE)
    on_cluster("run recipe.toml --cache remote")
    assert digests(Path("remote/shapes")) == digests(prepared)
    on_cluster("fps --npoint 32 --format hdf5 --cache remote")
    assert digests(Path("remote/shapes")) == digests(prepared)
    assert not list(Path("remote").rglob(".unfinished-*"))
    assert not cluster.client.run_on_scheduler(eval, "'pcprep' in __import__('sys').modules", {})


def test_bad_files_are_reported_as_without_a_cluster(cli, on_cluster):
    write_zip(Path("shapes.zip"), mesh_files() | {"table/train/cut.off": box_off(1, 2, 3)[:30]})
    flip_a_byte(Path("shapes.zip"), 70)
    cli("import shapes.zip")
    error = on_cluster("resample --points 64", fails=True)
    assert "bed_0000.off: it is damaged" in error
    assert "cut.off" in error
    assert error == cli("resample --points 64", fails=True)


def test_an_error_on_a_worker_is_one_line(on_cluster, prepared):
    flip_a_byte(next(prepared.glob("points-128/shards/*.zarr/points/c.*")))
    [line] = on_cluster("fps --npoint 16", fails=True).splitlines()
    assert "on the worker tcp://127.0.0.1" in line
    assert "verify --repair" in line


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("patch.setattr('pcprep.engine.worker.__version__', '0.0.1')", "it has pcprep 0.0.1"),
        ("patch.setattr('pcprep.stages.Resample.version', 99)", "resample 99"),
        ("patch.setitem(sys.modules, 'pcprep.engine.worker', None)", "cannot run pcprep"),
        ("patch.setattr('pcprep.engine.task.Path.exists', lambda path: False)", "does not share the client's"),
        ("patch.setattr('pcprep.engine.task.read_file', lambda *_: open('/absent'))", "though this machine can"),
        ("patch.setattr('pcprep.sources.files._read_on_disk', lambda *_: b'old')", "though this machine can"),
    ],
)
def test_an_unfit_worker_publishes_nothing(cli, on_cluster, cluster, script, cause):
    write_folder(Path("shapes"), mesh_files())
    cli("import shapes")
    with on_workers(cluster, script):
        assert cause in on_cluster("resample --points 64 --skip-bad", fails=True)
    assert not list(Path("cache/shapes/points-64/shards").iterdir())
    assert digests(Path("cache/shapes")) == {}


def test_the_device_is_looked_for_on_the_workers_only(on_cluster, cluster, prepared, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setitem(sys.modules, "torch", None)
    before = digests(prepared)
    shutil.rmtree(prepared / "fps-32")
    script = """
from unittest.mock import Mock
from pcprep.kernels import streams
from pcprep.engine import devices
patch.delenv("TRITON_INTERPRET", raising=False)
patch.setattr(devices, "require_device", Mock())
patch.setattr(devices, "_gpu_count", lambda: 2)
patch.setattr(streams, "pick_on_device", Mock())
streams.pick_on_device.side_effect = lambda points, counts, npoint, _: streams.farthest_point_sample(points, npoint)
"""
    used = (
        "{call.args[3] for call in __import__('sys').modules['pcprep.kernels.streams'].pick_on_device.call_args_list}"
    )
    with on_workers(cluster, script):
        on_cluster("fps --npoint 32 --device cuda")
        assert sorted(map(list, cluster.client.run(eval, used, {}).values())) == [["cuda:0"], ["cuda:1"]]
    assert digests(prepared) == before
    assert "unknown device 'gpu'" in on_cluster("fps --npoint 8 --device gpu", fails=True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_cancels_the_tasks(cluster, prepared, tmp_path):
    gate, shards = tmp_path / "gate", prepared / "fps-16" / "shards"
    with stalling(cluster, gate):
        command = subprocess.Popen(
            [sys.executable, "-m", "pcprep", "fps", "--npoint", "16", "--scheduler", cluster.address],
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        wait_until(lambda: len(list(gate.iterdir())) == 2)
        command.send_signal(signal.SIGINT)
        assert command.communicate(timeout=60)[1].strip() == b"Aborted!"
        shutil.rmtree(gate)
        wait_until(lambda: len(list(shards.glob("*.json"))) == 2 and not any(cluster.client.processing().values()))
    assert len(list(shards.glob("*.zarr"))) == 2 < len(list(prepared.glob("fps-32/shards/*.zarr")))


def test_a_worker_killed_in_mid_write_changes_no_digest(cluster, prepared, tmp_path):
    before, gate = digests(prepared), tmp_path / "gate"
    shutil.rmtree(prepared / "fps-32")
    with stalling(cluster, gate), ThreadPoolExecutor() as pool:
        run = pool.submit(Dataset(prepared).fps, 32, scheduler=cluster.address)
        wait_until(lambda: len(list(gate.iterdir())) == 2 or run.done())
        cluster.kill_worker()
        shutil.rmtree(gate)
        run.result()
    assert digests(prepared) == before
    assert not list(prepared.rglob(".unfinished-*"))


def test_a_cluster_without_workers_says_so(on_cluster, cluster, prepared, monkeypatch):
    while cluster.workers:
        cluster.kill_worker()
    monkeypatch.setattr(client_side, "WORKERLESS_SECONDS", 0)
    notice, error = on_cluster("fps --npoint 16", fails=True).splitlines()
    assert "no workers. Waiting" in notice
    assert f"dask worker {cluster.address}" in error


def test_losing_the_scheduler_is_one_line(cluster, prepared):
    while cluster.workers:
        cluster.kill_worker()
    words = [sys.executable, "-m", "pcprep", "fps", "--npoint", "16", "--scheduler", cluster.address]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as command:
        assert "no workers" in command.stderr.readline()
        cluster.close()
        [line] = command.stderr.readlines()
    assert f"lost the Dask scheduler at {cluster.address}" in line


def test_an_unreachable_scheduler_is_a_clear_error(cli, prepared, monkeypatch):
    monkeypatch.setattr(client_side, "CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert f"no Dask scheduler answered at {address}" in cli(f"fps --npoint 8 --scheduler {address}", fails=True)
    assert "Give tcp://HOST:PORT" in cli("fps --npoint 8 --scheduler ftp://127.0.0.1:1", fails=True)


def test_without_dask_only_the_cluster_is_missed(cli, prepared, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "pip install distributed" in cli("fps --npoint 8 --scheduler tcp://127.0.0.1:1", fails=True)
    assert "18 shapes" in cli("fps --npoint 8")
