"""Against a real S3 server, SeaweedFS, which is started on loopback if `weed` is on the PATH."""

import json
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import fsspec.config
import pytest
import torch

from benchmarks.synthetic import write_output
from pcprep import PcprepError
from pcprep.stages import Fps, Voxelize
from pctrain import Augmentation, ShardLoader, Training, fit
from pctrain.outputs import training_output

s3fs = pytest.importorskip("s3fs")
pytestmark = pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS's `weed` on the PATH")

HOST, KEY, SECRET = "127.0.0.1", "dummy-key", "dummy-secret"


class Server:
    def __init__(self, home):
        self.home = home
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        with ExitStack() as held:
            self.ports = {name: held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for name in names}
        self.endpoint = f"http://{HOST}:{self.ports['s3.port']}"
        user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (home / "s3.json").write_text(json.dumps({"identities": [user]}))

    def start(self):
        flags = self.ports | {"ip": HOST, "ip.bind": HOST, "s3.ip.bind": HOST, "master.telemetry": "false"}
        flags |= {"dir": ".", "s3": "true", "s3.config": "s3.json", "s3.port.iceberg": 0, "master.peers": "none"}
        flags |= {"filer.localSocket": "filer.sock", "s3.localSocket": "s3.sock", "volume.minFreeSpace": "0"}
        flags |= {"master.volumeSizeLimitMB": 16, "volume.max": 32}
        words = [shutil.which("weed"), "server", *(f"-{name}={value}" for name, value in flags.items())]
        with (self.home / "log").open("a") as log:
            self.process = subprocess.Popen(words, cwd=self.home, env={"HOME": self.home}, stdout=log, stderr=log)

    def wait(self):
        for _ in range(600):
            with socket.socket() as probe:
                if probe.connect_ex((HOST, self.ports["s3.port"])) == 0:
                    return
            time.sleep(0.1)
        pytest.fail((self.home / "log").read_text())

    def kill(self):
        self.process.kill()
        self.process.wait()
        for port in self.ports.values():  # It puts these in /tmp whatever it is told.
            for leftover in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                leftover.unlink()


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    write_output(cache / "noise", Fps(npoint=32), 64, "zarr", shard_sizes=(6, 10))
    write_output(cache / "noise", Voxelize(grid=8, rotations=2), 64, "hdf5", shard_sizes=(6, 10))
    return cache


@pytest.fixture(scope="module")
def server(tmp_path_factory, cache):
    """Holds a copy of the cache at s3://shapes/cache. The client sees no setting or credential of the user's."""
    server = Server(tmp_path_factory.mktemp("weed"))
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("AWS_") or name.lower().endswith("_proxy"):
                patch.delenv(name)
        settings = dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"], os.devnull)
        settings |= {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_DEFAULT_REGION": "us-east-1"}
        settings |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": server.endpoint}
        for name, value in settings.items():
            patch.setenv(name, value)
        for protocol in s3fs.S3FileSystem.protocol:
            patch.setitem(fsspec.config.conf, protocol, {"endpoint_url": server.endpoint})
        s3fs.S3FileSystem.clear_instance_cache()
        server.start()
        try:
            server.wait()
            s3fs.S3FileSystem().mkdir("shapes")
            s3fs.S3FileSystem().put(f"{cache}/", "shapes/cache", recursive=True, batch_size=1)
            yield server
        finally:
            server.kill()
            s3fs.S3FileSystem.clear_instance_cache()


def batches(output, window):
    """The budget allows few shards to be asked for ahead."""
    return ShardLoader(output, batch_size=8, augmentation=Augmentation(), memory_budget=40_000, window=window).batches(
        1
    )


def assert_same(ours, theirs):
    torch.testing.assert_close(list(ours), list(theirs), rtol=0, atol=0)


@pytest.mark.parametrize(("takes", "window"), [("points", 0), ("voxels", 2)])
def test_the_batches_are_those_from_disk(server, cache, takes, window):
    remote, local = (training_output(takes, place, None) for place in ("s3://shapes/cache", cache))
    assert_same(batches(remote, window), batches(local, window))


def test_training_gives_the_weights_from_disk(server, cache, tmp_path):
    for name, place in {"remote": "s3://shapes/cache/noise", "local": cache}.items():
        fit("pointnet", place, Training(epochs=1, input_transform=False, feature_transform=False), out=tmp_path / name)
    remote, local = ((tmp_path / name / "weights.safetensors").read_bytes() for name in ("remote", "local"))
    assert remote == local


def test_a_missing_bucket_or_prefix_is_named(server):
    for place in ("s3://no-such-bucket/cache", "s3://shapes/no-such-prefix"):
        with pytest.raises(PcprepError, match=f"nothing at {place}"):
            training_output("points", place, None)


@pytest.mark.parametrize(("key", "cause"), [("", "Unable to locate credentials"), ("another-key", "key ID")])
def test_missing_and_wrong_credentials_are_named(server, monkeypatch, key, cause):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", key)
    monkeypatch.setattr(s3fs.S3FileSystem, "_cache", {})
    with pytest.raises(PcprepError, match=f"{cause}.*Check the address, the credentials"):
        training_output("points", "s3://shapes/cache", None)


def test_an_epoch_survives_a_restart(server, cache):
    stream = batches("s3://shapes/cache/noise/fps-32", window=2)
    first = next(stream)  # At most five of the eight shards have been asked for.
    server.kill()
    (restart := threading.Timer(2, server.start)).start()
    try:
        assert_same([first, *stream], batches(cache / "noise" / "fps-32", window=2))
        assert not restart.is_alive(), "the epoch needed nothing from the new server"
    finally:
        restart.join()
