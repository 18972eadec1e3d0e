"""The unit of work for blocks: one scene of any size, whose blocks go into as many shards as they fill."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from pcprep.engine.task import Finished, Receipt, Target, Task, UnreadError, is_sound
from pcprep.errors import InputError, ShapeError
from pcprep.fields import Schema
from pcprep.items import Arrays
from pcprep.progress import counted, printable
from pcprep.sources.files import DamagedFileError
from pcprep.sources.record import Source
from pcprep.stage import Chain
from pcprep.stages.blocks import Blocks, notes_on
from pcprep.store.hashing import fingerprint
from pcprep.store.manifest import Shard
from pcprep.store.places import receipt_path
from pcprep.store.records import UNREADABLE, load_record, save_record
from pcprep.store.shards import write_shard

if TYPE_CHECKING:
    from pcprep.scenes.scene import Block, Scene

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
        shards, schemas = list[Shard](), []
        try:
            for shard, arrays, schema in self._shards(cast(Blocks, target.chain[0]), target.path.parent):
                self._require_lease()
                key = fingerprint(target.key, len(shards)) if shards else target.key
                shards.append(replace(shard, key=key, file=f"{self.split}-{key[:16]}{target.path.suffix}"))
                schemas.append(schema)
                write_shard(target.path.with_name(shards[-1].file), arrays)
        except ShapeError as error:
            nothing = Shard(target.key, target.path.name, [], [], {}, {}, [], [])
            return [Finished(Receipt(nothing, Schema(), "", {self.members[0].id: str(error)}), False)]
        receipt = Receipt(shards[0], Schema.common(schemas), "", more=shards[1:])
        save_record(receipt_path(target.path), receipt, sync=False)
        return [Finished(receipt, False)]

    def dry_run(self, chain: Chain) -> list[Shard]:
        with suppress(ShapeError):
            return [shard for shard, *_ in self._shards(cast(Blocks, chain[0]), None)]
        return []

    def attributes_of(self, name: str) -> list[str]:
        from pcprep.formats import open_survey

        if (path := self.members[0].survey(self.container)) is None:
            return super().attributes_of(name)
        with open_survey(path) as survey:
            return list(next(survey.chunks()).attributes)

    def _shards(self, stage: Blocks, scratch: Path | None) -> Iterator[tuple[Shard, Arrays, Schema]]:
        with self._scene(stage, scratch) as scene:
            notes, first = notes_on(scene), 0
            for blocks in _by_shard(scene.blocks(stage.npoint)):
                shard, arrays = self.describe(items := stage.items_of(blocks, 0, notes))
                ids = [f"{owner}#{number}" for number, owner in enumerate(shard.owners, first)]
                notes, first = {}, first + len(ids)
                yield replace(shard, ids=ids), arrays, items.schema

    def _scene(self, stage: Blocks, scratch: Path | None) -> "Scene":
        from pcprep.scenes.reading import chunks_of_member
        from pcprep.scenes.scene import Scene

        with self._reading():
            chunks = chunks_of_member(self.members[0], self.container, self.columns, stage.kept_attributes)
        return Scene(chunks, cast(float, stage.cell), scratch)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, DamagedFileError) as error:
            if self.lease:
                raise UnreadError(
                    f"it cannot read {self.container}/{self.members[0].file.name} as it was listed"
                ) from None
            if isinstance(error, FileNotFoundError):
                raise _gone(error) from None
            raise


def choose_cell(source: Source) -> float:
    """Return the cell that suits a few of a source's training scenes, and say so."""
    from pcprep.scenes.reading import chunks_of_member
    from pcprep.scenes.spacing import cell_for, common_cell

    entries = sorted([entry for entry in source.entries if entry.split == "train"] or source.entries)
    stride = -(-len(entries) // _SAMPLED_SCENES)
    cells, points, fault = list[float](), 0, ""
    for entry in (entry for start in range(stride) for entry in entries[start::stride]):
        try:
            chunks = chunks_of_member(source.member(entry), source.container, source.columns, ())
            cells.append(cell_for(chunks))
            points += chunks.points
        except FileNotFoundError as error:
            raise _gone(error) from None
        except ShapeError as error:  # The stage reports it, or skips it.
            fault = fault or f"{entry.file}: {error}"
        if len(cells) == _SAMPLED_SCENES or points >= _SAMPLED_POINTS:
            break
    if not cells:
        raise InputError(printable(f"no cell can be chosen for {source.origin} ({fault}). Mend that, or give --cell"))
    cell = common_cell(cells)
    log.info("Chose a cell of %g from the density of %s", cell, counted(len(cells), "training scene"))
    return cell


def _by_shard(blocks: Iterator["Block"]) -> Iterator[list["Block"]]:
    group, points = [], 0
    for block in blocks:
        group.append(block)
        if (points := points + len(block.points)) >= POINTS_PER_SHARD:
            yield group
            group, points = [], 0
    if group:
        yield group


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


def _gone(error: FileNotFoundError) -> InputError:
    return InputError(
        f"this stage reads the source, but {error.filename} is gone. Put it back, or fetch or import the dataset again"
    )
