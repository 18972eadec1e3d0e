"""How an output was made, from which one more file or array can be prepared in the same way, with no cache."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from pcprep import formats
from pcprep.engine.execute import execute
from pcprep.errors import InputError, PcprepError, ShapeError
from pcprep.fields import ATTRIBUTES, CENTER, SCALE, SEGMENT, Field, Schema, Up, declared_fields
from pcprep.formats.memory import as_shape
from pcprep.items import Items
from pcprep.lazy import np
from pcprep.scenes.defaults import converted
from pcprep.settings import from_table
from pcprep.shape import Shape
from pcprep.sources.legend import Legend
from pcprep.stage import Chain, Context, Stage, steps_of
from pcprep.stages import STAGES, Blocks
from pcprep.stages.first import FirstStage
from pcprep.stages.resample import whole_cloud
from pcprep.store.manifest import Manifest

if TYPE_CHECKING:
    from pcprep.scenes.scene import Scene

_ARRAY_SUFFIXES = (".npy", ".npz")
_LAST_LABELS = re.compile(r",(segment|label|class|classification)(,_)*\Z")


@dataclass(frozen=True, repr=False)
class Lineage:
    """The steps from a source's file to an output's arrays.

    Attributes:
        recipe: Under `source`, how files were read. Then each stage's settings by its name, from the first down.
        versions: Of the readers, by suffix, and of the stages.
    """

    recipe: dict[str, dict[str, Any]]
    versions: dict[str, int]

    @classmethod
    def of(cls, manifest: Manifest) -> "Lineage":
        return cls(manifest.recipe, manifest.versions)

    def __repr__(self) -> str:
        steps = (
            f"{name}({', '.join(f'{k}={v!r}' for k, v in table.items())})" for name, table in self.settings.items()
        )
        return f"<Lineage: {' -> '.join(steps)}>"

    def then(self, stage: Stage) -> "Lineage":
        table = {name: list(value) if isinstance(value, tuple) else value for name, value in stage.table.items()}
        return Lineage(self.recipe | {stage.name: table}, self.versions | {stage.name: stage.version})

    @property
    def settings(self) -> dict[str, dict[str, Any]]:
        """Return each stage's settings, by its name."""
        return {name: table for name, table in self.recipe.items() if name != "source"}

    @property
    def declared(self) -> dict[str, dict[str, Any]]:
        """The registered fields that the source's files had, by name."""
        return self.recipe["source"].get("fields", {})

    @property
    def published_parts(self) -> dict[str, dict[str, int]]:
        """For each class, the names and numbers of its parts, if the source's layout has a table of them."""
        return self.recipe["source"].get("parts", {})

    @property
    def legend(self) -> Legend | None:
        """For scenes, the name of each index in `segment`, and its numbers in the source's files."""
        table = self.recipe["source"].get("legend")
        return table and Legend({name: tuple(numbers) for name, numbers in table["classes"]}, table["is_asprs"])

    @property
    def cell(self) -> float | None:
        """For blocks, the side of a cell: as it was given, or as it was chosen from the source."""
        return self.recipe.get(Blocks.name, {}).get("cell") or self.recipe.get("source", {}).get("cell")

    @property
    def unit(self) -> float | None:
        """For blocks, the metres in a unit of the source, if its files state that."""
        return self.recipe.get("source", {}).get("unit")

    def cell_in(self, unit: float | None) -> float | None:
        """Return `cell` in another unit, which is given in metres."""
        return self.cell and converted(self.cell, self.unit, unit)

    def settled_on(self, stage: Stage, unit: float | None) -> "Lineage":
        """Return it with what blocks have taken from their source: any unit, and the cell if that was not given."""
        if not isinstance(stage, Blocks):
            return self
        found = ({} if self.cell else {"cell": stage.cell}) | ({"unit": unit} if unit else {})
        return replace(self, recipe=self.recipe | {"source": self.recipe["source"] | found})

    def naming_parts(self, schema: Schema) -> Schema:
        """Return a schema in which the published parts, or the legend's classes, are those of `segment`."""
        if (legend := self.legend) and SEGMENT.name in schema:
            names = map(legend.name, range(len(legend.classes or schema[SEGMENT.name].classes)))
            return schema.adding(replace(schema[SEGMENT.name], classes=tuple(names)))
        if not self.published_parts or SEGMENT.name not in schema or ATTRIBUTES[SEGMENT.name].classes:
            return schema
        return schema.adding(replace(schema[SEGMENT.name], classes=part_names(self.published_parts)))

    def declaring(self, stored: Iterable[Field]) -> "Lineage":
        """Return it with a record of the registered fields that have the name of one of `stored`."""
        names = {one.name for one in stored}
        tables = {one.name: _table_of(one) for one in declared_fields() if one.name in names}
        source = self.recipe["source"] | {"fields": tables}
        return replace(self, recipe=self.recipe | {"source": source}) if tables else self

    def require_declared(self, names: Iterable[str]) -> None:
        """Raise if one of these fields was registered when the output was made, and is not registered so now."""
        now = {one.name: _table_of(one) for one in declared_fields()}
        for name in names:
            if (then := self.declared.get(name)) and then != now.get(name):
                raise PcprepError(
                    f"the data was made with the field {name!r} registered as a {then['kind']}, and it is not so now. "
                    "Import the module that registers it"
                )

    @property
    def is_known(self) -> bool:
        """Whether all its stages are registered in this process."""
        return self.settings.keys() <= STAGES.keys()

    @cached_property
    def chain(self) -> Chain:
        if unknown := [name for name in self.settings if name not in STAGES]:
            raise PcprepError(f"the stage {unknown[0]!r} is not registered. Import the module that registers it")
        return tuple(from_table(STAGES[name], table, f"the recipe's {name}") for name, table in self.settings.items())

    @property
    def settled_chain(self) -> Chain:
        """Its stages, with any cell that was chosen filled in."""
        return tuple(replace(one, cell=self.cell) if isinstance(one, Blocks) else one for one in self.chain)

    @property
    def is_outdated(self) -> bool:
        """Whether this release has another version of one of its readers or stages."""
        return any(_current_version(name) not in (version, None) for name, version in self.versions.items())

    def why_irreproducible(self) -> str | None:
        """Why a sound file would not give the arrays that it gave, if so. A reader's new version is always a mend."""
        for name, version in self.versions.items():
            current = _current_version(name)
            if current and not (current - STAGES[name].mends if name in STAGES else 1) <= version <= current:
                what = f"{name} algorithm" if name in STAGES else f"reader of {name}"
                return f"this release of pcprep has another {what}: version {current}, not {version}"
        return None

    def prepare(
        self, given: Any, up: Up | None = None, columns: str | None = None, attributes: Collection[str] | None = None
    ) -> Items:
        """Return the items that the output would hold for a file's path, a `Shape`, or an array or tensor of points.

        A file in a format that the source had is read as those files were, unless `up` or `columns` is given.
        `attributes` are those that a file is read for: by default, those that the source was.

        Raises:
            ShapeError: It cannot be read or sampled, or does not suit a stage. The message names a file.
        """
        return self._prepared(given, up, columns, attributes)[0]

    def prepare_with_original(
        self, given: Any, up: Up | None = None, columns: str | None = None, attributes: Collection[str] | None = None
    ) -> tuple[Items, Shape]:
        """Return what `prepare` does, and the whole cloud in the frame of those items, as `open_originals` gives it."""
        if self.cell:
            raise InputError("blocks have no one frame for a whole scene. Use open_scene")
        if isinstance(given, Shape):  # Its rows are its own points, and not those of a file that it may be cut from.
            given = replace(given, dropped=0, rows=None)
        items, shape = self._prepared(given, up, columns, attributes)
        return items, whole_cloud(
            self.chain[0].cleaned(shape), items.arrays[CENTER.name][0], items.arrays[SCALE.name][0]
        )

    def open_scene(
        self,
        given: Any,
        up: Up | None = None,
        columns: str | None = None,
        attributes: Collection[str] | None = None,
        scratch: str | os.PathLike[str] | None = None,
    ) -> "Scene":
        """Return `pcprep.open_scene` of a file, a `Shape` or an array, read and thinned as the source was.

        If the source's columns end with its classes, a file that has no labels may end before those.
        """
        from pcprep.scenes.scene import open_scene

        self._require_reproducible()
        if self.cell is None:
            raise InputError("only the lineage of blocks can open a scene")
        attributes = cast(Blocks, self.chain[0]).kept_attributes if attributes is None else attributes
        up, own = up or self.up_of(given), self.columns_of(given)
        opened = partial(open_scene, given, self.cell, up=up, attributes=attributes, scratch=scratch, unit=self.unit)
        try:
            return opened(columns=columns or own)
        except ShapeError:  # A file fits only as many names as it has columns, so at most one reading succeeds.
            if own and not columns and (fewer := _LAST_LABELS.sub("", own)) != own:
                with suppress(ShapeError):
                    return opened(columns=fewer)
            raise

    def _require_reproducible(self) -> None:
        if reason := self.why_irreproducible():
            raise PcprepError(f"{reason}, which would prepare files differently. Use the release that made the data")

    def _prepared(
        self, given: Any, up: Up | None, columns: str | None, attributes: Collection[str] | None
    ) -> tuple[Items, Shape]:
        from pcprep.kernels.frame import z_up

        self._require_reproducible()
        is_file = isinstance(given, str | os.PathLike)
        columns = columns or self.columns_of(given)
        chain = self.settled_chain
        attributes = cast(FirstStage, chain[0]).kept_attributes if attributes is None else attributes
        shape = formats.read(given, columns, attributes) if is_file else as_shape(given, columns)
        self.require_declared([*shape.attributes, *shape.face_attributes])
        try:
            upright = z_up(shape, up or self.up_of(given))
            made = replay([chain], upright)
            items = _accepted(made[chain])
            return replace(items, notes=made[chain[:1]].notes | items.notes), upright
        except ShapeError as error:
            raise ShapeError(f"{given}: {error}" if is_file else error) from None

    def columns_of(self, given: Any) -> str | None:
        """Return the columns that were stated for the source, if it had files of this one's format."""
        return self.recipe["source"].get("columns") if self._suffix_in_source(given) else None

    def up_of(self, given: Any) -> Up:
        """The up axis of a file or an array: its format's in the source, or else the only one that it can have."""
        source, suffix = self.recipe["source"], self._suffix_in_source(given)
        if suffix:
            return source["formats"][suffix]
        is_file = isinstance(given, str | os.PathLike)
        up, axes = (
            formats.up_of(os.fspath(given)) if is_file else "z",
            {source["up"], *source.get("formats", {}).values()},
        )
        if up != "z" or axes == {"z"}:
            return up
        raise ShapeError(
            f"its up axis is not known: the training data had {' and '.join(sorted(map(str.upper, axes)))} up, "
            f"and no {f'{Path(given).suffix} file' if is_file else 'arrays'} on record. Give it with --up"
        )

    def _suffix_in_source(self, given: Any) -> str | None:
        suffixes = [formats.suffix_of(os.fspath(given))] if isinstance(given, str | os.PathLike) else _ARRAY_SUFFIXES
        return next((suffix for suffix in suffixes if suffix in self.recipe["source"].get("formats", {})), None)


