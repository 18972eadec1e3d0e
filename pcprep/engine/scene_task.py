"""The unit of work for blocks: one scene of any size, whose blocks go into as many shards as they fill."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median_high
from typing import TYPE_CHECKING, cast

from pcprep.engine.task import Finished, Receipt, Target, Task, UnreadError, gone, is_sound
from pcprep.errors import InputError, ShapeError
from pcprep.fields import Schema
from pcprep.items import Arrays
from pcprep.progress import counted, printable
from pcprep.sources.files import DamagedFileError
from pcprep.sources.record import Source
from pcprep.stage import Chain
from pcprep.stages.blocks import Blocks, deflated_fields, notes_on
from pcprep.store.hashing import fingerprint
from pcprep.store.manifest import Shard
from pcprep.store.places import receipt_path
from pcprep.store.records import UNREADABLE, load_record, save_record
from pcprep.store.shards import write_shard
from pcprep.threads import run_ahead

if TYPE_CHECKING:
    from pcprep.scenes.reading import Chunks
    from pcprep.scenes.scene import Block

log = logging.getLogger(__name__)

POINTS_PER_SHARD = 1_000_000
"""A shard ends with the block that reaches this. It shapes the digests, so it changes only with `Blocks.version`."""
_SAMPLED_SCENES, _SAMPLED_POINTS = 7, 5_000_000  # Choosing a cell reads no more scenes once it has either.


@dataclass(frozen=True)
class SceneTask(Task):
    """A task with one member and one target, whose key and path are those of the scene's first shard."""

    def run(self) -> list[Finished]:
        self._require_lease()
        [target] = self.targets
        if receipt := _reuse(target):
            return [Finished(receipt, True)]

        def store(number: int, shard: Shard, arrays: Arrays, schema: Schema) -> tuple[Shard, Schema]:
            self._require_lease()
            key = fingerprint(target.key, number) if number else target.key
            path = target.path.with_name(f"{self.split}-{key[:16]}{target.path.suffix}")
            for name, size in write_shard(path, arrays, deflated_fields(schema)).items():
                shard.arrays[name]["deflated"] = size
            return replace(shard, key=key, file=path.name), schema

        try:
            shards, schemas = zip(*self._each_shard(store, target.chain, target.path.parent), strict=True)
        except ShapeError as error:
            nothing = Shard(target.key, target.path.name, [], [], {}, {}, [], [])
            return [Finished(Receipt(nothing, Schema(), "", {self.members[0].id: str(error)}), False)]
        if not any(note.startswith("class:") for shard in shards for note in shard.notes):
            shards[0].notes["unlabelled"] = 1
        receipt = Receipt(shards[0], Schema.common(schemas), "", more=list(shards[1:]))
        save_record(receipt_path(target.path), receipt, sync=False)
        return [Finished(receipt, False)]

    def dry_run(self, chain: Chain) -> list[Shard]:
        with suppress(ShapeError):
            return self._each_shard(lambda _, shard, *__: shard, chain, None)
        return []

    def attributes_of(self, name: str) -> list[str]:
        from pcprep.formats import open_survey

        if (path := self.members[0].survey(self.container)) is None:
            return super().attributes_of(name)
        with open_survey(path) as survey:
            return list(next(survey.chunks()).attributes)

    def _each_shard[Made](
        self, make: Callable[[int, Shard, Arrays, Schema], Made], chain: Chain, scratch: Path | None
    ) -> list[Made]:
        """Call `make` with the number, the record, the arrays and the schema of each of the scene's shards."""
        from pcprep.scenes.scene import Scene
        from pcprep.scenes.thinned import THREADS

        stage = cast(Blocks, chain[0])

        def one(numbered: tuple[int, tuple[int, list["Block"]]]) -> Made:
            number, (first, blocks) = numbered
            shard, arrays = self.describe(items := stage.items_of(blocks, 0, {} if number else notes_on(scene)))
            ids = [f"{owner}#{block}" for block, owner in enumerate(shard.owners, first)]
            return make(number, replace(shard, ids=ids), arrays, items.schema)

        with Scene(self._chunks(stage), cast(float, stage.cell), scratch) as scene:
            return list(run_ahead(one, enumerate(_by_shard(scene.blocks(stage.npoint))), THREADS))

    def _chunks(self, stage: Blocks) -> "Chunks":
        from pcprep.scenes.reading import chunks_of_member

        [member] = self.members
        try:
            return chunks_of_member(member, self.container, self.columns, stage.kept_attributes)
        except (OSError, DamagedFileError) as error:
            if self.lease:
                raise UnreadError(f"it cannot read {self.container}/{member.file.name} as it was listed") from None
            if isinstance(error, FileNotFoundError):
                raise gone(error) from None
            raise


def choose_cell(source: Source) -> float:
    """Return the cell that suits a few of a source's training scenes, and say so."""
    from pcprep.scenes.reading import chunks_of_member
    from pcprep.scenes.spacing import cell_for

    entries = sorted([entry for entry in source.entries if entry.split == "train"] or source.entries)
    stride = -(-len(entries) // _SAMPLED_SCENES)
    cells, points, fault = list[float](), 0, ""
    for entry in (entry for start in range(stride) for entry in entries[start::stride]):
        try:
            chunks = chunks_of_member(source.member(entry), source.container, source.columns, ())
            cells.append(cell_for(chunks))
            points += chunks.points
        except FileNotFoundError as error:
            raise gone(error) from None
        except ShapeError as error:  # The stage reports it, or skips it.
            fault = fault or f"{entry.file}: {error}"
        if len(cells) == _SAMPLED_SCENES or points >= _SAMPLED_POINTS:
            break
    if not cells:
        raise InputError(printable(f"no cell can be chosen for {source.origin} ({fault}). Mend that, or give --cell"))
    cell = median_high(cells)
    log.info("Chose a cell of %g from the density of %s", cell, counted(len(cells), "training scene"))
    return cell


def common_unit(shards: Iterable[Shard]) -> float | None:
    """Return the unit, in metres, that some scenes' files state. Raise if they differ, since one cell serves all."""
    scene_in = {
        float(note.removeprefix("unit:")): shard.owners[0]
        for shard in shards
        for note in shard.notes
        if note.startswith("unit:")
    }
    if len(scene_in) > 1:
        from pcprep.formats.las_units import unit_name

        found = " and ".join(f"{scene} is in {unit_name(unit)}" for unit, scene in scene_in.items())
        raise InputError(printable(f"{found}, so no cell suits all. Convert them to one unit, or import them apart"))
    return next(iter(scene_in), None)


def _by_shard(blocks: Iterator["Block"]) -> Iterator[tuple[int, list["Block"]]]:
    """Yield each shard's blocks, after the number of its first."""
    first, group, points = 0, [], 0
    for block in blocks:
        group.append(block)
        if (points := points + len(block.points)) >= POINTS_PER_SHARD:
            yield first, group
            first, group, points = first + len(group), [], 0
    if group:
        yield first, group


def _reuse(target: Target) -> Receipt | None:
    """Return the scene's receipt, if all its shards are there and sound. Those in the other format are converted."""
    with suppress(FileNotFoundError, *UNREADABLE):
        receipt = target.published or load_record(receipt_path(target.path), Receipt)
        first, *more = (
            replace(one, file=Path(one.file).stem + target.path.suffix) for one in (receipt.shard, *receipt.more)
        )
        if all(is_sound(target.path.with_name(one.file), one) for one in (first, *more)):
            return replace(receipt, shard=first, more=more)
    return None
