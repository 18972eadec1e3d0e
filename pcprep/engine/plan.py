"""Which shapes go into which shard, and which of a pass's outputs have work to be done."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path

from xxhash import xxh3_64_intdigest

from pcprep import formats
from pcprep.cache import RECIPE
from pcprep.engine.lineage import Lineage, redeclared_field, table_of_legend
from pcprep.engine.scene_task import SceneTask, choose_cell
from pcprep.engine.task import Receipt, Target, Task
from pcprep.errors import InputError
from pcprep.fields import LABEL, declared_fields
from pcprep.formats.off_colors import may_have_colors
from pcprep.parameters import Format, Work
from pcprep.sources.files import read_file
from pcprep.sources.layouts import SPLITS, Entry
from pcprep.sources.record import Source
from pcprep.stage import Chain, Stage, steps_of
from pcprep.stages import Blocks, Resample
from pcprep.store.hashing import fingerprint
from pcprep.store.manifest import Manifest, Shard, find_manifest
from pcprep.store.places import SHARDS
from pcprep.store.shards import SUFFIXES, incomplete_shards

# These bound a task's memory. They shape the digests, so they change only with the version of `Resample`.
SHAPES_PER_SHARD = 96
POINTS_PER_SHARD = 1_000_000


@dataclass(frozen=True, eq=False)
class Node:
    """One output of a pass: one that is asked for, or one on the way to it."""

    chain: Chain
    parent: "Node | None"
    source: Source
    work: Work
    is_asked: bool
    recheck: bool  # Read its shards even if it seems to be done, and rebuild the damaged ones.

    @property
    def stage(self) -> Stage:
        return self.chain[-1]

    @property
    def folder(self) -> Path:
        return self.source.dataset / self.stage.output

    @cached_property
    def before(self) -> Manifest | None:
        return find_manifest(self.folder)

    @property
    def format(self) -> Format:
        """An output that is only on the way keeps the format that it has."""
        stored = self.before.format if self.before else None
        return (self.work.format or stored if self.is_asked else stored or self.work.format) or "zarr"

    @cached_property
    def lineage(self) -> Lineage:
        """How it would be made now, from its parent as that is or will be."""
        if self.parent is None:
            return _lineage_of(self.source).then(self.stage)
        return (Lineage.of(self.parent.current) if self.parent.current else self.parent.lineage).then(self.stage)

    @cached_property
    def current(self) -> Manifest | None:
        """Its manifest, if that describes what the source and the settings give."""
        before, parent = self.before, self.parent.current if self.parent else None
        if before is None or before.source_digest != self.source.digest:
            return None
        if self.parent and (parent is None or parent.digest != before.parent_digest):
            return None
        if not self.parent and before.skipped and self.work.skip_bad is False:
            return None
        made = Lineage.of(before)
        if parent and Lineage.of(parent).declared != made.declared:  # A field's kind is no part of a digest.
            return None
        if not parent and (redeclared_field(before) or (before.has_unread_colors and _may_be_colored(self.source))):
            return None
        # What an earlier release made of a source that is gone cannot be made again, and is kept.
        is_kept = made.versions == self.lineage.versions or not (made.why_irreproducible() or self.source.is_present)
        return before if is_kept and made.settings == self.lineage.settings else None

    @cached_property
    def is_wanted(self) -> bool:
        if self.recheck or self.current is None or self.current.format != self.format:
            return True
        reading, groups = self.source.reading, self.current.groups
        if (groups or reading.labels or reading.group_by) and groups != self.source.groups:  # No digest holds these.
            return True
        return not (self.folder / RECIPE).is_file() or bool(incomplete_shards(self.folder, self.current))

    @cached_property
    def settled(self) -> Stage:
        """Its stage, with any setting that was left to the data filled in."""
        if not isinstance(self.stage, Blocks) or self.stage.cell:
            return self.stage
        return replace(self.stage, cell=Lineage.of(self.current).cell if self.current else choose_cell(self.source))

    @cached_property
    def _shards_of(self) -> dict[str, list[Shard]]:
        groups = shards_by_task(self.current) if self.current else []
        return {owner: shards for shards in groups for owner in shards[0].owners}

    def target(self, task: Task, parent: Target | None) -> Target:
        """Its shard of a task's shapes. One that is published keeps its key."""
        published = self._published(task) if self.current and (parent is None or parent.published) else None
        inputs = parent.key if parent else _inputs(task)
        key = published and published.shard.key
        key = key or fingerprint(self.stage.name, self.stage.version, self.settled.table, inputs)
        path = self.folder / SHARDS / f"{task.split}-{key[:16]}{SUFFIXES[self.format]}"
        return Target((*self.chain[:-1], self.settled), key, path, published, self.is_wanted)

    def _published(self, task: Task) -> Receipt | None:
        assert self.current is not None
        skipped = {} if self.parent else self.current.skipped
        ids = [member.id for member in task.members if member.id not in skipped]
        shards = next((self._shards_of[name] for name in ids if name in self._shards_of), None)
        shard, *more = shards or [Shard("", "", [], [], {}, {}, [], [])]
        if not self.parent and list(dict.fromkeys(shard.owners)) != ids:
            return None
        schema = self.current.schema.adding(*self.current.partial)
        causes = {
            one.id: skipped[one.id].removeprefix(f"{one.file.name}: ") for one in task.members if one.id in skipped
        }
        return Receipt(shard, schema.only(name for name in shard.arrays if name != LABEL.name), "", causes, more)


