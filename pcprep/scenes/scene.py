"""A scene as a model meets it: blocks go out, labels come back, and every raw point gets its cell's."""

import logging
import os
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from pcprep import formats
from pcprep.errors import InputError, ShapeError
from pcprep.fields import MAX_CLASSES, POINTS, Up, field_of
from pcprep.formats import las
from pcprep.formats.las_units import unit_name
from pcprep.formats.memory import as_shape
from pcprep.kernels.batches import as_integer
from pcprep.kernels.frame import z_up
from pcprep.progress import counted, printable, progress_bar
from pcprep.scenes import cutting
from pcprep.scenes.defaults import LARGEST_CELL, MARGIN, NPOINT, SMALLEST_CELL, converted, usual_attributes
from pcprep.scenes.lattice import BUCKET
from pcprep.scenes.reading import Chunks, chunks_of_shape, chunks_of_survey
from pcprep.scenes.spill import spill_folder
from pcprep.scenes.thinned import ANSWER, STEPS, Thinned, concatenated
from pcprep.shape import Shape
from pcprep.threads import run_ahead, usable_cores

log = logging.getLogger(__name__)

type PathLike = str | os.PathLike[str]


@dataclass
class _Region:
    """Some buckets, whose answers are gathered in memory until all their blocks have been labelled."""

    buckets: np.ndarray
    size: int
    answers: np.ndarray | None = None
    labelled: dict[int, int] = field(default_factory=dict)  # The own points of each block that is done, by its first.


@dataclass(frozen=True, eq=False, repr=False)
class Block:
    """The kept points of an upright rectangle of a scene, and those of a margin around it.

    Attributes:
        points: (n, 3) float32 in the scene's units, less `center`.
        attributes: Arrays with a row for each point, as shards hold them. `intensity` is a rank within the scene.
        own: (n,) bool, False in the margin. Each kept point of a scene is the own of exactly one block.
        center: (3,) float64: the middle of its own points in x and y, and its lowest point in z.
    """

    points: np.ndarray
    attributes: dict[str, np.ndarray]
    own: np.ndarray
    center: np.ndarray
    _region: _Region
    _rows: np.ndarray  # Of its own points, in the region.

    def __repr__(self) -> str:
        return f"<Block: {counted(len(self.points), 'point')}, {len(self._rows):,} its own>"


class Result(NamedTuple):
    """The answers for some of a scene's raw points. A hole or a withheld point has the label -1."""

    labels: np.ndarray  # (n,) int32
    confidence: np.ndarray  # (n,) float32, to three digits.
    truth: np.ndarray | None  # (n,) int32: the points' own `segment`, if the scene has one.


