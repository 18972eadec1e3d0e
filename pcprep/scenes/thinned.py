"""A scene thinned on a grid, in bounded memory and whatever the order of its points.

It works as an external sort does. Each chunk is thinned by itself into a run of candidates, in the order of their
buckets. Then each bucket's pieces of all runs are thinned again, into the kept points. Answers go back the same way:
from a kept point to its cell's candidates, and from a run to its chunk's points. Every step reads and writes each
point once, and none holds more than a few chunks.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcprep.errors import ShapeError
from pcprep.fields import SEGMENT
from pcprep.formats import las
from pcprep.progress import progress_bar
from pcprep.scenes.lattice import BUCKET, Lattice, lowest_corner
from pcprep.scenes.reading import Chunks
from pcprep.scenes.spill import Spill
from pcprep.shape import Shape

STEPS = "="  # The field of a point's record that has its coordinates. No attribute has this name.
ANSWER = np.dtype([("label", np.int32), ("confidence", np.float16)])
MAX_BUCKETS = 1 << 17
_INDEX = np.dtype(np.int32)
_INTENSITY = "intensity"


class _Run(NamedTuple):
    """What is kept of one chunk."""

    points: int  # With its holes, if their rows are known.
    trail: int  # The place of each point's candidate, or -1, and then of each point's own class if it has one.
    has_segment: bool
    first: int  # The number of its first candidate, among those of all runs.
    candidates: int
    place: int
    dtype: np.dtype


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
        self._spills = self._candidates, self._kept, self._trails, self._winners, self._answers = [
            Spill(folder) for _ in range(5)
        ]
        try:
            # A header's corner saves a pass. It is checked as the points go by, since some are wrong.
            is_usable = chunks.corner is not None and np.isfinite(chunks.corner).all()
            corner = chunks.corner if is_usable and chunks.corner is not None else chunks.lowest_corner()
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
        values, inverse = np.unique_inverse(np.concatenate([values for values, _ in self._intensities]))
        counts = np.bincount(inverse, np.concatenate([counts for _, counts in self._intensities]))
        return values, ((counts.cumsum() - counts / 2) / counts.sum()).astype(np.float32)

    def answer(self, bucket: int, answers: np.ndarray) -> None:
        """Take an `ANSWER` for each of a bucket's kept points."""
        for first, count in self._pieces[bucket][:, 1:].tolist():
            winners = self._winners.read(first * _INDEX.itemsize, count, _INDEX)
            self._answers.write(first * ANSWER.itemsize, answers.take(winners))

    def answers_of(self, chunk: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the `ANSWER` for each point of a chunk, and each point's own class if the scene has any."""
        run = self._runs[chunk]
        trail = self._trails.read(run.trail, run.points * (1 + run.has_segment), _INDEX)
        answers = self._answers.read(run.first * ANSWER.itemsize, run.candidates, ANSWER)
        answers = np.append(answers, np.array((-1, 0), ANSWER)).take(trail[: run.points])
        if run.has_segment or SEGMENT.name not in (self.dtype.names or ()):
            return answers, trail[run.points :] if run.has_segment else None
        return answers, np.where(trail < 0, -1, 0).astype(_INDEX)

    def _read_runs(self, chunks: Chunks, lattice: Lattice) -> np.ndarray:
        """Thin each chunk, and return the scene's lowest corner. Unless that is the lattice's, the work is void."""
        self.lattice, self.dropped, self.blank = lattice, 0, set[str]()
        self._runs: list[_Run] = []
        self._tables: list[np.ndarray] = []  # A row for each piece: its bucket's x and y, its run, first and count.
        self._intensities: list[tuple[np.ndarray, np.ndarray]] = []
        corner, failure = np.full(3, np.inf), None
        with progress_bar("read", chunks.points, " points") as bar:
            for chunk in chunks.read():
                corner = np.minimum(corner, lowest_corner(chunk.points))
                if failure is None and (corner >= lattice.corner).all():
                    try:
                        self._add_run(chunk)
                    except ShapeError as error:  # It may be the wrong corner's fault.
                        failure = error
                bar.update(len(chunk.points) + chunk.dropped)
        if np.isinf(corner).any():
            raise ShapeError("it has no points that are not holes or withheld")
        if failure and np.array_equal(corner, lattice.corner):
            raise failure
        return corner

    def _add_run(self, chunk: Shape) -> None:
        steps = self.lattice.steps_of(chunk.points)
        kept, inverse = self.lattice.thin(steps) if len(steps) else (np.arange(0), np.arange(0))
        arrays = {STEPS: steps} | chunk.attributes
        records = np.empty(len(kept), [(name, array.dtype, array.shape[1:]) for name, array in arrays.items()])
        for name, array in arrays.items():
            records[name] = array.take(kept, axis=0)
        first = self._runs[-1].first + self._runs[-1].candidates if self._runs else 0
        self._tables.append(self._pieces_of(records[STEPS], first))

        segment = chunk.attributes.get(SEGMENT.name)
        size = len(steps) + (0 if chunk.rows is None else chunk.dropped)
        trail = np.full((1 if segment is None else 2, size), -1, _INDEX)
        trail[:, slice(None) if chunk.rows is None else chunk.rows] = inverse if segment is None else (inverse, segment)
        trail_place, place = self._trails.append(trail.ravel()), self._candidates.append(records)
        self._runs.append(_Run(size, trail_place, segment is not None, first, len(kept), place, records.dtype))

        self.dropped, self.blank = self.dropped + chunk.dropped, self.blank | set(chunk.blank)
        intensity = chunk.attributes.get(_INTENSITY)
        if intensity is not None:
            self._intensities.append(_histogram(intensity))
        elif _INTENSITY in chunk.blank:
            self._intensities.append((np.zeros(1, np.uint8), np.array([len(steps)])))

    def _pieces_of(self, steps: np.ndarray, first: int) -> np.ndarray:
        side = BUCKET * self.lattice.per_cell
        x, y = steps[:, 0] // side, steps[:, 1] // side
        starts = np.flatnonzero(np.diff(x, prepend=-1) | np.diff(y, prepend=-1))
        self._require_few(len(starts))
        counts = np.diff(starts, append=len(steps))
        return np.column_stack([x[starts], y[starts], np.full(len(starts), len(self._runs)), first + starts, counts])

    def _require_few(self, buckets: int) -> None:
        if buckets > MAX_BUCKETS:
            raise ShapeError(
                f"its points are spread over more than {MAX_BUCKETS:,} squares of {BUCKET} cells. "
                "Choose a larger --cell, or cut the file into tiles"
            )

    def _merge_runs(self) -> None:
        table = np.concatenate(self._tables)
        table = table[np.lexsort((table[:, 1], table[:, 0]))]
        starts = np.flatnonzero(np.diff(table[:, :2], axis=0, prepend=-1).any(axis=1))
        self._require_few(len(starts))
        self.buckets, self._pieces = table[starts, :2], np.split(table[:, 2:], starts[1:])
        self.dtype = _common_dtype([run.dtype for run in self._runs if run.candidates])
        self.blank -= set(self.dtype.names or ())
        places, counts = [], []
        for pieces in self._pieces:
            kept = self._merged(pieces)
            places.append(self._kept.append(kept))
            counts.append(len(kept))
        self._places, self.counts = places, np.array(counts)
        self._candidates.close()

    def _merged(self, pieces: np.ndarray) -> np.ndarray:
        """Return a bucket's kept points, and note which of them stands for each candidate."""
        kept = np.empty(0, self.dtype)
        batches = list(_batches(pieces))
        for batch in batches[:-1]:  # A dense scan in random order may have more candidates here than memory holds.
            kept, _ = self._thinned_with(kept, batch)
        for batch in reversed(batches):  # The last batch settles the kept points, and the others only look theirs up.
            kept, winners = self._thinned_with(kept, batch)
            edges = pairwise([0, *batch[:, 2].cumsum().tolist()])
            for first, (start, stop) in zip(batch[:, 1].tolist(), edges, strict=True):
                self._winners.write(first * _INDEX.itemsize, winners[start:stop])
        return kept

    def _thinned_with(self, kept: np.ndarray, pieces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the best of `kept` and of some pieces' candidates, and for each candidate its cell's among those."""
        parts = [self._read_piece(*piece) for piece in pieces.tolist()]
        if len(parts) == 1 and not len(kept):
            return parts[0], np.arange(len(parts[0]), dtype=_INDEX)
        records = joined([kept, *parts])
        best, inverse = self.lattice.thin(np.ascontiguousarray(records[STEPS]))
        return records.take(best), inverse[len(kept) :].astype(_INDEX)

    def _read_piece(self, number: int, first: int, count: int) -> np.ndarray:
        run = self._runs[number]
        records = self._candidates.read(run.place + (first - run.first) * run.dtype.itemsize, count, run.dtype)
        if run.dtype == self.dtype:
            return records
        filled = np.zeros(count, self.dtype)  # A chunk lacks an attribute that is all zeros there.
        for name in run.dtype.names or ():
            filled[name] = records[name]
        return filled


def joined(parts: list[np.ndarray]) -> np.ndarray:
    """Concatenate records as bytes. NumPy would copy them field by field."""
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)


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
    return (found := np.flatnonzero(counts)), counts[found]
