"""`pcprep fetch`, against a server on the loopback address that misbehaves on request."""

import hashlib
import logging
import os
import shutil
import threading
import time
from dataclasses import replace
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from pcprep.sources import download
from pcprep.sources.catalogue import CATALOGUE, Mirror
from pcprep.sources.record import load_source
from tests.datasets import flip_a_byte, mesh_files, resampled_files, write_tar, write_zip


class Handler(BaseHTTPRequestHandler):
    """Serves `server.body` in the ways that the path lists: one a request, and the last from then on."""

    def do_GET(self):
        asked = self.server.requests
        ways = self.path.partition("?")[0].rpartition("/")[2].split(",")
        way = ways[min(sum(path == self.path for path, _ in asked), len(ways) - 1)]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        asked.append((self.path, start))
        body = self.server.body
        if way == "stall":
            self.server.done.wait()
        elif way == "refuse":
            self.answer(403, b"")
        elif way == "drop":
            self.connection.close()
        elif way.startswith("busy"):
            status, _, wait = way.removeprefix("busy").partition("-")
            waits = {"date": formatdate(time.time() + 60, usegmt=True)}
            self.answer(int(status), b"", {"Retry-After": waits.get(wait, wait)} if wait else {})
        elif way == "signed":
            self.answer(302, b"", {"Location": "/whole?signature=SECRET"})
        elif way == "redirect":
            self.answer(302, b"", {"Location": "/whole"})
        elif way == "page":
            self.answer(200, b"<html>Sign in</html>", {"Content-Type": "text/html; charset=utf-8"})
        elif way == "rangeless" or not start:
            self.answer(200, body, cut=way == "cut")
        else:
            self.answer(206 if start < len(body) else 416, body[start:], cut=way == "cut")

    def answer(self, status, body, headers=None, cut=False):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(cli, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body = write_zip(Path("served.zip"), mesh_files()).read_bytes()
        server.url, server.requests, server.done = (
            f"http://127.0.0.1:{server.server_port}",
            [],
            threading.Event(),
        )
        for name, entry in CATALOGUE.items():  # No test may reach a real mirror.
            mirrors = tuple(mirror._replace(url=f"{server.url}/refuse") for mirror in entry.mirrors)
            monkeypatch.setitem(CATALOGUE, name, replace(entry, mirrors=mirrors))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.done.set()
        server.shutdown()


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that a download would have slept."""
    slept = []
    monkeypatch.setattr(download, "time", SimpleNamespace(sleep=slept.append, time=time.time), raising=False)
    return slept


def sha256(server):
    return hashlib.sha256(server.body).hexdigest()


def fetch_from(server, ways):
    return f"fetch modelnet10 --url {server.url}/{ways} --sha256 {sha256(server)}"


def set_mirrors(server, name, checksums):
    CATALOGUE[name] = replace(
        CATALOGUE[name],
        mirrors=tuple(Mirror(f"{server.url}/{way}", (one,)) for way, one in checksums.items()),
    )


def starts(server):
    return [start for _, start in server.requests]


@pytest.mark.parametrize("ways", ["whole", "redirect", "cut,whole", "cut,cut,whole", "cut,rangeless"])
def test_the_archive_arrives_and_a_second_run_is_harmless(cli, server, ways):
    assert "18 shapes" in cli(fetch_from(server, ways))
    assert Path("cache/modelnet10/download.zip").read_bytes() == server.body
    assert ("cut" in ways) == (len(server.body) // 2 in starts(server))
    server.requests.clear()
    assert "nothing to do" in cli(fetch_from(server, ways))
    assert server.requests == []
    assert "18 shapes" in cli("resample --points 16")


def test_a_later_run_resumes(cli, server):
    assert "HTTP 403" in cli(fetch_from(server, "cut,refuse,whole"), fails=True)
    cli(fetch_from(server, "cut,refuse,whole"))
    assert starts(server) == [0, *[len(server.body) // 2] * 2]


def test_an_abandoned_download_can_be_cleaned(cli, server):
    cli(fetch_from(server, "cut,refuse"), fails=True)
    cli("clean --all --dataset modelnet10")
    assert list(Path("cache").iterdir()) == []


@pytest.mark.parametrize("left", [b"wrong bytes", b"too long" * 10_000], ids=["wrong", "too long"])
def test_a_bad_part_from_an_earlier_run_is_dropped(cli, server, left):
    cli(fetch_from(server, "cut,refuse,whole"), fails=True)
    [part] = Path("cache/modelnet10").glob("*.part")
    part.write_bytes(left)
    cli(fetch_from(server, "cut,refuse,whole"))
    assert starts(server)[-2:] == [len(left), 0]


def test_a_mirror_that_stalls_is_left_for_the_next(cli, server, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.1)  # A busy machine may pass this with any mirror.
    set_mirrors(server, "modelnet10", dict.fromkeys(["stall", "refuse"], f"sha256:{sha256(server)}"))
    assert f"/stall: no answer for 0.1 s\n  {server.url}/refuse: " in cli("fetch modelnet10", fails=True)


def test_each_mirror_is_tried_against_its_own_checksum(cli, server):
    right, wrong = f"md5:{hashlib.md5(server.body).hexdigest()}", f"sha256:{'0' * 64}"
    failing = {"refuse": right, "page": right, "whole": wrong}
    set_mirrors(server, "modelnet10", failing)
    error = cli("fetch modelnet10", fails=True)
    reasons = [
        "refuse: HTTP 403",
        "page: it answered with a web page",
        "whole: its checksum is",
    ]
    assert all(f"{server.url}/{reason}" in error for reason in reasons)
    assert "--archive" in error
    assert "academic research only" in error
    set_mirrors(server, "modelnet10", {"whole": wrong, "redirect": right})
    assert "18 shapes" in cli("fetch modelnet10")


def test_an_address_alone_is_held_to_the_catalogues_checksum(cli, server):
    assert sha256(server) in cli(f"fetch modelnet10 --url {server.url}/whole", fails=True)
    assert "has no dataset" in cli("status")


def test_the_proxy_of_the_environment_is_used(cli, server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", server.url)
    cli(fetch_from(server, "whole"))
    assert server.requests == [(f"{server.url}/whole", 0)]  # Only a proxy is asked for a whole address.


def test_a_proxy_of_an_unknown_kind_is_named(cli, server, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", server.url.replace("http", "socks"))
    assert "proxy" in cli(fetch_from(server, "whole"), fails=True)


def test_a_download_does_not_take_the_place_of_an_import(cli, server):
    write_zip(Path("modelnet10.zip"), mesh_files(train=1))
    cli("import modelnet10.zip")
    error = cli(fetch_from(server, "whole"), fails=True)
    assert "9 shapes" in cli("resample --points 16")
    cli(error.partition("remove it with: ")[2])
    assert "18 shapes" in cli(fetch_from(server, "whole"))


def test_the_disk_is_checked_first(cli, server, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    assert "has 100B free" in cli(fetch_from(server, "whole"), fails=True)
    assert not list(Path("cache").rglob("*.part"))


def test_an_archive_of_the_users_is_checked_and_read_in_place(cli, server):
    assert "--sha256" in cli("fetch modelnet10 --archive served.zip", fails=True)
    cli(f"fetch modelnet10 --archive served.zip --sha256 {sha256(server).upper()}")
    assert "18 shapes" in cli("resample --points 16")
    cli("clean --all")
    assert (Path("served.zip").read_bytes(), server.requests) == (server.body, [])


def test_a_copied_cache_downloads_nothing(cli, server):
    cli(fetch_from(server, "whole"))
    shutil.copytree("cache", "copy", copy_function=shutil.copy)
    assert "nothing to do" in cli(fetch_from(server, "whole") + " --cache copy")
    assert len(server.requests) == 1


def test_a_download_that_has_rotted_is_fetched_again(cli, server):
    cli(fetch_from(server, "whole"))
    status = (archive := Path("cache/modelnet10/download.zip")).stat()
    flip_a_byte(archive, 70)
    os.utime(archive, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "fetch it again" in cli("verify --repair", fails=True)
    cli(fetch_from(server, "whole"))
    cli("verify")


def test_a_download_is_still_known_as_fetched_once_its_lost_repack_is_made_again(cli, server):
    server.body = write_tar(Path("served.tar.gz"), mesh_files()).read_bytes()
    cli(fetch_from(server, "whole"))
    [repack] = Path("cache").glob("*/repacked-*.zip")
    check = load_source(repack.parent).archive_check
    repack.unlink()
    cli("resample --points 8")
    assert load_source(repack.parent).archive_check == check is not None


def test_a_subset_comes_from_a_tar(cli, server):
    server.body = write_tar(Path("served.tar.gz"), resampled_files()).read_bytes()
    set_mirrors(server, "modelnet10-resampled", {"whole": f"sha256:{sha256(server)}"})
    assert "6 shapes (4 train, 2 test) in 2 classes" in cli("fetch modelnet10-resampled")
    assert "6 shapes" in cli("fps --points 32 --npoint 8")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fetch scanobjectnn", "use `pcprep import`"),
        ("fetch demo --archive served.zip", "is generated"),
        ("fetch modelnet10 --sha256 abc", "64 hexadecimal digits"),
        ("fetch modelnet10 --archive absent.zip", "is not a file"),
        ("fetch modelnet10 --url no-address", "no-address: "),
    ],
)
def test_a_mistake_is_named(cli, server, line, message):
    assert message in cli(line, fails=True)


@pytest.mark.parametrize(
    ("ways", "expected"),
    [
        ("busy503,busy429,drop,whole", [0.5, 1, 2]),
        ("busy429-7,whole", [7]),
        ("busy503-date,whole", [60]),
        ("busy503-soon,whole", [0.5]),
        ("drop,cut,drop,whole", [0.5, 0.5]),
    ],
)
def test_a_busy_server_or_a_dropped_connection_is_tried_again(cli, server, pauses, ways, expected):
    assert "18 shapes" in cli(fetch_from(server, ways))
    assert pauses == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize(
    ("ways", "requests", "reason"), [("busy503", 6, "HTTP 503"), ("busy429-3600", 1, "asks to wait for 3,600 s")]
)
def test_a_server_that_stays_busy_is_given_up(cli, server, pauses, ways, requests, reason):
    assert reason in cli(fetch_from(server, ways), fails=True).partition("failed:")[2]
    assert len(server.requests) == requests


@pytest.mark.parametrize(
    ("address", "fails"),
    [
        ("http://alice:SECRET@{host}/whole?signature=SECRET", False),
        ("http://SECRET@{host}/refuse?signature=SECRET", True),
        ("http://{host}/signed", False),
        ("http://{host}/drop?who=a@b&signature=SECRET", True),
        ("alice:SECRET@{host}/whole", True),
    ],
)
def test_a_login_and_a_query_are_never_shown_or_stored(cli, server, pauses, caplog, address, fails):
    caplog.set_level(logging.DEBUG)
    url = address.format(host=server.url.removeprefix("http://"))
    said = cli(f"fetch modelnet10 --url '{url}' --sha256 {sha256(server)}", fails=fails)
    stored = "".join(path.read_text() for path in Path().rglob("*.json"))
    assert "SECRET" not in said + caplog.text + stored
    assert fails or server.requests[-1][0] == "/whole?signature=SECRET"


def test_an_archive_that_was_touched_is_hashed_again_and_not_downloaded(cli, server):
    cli(f"fetch modelnet10 --archive served.zip --sha256 {sha256(server)}")
    os.utime("served.zip")
    assert "nothing to do" in cli(f"fetch modelnet10 --sha256 {sha256(server)}")