def nodes_for(source: Source, chains: Iterable[Chain], work: Work, *, recheck: bool = False) -> list[Node]:
    """The outputs that `chains` end in and all on the way to them, each once and after its parent."""
    asked = list(chains)
    nodes: dict[Chain, Node] = {}
    for chain in steps_of(*asked):
        if any(node.stage.output == chain[-1].output for node in nodes.values()):
            raise InputError(f"two different outputs would be named {chain[-1].output}")
        is_asked = chain in asked
        nodes[chain] = Node(chain, nodes.get(chain[:-1]), source, work, is_asked, recheck and is_asked)
    return list(nodes.values())


def tasks_for(nodes: list[Node]) -> list[Task]:
    """One task for each shard, with a target for each node. All nodes come from the first."""
    root, tasks = nodes[0], []
    dealt = [] if root.is_wanted or not root.current else [shard.ids for shard in root.current.all_shards]
    for task in tasks_of(root.source, dealt, root.stage) if dealt else deal(root.source, root.stage):
        targets: dict[Chain, Target] = {}
        for node in nodes:
            targets[node.chain] = node.target(task, targets.get(node.chain[:-1]))
        tasks.append(
            replace(task, targets=tuple(targets.values()), device=root.work.device, declared=tuple(declared_fields()))
        )
    return tasks


def deal(source: Source, stage: Stage) -> Iterator[Task]:
    """Deal a source's shapes into tasks for a first stage, with no targets yet. Each scene has one of its own."""
    limit = max(1, min(SHAPES_PER_SHARD, POINTS_PER_SHARD // stage.points)) if isinstance(stage, Resample) else 1
    for split in SPLITS:
        entries = [entry for entry in source.entries if entry.split == split]
        hashed = sorted((xxh3_64_intdigest(os.fsencode(entry.id)), entry) for entry in entries)
        yield from (_task(source, group, stage) for group in _divide(hashed, limit, bit=63))


def tasks_of(source: Source, groups: Iterable[list[str]], stage: Stage) -> Iterator[Task]:
    """Return a task for each of the given groups of ids."""
    entry_of = {entry.id: entry for entry in source.entries}
    return (_task(source, [entry_of[name] for name in dict.fromkeys(group)], stage) for group in groups)


def shards_by_task(manifest: Manifest) -> list[list[Shard]]:
    """Return an output's shards, with those that one task made together."""
    return [list(shards) for _, shards in groupby(manifest.all_shards, lambda shard: shard.owners[0])]


def _divide(hashed: list[tuple[int, Entry]], limit: int, bit: int) -> Iterator[list[Entry]]:
    """Halve by one bit of the ids' hashes after another, until each group is within the limit.

    The hash mixes the classes, which a source has in order. And unlike cutting at every so many shapes, this
    lets a shape come or go without moving any other to a new shard.
    """
    if len(hashed) > limit and bit >= 0:
        for side in (0, 1):
            yield from _divide([pair for pair in hashed if pair[0] >> bit & 1 == side], limit, bit - 1)
    elif hashed:
        yield [entry for _, entry in hashed]


def _task(source: Source, entries: list[Entry], stage: Stage) -> Task:
    kind = SceneTask if isinstance(stage, Blocks) else Task
    return kind(entries[0].split, list(map(source.member, entries)), source.container, source.columns)


def _inputs(task: Task) -> str:
    """The hash of all that the first stage reads, and of how it reads it."""
    suffixes = [formats.suffix_of(member.file.name) for member in task.members]
    contents = [member.content for member in task.members]
    declared = map(vars, declared_fields())
    return fingerprint(task.columns, suffixes, [formats.VERSIONS[suffix] for suffix in suffixes], contents, *declared)


def _may_be_colored(source: Source) -> bool:
    """Whether one small OFF file of a source has colours. An output has them only if every file does."""
    files = (source.file_of(entry) for entry in source.entries if entry.file.lower().endswith(".off"))
    with suppress(InputError, OSError):  # What cannot be read cannot be made again, and is kept.
        return may_have_colors(read_file(source.container, min(islice(files, 64), key=lambda file: file.size)))
    return False


def _lineage_of(source: Source) -> Lineage:
    """How a source's files are read. The rows of an HDF5 table are in no format that `predict` could be given."""
    examples = {formats.suffix_of(entry.file): entry for entry in source.entries}
    ups = {suffix: source.up_of(entry) for suffix, entry in examples.items() if ".h5/" not in entry.file}
    stated = {"columns": source.reading.columns, "parts": source.parts, "legend": table_of_legend(source.legend)}
    reading = {"up": source.up, "formats": ups} | {name: value for name, value in stated.items() if value}
    return Lineage({"source": reading}, {suffix: formats.VERSIONS[suffix] for suffix in sorted(examples)})
