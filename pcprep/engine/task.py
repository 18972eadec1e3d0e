"""The unit of work: some shapes of the source, taken through every stage of a pass into one shard of each output.

A task is small, can be pickled, and reads and writes its own files, so it can run wherever the cache is seen.
A shard's name holds the key of all that went into it. So work is found again after a kill, a damaged shard is
rebuilt alone, an edited file costs one shard, and a task that runs twice writes the same bytes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import count
from pathlib import Path
from typing import NamedTuple, cast

from pcprep.engine.execute import execute
from pcprep.errors import DamagedError, InputError, PcprepError, ShapeError
from pcprep.fields import LABEL, Field, Schema
from pcprep.items import Items
from pcprep.lazy import np
from pcprep.shape import Shape
from pcprep.sources.files import DamagedFileError, File, read_file
from pcprep.sources.member import Member
from pcprep.stage import Chain, Context, steps_of
from pcprep.stages.first import FirstStage
from pcprep.store.manifest import Shard, deflated_among, digest_of
from pcprep.store.places import receipt_path
from pcprep.store.records import UNREADABLE, load_record, save_record
from pcprep.store.shards import SUFFIXES, laid_out, read_items, read_shard, write_shard

_KEPT_FILE_BYTES = 16 << 20
"""Where a later stage reads the source too, shapes go through in groups of about this size, and are parsed once."""


class UnreadError(PcprepError):
    """A worker cannot read a source file as it was listed. Only the client can tell whose fault that is."""


@dataclass(frozen=True)
class Receipt:
    """What a task made of one output. It is written beside the shard once that is whole, and lets a rerun reuse it."""

    shard: Shard  # With no ids, it has no file.
    schema: Schema
    parent: str  # The hash of the parent shard's contents.
    rejected: dict[str, str] = field(default_factory=dict)  # The cause, by id.
    more: list[Shard] = field(default_factory=list)  # The shards after the first, of a scene that fills several.

    @property
    def shards(self) -> list[Shard]:
        return [self.shard, *self.more] if self.shard.ids else []


class Target(NamedTuple):
    """One output's shard."""

    chain: Chain
    key: str
    path: Path
    published: Receipt | None = None  # What its manifest says of it, if that still holds.
    is_wanted: bool = True  # Otherwise it is only read, as a parent.


class Finished(NamedTuple):
    receipt: Receipt
    is_reused: bool


