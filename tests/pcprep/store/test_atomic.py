import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from pcprep import Items
from pcprep.store.atomic import remove, replacing
from pcprep.store.shards import laid_out, read_shard, write_shard
from tests.datasets import write_folder

ARRAYS = {name: np.arange(12.0).reshape(4, 3) + shift for shift, name in enumerate("abc")}


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["shard.zarr", "shard.h5"])
def test_a_shard_stays_readable_while_duplicates_are_written(tmp_path, name):
    _, specs = laid_out(Items(np.arange(4), arrays=ARRAYS))
    write_shard(path := tmp_path / name, ARRAYS)
    with ThreadPoolExecutor(3) as pool:
        writes = [pool.submit(write_shard, path, ARRAYS) for _ in range(30)]
        while not all(write.done() for write in writes):
            read_shard(path, specs)
    assert [write.result() for write in writes] == [{}] * 30
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("old", [{"t": b"file"}, {"t/a": b"file", "t/stray/x": b""}, {"t/a/x/y": b"", "t/b": b"old"}])
def test_a_folder_replaces_whatever_is_in_its_way(tmp_path, old):
    write_folder(tmp_path, old)
    with replacing(tmp_path / "t") as private:
        write_folder(private, {"a/x": b"1", "b": b"2"})
    assert contents(tmp_path) == {"t/a/x": b"1", "t/b": b"2"}


def test_a_link_in_the_way_is_not_followed(tmp_path):
    write_folder(tmp_path, {"mine/x": b"keep"})
    (tmp_path / "t").symlink_to("mine")
    with replacing(tmp_path / "t") as private:
        write_folder(private, {"y": b"new"})
    assert contents(tmp_path) == {"mine/x": b"keep", "t/y": b"new"}


def test_a_duplicate_that_is_being_swept_cannot_spoil_the_shard(tmp_path, monkeypatch):
    files = {"a": b"1", "b": b"2"}
    write_folder(tmp_path / "t", files)
    monkeypatch.setattr(shutil, "rmtree", lambda path: Path(path, "a").unlink())  # The sweep has got half way.
    with pytest.raises(FileNotFoundError), replacing(tmp_path / "t") as private:
        remove(write_folder(private, files))
    assert contents(tmp_path / "t") == files
