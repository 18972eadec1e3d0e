"""Threads that each run their matrix products alone, so that a tile stays in one core's cache."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_on_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map`, in order, on as many threads as torch may use."""
    threads = torch.get_num_threads()
    if threads == 1 or len(items) == 1:
        return map(function, items)
    return _pool(threads).map(function, items)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    all_started = threading.Barrier(threads)

    def go_single_threaded(_: int) -> None:
        torch.get_num_threads()  # A thread's first use of torch resets its count, so that must come first.
        torch.set_num_threads(1)
        all_started.wait()

    pool = ThreadPoolExecutor(threads, "pctrain")
    list(pool.map(go_single_threaded, range(threads)))
    torch.set_num_threads(threads)  # The count is a thread's own, but the last one set is also the default.
    return pool
