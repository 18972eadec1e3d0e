"""What `show` puts side by side: a shape's source, and what each stage made of it or would make of it."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pcprep import formats
from pcprep.errors import InputError, ShapeError
from pcprep.kernels.frame import z_up
from pcprep.parameters import Fps, Reading, Resample, Stage, Voxelize
from pcprep.progress import counted
from pcprep.report.render import BLUE, COLOURS, GREY, ORANGE
from pcprep.report.scene import Cubes, Subject
from pcprep.shape import Shape
from pcprep.sources.files import read_file
from pcprep.sources.layouts import Entry
from pcprep.sources.record import Source
from pcprep.stages.freshness import Freshness
from pcprep.stages.single import prepare_shape
from pcprep.stages.stored import Stored, fresh_outputs, unknown_id
from pcprep.store.shards import Arrays
from pcprep.store.sparse import dense_voxels

log = logging.getLogger(__name__)

Recipe = Mapping[str, Mapping[str, Any]]


class Panel(NamedTuple):
    title: str
    note: str
    subject: Subject
    colour: str


class Frame(NamedTuple):
    """A shape's unit sphere, in the source's units."""

    center: np.ndarray
    scale: float

    @classmethod
    def of(cls, rows: Arrays) -> "Frame":
        return cls(rows["center"].reshape(3), rows["scale"].item())


@dataclass(frozen=True)
class Plate:
    title: str
    note: str
    panels: list[Panel]
    frame: Frame


def plate_of_file(path: Path, reading: Reading, dataset: Path | None, extra: Sequence[Stage] = ()) -> Plate:
    """A file as the outputs of `dataset` would hold it, or else as the default settings would."""
    chosen = reading.up or formats.up_of(path.name)
    note = f"{chosen.upper()} is {'up' if reading.up else 'taken to be up'}"
    log.info("%s: %s", path, note)
    shape = z_up(formats.read(path, reading.columns), chosen)
    manifests = [output.manifest for output in _drawable(Freshness(dataset))] if dataset else []
    recipe = manifests[0].recipe if manifests else _default_recipe()
    derived = [manifest.settings for manifest in manifests if manifest.stage != "resample"]
    try:
        frame, panels = _preview(shape, recipe, [*derived, *extra, *_lacking([*derived, *extra])])
    except ShapeError as error:
        raise ShapeError(f"{path}: {error}") from None
    return Plate(path.name, note, _in_order([_source_panel(shape), *panels]), frame)


def plate_of_id(name: str, dataset: Path, extra: Sequence[Stage] = ()) -> Plate:
    """A shape as its dataset's outputs hold it. Without the source, the resampled points stand in for it."""
    freshness = Freshness(dataset)
    source, outputs = freshness.source, _drawable(freshness)
    entries = {entry.id: entry for entry in source.entries} if source else {}
    holders = [output for output in outputs if name in output.places]
    if name not in entries and not holders:
        raise unknown_id(name, entries or {one for output in outputs for one in output.places}, dataset)
    if not (source and source.is_present and source.container.exists()):
        if extra or not holders:
            raise InputError(f"{name} has to be read from the source of {dataset}, which is gone")
        frame, panels = _stored(name, holders, with_points=True)
        split, shard, row = holders[0].places[name]
        return Plate(name, f"{holders[0].manifest.classes[shard.labels[row]]}, {split}; no source", panels, frame)
    entry = entries[name]
    try:
        frame, panels = _with_source(source, entry, holders, extra)
    except ShapeError as error:
        raise ShapeError(f"{source.container}/{entry.file}: {error}") from None
    return Plate(name, f"{source.classes[entry.label]}, {entry.split}", _in_order(panels), frame)


def _drawable(freshness: Freshness) -> list[Stored]:
    return [one for one in fresh_outputs(freshness) if one.has_points or isinstance(one.manifest.settings, Voxelize)]


