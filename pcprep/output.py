"""One output of a stage: where it is, what it holds, and how it was made."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pcprep.engine.lineage import Lineage
from pcprep.errors import InputError
from pcprep.fields import MAX_CLASSES, SEGMENT, Schema
from pcprep.items import Items
from pcprep.lazy import np
from pcprep.progress import counted, printable, size_text, some_of
from pcprep.store.manifest import Manifest, Shard, load_manifest
from pcprep.store.pins import pin
from pcprep.store.places import Place
from pcprep.store.shards import read_items

if TYPE_CHECKING:
    from pcprep.store.reader import Shards


@dataclass(frozen=True, eq=False, repr=False)
class Output:
    """A stage's shards, as they were when it was opened. It stands for its path wherever one is taken.

    Attributes:
        seconds: How long the call that returned it took to build it. None if there was nothing to do.
        reused: How many of its shards that call found finished.
    """

    path: Place
    manifest: Manifest
    seconds: float | None = None
    reused: int = 0

    @classmethod
    def at(cls, path: Place) -> "Output":
        return cls(path, load_manifest(path))

    def __fspath__(self) -> str:
        return str(self.path)

    def __len__(self) -> int:
        return self.manifest.item_count

    def __repr__(self) -> str:
        schema = self.schema
        each = f"{schema.grid}^3 cells" if schema.grid else counted(schema.npoint or 0, "point")
        extras = [one.name for one in schema.fields.values() if one.per != "item" and one.kind != "position"]
        noun, each = ("block", f"up to {each}") if self.lineage.cell else ("shape", each)
        facts = f"{counted(len(self), noun)} of {each}" + f" with {', '.join(extras)}" * bool(extras)
        return printable(f"<Output {self.path}: {'; '.join([facts, *self.remarks])}>")

    @property
    def name(self) -> str:
        """The name of its folder, such as `fps-1024`."""
        return self.path.resolve().name

    @property
    def schema(self) -> Schema:
        return self.manifest.schema

    @property
    def digest(self) -> str:
        """The hash of its contents, whatever their format and wherever they were made."""
        return self.manifest.digest

    @property
    def lineage(self) -> Lineage:
        return Lineage.of(self.manifest)

    @property
    def classes(self) -> list[str]:
        return self.manifest.classes

    @property
    def splits(self) -> tuple[str, ...]:
        return self.manifest.splits

    @property
    def longest(self) -> int:
        """The points of its longest cloud."""
        return self.manifest.notes.get("most_points", 0)

    @property
    def segment_numbers(self) -> list[int]:
        """The dataset's own number for each class of `segment`."""
        self.schema.require([SEGMENT.name], str(self.path))
        return self.schema[SEGMENT.name].numbers

    @cached_property
    def parts(self) -> dict[str, list[int]]:
        """For each class, the indices of its parts: the published ones, or else those in its train and val shapes."""
        found = np.zeros((len(self.classes), len(self.segment_numbers) + 1), bool)  # The last column takes -1.
        if published := self.lineage.published_parts:
            return {name: list(published[name].values()) for name in self.classes}
        for shard in (one for split, listed in self.manifest.shards.items() if split != "test" for one in listed):
            arrays = self.read(shard, [SEGMENT.name, size := "lengths" if self.schema.grid else "count"]).arrays
            found[np.repeat(shard.labels, arrays[size].reshape(len(shard.ids), -1).sum(1)), arrays[SEGMENT.name]] = True
        return {name: np.flatnonzero(row[:-1]).tolist() for name, row in zip(self.classes, found, strict=True)}

    def open(self, split: str = "train") -> "Shards":
        """Return one split, by index."""
        from pcprep.store.reader import Shards

        return Shards(self.path, self.manifest, split)

    def groups(self, split: str = "train") -> list[list[str]]:
        """Return the ids of each set of a split's shapes that must not be parted.

        Those are the groups of a table, the frames of one object, and identical files. The dataset's record says
        which they are now. A copy of the output alone has them as they were when it was made.
        """
        from pcprep.sources.groups import joined
        from pcprep.sources.record import find_source
        from pcprep.sources.scan import current_groups

        source = find_source(self.path.resolve().parent) if isinstance(self.path, Path) else None
        is_ours = source is not None and source.digest == self.manifest.source_digest
        objects = current_groups(source) if source and is_ours else self.manifest.groups
        shards = self.open(split)
        origin_of = dict(zip(shards.owners, shards.origins or shards.owners, strict=True))
        ids, object_of = list(origin_of), {name: group[0] for group in objects for name in group}
        copies = defaultdict(list)
        for index, origin in enumerate(origin_of.values()):
            copies[origin].append(index)
        groups = joined([object_of.get(name, name) for name in ids], copies.values())
        return [[ids[index] for index in group] for group in groups if len(group) > 1]

    def pin(self, holder: Path) -> None:
        """Keep this version's shards through rebuilds, for as long as the file `holder`, which is made here, exists.

        A cache that cannot be written, on a disk or in an object store, is passed over.
        """
        pin(self.path, self.manifest, holder)

    @cached_property
    def places(self) -> dict[str, tuple[str, Shard, int]]:
        """The split, the shard and the row of each id."""
        shards = [(split, shard) for split, shards in self.manifest.shards.items() for shard in shards]
        return {name: (split, shard, row) for split, shard in shards for row, name in enumerate(shard.ids)}

    def read(self, shard: Shard, names: Iterable[str] | None = None) -> Items:
        """Return a shard's arrays, or those named, checked against their checksums."""
        return read_items(self.manifest.place_of(shard, self.path), shard, self.schema.only(names or self.schema))

    @property
    def remarks(self) -> list[str]:
        """What a user would not expect of it, such as points or files that were left out."""
        notes, skipped, lineage = self.manifest.notes, self.manifest.skipped, self.lineage
        found = lineage.chain[-1].remarks(notes) if lineage.is_known else []
        counts = {(kind, name): count for note, count in notes.items() for kind, _, name in [note.partition(":")]}
        for name in dict.fromkeys(name for kind, name in counts if kind in ("with", "blank", "ids")):
            if large := counts.get(("ids", name)):
                kept = f" (see {name}_raw)" * (f"{name}_raw" in self.schema)
                found.append(f"no {name}, since {large:,} of the shapes have a class of {MAX_CLASSES:,} or more{kept}")
            elif name not in self.schema:
                found.append(self._why_without(name, counts.get(("with", name), 0), counts.get(("blank", name), 0)))
        if skipped:
            found.append(f"{counted(len(skipped), 'bad file')} skipped ({some_of(list(skipped))})")
        return list(filter(None, found))

    def _why_without(self, name: str, having: int, blank: int) -> str:
        if not having and blank:
            return f"no {name}, which is all zeros"
        lacking = f"{len(self) - having:,} of the shapes have none" + " or only zeros" * bool(blank)
        advice = " (see --estimate-normals)" * (name == "normals")
        return f"no {name}, since {lacking if having < len(self) else 'its width differs'}{advice}" if having else ""

    @property
    def summary(self) -> str:
        """The line with which a stage's command ends."""
        manifest, shapes = self.manifest, counted(len(self), "shape")
        if cell := self.lineage.cell:
            scenes = counted(manifest.notes["scenes"], "scene")
            shapes = f"{counted(len(self), 'block')} of {scenes} at a cell of {cell:g}"
        if len(chain := self.lineage.chain) > 1:
            shapes += f" from {chain[-2].output}"
        done = f"nothing to do; {shapes}" if self.seconds is None else f"{shapes} in {self.seconds:.1f} s"
        facts = [done, f"{size_text(manifest.nbytes)} of {manifest.format}", f"digest {manifest.digest}"]
        if self.reused:
            facts.append(f"{self.reused} of {counted(len(manifest.all_shards), 'shard')} reused")
        return printable(f"{self.path}: {', '.join(facts + self.remarks)}")


def unknown_id(name: str, ids: Collection[str], dataset: Place) -> InputError:
    """The error for an id that a dataset lacks, with the nearest that it has."""
    wanted = name.casefold()
    # Comparing is slow, so only the ids that share the most pairs of letters go on to it.
    pairs = {wanted[place : place + 2] for place in range(len(wanted) - 1)}
    folded = {one.casefold(): one for one in sorted(ids)}
    likely = sorted(folded, key=lambda one: -sum(pair in one for pair in pairs))[:300]
    near = [one for one in likely if wanted in one][:3] or get_close_matches(wanted, likely)
    advice = "Near ones are" if near else "Its ids are like"
    return InputError(
        f"{dataset} has no shape {name!r}. {advice} {', '.join(map(folded.__getitem__, near or likely[:3]))}"
    )