@dataclass(frozen=True)
class Task:
    split: str
    members: list[Member]
    container: Path
    columns: str | None
    targets: tuple[Target, ...] = ()  # Each after its parent.
    device: str = "cpu"
    declared: tuple[Field, ...] = ()  # The fields that the client has registered, which its keys hold.
    lease: Path | None = None  # On a cluster: a file in the cache, which is there while the client waits for this.

    def run(self) -> list[Finished]:
        """Make sure that each target's shard is there and sound, and return them in order."""
        self._require_lease()
        _reuse_freed_memory()
        receipts: dict[Chain, Receipt] = {}
        for target in self.targets:
            if (len(target.chain) == 1 or target.chain[:-1] in receipts) and (found := _reuse(target, receipts)):
                receipts[target.chain] = found
        pending = [target for target in self.targets if target.chain not in receipts]
        made = self.compute([target.chain for target in pending], receipts)
        for target in pending:
            receipts[target.chain] = self._store(target, made[target.chain], receipts)
        return [Finished(receipts[target.chain], target not in pending) for target in self.targets]

    def compute(self, chains: Sequence[Chain], stored: dict[Chain, Receipt]) -> dict[Chain, Items]:
        """Return the items of `chains`. A parent that is not among them is read from its `stored` shard."""
        if not chains:
            return {}
        attributes = cast(FirstStage, chains[0][0]).kept_attributes
        if all(len(chain) > 1 for chain in chains):
            context = Context(partial(self._named_shape, attributes), self.device)
            return execute(chains, partial(self._read_parent, chains, stored), context)
        shape, is_kept = partial(self._shape, attributes), any(chain[-1].reads_source for chain in chains)

        def from_source(owners: range) -> dict[Chain, Items]:
            context = Context(cache(shape) if is_kept else shape, self.device)
            return execute(chains, lambda _: Items(np.array(owners)), context)

        parts = list(map(from_source, self._groups() if is_kept else [range(len(self.members))]))
        made = {chain: Items.concatenate([part[chain] for part in parts]) for chain in chains}
        first = min(chains, key=len)
        kinds = {frozenset((one.name, one.dtype) for one in part[first].schema.per("point")) for part in parts}
        if len(kinds - {frozenset()}) > 1:  # Later stages must see the fields of the whole shard, as from a stored one.
            later = [chain for chain in chains if chain != first]
            made |= execute(later, lambda _: made[first], Context(shape, self.device))
        return made

    def dry_run(self, chain: Chain) -> list[Shard]:
        """Return the records of the shards that the end of a chain would have. Nothing is written."""
        shard, _ = self.describe(self.compute(steps_of(chain), {})[chain])
        return [shard] if shard.ids else []

    def _groups(self) -> Iterator[range]:
        start = size = 0
        for stop, member in enumerate(self.members, 1):
            size += sum(part.size for part in member.file.parts)
            if size >= _KEPT_FILE_BYTES or stop == len(self.members):
                yield range(start, stop)
                start, size = stop, 0

    def _read_parent(self, chains: Sequence[Chain], stored: dict[Chain, Receipt], parent: Chain) -> Items:
        shard, schema = stored[parent].shard, stored[parent].schema
        if not shard.ids:
            return Items(np.arange(0))
        children = [chain[-1] for chain in chains if chain[:-1] == parent]
        used = [name for name in schema if any(child.uses(schema[name]) for child in children)]
        path = next(target.path for target in self.targets if target.chain == parent)
        owner_of = {member.id: owner for owner, member in enumerate(self.members)}
        owners = np.array([owner_of[name] for name in shard.owners])
        return replace(read_items(path, shard, schema.only(used)), owners=owners)

    def _shape(self, attributes: Collection[str] | None, owner: int) -> Shape:
        try:
            return self.members[owner].read(self.container, self.columns, attributes, self._read)
        except FileNotFoundError as error:
            raise gone(error) from None

    def attributes_of(self, name: str) -> list[str]:
        """Return the names of all the attributes in the file of the member with this id."""
        shape = self._shape(None, [member.id for member in self.members].index(name))
        return [*shape.attributes, *shape.face_attributes]

    def _named_shape(self, attributes: Collection[str] | None, owner: int) -> Shape:
        """For a later stage, to which a bad file is an error: only the first may leave a shape out."""
        try:
            return self._shape(attributes, owner)
        except ShapeError as error:
            raise ShapeError(f"{self.container}/{self.members[owner].file.name}: {error}") from None

    def _read(self, file: File) -> bytes:
        try:
            return read_file(self.container, file)
        except (OSError, DamagedFileError):
            if self.lease:  # One worker's bad mount or old copy must never pass for a bad file.
                raise UnreadError(f"it cannot read {self.container}/{file.name} as it was listed") from None
            raise

    def _require_lease(self) -> None:
        """Raise once the lease is gone, since so is the client's lock."""
        if self.lease and not self.lease.exists():
            advice = "Put the cache on storage that every machine mounts at the same path"
            raise PcprepError(f"it does not share the client's {self.lease.parent}. {advice}")

    def _store(self, target: Target, items: Items, receipts: dict[Chain, Receipt]) -> Receipt:
        self._require_lease()
        if self.lease and (receipt := _reuse(target, receipts)):  # Another worker had the same task, and was quicker.
            return receipt
        rejected = {self.members[owner].id: str(error) for owner, error in items.rejected.items()}
        if rejected and len(target.chain) > 1:  # Only the first stage may leave a shape out.
            items = Items(items.owners[:0], notes=items.notes)
        shard, arrays = self.describe(items, target.key, target.path.name)
        if arrays:
            write_shard(target.path, arrays)
        receipt = Receipt(shard, items.schema, _parent_contents(target, receipts), rejected)
        # A file that could not be read as listed may be sound next time, under the same key.
        if not any(isinstance(error, DamagedFileError) for error in items.rejected.values()):
            save_record(receipt_path(target.path), receipt, sync=False)
        return receipt

    def describe(self, items: Items, key: str = "", file: str = "") -> tuple[Shard, dict[str, np.ndarray]]:
        """Return the record of a shard of these items, and the arrays that it holds."""
        members = [self.members[owner] for owner in items.owners.tolist()]
        owners, labels = [member.id for member in members], [member.label for member in members]
        labelled = replace(items, arrays=items.arrays | {LABEL.name: np.array(labels, LABEL.dtype)})
        arrays, specs = laid_out(labelled) if members else ({}, {})
        origins = [self._origins[owner] for owner in items.owners.tolist()]
        return Shard(key, file, _item_ids(owners), labels, specs, items.notes, owners, origins), arrays

    @cached_property
    def _origins(self) -> list[str]:
        """The fingerprint of each member's files but its `.seg`, and any area. A pass's manifests share these."""
        return [
            "".join(f"{one.crc:08x}{one.size:x}" for one in member.file.parts if one is not member.file.seg)
            + str(member.area or "")
            for member in self.members
        ]


def gone(error: FileNotFoundError) -> InputError:
    advice = "Put it back, or fetch or import the dataset again"
    return InputError(f"this stage reads the source, but {error.filename} is gone. {advice}")


@cache
def _reuse_freed_memory() -> None:
    """Have glibc keep what one task frees for the next, which would otherwise pay a page fault for every 4 kB.

    It keeps twice the largest block that has been freed, counting those under 32 MiB. This one is never touched.
    """
    bytes(31 << 20)


def _item_ids(owners: list[str]) -> list[str]:
    """An item has its owner's id. Several of one owner are numbered: `chair#0`, `chair#1`."""
    numbers = {owner: count() for owner, items in Counter(owners).items() if items > 1}
    return [f"{owner}#{next(numbers[owner])}" if owner in numbers else owner for owner in owners]


def _parent_contents(target: Target, receipts: dict[Chain, Receipt]) -> str:
    parent = receipts.get(target.chain[:-1])
    return digest_of([], {"": [parent.shard]}) if parent else ""


def _reuse(target: Target, receipts: dict[Chain, Receipt]) -> Receipt | None:
    """The receipt of a shard that is already there and sound. One in the other format is converted."""
    if target.published and (not target.is_wanted or is_sound(target.path, target.published.shard)):
        return _at(target, target.published)
    with suppress(FileNotFoundError, *UNREADABLE):
        receipt = load_record(receipt_path(target.path), Receipt)
        if receipt.parent == _parent_contents(target, receipts) and is_sound(target.path, receipt.shard):
            return _at(target, receipt)
    return None


def _at(target: Target, receipt: Receipt) -> Receipt:
    return replace(receipt, shard=replace(receipt.shard, file=target.path.name))


def is_sound(path: Path, shard: Shard) -> bool:
    """Whether a shard's file passes its checksums, once it has been converted from the other format if need be."""
    if not shard.ids:
        return True
    for copy in sorted({path.with_suffix(suffix) for suffix in SUFFIXES.values()}, key=lambda copy: copy != path):
        with suppress(DamagedError):
            arrays = read_shard(copy, shard.arrays)
            if copy != path:
                write_shard(path, arrays, deflated_among(shard.arrays))
            return True
    return False
