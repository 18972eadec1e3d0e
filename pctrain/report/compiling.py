"""Tell the user when kernels are compiled, since a first step can then take a minute with nothing to show."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def on_numba_compiling(notify: Callable[[], None]) -> Iterator[None]:
    """Call `notify` before numba compiles a function. Loading one from its cache does not count."""
    from numba.core import event

    class Listener(event.Listener):
        def on_start(self, _: object) -> None:
            notify()

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield


@contextmanager
def on_triton_compiling(notify: Callable[[], None]) -> Iterator[None]:
    """Call `notify` when Triton has compiled a kernel that was not in its cache. It tells no one beforehand."""
    from triton.knobs import compilation

    def listen(*, cache_hit: bool, **_: Any) -> None:
        if not cache_hit:
            notify()

    before, compilation.listener = compilation.listener, compilation.listener or listen
    try:
        yield
    finally:
        compilation.listener = before
