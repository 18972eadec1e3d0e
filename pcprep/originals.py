"""A shape's whole source cloud in the frame of an output's points. Scores and predictions are over all of it."""

from collections.abc import Iterator
from itertools import batched
from pathlib import Path

import numpy as np

from pcprep.errors import InputError, MissingSourceError, ShapeError
from pcprep.fields import CENTER, SCALE
from pcprep.output import Output
from pcprep.progress import counted
from pcprep.shape import Shape
from pcprep.sources.record import Source, find_source
from pcprep.stages.resample import whole_cloud
from pcprep.store.places import Location, place_of
from pcprep.threads import run_in_threads, usable_cores

_TASK_BYTES = 4 << 20  # Of files. With the number of threads, it bounds what is read ahead.


def open_originals(output: Output | Location, split: str = "train", jobs: int | None = None) -> "Originals":
    """Open the source clouds of one split of an output, in the order of `output.open(split)`.

    Raises:
        MissingSourceError: The dataset's source is gone or has changed, or the output is a copy that has none.
    """
    output = output if isinstance(output, Output) else Output.at(place_of(output))
    return Originals(output, split, jobs or usable_cores())


class Originals:
    """Each shape's whole cloud, read from the source when it is asked for. Iterating reads ahead on threads.

    An item is a `Shape` with every point or vertex of its file, in the file's order. Its `points` are (N, 3) float32,
    upright and in the frame of the output's points. If it has labels, its `segment` is (N,) int32, as in the shards.

    Attributes:
        ids: The id of each shape.
        labels: (n,) int64 indices into the output's `classes`.
    """

    def __init__(self, output: Output, split: str, jobs: int) -> None:
        if CENTER.name not in output.schema:
            raise InputError(f"{output.path} does not hold its shapes' frames. Use an output of points")
        shards, source = output.open(split), _source_of(output)
        entry_of = {entry.id: entry for entry in source.entries}
        self.ids, self.labels = shards.ids, shards.labels
        self._members = [source.member(entry_of[owner]) for owner in shards.owners]
        self._output, self._container, self._columns, self._jobs = output, source.container, source.columns, jobs
        frames = [shards.read_shard(index, [CENTER.name, SCALE.name]) for index in range(len(shards.shard_sizes))]
        self._centers, self._scales = (np.concatenate([one[field.name] for one in frames]) for field in (CENTER, SCALE))

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"<Originals of {self._output.path}: {counted(len(self), 'shape')}>"

    def __getitem__(self, index: int) -> Shape:
        member = self._members[index]
        try:
            shape = member.read(self._container, self._columns, attributes=["segment"])
        except FileNotFoundError as error:
            raise _missing(self._output, f"{error.filename} is gone") from None
        except ShapeError as error:
            raise ShapeError(f"{self._container}/{member.file.name}: {error}") from None
        return whole_cloud(shape, self._centers[index], self._scales[index])

    def __iter__(self) -> Iterator[Shape]:
        for tasks in batched(self._tasks(), self._jobs):
            for shapes in list(run_in_threads(lambda task: [self[index] for index in task], tasks, self._jobs)):
                yield from shapes

    def _tasks(self) -> Iterator[range]:
        start = size = 0
        for stop, member in enumerate(self._members, 1):
            size += member.file.size
            if size >= _TASK_BYTES or stop == len(self):
                yield range(start, stop)
                start, size = stop, 0


def _source_of(output: Output) -> Source:
    source = find_source(output.path.resolve().parent) if isinstance(output.path, Path) else None
    if source is None:
        raise _missing(output, "it is a copy, with no record of one beside it")
    if source.digest != output.manifest.source_digest:
        raise _missing(output, f"{source.origin} has changed since it was made")
    if not (source.container.exists() and (source.repack or source.is_present)):
        raise _missing(output, f"{source.origin} is gone")
    return source


def _missing(output: Output, cause: str) -> MissingSourceError:
    return MissingSourceError(
        f"the whole clouds of {output.path} are read from its source, but {cause}. "
        "Put the source back, or fetch or import the dataset again"
    )
