"""What a stage's function takes and gives. It knows nothing of files, keys or threads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import import_module

from pcprep.parameters import Stage
from pcprep.shape import Shape
from pcprep.store.shards import Arrays


@dataclass(frozen=True)
class Batch:
    """The shapes of one shard. Nothing is read until the stage asks for it."""

    size: int
    shape: Callable[[int], Shape]  # A row's shape in the source, with Z up. It may raise ShapeError.
    read: Callable[..., Arrays]  # Those of the named arrays that the parent output has.
    notes: dict[str, int]  # The parent's.
    device: str = "cpu"


@dataclass(frozen=True)
class Product:
    """The arrays of one shard, without its labels."""

    arrays: Arrays
    notes: dict[str, int] = field(default_factory=dict)
    rejected: dict[int, Exception] = field(default_factory=dict)  # The rows that could not be made, and why.


def compute(variants: Sequence[Stage], batch: Batch) -> list[Product]:
    """One product for each set of parameters, all of one stage, in a single pass over the batch."""
    # Imported here, so that a command with nothing to do never loads numba.
    return import_module(f"pcprep.stages.{variants[0].name}").compute(variants, batch)
