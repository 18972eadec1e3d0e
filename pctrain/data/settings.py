"""A loader's settings. `--help` loads this module, so it imports neither NumPy nor torch."""

import re
from dataclasses import dataclass
from typing import Literal

from pcprep import InputError
from pcprep.toolkit import Settings, setting

Rotation = Literal["none", "z", "so3"]

DEFAULT_BUDGET = 2 << 30
"""Bytes for a loader. It is fixed, so that a machine's memory does not set the order of batches."""


@dataclass(frozen=True)
class Augmentation(Settings):
    scale: tuple[float, float] = setting(
        (0.8, 1.25), "Points: the range of each axis's scale.", minimum=0.01, metavar="LOW HIGH"
    )
    shift: float = setting(0.1, "The largest shift along each axis; shapes span -1 to 1.", minimum=0, maximum=1)
    jitter: float = setting(0.0, "Points: the standard deviation of added noise.", minimum=0)
    rotate: Rotation = setting("none", "Points: turn each shape at random, about Z or about any axis.")
    point_dropout: float = setting(0.0, "Points: the largest share that is dropped.", minimum=0, maximum=1)
    shuffle_points: bool = setting(True, "Points: put them in random order.")
    mirror: bool = setting(True, "Voxels and scenes: mirror at random in X and in Y.")
    scan: bool = setting(False, "Points: make each shape look scanned, from one side, with noise, floor and clutter.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scale[0] > self.scale[1]:
            raise InputError(f"scale must give its low end first, not {self.scale}")


def bytes_in(budget: str | int | None) -> int | None:
    """Return the bytes in a size such as 8GB or 512MiB. A number, or None, is returned as it is."""
    if not isinstance(budget, str):
        return budget
    found = re.fullmatch(r"\s*(\d{1,20}(?:\.\d+)?)\s*(?:([kmgtp])(i)?)?(?:b|bytes?)?\s*", budget.lower())
    if not found:
        raise InputError(f"memory_budget must be a size such as 8GB or 512MiB, not {budget!r}")
    number, prefix, is_binary = found.groups()
    return int(float(number) * (1024 if is_binary else 1000) ** " kmgtp".index(prefix or " "))
