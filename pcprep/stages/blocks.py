"""Source scenes -> their points thinned on a grid, in real units, and cut into blocks with margins."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from pcprep.errors import ShapeError
from pcprep.fields import CENTER, COUNT, MAX_CLASSES, SEGMENT, Field, Schema
from pcprep.lazy import np
from pcprep.parameters import MAX_SAMPLE_POINTS
from pcprep.progress import counted
from pcprep.scenes.defaults import LARGEST_CELL, NPOINT, RETURNS, SMALLEST_CELL, usual_attributes
from pcprep.settings import setting
from pcprep.shape import Shape
from pcprep.stage import Context
from pcprep.stages.first import Clouds, FirstStage

if TYPE_CHECKING:
    from pcprep.items import Items, Notes
    from pcprep.scenes.scene import Block, Scene

OWN = Field("own", dtype="uint8")
"""1 for a block's own points, and 0 for those of its margin."""


@dataclass(frozen=True)
class Blocks(FirstStage):
    """Thin each scene on a grid in its own units, and cut it into blocks."""

    name = "blocks"
    prefix = "blocks"
    example = "--cell 0.25"

    cell: float | None = setting(
        None,
        "The side of a cell, in the source's units.  [default: chosen from the training scenes]",
        minimum=SMALLEST_CELL,
        maximum=LARGEST_CELL,
    )
    npoint: int = setting(NPOINT, "The most points of a block, with its margin.", minimum=2, maximum=MAX_SAMPLE_POINTS)
    attributes: str | None = setting(
        None,
        "Keep only these beside classes and normals, such as colors,gps_time, or none.  "
        "[default: colors, intensity, returns and nir]",
        metavar="NAMES",
    )

    @property
    def output(self) -> str:
        return f"{self.prefix}-{'auto' if self.cell is None else str(self.cell).removesuffix('.0')}"

    @classmethod
    def output_pattern(cls) -> str:
        return cls.prefix + r"-(auto|\d+(?:\.\d+)?(?:e-\d+)?)"

    @property
    def kept_attributes(self) -> tuple[str, ...]:
        named = self.named_attributes
        return usual_attributes() if named is None else (*named, SEGMENT.name)

    def apply(self, items: "Items", context: Context) -> "Items":
        """Return all blocks of some scenes at once. The engine takes those of each scene a few at a time instead."""
        from pcprep.items import Items
        from pcprep.scenes.reading import chunks_of_shape
        from pcprep.scenes.scene import Scene
        from pcprep.scenes.spacing import cell_for

        parts = []
        for owner in items.owners.tolist():
            try:
                chunks = chunks_of_shape(context.shape(owner), self.kept_attributes)
                with Scene(chunks, self.cell or cell_for(chunks), None) as scene:
                    parts.append(self.items_of(list(scene.blocks(self.npoint)), owner, notes_on(scene)))
            except ShapeError as error:
                parts.append(Items(np.arange(0), rejected={owner: error.with_traceback(None)}))
        return Items.concatenate(parts)

    def items_of(self, blocks: Sequence["Block"], owner: int, notes: "Notes") -> "Items":
        """Return some blocks of one scene as items, with these notes and their own."""
        from pcprep.items import Items

        clouds, counted_notes = Clouds(sum(len(block.points) for block in blocks)), Counter(notes)
        for block in blocks:
            counted_notes.update(clouds.append(Shape(block.points, attributes=block.attributes)))
            labels = block.attributes.get(SEGMENT.name, np.full(len(block.own), -1))[block.own]
            counts = np.bincount(labels[(labels >= 0) & (labels < MAX_CLASSES)])
            counted_notes.update({f"class:{label}": int(counts[label]) for label in np.flatnonzero(counts)})
        arrays = clouds.arrays() | {
            OWN.name: np.concatenate([block.own for block in blocks]).view(OWN.dtype),
            COUNT.name: np.array([len(block.points) for block in blocks], COUNT.dtype),
            CENTER.name: np.array([block.center for block in blocks], CENTER.dtype),
        }
        schema: Schema = replace(clouds.schema(), npoint=self.npoint).adding(OWN, COUNT, CENTER)
        most = {"most_points": int(arrays[COUNT.name].max())}
        return Items(np.full(len(blocks), owner), schema, arrays, dict(counted_notes) | most)

    def remarks(self, notes: Mapping[str, int]) -> list[str]:
        found = [f"{notes.get('kept', 0):,} of {counted(notes.get('points', 0), 'point')} kept"]
        found.append(f"up to {counted(notes.get('most_points', 0), 'point')} a block")
        if dropped := notes.get("dropped"):
            found.append(f"{counted(dropped, 'hole or withheld point', 'holes or withheld points')} left out")
        if unlabelled := notes.get("unlabelled"):
            found.append(f"{counted(unlabelled, 'scene')} with no labelled point")
        return found


def deflated_fields(schema: Schema) -> list[str]:
    """Return the names of the arrays with few distinct values, which deflate to a tenth. The others would halve."""
    return [one.name for one in schema.per("point") if one.kind == "class" or one.name in (OWN.name, *RETURNS)]


def notes_on(scene: "Scene") -> "Notes":
    counts = {"scenes": 1, "points": scene.count, "kept": scene.thinned, "dropped": scene.dropped}
    return counts | {f"blank:{name}": 1 for name in scene.blank} | ({f"unit:{scene.unit}": 1} if scene.unit else {})
