"""A scene thinned on a grid, in bounded memory and whatever the order of its points.

It works as an external sort does. Each chunk is thinned by itself into a run of candidates, in the order of their
buckets. Then each bucket's pieces of all runs are thinned again, into the kept points. Answers go back the same way:
from a kept point to its cell's candidates, and from a run to its chunk's points. Every step reads and writes each
point once, and none holds more than a few chunks.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcprep.errors import ShapeError
from pcprep.fields import SEGMENT
from pcprep.formats import las
from pcprep.kernels.grid_sample import bounds_of
from pcprep.progress import progress_bar
from pcprep.scenes.lattice import BUCKET, Lattice
from pcprep.scenes.reading import NO_POINTS, Chunks
from pcprep.scenes.spill import Spill
from pcprep.shape import Shape
from pcprep.threads import run_ahead

STEPS = "="  # The field of a point's record that has its coordinates. No attribute has this name.
ANSWER = np.dtype([("label", np.uint16), ("confidence", np.float16)])
MAX_BUCKETS = 1 << 17
_FEW_BUCKETS, _LEAST_IN_A_BUCKET = 4096, 25
THREADS = 2
"""For one scene. More would only hold more chunks, since lazrs keeps the GIL while it decodes."""
_INDEX = np.dtype(np.int32)
_INTENSITY = "intensity"


class _Run(NamedTuple):
    """What is remembered of one chunk."""

    points: int  # With its holes, if their rows are known.
    dropped: int
    blank: tuple[str, ...]
    intensities: tuple[np.ndarray, np.ndarray]  # The distinct ones, and how often each occurs.
    trail: int  # The place of each point's candidate, or -1, and then of each point's own class if it has one.
    has_segment: bool
    candidates: int
    place: int  # Of the candidates' records.
    dtype: np.dtype
    pieces: np.ndarray  # A row for each bucket: its x and y, and the start and the length of its candidates.


class Thinned:
    """The kept points of a scene, by bucket.

    Attributes:
        buckets: (B, 2) the x and y of each occupied bucket, in order.
        counts: (B,) its kept points.
        dtype: Of a kept point's record: `STEPS`, and the attributes as the file has them.
        dropped: How many points were holes or withheld.
        blank: The attributes that are all zeros.
    """

    def __init__(self, chunks: Chunks, cell: float, folder: Path) -> None:
        self._runs: list[_Run] = []
        self._spills = self._candidates, self._kept, self._trails, self._winners, self._answers = [
            Spill(folder) for _ in range(5)
        ]
        try:
            # A header's corner saves a pass. It is checked as the points go by, since some are wrong.
            corner = chunks.lowest_corner() if chunks.corner is None else chunks.corner
            while not np.array_equal(found := self._read_runs(chunks, Lattice.of(corner, cell)), corner):
                corner = found
            self._merge_runs()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        for spill in self._spills:
            spill.close()

    @property
    def run_sizes(self) -> list[int]:
        return [run.points for run in self._runs]

    def points_of(self, bucket: int) -> np.ndarray:
        """Return the records of a bucket's kept points, in the order of their cells."""
        return self._kept.read(self._places[bucket], self.counts[bucket], self.dtype)

    def intensity_ranks(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct intensities in order, and the share of all points below each, plus half its own."""
        values, counts = map(np.concatenate, zip(*(run.intensities for run in self._runs), strict=True))
        values, inverse = np.unique_inverse(values)
        counts = np.bincount(inverse, counts)
        return values, ((counts.cumsum() - counts / 2) / counts.sum()).astype(np.float32)

    def answer(self, bucket: int, answers: np.ndarray) -> None:
        """Take an `ANSWER` for each of a bucket's kept points."""
        for run, start, count in self._pieces[bucket].tolist():
            first = self._firsts[run] + start
            winners = self._winners.read(first * _INDEX.itemsize, count, _INDEX)
            self._answers.write(first * ANSWER.itemsize, answers.take(winners))

    def answers_of(self, chunk: int) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Return for each point of a chunk its label or -1, the confidence, and its own class if the scene has any."""
        run = self._runs[chunk]
        candidates, *truth = self._trails.read(run.trail, run.points * (1 + run.has_segment), _INDEX).reshape(
            1 + run.has_segment, run.points
        )
        answers = self._answers.read(self._firsts[chunk] * ANSWER.itemsize, run.candidates, ANSWER)
        labels = np.append(answers["label"], np.int32(-1)).take(candidates)
        confidence = np.append(answers["confidence"], np.float32(0)).take(candidates)
        if not truth and SEGMENT.name in (self.dtype.names or ()):  # It is all zeros here.
            truth = [candidates.clip(max=0)]
        return labels, confidence, truth[0] if truth else None

    def _read_runs(self, chunks: Chunks, lattice: Lattice) -> np.ndarray:
        """Thin each chunk, and return the scene's lowest corner. Unless that is the lattice's, the runs are void."""
        self.lattice, self._runs = lattice, []
        corner, failure = np.full(3, np.inf), None

        def attempt(chunk: Shape) -> tuple[np.ndarray, _Run | ShapeError | None]:
            lowest = bounds_of(chunk.points)[0]
            try:
                return lowest, self._run_of(chunk) if (lowest >= lattice.corner).all() else None
            except ShapeError as error:  # It may be the fault of a wrong corner.
                return lowest, error

        with progress_bar("read", chunks.points, " points") as bar:
            for lowest, run in run_ahead(attempt, chunks.read(), THREADS):
                corner = np.minimum(corner, lowest)
                if isinstance(run, _Run):
                    self._runs.append(run)
                    bar.update(run.points)
                else:
                    failure = failure or run
        if np.isinf(corner).any():
            raise ShapeError(NO_POINTS)
        if failure and np.array_equal(corner, lattice.corner):
            raise failure
        return corner

    def _run_of(self, chunk: Shape) -> _Run:
        steps = self.lattice.steps_of(chunk.points)
        kept, inverse = self.lattice.thin(steps) if len(steps) else (np.arange(0), np.arange(0))
        arrays = {STEPS: steps} | chunk.attributes
        records = np.empty(len(kept), [(name, array.dtype, array.shape[1:]) for name, array in arrays.items()])
        for name, array in arrays.items():
            records[name] = array.take(kept, axis=0)
        pieces = self._pieces_of(records[STEPS])

        segment = chunk.attributes.get(SEGMENT.name)
        size, rows = (len(steps), slice(None)) if chunk.rows is None else (len(steps) + chunk.dropped, chunk.rows)
        trail = np.full((1 if segment is None else 2, size), -1, _INDEX)
        trail[0, rows] = inverse
        if segment is not None:
            trail[1, rows] = segment
        blank = np.zeros(len(steps) if _INTENSITY in chunk.blank else 0, np.uint8)
        return _Run(
            points=size,
            dropped=chunk.dropped,
            blank=chunk.blank,
            intensities=_histogram(chunk.attributes.get(_INTENSITY, blank)),
            trail=self._trails.append(trail.ravel()),
            has_segment=segment is not None,
            candidates=len(kept),
            place=self._candidates.append(records),
            dtype=records.dtype,
            pieces=pieces,
        )

    def _pieces_of(self, steps: np.ndarray) -> np.ndarray:
        side = BUCKET * self.lattice.per_cell
        x, y = steps[:, 0] // side, steps[:, 1] // side
        is_first = np.ones(len(steps), bool)
        is_first[1:] = (x[1:] != x[:-1]) | (y[1:] != y[:-1])
        _require_few(len(starts := np.flatnonzero(is_first)))
        return np.column_stack([x[starts], y[starts], starts, np.diff(starts, append=len(steps))])

    def _merge_runs(self) -> None:
        runs = self._runs
        self.dropped, self._firsts = sum(run.dropped for run in runs), [0, *accumulate(run.candidates for run in runs)]
        self.dtype = _common_dtype([run.dtype for run in runs if run.candidates])
        self.blank = {name for run in runs for name in run.blank} - set(self.dtype.names or ())
        table = np.concatenate([np.insert(run.pieces, 2, number, axis=1) for number, run in enumerate(runs)])
        table = table[np.lexsort((table[:, 1], table[:, 0]))]
        starts = np.flatnonzero(np.diff(table[:, :2], axis=0, prepend=-1).any(axis=1))
        _require_few(len(starts))
        if len(starts) > max(_FEW_BUCKETS, self._firsts[-1] // _LEAST_IN_A_BUCKET):  # They would take all the time.
            raise ShapeError("its points are over 50 cells apart. Choose a larger --cell, or check the file's units")
        # For each bucket, a row for each piece: its run, and its start and its length there.
        self.buckets, self._pieces = table[starts, :2], np.split(table[:, 2:], starts[1:])

        def merge(pieces: np.ndarray) -> tuple[int, int]:
            return self._kept.append(kept := self._merged(pieces)), len(kept)

        self._places, self.counts = np.array(list(run_ahead(merge, self._pieces, THREADS))).T
        self._candidates.close()

    def _merged(self, pieces: np.ndarray) -> np.ndarray:
        """Return a bucket's kept points, and note which of them stands for each candidate."""
        kept = np.empty(0, self.dtype)
        batches = list(_batches(pieces))
        for batch in batches[:-1]:  # A dense scan in random order may have more candidates here than memory holds.
            kept, _ = self._thinned_with(kept, batch)
        for batch in reversed(batches):  # The last batch settles the kept points, and the others only look theirs up.
            kept, winners = self._thinned_with(kept, batch)
            for (run, start, _), own in zip(batch.tolist(), np.split(winners, batch[:-1, 2].cumsum()), strict=True):
                self._winners.write((self._firsts[run] + start) * _INDEX.itemsize, own)
        return kept

    def _thinned_with(self, kept: np.ndarray, pieces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the best of `kept` and of some pieces' candidates, and for each candidate its cell's among those."""
        parts = [self._read_piece(*piece) for piece in pieces.tolist()]
        if len(parts) == 1 and not len(kept):
            return parts[0], np.arange(len(parts[0]), dtype=_INDEX)
        records = concatenated([kept, *parts])
        best, inverse = self.lattice.thin(np.ascontiguousarray(records[STEPS]))
        return records.take(best), inverse[len(kept) :].astype(_INDEX)

    def _read_piece(self, number: int, start: int, count: int) -> np.ndarray:
        run = self._runs[number]
        records = self._candidates.read(run.place + start * run.dtype.itemsize, count, run.dtype)
        if run.dtype == self.dtype:
            return records
        filled = np.zeros(count, self.dtype)  # A chunk lacks an attribute that is all zeros there.
        for name in run.dtype.names or ():
            filled[name] = records[name]
        return filled


def concatenated(parts: list[np.ndarray]) -> np.ndarray:
    """Concatenate records as bytes. NumPy would copy them field by field."""
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)


def _require_few(buckets: int) -> None:
    if buckets > MAX_BUCKETS:
        raise ShapeError(
            f"its points are spread over more than {MAX_BUCKETS:,} squares of {BUCKET} cells. "
            "Choose a larger --cell, or cut the file into tiles"
        )


def _batches(pieces: np.ndarray) -> Iterator[np.ndarray]:
    """Yield a bucket's pieces in groups of about a chunk's points."""
    groups = (pieces[:, 2].cumsum() - 1) // las.CHUNK_POINTS
    yield from np.split(pieces, np.flatnonzero(np.diff(groups)) + 1)


def _common_dtype(dtypes: list[np.dtype]) -> np.dtype:
    kinds = defaultdict(list)
    for dtype in dict.fromkeys(dtypes):
        for name in dtype.names or ():
            kinds[name].append(dtype[name])
    return np.dtype([(name, np.result_type(*(one.base for one in own)), own[0].shape) for name, own in kinds.items()])


def _histogram(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values but NaN, and how often each occurs."""
    if values.dtype not in (np.uint8, np.uint16):
        return np.unique(values[values == values], return_counts=True)
    counts = np.bincount(values)
    found = np.flatnonzero(counts)
    return found.astype(values.dtype), counts[found].astype(np.int32)  # Each run keeps them to the end.
