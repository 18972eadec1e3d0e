"""A shape's whole source cloud in the frame of an output's points. Scores and predictions are over all of it."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from pcprep.errors import InputError, MissingSourceError, ShapeError
from pcprep.fields import CENTER, SCALE, SEGMENT
from pcprep.output import Output
from pcprep.progress import counted
from pcprep.shape import Shape
from pcprep.sources.record import Source, find_source
from pcprep.stages import Blocks
from pcprep.stages.resample import Resample, whole_cloud
from pcprep.store.places import Location, place_of
from pcprep.threads import run_in_threads, usable_cores

if TYPE_CHECKING:
    from pcprep.scenes.scene import Scene

_TASK_BYTES = 4 << 20  # Of files. With the number of threads, it bounds what is read ahead.


def open_originals(output: Output | Location, split: str = "train", jobs: int | None = None) -> "Originals":
    """Open the source clouds of one split of an output, in the order of `output.open(split)`.

    Raises:
        MissingSourceError: The dataset's source is gone or has changed, or the output is a copy that has none.
    """
    output = output if isinstance(output, Output) else Output.at(place_of(output))
    return Originals(output, split, jobs or usable_cores())


def open_scenes(
    output: Output | Location,
    split: str = "train",
    attributes: Collection[str] | None = None,
    scratch: str | os.PathLike[str] | None = None,
    ids: Collection[str] | None = None,
) -> Iterator["Scene"]:
    """Open in turn the source scenes of one split of some blocks, with the shards' indices as `segment`.

    Each is closed when the next is taken. `attributes` and `scratch` are as for `open_scene`. `ids` picks some.

    Raises:
        MissingSourceError: As for `open_originals`, and at once.
    """
    from pcprep.scenes.reading import chunks_of_member
    from pcprep.scenes.scene import Scene

    blocks = output if isinstance(output, Output) else Output.at(place_of(output))
    if not isinstance(stage := blocks.lineage.settled_chain[0], Blocks):
        raise InputError(f"{blocks.path} is not an output of blocks")
    owners, source = dict.fromkeys(blocks.open(split).owners), _source_of(blocks)
    entry_of = {entry.id: entry for entry in source.entries}
    wanted = stage.kept_attributes if attributes is None else (*attributes, SEGMENT.name)

    def scenes() -> Iterator[Scene]:
        for member in (source.member(entry_of[owner]) for owner in owners if ids is None or owner in ids):
            with _naming(blocks, source.container / member.file.name):
                chunks = chunks_of_member(member, source.container, source.columns, wanted)
                scene = Scene(chunks, cast(float, stage.cell), scratch, member.id)
            with scene:
                yield scene

    return scenes()


class Originals:
    """Each shape's whole cloud, read from the source when it is asked for. Iterating reads ahead on threads.

    An item is a `Shape` with every point or vertex of its file, in the file's order. Its `points` are (N, 3) float32,
    upright and in the frame of the output's points. If it has labels, its `segment` is (N,) int32, as in the shards.

    Attributes:
        ids: The id of each shape.
        labels: (n,) int64 indices into the output's `classes`.
    """

    def __init__(self, output: Output, split: str, jobs: int) -> None:
        if output.lineage.cell:
            raise InputError(f"{output.path} holds blocks of scenes. Use open_scenes")
        if CENTER.name not in output.schema:
            raise InputError(f"{output.path} does not hold its shapes' frames. Use an output of points")
        shards, source = output.open(split), _source_of(output)
        entry_of = {entry.id: entry for entry in source.entries}
        self.ids, self.labels = shards.ids, shards.labels
        self._members = [source.member(entry_of[owner]) for owner in shards.owners]
        self._output, self._container, self._columns, self._jobs = output, source.container, source.columns, jobs
        self._first = Resample(**output.lineage.settings.get(Resample.name, {}))
        frames = [shards.read_shard(index, [CENTER.name, SCALE.name]) for index in range(len(shards.shard_sizes))]
        self._centers, self._scales = (np.concatenate([one[field.name] for one in frames]) for field in (CENTER, SCALE))

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"<Originals of {self._output.path}: {counted(len(self), 'shape')}>"

    def __getitem__(self, index: int) -> Shape:
        member = self._members[index]
        with _naming(self._output, f"{self._container}/{member.file.name}"):
            shape = member.read(self._container, self._columns, attributes=["segment"])
        return whole_cloud(self._first.cleaned(shape), self._centers[index], self._scales[index])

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


@contextmanager
def _naming(output: Output, file: Path | str) -> Iterator[None]:
    """Name one of an output's source files in an error from reading it."""
    try:
        yield
    except FileNotFoundError as error:
        raise _missing(output, f"{error.filename} is gone") from None
    except ShapeError as error:
        raise ShapeError(f"{file}: {error}") from None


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
