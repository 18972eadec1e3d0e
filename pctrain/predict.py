"""Take users' files and arrays through a run's network, prepared as its training data was."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import batched
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import pcprep
from pcprep import InputError, Items, Lineage, PcprepError, Reading, Shape, ShapeError
from pcprep.toolkit import counted, for_caller, is_labelled_copy, printable, run_in_threads, usable_cores
from pctrain.data import batches_of
from pctrain.data.tables import Batch
from pctrain.features import fields_of
from pctrain.ranks import ALONE
from pctrain.run import PathLike, Run

log = logging.getLogger(__name__)

_SHAPES_AT_A_TIME = 128
_WHOLE_CLOUDS_A_CORE = 4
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
    confidence: bool = False  # Whether a scene's labelled copy gets that field.
    failures: dict[str, str] = field(default_factory=dict)

    def map(self, function: Callable[[Batch], Tensor], given: Iterable[Any]) -> Iterator[tuple[str | None, Tensor]]:
        """Yield each usable shape's file, if it has one, and what `function` gives for its items and rotations."""
        for group in self._groups(list(self._flattened(given)), self.prepare, _SHAPES_AT_A_TIME):
            yield from zip([file for file, _ in group], self.apply(function, [one for _, one in group]), strict=True)

    def whole_clouds(self, given: Iterable[Any], out: PathLike | None) -> Iterator[tuple[Any, Batch, Shape]]:
        """Yield each usable shape's file, if it has one, a batch of its sample alone, and its whole cloud.

        If there is a folder `out`, it is first made ready for `write_labels`.
        """
        shapes = self._listed_for(given, out)
        for group in self._groups(shapes, self._prepare_whole, _WHOLE_CLOUDS_A_CORE * usable_cores()):
            for file, (items, cloud) in group:
                [batch] = batches_of([items], fields_of(self.run.features), self.run.training.npoint, 1, self.device)
                yield file, batch, cloud

    def map_scenes[Answer](
        self,
        function: Callable[[str | None, "pcprep.Scene"], Answer],
        given: Iterable[Any],
        attributes: list[str],
        out: PathLike | None,
    ) -> list[Answer]:
        """Return what `function` gives for each usable scene, after its file if it has one. One is open at a time."""
        scenes, reading = self._listed_for(given, out), self.reading
        self._require_columns_used(scenes)

        def answer(file: str | None, one: Any) -> Answer:
            if file and out is not None:
                pcprep.labelled_path(file, out)  # Refused now, and not after minutes of labelling.
            with self.run.data.lineage.open_scene(one, reading.up, reading.columns, attributes, out) as scene:
                return function(file, scene)

        files = [str(one) if _is_path(one) else None for one in scenes]
        answers = [self._attempt(file or f"scene {n}", answer, file, scenes[n]) for n, file in enumerate(files)]
        return [one for one in answers if one is not None]

    def _listed_for(self, given: Iterable[Any], out: PathLike | None) -> list[Any]:
        """Return the single shapes, with any folder `out` ready for their labelled copies."""
        shapes = list(self._flattened(given, out))
        if out is not None:
            _require_own_copies(shapes, Path(out))
            Path(out).mkdir(parents=True, exist_ok=True)
        return shapes

    def _require_columns_used(self, shapes: list[Any]) -> None:
        if (
            self.reading.columns
            and shapes
            and all(_is_path(one) and not pcprep.takes_columns(one.name) for one in shapes)
        ):
            raise InputError("--columns would have no effect: none of these files is a text or NumPy cloud")

    def write_labels(self, file: str, labels: np.ndarray, out: PathLike) -> Path | None:
        """Write a file's labelled copy into `out`, and return its path, or None after a failure."""
        columns = self.reading.columns or self._lineage.columns_of(file)
        return self._attempt(file, pcprep.write_labelled, file, labels, out, columns)

    def require_no_failures(self, answers: list[Any]) -> None:
        if self.failures:
            raise PredictionError(dict(sorted(self.failures.items())), answers)

    def prepare(self, shape: Any) -> Items:
        """Return the items of one file or one shape in memory, which have every feature of the run."""
        items = self._lineage.prepare(shape, self.reading.up, self.reading.columns, self._attributes)
        self._require_features(items, shape)
        return items

    def _prepare_whole(self, shape: Any) -> tuple[Items, Shape]:
        items, cloud = self._lineage.prepare_with_original(
            shape, self.reading.up, self.reading.columns, self._attributes
        )
        self._require_features(items, shape)
        return items, cloud

    def _require_features(self, items: Items, shape: Any) -> None:
        for feature in self.run.features:
            [name] = fields_of([feature])
            if name not in items.schema or (items.schema[name].width or 1) != feature.width:
                lack = "has it in another width" if name in items.schema else "has none, or only zeros"
                cause = f"the run was trained with the feature {feature.name}, and this shape {lack}"
                raise ShapeError(f"{os.fspath(shape)}: {cause}" if _is_path(shape) else cause)
            if items.schema[name].is_vector != feature.is_vector:
                raise PcprepError(f"the field {name!r} was of another kind in training. Register it as it was then")

    def apply(self, function: Callable[[Batch], Tensor], shapes: list[Items]) -> list[Tensor]:
        """Return, for each prepared shape, a row on the host for each of its items and rotations."""
        if not shapes:
            return []
        settings = self.run.training
        size = min(settings.batch_size, _LARGEST_BATCH)
        batches = batches_of(shapes, fields_of(self.run.features), settings.npoint, size, self.device)
        # It saves a tenth of one cloud's time on a CPU. A user's module may keep a tensor, and then not train with it.
        with torch.inference_mode(self.device.type == "cpu" and not self.run.is_custom):
            rows = torch.cat([function(batch) for batch in batches]).cpu()
        views = len(rows) // sum(map(len, shapes))
        return list(rows.split([len(items) * views for items in shapes]))

    def _groups(self, shapes: list[Any], prepare: Callable[[Any], Any], size: int) -> Iterator[list[tuple[Any, Any]]]:
        """Prepare `size` shapes at a time on all cores, and yield the usable ones, each after its file or None."""
        reading, _ = self.reading, self._lineage  # Which raises before any work, if it cannot be replayed.
        self._require_columns_used(shapes)
        files, axes = [str(one) if _is_path(one) else None for one in shapes], Counter[str]()
        floors = 0

        def attempt(number: int) -> Any:
            return self._attempt(files[number] or f"shape {number}", prepare, shapes[number])

        with ALONE.progress_bar("predict", len(shapes), quiet=len(shapes) <= size) as bar:
            for numbers in batched(range(len(shapes)), size):
                prepared = zip(numbers, run_in_threads(attempt, numbers, usable_cores()), strict=True)
                usable = {number: one for number, one in prepared if one is not None}
                axes.update(self._lineage.up_of(shapes[number]) for number in usable if not reading.up)
                for one in usable.values():
                    floors += (one[0] if isinstance(one, tuple) else one).notes.get("floors", 0)
                yield [(files[number], one) for number, one in usable.items()]
                bar.update(len(numbers))
        for axis, count in axes.items():
            log.info("%s is taken to be up in %s", axis.upper(), counted(count, "shape"))
        if self.run.removes_floor and any(files):
            log.info("floor removed from %d of %s", floors, counted(len(shapes), "shape"))

    def _attempt(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return what a function gives for one shape, or else None, with the cause among the failures."""
        try:
            return function(*arguments)
        except (InputError, OSError, ImportError) as error:
            self.failures[name] = getattr(error, "strerror", None) or str(error).removeprefix(f"{name}: ")
            return None

    @cached_property
    def _attributes(self) -> list[str] | None:
        """Those that a file is read for, or None for all that the source was."""
        names = fields_of(self.run.features)
        # Another stage may use any attribute, and other attributes may be stored under a name that is not the file's.
        is_plain = self._lineage.settings.keys() <= _BUILTIN_STAGES and _STANDARD_FIELDS.issuperset(names)
        return names if is_plain else None

    @cached_property
    def _lineage(self) -> Lineage:
        return lineage_for_users(self.run)

    def _flattened(self, given: Iterable[Any], out: PathLike | None = None) -> Iterator[Any]:
        """Yield single shapes: the files of a folder, the members of a list, and the clouds of a (B, N, 3) array.

        If `out` lies inside a folder, the labelled copies that an earlier call has left there are not among its files.
        """
        for one in given:
            if _is_path(one):
                files, failures = pcprep.find_files([one])
                self.failures |= failures
                copies = Path(out).resolve() if out and Path(one).resolve() in Path(out).resolve().parents else None
                yield from (file for file in files if not (copies and _is_copy_in(copies, file)))
            elif getattr(one, "ndim", 0) == 3:
                yield from one
            elif isinstance(one, list | tuple | Iterator) and not _is_list_of_points(one):
                yield from self._flattened(one, out)
            else:
                yield one


def lineage_for_users(run: Run) -> Lineage:
    """Return a run's lineage, which also estimates normals that the run takes, and removes a floor after `--scan`."""
    lineage = run.data.lineage
    if reason := lineage.why_irreproducible():
        raise PcprepError(f"{reason}, which would prepare files differently. Use the release that made the run")
    needed = {"estimate_normals": "normals" in fields_of(run.features), "remove_floor": run.removes_floor}
    resample = lineage.recipe["resample"] | {name: True for name, is_needed in needed.items() if is_needed}
    return replace(lineage, recipe=lineage.recipe | {"resample": resample})


def _require_own_copies(shapes: list[Any], out: Path) -> None:
    """Raise unless each shape is a file whose labelled copy in `out` replaces no input, and no other's copy.

    In a folder that holds an input, nothing at all is replaced: its files are likely to be the user's own.
    """
    if not all(map(_is_path, shapes)):
        raise InputError("--out is for files, whose copies take their names. For an array, use the answer's `labels`")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file, and --out must be a folder")
    places = {place.resolve() for file in shapes for place in (file, file.parent)}
    sources: dict[str, Path] = {}
    for file in shapes:
        target = out / pcprep.labelled_name(file)
        if target.exists() and (target.is_dir() or not places.isdisjoint([target.resolve(), out.resolve()])):
            raise InputError(printable(f"the labelled copy of {file} would replace {target}. Choose another --out"))
        # Some file systems ignore letter case.
        if (other := sources.setdefault(target.name.casefold(), file)).resolve() != file.resolve():
            cause = f"{other} and {file} would both be written to {target}"
            raise InputError(printable(f"{cause}. Predict them apart, each with its own --out"))


def _is_copy_in(folder: Path, file: Path) -> bool:
    return file.parent.resolve() == folder and is_labelled_copy(file)


def _is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def _is_list_of_points(given: Any) -> bool:
    first = given[0] if isinstance(given, list | tuple) and given else None
    return isinstance(first, list | tuple) and bool(first) and isinstance(first[0], Real)
