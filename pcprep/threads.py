"""Threads, for work that releases the GIL. joblib is imported on first use, which a rerun never reaches."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import cache


@cache
def usable_cores() -> int:
    """The cores that this process may use, within its affinity mask and its container's quota."""
    from joblib import cpu_count

    return cpu_count()


def run_ahead[Item, Result](function: Callable[[Item], Result], items: Iterable[Item], jobs: int) -> Iterator[Result]:
    """Yield `function(item)` for each item in order, from `jobs` threads, taking only one item more than they have.

    It is for items that do not all fit in memory. A pool's own `map` would take them all at once.
    """
    from concurrent.futures import Future, ThreadPoolExecutor

    with ThreadPoolExecutor(jobs) as pool:
        waiting = deque[Future[Result]]()
        try:
            for item in items:
                waiting.append(pool.submit(function, item))
                if len(waiting) > jobs:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def run_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], jobs: int
) -> Generator[Result, None, None]:
    """Yield `function(item)` for each item in order, from up to `jobs` threads; inline for one job or one item.

    After an error or Ctrl-C, the calls under way are waited for. joblib would leave them running, to go on writing
    after their caller's lock is gone, or to be frozen at exit with HDF5's lock in hand.
    """
    items = list(items)
    if (jobs := min(jobs, len(items))) <= 1:
        yield from map(function, items)
        return
    from joblib import Parallel, delayed

    gate, running, is_open = threading.Condition(), 0, True

    def call(item: Item) -> Result | None:
        nonlocal running
        with gate:
            if not is_open:
                return None
            running += 1
        try:
            return function(item)
        finally:
            with gate:
                running -= 1
                gate.notify()

    try:
        yield from Parallel(jobs, require="sharedmem", return_as="generator")(map(delayed(call), items))
    finally:
        with gate:
            is_open = False
            gate.wait_for(lambda: running == 0)
