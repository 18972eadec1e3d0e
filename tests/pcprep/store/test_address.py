import json
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import fsspec
import numpy as np
import pytest
from fsspec.implementations.local import LocalFileSystem

from pcprep import Fps, PcprepError, open_output, open_shards
from pcprep.engine.freshness import require_fresh
from pcprep.store import address, shards
from pcprep.store.address import Address
from tests.datasets import shard_paths


class Store(LocalFileSystem):
    """`store://anything/a/b` is the local `a/b`. What is read passes through `meddle`."""

    protocol, cachable = "store", False

    @classmethod
    def _strip_protocol(cls, path):
        return str(Path(path.partition("?")[0].split("/", 3)[3]).absolute()) if "://" in path else path

    @staticmethod
    def meddle(path, content):
        return content

    def cat_file(self, path, **range):
        return Store.meddle(path, super().cat_file(path, **range))


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Pauses take no time, and move this clock."""
    fsspec.register_implementation("store", Store, clobber=True)
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    for module in (address, shards):
        monkeypatch.setattr(module, "time", clock)
    return clock


OUTPUT = "store://bucket/cache/shapes/fps-32"


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("s3://bucket/a/", "s3://bucket/a/b"),
        ("file:///a", "file:///a/b"),
        ("simplecache::s3://bucket", "simplecache::s3://bucket/b"),
        ("abfs://container@account/a", "abfs://container@account/a/b"),
        ("http://host:80/a?signature=secret", "http://host:80/a/b?***"),
        ("https://secret@host/a", "https://***:***@host/a/b"),
        ("s3://key:sec/r@t@bucket/a", "s3://***:***@bucket/a/b"),
        ("zip://a::sftp://me:secret@host/a.zip", "zip://a/b::sftp://***:***@host/a.zip"),
    ],
)
def test_an_address_is_shown_without_its_secrets(given, shown):
    place = Address.parse(given) / "b"
    assert (str(place), repr(place), place.name) == (shown, shown, "b")


@pytest.mark.parametrize(
    "start", ["http://host:80/a", "http://host", "store://me:secret@host/a", "zip://a::s3://me:secret"]
)
def test_no_part_of_a_query_with_an_at_sign_is_shown(start):
    place = Address.parse(f"{start}?user=secret@secret&key=secret/secret")
    assert "secret" not in repr([place, place / "b", place.parent, place.name, place.resolve()])


def test_a_name_is_joined_before_a_query_with_an_at_sign(prepared):
    assert len(open_shards("store://bucket:80/cache/shapes/fps-32?user=me@example.org")) == 12


def test_a_secret_stays_with_the_output_that_was_opened_with_it(prepared):
    split = open_shards(open_output("store://me:hunter2@bucket/cache", Fps(32)))
    assert len(split[:]["points"]) == 12
    with pytest.raises(PcprepError, match="was not recorded"):
        open_shards(split.address)


@pytest.mark.parametrize(
    "form", ["file://{}cache", "simplecache::file://{}cache", "zip://cache::{}a.zip", "zip://cache::file://{}a.zip"]
)
def test_a_relative_address_resolves_to_an_absolute_one(form):
    assert str(Address.parse(form.format("")).resolve()) == form.format(f"{Path.cwd().as_posix()}/")
    assert str(Address.parse("zip://cache::s3://bucket/a.zip").resolve()) == "zip://cache::s3://bucket/a.zip"


@pytest.mark.parametrize("format", ["zarr", "hdf5"])
def test_a_cache_a_dataset_and_an_output_are_read_as_from_disk(cli, prepared, format):
    cli(f"fps --npoint 32 --format {format}")
    for given in ("store://bucket/cache/", "store://bucket/cache/shapes", OUTPUT):
        output = open_output(given, Fps(1024)).path
        require_fresh(output)
        assert open_shards(output).address == OUTPUT
    np.testing.assert_equal(open_shards(OUTPUT)[:], open_shards(prepared / "fps-32")[:])


def test_the_files_of_a_shard_are_fetched_together(prepared, monkeypatch):
    split, together = open_shards(OUTPUT), threading.Barrier(5, timeout=20)
    monkeypatch.setattr(Store, "meddle", lambda _, content: (together.wait(), content)[1])
    assert list(split.read_shard(0, ["points", "count"])) == ["points", "count"]


@pytest.mark.parametrize("format", ["zarr", "hdf5"])
def test_bytes_spoilt_on_the_way_are_read_again(cli, prepared, monkeypatch, format):
    cli(f"fps --npoint 32 --format {format}")
    split, expected = open_shards(OUTPUT), open_shards(prepared / "fps-32").read_shard(0)
    point, faults = expected["points"][0, 0].tobytes(), [None]

    def spoil(_, content):
        return content.replace(point, faults.pop() or bytes(12)) if point in content and faults else content

    monkeypatch.setattr(Store, "meddle", spoil)
    np.testing.assert_equal(split.read_shard(0), expected)
    assert not faults
    faults += [None] * 4
    with pytest.raises(PcprepError, match=r"store://.*points does not match its checksum.*on the original"):
        split.read_shard(0)


@pytest.mark.parametrize(("away", "survives"), [(30, True), (1000, False)])
def test_a_server_may_be_away_for_a_while(prepared, monkeypatch, clock, away, survives):
    def refuse(_, content):
        if clock.now < away:
            raise ConnectionRefusedError("nobody listens")
        return content

    output = open_output(OUTPUT, Fps(32)).path
    monkeypatch.setattr(Store, "meddle", refuse)
    if survives:
        assert len(open_shards(output)) == 12
    else:
        with pytest.raises(PcprepError, match=r"manifest.json cannot be read \(nobody listens\)"):
            open_shards(output)


def test_mistakes_get_one_error_with_no_long_wait(prepared, monkeypatch, clock):
    with pytest.raises(PcprepError, match="nothing at store://bucket/nowhere"):
        open_output("store://bucket/nowhere", Fps(32))
    with pytest.raises(PcprepError, match="Protocol not known"):
        open_shards("s4://bucket")
    (shard_paths(prepared / "fps-32")[1] / "count" / "c.0").unlink()
    with pytest.raises(PcprepError, match="a file is missing or cut"):
        require_fresh(OUTPUT)
    with pytest.raises(PcprepError, match="a file is missing"):
        open_shards(OUTPUT).read_shard(1)
    assert clock.now < 6


def test_a_run_trains_from_an_address_and_keeps_no_secret(cli, prepared, monkeypatch, caplog):
    secret = "store://me:hunter2@bucket/cache?token=hunter2"
    caplog.set_level("INFO")
    said = cli(f"pctrain fit pointnet --shards {secret} --epochs 1 --out run --device cpu")
    assert json.loads(Path("run/run.json").read_text())["data"]["path"].endswith("@bucket/cache/shapes/fps-32?***")
    assert "Give the whole address with --shards" in cli("pctrain eval run", fails=True)
    assert cli(f"pctrain eval run --shards {secret} --json") == cli("pctrain eval run --shards cache --json")

    def refuse(path, _):
        raise PermissionError(f"{secret} is forbidden")

    monkeypatch.setattr(Store, "meddle", refuse)
    said += (refusal := cli(f"pctrain eval run --shards {secret}", fails=True))
    assert "PermissionError" in refusal
    assert "hunter2" not in said + caplog.text
    assert not any(b"hunter2" in file.read_bytes() for file in Path("run").iterdir())


def test_reading_from_disk_does_not_import_fsspec(prepared):
    script = "import sys, pcprep; pcprep.open_shards('cache/shapes/fps-32')[:]; sys.exit('fsspec' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
