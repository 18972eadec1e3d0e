"""Plain threads, for work that releases the GIL."""

import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def usable_cores() -> int:
    """The cores that this process may use, within its affinity mask and its container's quota."""
    from joblib import cpu_count

    return cpu_count()


def run_in_threads(function: Callable[[Item], Result], items: Iterable[Item], jobs: int) -> list[Result]:
    """`[function(item) for item in items]` on up to `jobs` threads; inline for one job or one item.

    The threads end with the call. A pool that lived on would have no workers in a forked child.
    """
    items = list(items)
    if jobs == 1 or len(items) <= 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(jobs) as pool:
        return list(pool.map(function, items))


def as_finished(function: Callable[[Item], Result], items: Iterable[Item], jobs: int) -> Generator[Result, None, None]:
    """Yield `function(item)` for each item as it is ready, from joblib's threads.

    After an error or Ctrl-C, the calls under way are waited for. joblib would leave them running, to go on writing
    after their caller's lock is gone, or to be frozen at exit with HDF5's lock in hand.
    """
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
        yield from Parallel(jobs, prefer="threads", return_as="generator_unordered")(map(delayed(call), items))
    finally:
        with gate:
            is_open = False
            gate.wait_for(lambda: running == 0)