def part_names(published: Mapping[str, Mapping[str, int]]) -> tuple[str, ...]:
    """Return a name such as `Chair leg` for each number up to the last of a table of parts."""
    names = {number: f"{category} {part}" for category, parts in published.items() for part, number in parts.items()}
    return tuple(names.get(number, str(number)) for number in range(max(names, default=-1) + 1))


def redeclared_field(manifest: Manifest) -> str | None:
    """Return the name of a field of the first stage's output that is registered otherwise than it was stored."""
    stored = {one.name: one for one in manifest.fields} if len(Lineage.of(manifest).settings) == 1 else {}
    for now in declared_fields():
        if then := stored.get(now.name):
            numbers = tuple(map(str, range(len(then.classes))))
            if then != replace(now, classes=tuple(now.classes) or numbers):
                return now.name
    return None


def table_of_legend(legend: Legend | None) -> dict[str, Any] | None:
    """Return a legend as a recipe holds it: in pairs, whose order no writer of JSON changes."""
    if legend is None:
        return None
    return {"classes": [[name, list(own)] for name, own in legend.classes.items()], "is_asprs": legend.is_asprs}


def _table_of(field: Field) -> dict[str, Any]:
    return {"kind": field.kind, "dtype": field.dtype, "width": field.width, "classes": list(field.classes)}


def replay(chains: Iterable[Chain], shape: Shape) -> dict[Chain, Items]:
    """Take one upright shape through chains of stages, and return the items of every step.

    A step that the shape does not reach has the rejection of the step that it failed.
    """
    steps = steps_of(*chains)
    made = execute(steps, lambda _: Items(np.arange(1)), Context(lambda _: shape))
    for step in steps:
        if made[step[:-1]].rejected:
            made[step] = made[step[:-1]]
    return made


def _accepted(items: Items) -> Items:
    if not len(items) or items.rejected:
        raise items.rejected.get(0, ShapeError("the stages leave nothing of it"))
    return items


def _current_version(name: str) -> int | None:
    return STAGES[name].version if name in STAGES else formats.VERSIONS.get(name)
