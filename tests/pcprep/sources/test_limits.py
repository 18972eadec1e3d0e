import gzip
import io
import struct
import subprocess
import sys
import tarfile
from pathlib import Path

import h5py
import pytest

from pcprep.sources import limits
from tests.datasets import WRITERS, box_off, mesh_files, snapshot, write_zip

UNDER_A_CAP = """
import os, resource, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Each of its threads reserves address space.
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
from click.testing import CliRunner
from pcprep.cli import main
for path in sys.argv[1:]:
    print(CliRunner().invoke(main, ["import", path], catch_exceptions=False).output, end="")
"""


def tar_header(size=0, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo("a/1.off")
    member.size, member.type = size, kind
    return member.tobuf(tarfile.GNU_FORMAT)


def zip_directory(count, size=0):
    """The directory of a zip with one member, repeated. Its end still claims that there is one."""
    whole = write_zip(io.BytesIO(), {"a/1.off": b""}).getvalue()
    entry, end = bytearray(whole[whole.index(b"PK\1\2") : -22]), bytearray(whole[-22:])
    struct.pack_into("<I", entry, 24, size)
    struct.pack_into("<II", end, 12, count * len(entry), 0)
    return entry * count + end


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux holds a process to RLIMIT_AS")
def test_archives_past_the_limits_are_refused_in_2_gb(tmp_path):
    zeros = gzip.compress(bytes(1 << 20))  # Gzip streams can be joined, so nothing large is ever packed.
    cases = {
        "many.zip": (zip_directory(limits.MAX_MEMBERS + 1), "more than 1,000,000 members"),
        "vast.zip": (zip_directory(1, 3 << 30), "expands to at least 3,221,225,472 bytes"),
        "many.tar.gz": (gzip.compress(tar_header() * 2048) * 500, "more than 1,000,000 members"),
        "vast.tar.gz": (gzip.compress(tar_header(3 << 30)) + zeros * 3073, "expands to at least 3,221,225,472 bytes"),
        "name.tar.gz": (gzip.compress(tar_header(3 << 30, tarfile.XHDTYPE)) + zeros * 3073, "a member's header has"),
    }
    for name, (content, _) in cases.items():
        (tmp_path / name).write_bytes(content)
    said = subprocess.check_output([sys.executable, "-c", UNDER_A_CAP, *cases], cwd=tmp_path, text=True)
    for line, (name, (_, cause)) in zip(said.splitlines(), cases.items(), strict=True):
        assert name in line
        assert cause in line
    assert snapshot(tmp_path / "cache") == {}


@pytest.mark.parametrize("suffix", [".zip", ".tar.gz"])
def test_the_member_limit_is_inclusive(cli, monkeypatch, suffix):
    path = WRITERS[suffix](Path(f"data{suffix}"), mesh_files())
    monkeypatch.setattr(limits, "MAX_MEMBERS", 17)
    assert "more than 17 members" in cli(f"import {path}", fails=True)
    monkeypatch.setattr(limits, "MAX_MEMBERS", 18)
    assert "18 shapes" in cli(f"import {path}")


def test_a_long_directory_is_not_read(cli, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DIRECTORY_BYTES", 500)
    write_zip(Path("data.zip"), mesh_files())
    assert "its directory has" in cli("import data.zip", fails=True)


def test_what_follows_a_tars_end_counts_as_expansion(cli, monkeypatch):
    monkeypatch.setattr(limits, "ANY_EXPANSION_BYTES", 1 << 20)
    Path("data.tar.gz").write_bytes(gzip.compress(tar_header() + bytes(8 << 20)))
    assert "expands to at least" in cli("import data.tar.gz", fails=True)


@pytest.mark.parametrize("suffix", [".zip", ".tar.gz"])
def test_two_members_of_one_name_must_be_alike(cli, suffix):
    path = WRITERS[suffix](Path(f"data{suffix}"), {"a/1.off": box_off(1, 1, 1), "./a/1.off": box_off(2, 2, 2)})
    assert "different members of one name: a/1.off" in cli(f"import {path}", fails=True)
    WRITERS[suffix](path, {"a/1.off": box_off(1, 1, 1), "./a/1.off": box_off(1, 1, 1)})
    assert "1 shape " in cli(f"import {path}")


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((3000, 2048, 3), {"chunks": (1, 2048, 3)}, "the limit for tables"),
        ((2000, 2048, 3), {"chunks": (1, 2048, 3)}, "with test_objectdataset.h5, its tables expand"),
        ((1, 8, 3), {"chunks": (3000, 2048, 3), "maxshape": (None, None, 3)}, "the limit for tables"),
        ((1_000_001, 1, 3), {"chunks": True}, "more than 1,000,000 rows"),
        ((1, 8, 3), {"external": "elsewhere.bin"}, "stored in another file"),
    ],
)
def test_a_table_past_the_limits_is_refused_by_what_it_declares(cli, shape, options, message):
    Path("data").mkdir()
    for split in ("training", "test"):
        with h5py.File(f"data/{split}_objectdataset.h5", "w") as file:
            file.create_dataset("data", shape, "f4", **options)
            file.create_dataset("label", shape[:1], "u1")
    assert message in cli("import data", fails=True)
