"""Plain threads, for work that releases the GIL."""

from collections.abc import Callable, Iterable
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
