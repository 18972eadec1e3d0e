"""What a stage takes and gives: the arrays of some shapes, with the schema that says what each is."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

from pcprep.errors import InputError
from pcprep.fields import COUNT, POINTS, Field, Schema
from pcprep.lazy import np
from pcprep.shape import Shape

type Arrays = dict[str, np.ndarray]
type Notes = dict[str, int]


@dataclass(frozen=True, eq=False)
class Items:
    """Some items, each a shape or a piece of one.

    Attributes:
        owners: (n,) ascending: which of the source's shapes each item comes from. Several may come from one.
        arrays: By name. Those per point have no padding: the clouds follow each other, with `count` rows each.
        notes: What the stage counted as it went, such as short clouds. See `merged_notes`.
        rejected: The owners that the stage could not use, and why.
    """

    owners: np.ndarray
    schema: Schema = field(default_factory=Schema)
    arrays: Arrays = field(default_factory=dict)
    notes: Notes = field(default_factory=dict)
    rejected: dict[int, Exception] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.owners)

    @property
    def counts(self) -> np.ndarray:
        """(n,) the points of each item."""
        return self.arrays[COUNT.name]

    def shape(self, row: int) -> Shape:
        """One item's points and their attributes, as views."""
        start, stop = self._starts[row : row + 2].tolist()
        arrays = {one.name: self.arrays[one.name][start:stop] for one in self.schema.per("point")}
        return Shape(arrays.pop(POINTS.name), attributes=arrays)

    def padded(self, name: str, npoint: int) -> np.ndarray:
        """A per-point array as (n, npoint, ...): each cloud cut to its first points, or repeated to that length."""
        array, counts = self.arrays[name], self.counts
        if counts.min() == counts.max() >= npoint:
            return array.reshape(len(self), -1, *array.shape[1:])[:, :npoint]
        return array.take(self._starts[:-1, None] + np.arange(npoint, dtype=np.int32) % counts[:, None], axis=0)

    def stacked(self, name: str) -> np.ndarray:
        """A per-point array as (n, longest, ...), with zeros after each cloud. It is far quicker than `padded`."""
        array, counts = self.arrays[name], self.counts
        if counts.min() == counts.max():
            return array.reshape(len(self), -1, *array.shape[1:])
        stacked = np.zeros((len(self), counts.max(), *array.shape[1:]), array.dtype)
        for row, (start, stop) in enumerate(pairwise(self._starts.tolist())):
            stacked[row, : stop - start] = array[start:stop]
        return stacked

    def batched(self) -> Arrays:
        """The arrays of the schema, with those per point padded to its `npoint`."""
        npoint, fields = self.schema.npoint or 0, self.schema.fields.items()
        return {name: self.padded(name, npoint) if one.per == "point" else self.arrays[name] for name, one in fields}

    def take(self, picks: Sequence[np.ndarray], rows: Sequence[int] | None = None, npoint: int | None = None) -> Items:
        """Return one item for each of `picks`: those points of a cloud, with every array that they and it have.

        Args:
            rows: For each of `picks`, the item whose points it indexes, in ascending order. By default, each in turn.
            npoint: The most points of a new item. By default, as before.
        """
        source = np.arange(len(self)) if rows is None else np.asarray(rows, np.int64)
        schema, counts = (
            replace(self.schema, npoint=npoint or self.schema.npoint),
            np.fromiter(map(len, picks), np.int32),
        )
        if not len(picks):
            return Items(self.owners[:0], schema)
        if counts.min() < 1 or counts.max() > (schema.npoint or 0):
            raise InputError(f"an item must have from 1 to {schema.npoint} points")
        points = np.concatenate(picks) + self._starts[source].repeat(counts)
        index_of = {"point": points, "item": source}
        arrays = {name: array.take(index_of[schema[name].per], axis=0) for name, array in self.arrays.items()}
        return Items(self.owners[source], schema, arrays | {COUNT.name: counts})

    def adding(self, added: Field, array: np.ndarray) -> Items:
        """Return these items with one more array, which has a row for each of their points, or for each item."""
        rows = self._starts[-1] if added.per == "point" else len(self)
        if array.shape != (rows, *added.row_shape):
            raise InputError(f"{added.name} must have the shape {(int(rows), *added.row_shape)}, not {array.shape}")
        return Items(self.owners, self.schema.adding(added), self.arrays | {added.name: array.astype(added.dtype)})

    @staticmethod
    def concatenate(parts: Sequence[Items]) -> Items:
        """Join items, with the fields that they all have."""
        if len(parts) == 1:
            return parts[0]
        filled = [part for part in parts if len(part)]
        schema = Schema.common(part.schema for part in filled) if filled else Schema()
        return Items(
            np.concatenate([part.owners for part in parts]),
            schema,
            {name: np.concatenate([part.arrays[name] for part in filled]) for name in schema},
            merged_notes(part.notes for part in parts),
            {owner: error for part in parts for owner, error in part.rejected.items()},
        )

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.concatenate([[0], self.counts.cumsum()])


def merged_notes(several: Iterable[Mapping[str, int]]) -> Notes:
    """Each note's sum or, where its name starts with `most_`, its maximum."""
    merged: Notes = {}
    for notes in several:
        for name, value in notes.items():
            merged[name] = (max if name.startswith("most_") else sum)((merged.get(name, 0), value))
    return merged