def _with_source(
    source: Source, entry: Entry, holders: list[Stored], extra: Sequence[Stage]
) -> tuple[Frame, list[Panel]]:
    file = source.file_of(entry)
    shape = z_up(
        formats.parse(read_file(source.container, file), file.name, source.reading.columns), source.up_of(entry)
    )
    cached = [output.manifest.settings for output in holders]
    wanted = [settings for settings in (*extra, *_lacking([*cached, *extra])) if settings not in cached]
    frame, panels = _stored(entry.id, holders, with_points=False) if holders else (None, [])
    if wanted or frame is None:
        recipe = holders[0].manifest.recipe if holders else _default_recipe()
        frame, previews = _preview(shape, recipe, wanted)
        panels += [panel._replace(note=f"{panel.note}; not cached") for panel in previews]
    return frame, [_source_panel(shape), *panels]


def _stored(name: str, holders: list[Stored], with_points: bool) -> tuple[Frame, list[Panel]]:
    """Voxels are stored without their frame, which is that of the points that they were made from."""
    frames = {
        output.manifest.resampling: Frame.of(output.read_shape(name, "center", "scale"))
        for output in holders
        if output.has_points
    }
    first, panels = next(iter(frames.values()), Frame(np.zeros(3), 1.0)), []
    for output in holders:
        manifest = output.manifest
        if with_points or manifest.stage != "resample":
            _, shard, row = output.places[name]
            frame = frames.get(manifest.resampling, first)
            panels.append(_panel(manifest.settings, output.read(shard, *manifest.array_names), row, frame))
    return first, panels


def _preview(shape: Shape, recipe: Recipe, wanted: Sequence[Stage]) -> tuple[Frame, list[Panel]]:
    """What the stages in `wanted` would make of the points of `recipe`."""
    start = {name: recipe[name] for name in ("source", "resample")}
    frame, panels = Frame.of(prepare_shape(shape, start)), []
    for settings in dict.fromkeys(wanted):
        if isinstance(settings, Fps):
            settings = Fps(min(settings.npoint, start["resample"]["points"]))
        try:
            panels.append(_panel(settings, prepare_shape(shape, start | {settings.name: settings.table}), 0, frame))
        except ShapeError as error:  # The other panels help to see why.
            log.warning("Not drawing %s: %s", settings.output, error)
    return frame, panels


def _default_recipe() -> Recipe:
    return {"source": {}, "resample": Resample().table}


def _lacking(present: Sequence[Stage]) -> list[Stage]:
    """The default settings of each stage that would have no panel."""
    return [stage() for stage in (Fps, Voxelize) if not any(isinstance(one, stage) for one in present)]


def _in_order(panels: list[Panel]) -> list[Panel]:
    return sorted(panels, key=lambda panel: COLOURS.index(panel.colour))


def _source_panel(shape: Shape) -> Panel:
    size = counted(len(shape.points), "point") if shape.faces is None else counted(len(shape.faces), "triangle")
    return Panel("source", size, Shape(shape.points, shape.faces), GREY)  # A file's normals may be anything.


def _panel(settings: Stage, arrays: Arrays, row: int, frame: Frame) -> Panel:
    """Of one row of a shard's arrays."""
    if isinstance(settings, Voxelize):
        views = arrays | {"lengths": arrays["lengths"].reshape(-1, 1)}  # So that only the unturned one is decoded.
        occupied = dense_voxels(views, np.array([row * settings.rotations]), settings.grid)[0, 0] > 0
        size = settings.voxel_size or 2 * frame.scale / settings.grid
        cubes = Cubes(occupied, frame.center - size * settings.grid / 2, size)
        return Panel(settings.output, counted(int(np.count_nonzero(occupied)), "cell"), cubes, ORANGE)
    points = arrays["points"][row, : arrays["count"][row]].astype(np.float64) * frame.scale + frame.center
    return Panel(
        settings.output, counted(len(points), "point"), Shape(points), BLUE if settings.name == "fps" else GREY
    )
