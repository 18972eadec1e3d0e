"""What a report tells about a dataset: its balance, its short shapes, and the shapes that its splits share."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pcprep.output import Output
from pcprep.progress import counted
from pcprep.shape import Shape
from pcprep.sources.layouts import SPLITS
from pcprep.store.hashing import checksum


@dataclass(frozen=True, eq=False)
class Findings:
    outputs: list[Output]  # At least one of them has points.

    @cached_property
    def base(self) -> Output:
        """The output with the most points, which knows the most of each shape."""
        return max((output for output in self.outputs if output.schema.npoint), key=_npoint)

    @property
    def classes(self) -> list[str]:
        return self.base.manifest.classes

    @cached_property
    def splits(self) -> list[str]:
        return sorted(self.base.manifest.splits, key=SPLITS.index)

    @cached_property
    def balance(self) -> np.ndarray:
        """(classes, splits) numbers of shapes."""
        shards = self.base.manifest.shards
        labels = [[label for shard in shards[split] for label in shard.labels] for split in self.splits]
        return np.stack([np.bincount(found, minlength=len(self.classes)) for found in labels], axis=1)

    @cached_property
    def skipped(self) -> dict[str, str]:
        return {name: cause for output in self.outputs for name, cause in output.manifest.skipped.items()}

    @cached_property
    def short(self) -> list[tuple[str, int]]:
        """The id and the true count of each shape that is padded in `base`, shortest first."""
        shards = [shard for shard in self.base.manifest.all_shards if shard.notes.get("short")]
        counts = [
            pair for shard in shards for pair in zip(self.base.read(shard, ["count"]).counts, shard.ids, strict=True)
        ]
        return [(name, int(count)) for count, name in sorted(counts) if count < _npoint(self.base)]

    @cached_property
    def shared(self) -> list[list[str]]:
        """The ids of each set of identical shapes that is in more than one split.

        A shape's points, centre and scale depend on its geometry alone. The last two are 32 bytes, and rule out
        nearly every shape, so points are read only to confirm, and from the smallest output that has them.
        """
        by_frame = defaultdict(list)
        for shard in self.base.manifest.all_shards:
            frames = np.column_stack(list(self.base.read(shard, ["center", "scale"]).arrays.values()))
            for name, frame in zip(shard.ids, frames, strict=True):
                by_frame[frame.tobytes()].append(name)
        suspects = {name: frame for frame, names in by_frame.items() if self._spans_splits(names) for name in names}
        by_content = defaultdict(list)
        for name, cloud in clouds_of(self._smallest, suspects, ["points"]):
            by_content[suspects[name], checksum(cloud.points)].append(name)
        return sorted(sorted(names) for names in by_content.values() if self._spans_splits(names))

    @property
    def summary(self) -> str:
        return (
            f"{counted(len(self.base), 'shape')} in {counted(len(self.classes), 'class', 'classes')}; "
            f"{len(self.short):,} short, {len(self.skipped):,} skipped, {len(self.shared):,} in more than one split"
        )

    def split_of(self, name: str) -> str:
        return self.base.places[name][0]

    def within(self, split: str, names: list[str]) -> list[str]:
        return [name for name in names if self.split_of(name) == split]

    def classes_of(self, names: list[str]) -> list[str]:
        labels = {shard.labels[row] for _, shard, row in map(self.base.places.__getitem__, names)}
        return [self.classes[label] for label in sorted(labels)]

    def examples(self, count: int) -> list[list[str]]:
        """Up to `count` ids of each class. Shards mix the classes, so these lie in few of them."""
        found: list[list[str]] = [[] for _ in self.classes]
        for shard in self.base.manifest.all_shards:
            for name, label in zip(shard.ids, shard.labels, strict=True):
                if len(found[label]) < count:
                    found[label].append(name)
        return [sorted(names) for names in found]

    @property
    def _smallest(self) -> Output:
        """Of the outputs with the shapes of `base`, and with too many points to agree by chance."""
        least, first = min(_npoint(self.base), 256), self.base.lineage.settings["resample"]
        alike = [
            one for one in self.outputs if one.lineage.settings["resample"] == first and len(one) == len(self.base)
        ]
        return min((one for one in alike if _npoint(one) >= least), key=_npoint)

    def _spans_splits(self, names: list[str]) -> bool:
        return len(names) > 1 and len(set(map(self.split_of, names))) > 1


def clouds_of(output: Output, ids: Collection[str], fields: Collection[str]) -> Iterator[tuple[str, Shape]]:
    """Yield each id with its cloud, of those `fields` that the output has. Only shards that hold one are read."""
    for shard in output.manifest.all_shards:
        if rows := [row for row, name in enumerate(shard.ids) if name in ids]:
            items = output.read(shard, [name for name in fields if name in output.schema])
            yield from ((shard.ids[row], items.shape(row)) for row in rows)


def _npoint(output: Output) -> int:
    return output.schema.npoint or 0
