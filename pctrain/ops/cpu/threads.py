"""Threads that each run their matrix products alone, so that a tile stays in one core's cache."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

_WAKING_S = 3e-4


def map_on_threads[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map`, in order, on as many threads as torch may use."""
    threads = torch.get_num_threads()
    if threads == 1 or len(items) == 1:
        return map(function, items)
    return _pool(threads).map(function, items)


def split_on_threads[Result](work: Callable[[slice], Result], size: int, seconds: float) -> list[Result]:
    """Call `work` on slices that cover `range(size)`, of which the caller's thread takes the first.

    `seconds` is roughly what all of it takes on one thread. Work that is shorter than waking another is not split.
    """
    parts = max(1, min(torch.get_num_threads(), size, int(seconds / _WAKING_S)))
    first, *rest = (slice(size * part // parts, size * (part + 1) // parts) for part in range(parts))
    others = _pool(torch.get_num_threads()).map(work, rest) if rest else ()
    return [work(first), *others]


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
