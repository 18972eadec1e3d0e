"""Resampled points, or a mesh's triangles in their frame -> the occupied cells of grids about their centre."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from pcprep.errors import ShapeError
from pcprep.fields import CENTER, POINTS, SCALE, Field, Schema
from pcprep.lazy import np
from pcprep.parameters import MAX_GRID, Mode
from pcprep.progress import counted
from pcprep.settings import setting
from pcprep.stage import Context, Stage
from pcprep.stages.resample import Resample

if TYPE_CHECKING:
    from pcprep.items import Items
    from pcprep.kernels.views import Views

_FIELDS = (
    Field("cells", "cell", "position", "uint32"),
    Field("runs", "cell", "position", "uint32", width=2),
    Field("values", "cell"),
)
_SCALE = replace(SCALE, in_digest=False)  # The digest is that of the grids alone.


@dataclass(frozen=True)
class Voxelize(Stage):
    """Make voxel grids, several sizes in one pass."""

    name = "voxelize"
    prefix = "voxels"
    parent = Resample
    example = "--grid 32 --grid 64 --mode solid"
    suffix_pattern = r"(-occupancy|-density|-solid)?(-size\d[\d.]*(e[-+]\d+)?)?(-r\d+)?"

    grid: int = setting(32, "Cells along each axis. Repeat for several grids.", minimum=1, maximum=MAX_GRID)
    mode: Mode = setting(
        "surface",
        "Cells that the shape touches, those and all that a mesh encloses, cells that hold a point, "
        "or the points in each cell.",
    )
    rotations: int = setting(1, "Views of each shape, evenly turned about Z.", minimum=1, maximum=360)
    voxel_size: float | None = setting(
        None, "A cell's side, in the source's units.  [default: each shape fills the grid]", minimum=1e-12, maximum=1e12
    )

    @property
    def suffix(self) -> str:
        mode = "" if self.mode == "surface" else f"-{self.mode}"
        size = "" if self.voxel_size is None else f"-size{self.voxel_size}".removesuffix(".0")
        views = "" if self.rotations == 1 else f"-r{self.rotations}"
        return mode + size + views

    @property
    def reads_source(self) -> bool:
        return self.mode in ("surface", "solid")

    def uses(self, field: Field) -> bool:
        return field.per == "item" or field == POINTS or field.kind in ("value", "class")

    @classmethod
    def apply_each(cls, variants: Sequence[Self], items: "Items", context: Context) -> list["Items"]:
        """Read each shape once, for all grids and views."""
        from pcprep.kernels.sampling import in_frame
        from pcprep.kernels.views import voxel_views
        from pcprep.shape import Shape

        needs_triangles = items.notes["meshes"] > 0 and any(one.reads_source for one in variants)
        for field in items.schema.attributes:
            if field.kind == "value" and not field.dtype.startswith("float"):  # A mean of integers is none.
                items = items.adding(replace(field, dtype="float64"), items.arrays[field.name])
        views: dict[Self, list[Views]] = {one: [] for one in variants}
        rejected: dict[Self, dict[int, Exception]] = {one: {} for one in variants}
        for row, owner in enumerate(items.owners.tolist()):
            cloud = surface = items.shape(row)
            scale = float(items.arrays[SCALE.name][row])
            if needs_triangles and (shape := context.shape(owner)).faces is not None:
                surface = Shape(in_frame(shape.points, items.arrays[CENTER.name][row], scale), shape.faces)
            for one in variants:
                try:
                    views[one].append(voxel_views(surface if one.reads_source else cloud, cloud, scale, **vars(one)))
                except ShapeError as error:
                    rejected[one][owner] = error.with_traceback(None)  # A traceback would keep the mesh in memory.
        return [one._joined(items, views[one], rejected[one]) for one in variants]

    def _joined(self, items: "Items", shapes: list["Views"], rejected: dict[int, Exception]) -> "Items":
        from pcprep.items import Items

        if rejected:
            needed = max(getattr(error, "grid_needed", 0) for error in rejected.values())
            return Items(items.owners[:0], notes={"most_cells_needed": needed}, rejected=rejected)
        views = [view for shape in shapes for view in shape.arrays]
        fields = [one for one in _FIELDS if one.name in views[0]]
        fields += [replace(one, per="cell") for one in items.schema.attributes]
        arrays = {one.name: np.concatenate([view[one.name] for view in views]) for one in fields}
        lengths = np.array([len(view[fields[0].name]) for view in views], np.int32).reshape(-1, self.rotations)
        arrays |= {"lengths": lengths, SCALE.name: items.arrays[SCALE.name]}
        fields += [Field("lengths", "item", dtype="int32", width=self.rotations), _SCALE]
        notes = {}
        if self.mode == "solid":
            notes = {"solid_cells": int(arrays["runs"][:, 1].sum()), "unfilled": sum(one.is_unfilled for one in shapes)}
        return Items(items.owners, Schema(grid=self.grid).adding(*fields), arrays, notes)

    def advice(self, notes: Mapping[str, int]) -> str:
        from pcprep.kernels.views import options_that_fit

        cells = notes.get("most_cells_needed")
        return (
            f"All would fit with {options_that_fit(cells, self.grid, self.voxel_size)}"
            if cells and self.voxel_size
            else ""
        )

    def remarks(self, notes: Mapping[str, int]) -> list[str]:
        unfilled = notes.get("unfilled", 0)
        return (
            [f"nothing to fill in {counted(unfilled, 'open or thin mesh', 'open or thin meshes')}"] if unfilled else []
        )
