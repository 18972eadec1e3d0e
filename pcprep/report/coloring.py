"""How an attribute becomes colours: its own, a ramp for values, or a palette for classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pcprep.errors import InputError
from pcprep.fields import SEGMENT, field_of, stored_name
from pcprep.progress import printable
from pcprep.sources.legend import Legend


def _rgb(codes: str) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(codes), np.uint8).reshape(-1, 3) / 255


_RAMP = _rgb("440154 3b528b 21918c 5ec962 fde725")  # Five stops of viridis.
# A prime number of them, so that classes numbered in tens differ too.
_PALETTE = _rgb(
    "4a4f57 3a7bd5 c98a3d 9bd65b 2fa84f 0f6b4f e0433a 8f5bd1 f2cf2e 35c4d8 f07fc0 7a4a22 ff8c1a 1f3a93 a3195b 9db7f5 "
    "8a8f1c"
)
# The colours that a reader expects, by a class's name. LAS's own numbers have them anyway.
_USUAL = {"road": 0, "car": 1, "vehicle": 1, "ground": 2, "floor": 2, "terrain": 3, "vegetation": 4, "tree": 4}
_USUAL |= {"building": 6, "facade": 6}
_MISSING = 0.75  # A light grey, for NaN and for no class.
_OUTLIERS = 1  # The percent of values past each end of the ramp, so that a few glints do not use it all.
HEIGHT = "height"


@dataclass(frozen=True, eq=False)
class Coloring:
    """The colour of each value of one attribute, which is the same in every panel.

    Attributes:
        marks: For a value, the two ends of the ramp. For a class, the numbers that occur.
        names: Of a class's numbers, if they have any.
        palette: (K, 3) colours for a class's numbers, in place of the usual ones.
    """

    name: str
    kind: Literal["color", "direction", "value", "class"]
    marks: tuple[float, ...] = ()
    names: Sequence[str] = ()
    palette: np.ndarray | None = None

    def colors_of(self, values: np.ndarray) -> np.ndarray:
        """Return (N, 3) colours from 0 to 1 for (N,) values or classes, or for (N, 3) colours or directions."""
        if self.kind == "class":
            palette = _PALETTE if self.palette is None else self.palette
            return np.where(values[:, None] < 0, _MISSING, palette[values.astype(np.int64) % len(palette)])
        if self.kind == "value":
            stops = np.linspace(self.marks[0], self.marks[1], len(_RAMP))
            values = np.stack([np.interp(values, stops, channel) for channel in _RAMP.T], axis=1)
        return np.nan_to_num((values + 1) / 2 if self.kind == "direction" else values, nan=_MISSING).clip(0, 1)

    @property
    def key(self) -> list[tuple[str, np.ndarray]]:
        """The labels and colours that explain a ramp or a palette."""
        if not self.marks:
            return []
        if self.kind == "class":
            values, labels = np.array(self.marks), [self._label(int(mark)) for mark in self.marks]
        else:
            values = np.unique(np.linspace(self.marks[0], self.marks[1], len(_RAMP)))
            labels = _distinct_labels(values)
        return list(zip(labels, self.colors_of(values), strict=True))

    def _label(self, number: int) -> str:
        return "none" if number < 0 else self.names[number] if number < len(self.names) else str(number)


OWN_COLORS = Coloring("colors", "color")


def legend_palette(legend: Legend, indices: Sequence[int]) -> np.ndarray:
    """Return (K, 3) colours by class index, which differ for the first 33 of `indices`.

    A class has the usual colour of its name or of its number in the files, or else the next that is free.
    """
    colors = np.concatenate([_PALETTE, 0.45 * _PALETTE[1:] + 0.55])  # A pale grey would pass for no class.
    palette, free = np.zeros((max(indices, default=0) + 1, 3)), list(range(len(colors)))
    for index in sorted(indices, key=lambda index: legend.name(index).lower() not in _USUAL):
        wanted = _USUAL.get(legend.name(index).lower(), legend.number(index) % len(_PALETTE))
        slot = wanted if wanted in free or not free else free[0]
        palette[index], free = colors[slot], [one for one in free if one != slot]
    return palette


def _distinct_labels(values: np.ndarray) -> list[str]:
    """Return distinct values as text, in three digits or as many more as tell them apart."""
    for digits in range(3, 18):
        rounded = [float(f"{value:.{digits}g}") for value in values]
        if len(set(rounded)) == len(values):
            break
    return [f"{value:,}".removesuffix(".0") for value in rounded]


def _default_attribute(panels: Sequence[Mapping[str, np.ndarray]], parts: Sequence[str]) -> str:
    """One unnamed label for every point, as in a scan that nobody has classified, tells nothing."""
    labels = [arrays[SEGMENT.name] for arrays in panels if SEGMENT.name in arrays]
    is_labelled = any(parts or array.min() < array.max() for array in labels)
    return SEGMENT.name if is_labelled and not any(OWN_COLORS.name in one for one in panels) else OWN_COLORS.name


def choose_coloring(
    panels: Sequence[Mapping[str, np.ndarray]], color_by: str | None, title: str, parts: Sequence[str] = ()
) -> Coloring | None:
    """Return the coloring by an attribute of some panels: by default their `colors`, or else their labels.

    It is None for "none". The first panel that has the attribute sets the ends of a ramp. `parts` are the names of
    `segment`'s numbers.
    """
    name = _default_attribute(panels, parts) if color_by is None else color_by.lower()
    name = name if any(name in arrays for arrays in panels) else stored_name(name)
    array = next((arrays[name] for arrays in panels if name in arrays), None)
    if name == "none" or (array is None and color_by is None):
        return None
    if array is None:
        names = dict.fromkeys(key for arrays in panels for key in arrays)
        choices = f"It has {', '.join(names)}" if names else "It has no attributes"
        raise InputError(printable(f"{title} has no {color_by!r} for --color-by. {choices}"))
    if name == OWN_COLORS.name:
        return OWN_COLORS
    kind = field_of(name, array).kind
    if kind == "direction":
        return Coloring(name, kind)
    if array.ndim > 1:
        raise InputError(f"{name} has {array.shape[1]} numbers for each point, and --color-by needs one")
    if kind == "class":
        numbers = {max(int(number), -1) for arrays in panels if name in arrays for number in np.unique(arrays[name])}
        return Coloring(name, kind, tuple(sorted(numbers)), parts if name == SEGMENT.name else ())
    finite = array[np.isfinite(array)].astype(np.float64) if np.isfinite(array).any() else np.zeros(1)
    low, high = np.percentile(finite, [_OUTLIERS, 100 - _OUTLIERS])
    return Coloring(name, "value", (low, high) if low < high else (finite.min(), finite.max()))
