"""Take users' files and arrays through a run's network, prepared as its training data was."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import batched
from numbers import Real
from typing import Any

import torch
from torch import Tensor

import pcprep
from pcprep import InputError, Items, Lineage, PcprepError, Reading, ShapeError
from pcprep.toolkit import counted, for_caller, printable, run_in_threads, usable_cores
from pctrain.data import batches_of
from pctrain.data.tables import Batch
from pctrain.features import fields_of
from pctrain.ranks import ALONE
from pctrain.run import Run

log = logging.getLogger(__name__)

_SHAPES_AT_A_TIME = 128
_LARGEST_BATCH = 32
_BUILTIN_STAGES = {"resample", "fps", "voxelize"}
_STANDARD_FIELDS = {"scale", "normals", "colors", "intensity"}


class PredictionError(ShapeError):
    """Some shapes could not be used. `failures` has the cause for each, and `predictions` the others' answers."""

    def __init__(self, failures: dict[str, str], predictions: list[Any]) -> None:
        super().__init__(failures, predictions)
        self.failures, self.predictions = failures, predictions

    def __str__(self) -> str:
        lines = [printable(f"  {name}: {for_caller(cause)}") for name, cause in self.failures.items()]
        return "\n".join([f"{counted(len(lines), 'shape')} could not be used:", *lines])


@dataclass
class Predictor:
    """One call of a run on users' shapes. `failures` gets the cause for each that cannot be used."""

    run: Run
    reading: Reading
    device: torch.device
    failures: dict[str, str] = field(default_factory=dict)

    def map(self, function: Callable[[Batch], Tensor], given: Iterable[Any]) -> Iterator[tuple[str | None, Tensor]]:
        """Yield each usable shape's file, if it has one, and what `function` gives for its items and rotations."""
        shapes, reading, lineage = list(self._flattened(given)), self.reading, self._lineage
        if reading.columns and shapes and all(_is_path(one) and not pcprep.takes_columns(one.name) for one in shapes):
            raise InputError("--columns would have no effect: none of these files is a text or NumPy cloud")
        axes: Counter[str] = Counter()

        def attempt(number: int) -> Items | None:
            name = str(shapes[number]) if _is_path(shapes[number]) else f"shape {number}"
            try:
                return self.prepare(shapes[number])
            except (InputError, OSError, ImportError) as error:
                self.failures[name] = getattr(error, "strerror", None) or str(error).removeprefix(f"{name}: ")
                return None

        with ALONE.progress_bar("predict", len(shapes), quiet=len(shapes) <= _SHAPES_AT_A_TIME) as bar:
            for numbers in batched(range(len(shapes)), _SHAPES_AT_A_TIME):
                prepared = zip(numbers, run_in_threads(attempt, numbers, usable_cores()), strict=True)
                usable = {number: items for number, items in prepared if items is not None}
                for number, outputs in zip(usable, self.apply(function, list(usable.values())), strict=True):
                    axes.update([] if reading.up else [lineage.up_of(shapes[number])])
                    yield str(shapes[number]) if _is_path(shapes[number]) else None, outputs
                bar.update(len(numbers))
        for axis, count in axes.items():
            log.info("%s is taken to be up in %s", axis.upper(), counted(count, "shape"))

    def require_no_failures(self, answers: list[Any]) -> None:
        if self.failures:
            raise PredictionError(dict(sorted(self.failures.items())), answers)

    def prepare(self, shape: Any) -> Items:
        """Return the items of one file or one shape in memory, which have every feature of the run."""
        names = fields_of(self.run.features)
        # Another stage may use any attribute, and other attributes may be stored under a name that is not the file's.
        is_plain = self._lineage.settings.keys() <= _BUILTIN_STAGES and _STANDARD_FIELDS.issuperset(names)
        items = self._lineage.prepare(shape, self.reading.up, self.reading.columns, names if is_plain else None)
        for feature in self.run.features:
            [name] = fields_of([feature])
            if name not in items.schema or (items.schema[name].width or 1) != feature.width:
                lack = "has it in another width" if name in items.schema else "has none, or only zeros"
                cause = f"the run was trained with the feature {feature.name}, and this shape {lack}"
                raise ShapeError(f"{os.fspath(shape)}: {cause}" if _is_path(shape) else cause)
            if items.schema[name].is_vector != feature.is_vector:
                raise PcprepError(f"the field {name!r} was of another kind in training. Register it as it was then")
        return items

    def apply(self, function: Callable[[Batch], Tensor], shapes: list[Items]) -> list[Tensor]:
        """Return, for each prepared shape, a row on the host for each of its items and rotations."""
        if not shapes:
            return []
        settings = self.run.training
        size = min(settings.batch_size, _LARGEST_BATCH)
        batches = batches_of(shapes, fields_of(self.run.features), settings.npoint, size, self.device)
        rows = torch.cat([function(batch) for batch in batches]).cpu()
        views = len(rows) // sum(map(len, shapes))
        return list(rows.split([len(items) * views for items in shapes]))

    @cached_property
    def _lineage(self) -> Lineage:
        """The run's lineage. If the run takes normals, it estimates them for a cloud that has none."""
        lineage = self.run.data.lineage
        if reason := lineage.why_irreproducible():
            raise PcprepError(f"{reason}, which would prepare files differently. Use the release that made the run")
        if "normals" not in fields_of(self.run.features):
            return lineage
        resample = lineage.recipe["resample"] | {"estimate_normals": True}
        return replace(lineage, recipe=lineage.recipe | {"resample": resample})

    def _flattened(self, given: Iterable[Any]) -> Iterator[Any]:
        """Yield single shapes: the files of a folder, the members of a list, and the clouds of a (B, N, 3) array."""
        for one in given:
            if _is_path(one):
                files, failures = pcprep.find_files([one])
                self.failures |= failures
                yield from files
            elif getattr(one, "ndim", 0) == 3:
                yield from one
            elif isinstance(one, list | tuple | Iterator) and not _is_list_of_points(one):
                yield from self._flattened(one)
            else:
                yield one


def _is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def _is_list_of_points(given: Any) -> bool:
    first = given[0] if isinstance(given, list | tuple) and given else None
    return isinstance(first, list | tuple) and bool(first) and isinstance(first[0], Real)