class Scene:
    """A thinned scene, in temporary files until it is closed. See `open_scene`.

    Attributes:
        id: Its id in a dataset, or its file's path, or else nothing.
        cell: In its own units.
        unit: The metres in one of those, if its file states that.
        count: Its raw points, with any holes and withheld ones.
        thinned: How many of them are kept.
        attributes: The names of those that its blocks have. One that is all zeros in the file is left out.
    """

    def __init__(
        self, chunks: Chunks, cell: float, scratch: PathLike | None, id: str = "", columns: str | None = None
    ) -> None:
        self.id, self.cell, self.unit, self._columns = id, cell, chunks.unit, columns
        self.path: Path | None = None
        self._thinned = Thinned(chunks, cell, spill_folder(scratch))
        self.count, self.thinned = sum(self._thinned.run_sizes), int(self._thinned.counts.sum())
        self.dropped, self.blank = self._thinned.dropped, sorted(self._thinned.blank)
        self.attributes = [name for name in self._thinned.dtype.names or () if name != STEPS]
        self._lock, self._labels = threading.Lock(), set[int]()
        self._is_labelled = np.zeros(len(self._thinned.buckets), bool)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Scene: {counted(self.count, 'point')}, {self.thinned:,} kept at a cell of {self.cell:g}>"

    def close(self) -> None:
        self._thinned.close()

    def blocks(self, npoint: int = NPOINT, margin: int = MARGIN) -> Iterator[Block]:
        """Yield blocks of at most `npoint` points. A scene of no more is one block.

        Otherwise up to two thirds are a block's own, and its margin is `margin` cells wide, or as wide as fits.
        """
        npoint, margin = as_integer(npoint, "npoint", least=2), as_integer(margin, "margin", least=0)
        thinned = self._thinned
        most_own = npoint if self.thinned <= npoint or not margin else npoint * 2 // 3
        for buckets in cutting.regions(thinned.buckets, thinned.counts, max(las.CHUNK_POINTS, npoint)):
            records, is_own = self._points_around(buckets, margin)
            region, row_of = _Region(buckets, int(is_own.sum())), is_own.cumsum() - 1
            cells = np.ascontiguousarray(records[STEPS].T) // thinned.lattice.per_cell
            for rows, own in cutting.blocks(cells, is_own, most_own, npoint, margin):
                yield self._block(records.take(rows), own, region, row_of[rows[own]])

    def label(self, block: Block, labels: Any, confidence: Any = None) -> None:
        """Take a whole number from 0 up for each of `block.points[block.own]`, from any thread and in any order."""
        labels, region, rows = np.asarray(labels), block._region, block._rows
        confidence = np.ones(len(rows), np.float16) if confidence is None else np.asarray(confidence)
        if not labels.shape == confidence.shape == rows.shape:
            raise InputError(f"the block has {len(rows):,} own points, and each needs one label and one confidence")
        if labels.dtype.kind not in "iu" or not 0 <= labels.min() <= labels.max() < MAX_CLASSES:
            raise InputError(f"labels must be whole numbers from 0 to {MAX_CLASSES - 1:,}")
        given = np.empty(len(rows), ANSWER)
        given["label"], given["confidence"] = labels, confidence
        occurring = np.flatnonzero(np.bincount(given["label"])).tolist()
        with self._lock:
            if region.answers is None:
                region.answers, region.labelled = np.empty(region.size, ANSWER), {}
            answers = region.answers
            answers.put(rows, given)
            region.labelled[int(rows[0])] = len(rows)
            self._labels.update(occurring)
            self._is_labelled[region.buckets] = False
            if sum(region.labelled.values()) == region.size:
                edges = pairwise([0, *self._thinned.counts[region.buckets].cumsum().tolist()])
                for bucket, (start, stop) in zip(region.buckets.tolist(), edges, strict=True):
                    self._thinned.answer(bucket, answers[start:stop])
                region.answers, self._is_labelled[region.buckets] = None, True

    def classify(
        self,
        probabilities: Callable[[Block], np.ndarray],
        npoint: int = NPOINT,
        margin: int = MARGIN,
        jobs: int | None = None,
    ) -> None:
        """Label every block by a function that gives (n, classes) for its n points. `jobs` threads call it."""
        jobs = usable_cores() if jobs is None else as_integer(jobs, "jobs", least=1)

        def label(block: Block) -> int:
            own = np.asarray(probabilities(block))[block.own]
            labels = own.argmax(axis=1)
            self.label(block, labels, np.take_along_axis(own, labels[:, None], axis=1)[:, 0])
            return len(own)

        with progress_bar("label", self.thinned, " points") as bar:
            for done in run_ahead(label, self.blocks(npoint, margin), jobs):
                bar.update(done)

    def results(self) -> Iterator[Result]:
        """Yield the answers for all raw points in their file's order, half a million at a time."""
        return map(self._result, range(len(self._thinned.run_sizes)))

    def write(self, folder: PathLike, numbers: Sequence[int] | None = None, confidence: bool = False) -> Path:
        """Copy the scene's file into a folder with its labels, as `write_labelled` does, and return the copy's path.

        Args:
            numbers: What each label is written as. By default, itself.
            confidence: Whether to add that field.
        """
        from pcprep.export.labelled import write_copy
        from pcprep.export.labels import Labels

        if self.path is None:
            raise InputError("only a scene that was opened from a file can be written. Use its results")
        most = max(self._labels, default=0)
        if numbers is not None and most >= len(numbers):
            raise InputError(f"there are {len(numbers)} numbers, and a point has the label {most}")
        table = np.array([*(range(most + 1) if numbers is None else numbers), -1], np.int32)
        edges, result = [0, *accumulate(self._thinned.run_sizes)], lru_cache(1)(self._result)

        def between(start: int, stop: int) -> tuple[np.ndarray, np.ndarray | None]:
            chunks = [chunk for chunk, (first, end) in enumerate(pairwise(edges)) if first < stop and start < end]
            labels, confidences, _ = zip(*map(result, chunks), strict=True)
            rows = slice(start - edges[chunks[0]], stop - edges[chunks[0]])
            return table[np.concatenate(labels)[rows]], np.concatenate(confidences)[rows] if confidence else None

        highest = int(table[list(self._labels)].max(initial=0))
        return write_copy(self.path, Labels(self.count, highest, confidence, between), Path(folder), self._columns)

    def _result(self, chunk: int) -> Result:
        if not self._is_labelled.all():
            raise InputError("some blocks of the scene have not been labelled")
        return Result(*self._thinned.answers_of(chunk))

    def _points_around(self, buckets: np.ndarray, margin: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the records of a rectangle of buckets and of the margin around it, and which are in the rectangle."""
        thinned, per_cell = self._thinned, self._thinned.lattice.per_cell
        low, high = thinned.buckets[buckets].min(axis=0), thinned.buckets[buckets].max(axis=0)
        gaps = np.maximum(low - thinned.buckets, thinned.buckets - high).max(axis=1)
        (west, south), (east, north) = (low * BUCKET - margin) * per_cell, ((high + 1) * BUCKET + margin) * per_cell
        parts, is_own = [], []
        for bucket in np.flatnonzero((gaps - 1) * BUCKET < margin).tolist():
            records = thinned.points_of(bucket)
            if gaps[bucket] > 0:
                x, y, _ = records[STEPS].T
                records = records.take(np.flatnonzero((west <= x) & (x < east) & (south <= y) & (y < north)))
            parts.append(records)
            is_own.append(np.full(len(records), gaps[bucket] <= 0))
        return concatenated(parts), np.concatenate(is_own)

    def _block(self, records: np.ndarray, own: np.ndarray, region: _Region, rows: np.ndarray) -> Block:
        lattice, (x, y, z) = self._thinned.lattice, np.ascontiguousarray(records[STEPS].T)
        origin = [*((int(one.min()) + int(one.max())) // 2 for one in (x[own], y[own])), int(z.min())]
        points = np.empty((len(records), 3), POINTS.dtype)
        for column, steps, start in zip(points.T, (x, y, z), origin, strict=True):
            column[:] = (steps - start) / lattice.per_unit
        attributes = {name: records[name].astype(field_of(name, records[name]).dtype) for name in self.attributes}
        if "intensity" in attributes:
            attributes["intensity"] = self._rank_of(records["intensity"])
        return Block(points, attributes, own, lattice.corner + np.divide(origin, lattice.per_unit), region, rows)

    @cached_property
    def _rank_of(self) -> Callable[[np.ndarray], np.ndarray]:
        values, ranks = self._thinned.intensity_ranks()
        ranks = np.append(ranks, np.float32(0.5))  # For NaN, which sorts last.
        if self._thinned.dtype["intensity"] in (np.uint8, np.uint16):
            return ranks[np.searchsorted(values, np.arange(1 << 16))].take
        return lambda intensity: ranks[np.searchsorted(values, intensity)]


def open_scene(
    given: Any,
    cell: float,
    *,
    up: Up | None = None,
    columns: str | None = None,
    attributes: Collection[str] | None = None,
    scratch: PathLike | None = None,
    unit: float | None = None,
) -> Scene:
    """Read and thin a scene of any size, as the `blocks` stage does. Close it, or use it in a `with` statement.

    Args:
        given: A file's path, a `Shape`, or an array or tensor of points. LAS and LAZ are read in bounded memory.
        cell: The side of the grid's cells, in the scene's units.
        up, columns: As for `import_dataset`.
        attributes: Those that blocks are to have, if the scene does. By default, those that the stage keeps.
        scratch: A folder on a disk, for temporary files that have no name. By default, `TMPDIR` or /var/tmp.
        unit: The metres in a unit of `cell`. A LAS or LAZ file that states another gets a cell of the same real size.

    Raises:
        ShapeError: It cannot be read. The message names a file.
    """
    if not (isinstance(cell, Real) and SMALLEST_CELL <= cell <= LARGEST_CELL):
        raise InputError(f"cell must be a number from {SMALLEST_CELL:g} to {LARGEST_CELL:g}, not {cell!r}")
    wanted = usual_attributes() if attributes is None else tuple(attributes)
    if not isinstance(given, str | os.PathLike):
        shape = as_shape(replace(given, dropped=0, rows=None) if isinstance(given, Shape) else given, columns)
        return Scene(chunks_of_shape(z_up(shape, up or "z"), wanted), cell, scratch)
    path, is_survey = Path(given), formats.suffix_of(os.fspath(given)) in formats.SURVEYS
    up = up or formats.up_of(path.name)
    shape = Shape(np.empty((0, 3))) if is_survey else z_up(formats.read(path, columns, wanted), up)
    try:
        chunks = chunks_of_survey(path, wanted, up) if is_survey else chunks_of_shape(shape, wanted)
        scene = Scene(chunks, converted(cell, unit, chunks.unit), scratch, str(given), columns)
    except ShapeError as error:
        raise ShapeError(f"{given}: {error}") from None
    if scene.unit and scene.cell != cell:
        log.info("%s is in %s, so its cell is %g", printable(scene.id), unit_name(scene.unit), scene.cell)
    scene.path = path
    return scene
