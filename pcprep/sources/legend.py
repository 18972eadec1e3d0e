"""The classes of a scene's points: their names, and which of the files' numbers each stands for."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pcprep.errors import InputError, ShapeError
from pcprep.fields import MAX_CLASSES
from pcprep.lazy import np
from pcprep.sources.label_table import table_bytes

ASPRS = {
    1: "unclassified",
    2: "ground",
    3: "low vegetation",
    4: "medium vegetation",
    5: "high vegetation",
    6: "building",
    7: "low noise",
    8: "model key point",
    9: "water",
    10: "rail",
    11: "road surface",
    12: "overlap",
    13: "wire guard",
    14: "wire conductor",
    15: "transmission tower",
    16: "wire connector",
    17: "bridge deck",
    18: "high noise",
    19: "overhead structure",
    20: "ignored ground",
    21: "snow",
    22: "temporal exclusion",
}
"""The standard classes of LAS. 0 is a point that was never classified."""
_EXAMPLE = "lines such as ground = [2] and vegetation = [3, 4, 5]"


@dataclass(frozen=True)
class Legend:
    """How the numbers in a scene's files become class indices, with -1 for an unlabelled point.

    Attributes:
        classes: The numbers of each class, in the order of the indices. Any other number is unlabelled. If this is
            empty the legend is open: every number is a class of its own, and is its own index.
        is_asprs: Whether the numbers of an open legend are those of LAS, which have names, and of which 0 is no class.
    """

    classes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    is_asprs: bool = False

    @property
    def content(self) -> tuple[object, ...]:
        """What a digest holds of it. A table would lose the order of the classes."""
        return list(self.classes.items()), self.is_asprs

    def indices(self, numbers: np.ndarray) -> np.ndarray:
        """Return the (N,) int32 class index of each of a file's (N,) whole numbers."""
        largest = int(numbers.max(initial=0))
        if self.classes:
            table = np.full(max(map(max, self.classes.values())) + 2, -1, np.int32)
            for index, own in enumerate(self.classes.values()):
                table[list(own)] = index
        elif largest < MAX_CLASSES:
            table = np.append(np.arange(largest + 1), -1).astype(np.int32)
            table[0] = -1 if self.is_asprs else 0
        else:
            raise ShapeError(f"it has the class {largest:,}, and the largest allowed is {MAX_CLASSES - 1:,}")
        return table[np.clip(numbers.astype(np.intp), -1, len(table) - 1)]  # The last entry is for all other numbers.

    def name(self, index: int) -> str:
        if self.classes:
            return list(self.classes)[index]
        return ASPRS.get(index, f"class {index}") if self.is_asprs else str(index)

    def number(self, index: int) -> int:
        """Return the number that stands for a class in a file: the first of its own."""
        return self.classes[self.name(index)][0] if self.classes else index


def read_legend(path: Path) -> Legend:
    """Return the legend in the TOML file of --segments."""
    import tomllib

    try:
        table = tomllib.loads(table_bytes(path, "--segments MAP").decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path.name} is not UTF-8, which TOML requires. Save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        advice = f"Write {_EXAMPLE}, with quotes around a name that has a blank or an accent"
        raise InputError(f"{path.name} is not TOML: {error}. {advice}") from None
    if len(table) == 1 and isinstance(inner := next(iter(table.values())), dict):  # One heading, such as [classes].
        table = inner
    if not table:
        raise InputError(f"{path.name} names no class. Write {_EXAMPLE}")
    classes = {name: _numbers(name, value, path) for name, value in table.items()}
    owners: dict[int, str] = {}
    for name, numbers in classes.items():
        for number in numbers:
            if owners.setdefault(number, name) != name:
                raise InputError(f"{path.name} gives {number} to both {owners[number]} and {name}")
    return Legend(classes)


def _numbers(name: str, value: Any, path: Path) -> tuple[int, ...]:
    numbers = value if isinstance(value, list) else [value]
    if not (name.strip() and numbers and all(type(one) is int and 0 <= one < MAX_CLASSES for one in numbers)):
        raise InputError(
            f"{path.name} has {name} = {value!r}, but a class needs a name, and whole numbers from 0 to "
            f"{MAX_CLASSES - 1:,}. Write {_EXAMPLE}"
        )
    return tuple(dict.fromkeys(numbers))
