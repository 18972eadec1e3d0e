"""`python swapped.py SWAP STATEMENTS`: run Python statements with one part of pcprep done in the other way."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace


def zarr_api() -> None:
    """Shards go through zarr's arrays, in the same layout: one uncompressed chunk each."""
    from pcprep.store import zarr_group

    def write(path, arrays, deflated):
        import zarr

        group = zarr.create_group(path, zarr_format=3)
        layout = {"filters": None, "compressors": None, "chunk_key_encoding": {"name": "default", "separator": "."}}
        for name, array in arrays.items():
            group.create_array(name, data=array, chunks=array.shape, config={"write_empty_chunks": True}, **layout)

    def read(path, specs, room):
        import zarr

        return {name: zarr.open_array(path / name, mode="r", zarr_format=3)[...] for name in specs}

    zarr_group.write, zarr_group.read = write, read


def plain_pool() -> None:
    """The standard library's pool runs what joblib's does."""
    from pcprep import threads

    def run_in_threads(function, items, jobs):
        if jobs == 1:
            yield from map(function, items)
            return
        with ThreadPoolExecutor(jobs) as pool:
            yield from pool.map(function, items)

    threads.run_in_threads = run_in_threads


def joblib_pool() -> None:
    """joblib's threads fetch the files of a shard from an address."""
    from pcprep.store import zarr_group
    from pcprep.threads import run_in_threads

    zarr_group.ThreadPoolExecutor = lambda jobs: nullcontext(SimpleNamespace(map=partial(run_in_threads, jobs=jobs)))


def nothing() -> None:
    pass


globals()[sys.argv[1]]()
exec(sys.argv[2])
