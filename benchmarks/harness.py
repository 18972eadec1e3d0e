"""How two implementations are timed against each other, and how the result is written down."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One measurement of ours, beside a peer's where there is one."""

    task: str
    unit: str
    ours: float
    peer: str = ""
    theirs: float | None = None

    @property
    def gain(self) -> float | None:
        """How many times better we are: rates (a unit that ends in `/s`) should be high, the rest low."""
        if self.theirs is None:
            return None
        return self.ours / self.theirs if self.unit.endswith("/s") else self.theirs / self.ours


def race(contenders: Mapping[str, Callable[[], object]], rounds: int = 5, warm_up: bool = True) -> dict[str, float]:
    """Each contender's best time in seconds. They take turns, so a machine's drift falls on all alike."""
    if warm_up:
        for run in contenders.values():
            run()
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            best[name] = min(best[name], time.perf_counter() - start)
    return best
