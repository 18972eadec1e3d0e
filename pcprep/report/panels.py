"""What `show` puts side by side: a shape's source, and what each stage made of it or would make of it."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pcprep import formats
from pcprep.engine.freshness import Freshness
from pcprep.engine.lineage import part_names, replay
from pcprep.errors import InputError, ShapeError
from pcprep.export.classes import as_in_source
from pcprep.fields import CENTER, SCALE, SEGMENT
from pcprep.formats.memory import as_shape
from pcprep.formats.seg import parse_labels, with_labels
from pcprep.items import Arrays, Items
from pcprep.kernels.frame import z_up
from pcprep.output import Output, unknown_id
from pcprep.parameters import Reading
from pcprep.progress import counted, file_stem
from pcprep.report.render import BLUE, GREY, HUES, ORANGE
from pcprep.report.subjects import Cubes, Subject
from pcprep.shape import Shape
from pcprep.sources.files import seg_beside
from pcprep.sources.layouts import Entry
from pcprep.sources.record import Source
from pcprep.stage import Chain, Stage
from pcprep.stages import Fps, Resample, Voxelize
from pcprep.store.sparse import cells_of_runs

log = logging.getLogger(__name__)


class Panel(NamedTuple):
    title: str
    note: str
    subject: Subject
    hue: str  # For when no attribute colours it.


class Frame(NamedTuple):
    """A shape's unit sphere, in the source's units."""

    center: np.ndarray
    scale: float

    @classmethod
    def of(cls, items: Items, row: int = 0) -> "Frame":
        return cls(items.arrays[CENTER.name][row], float(items.arrays[SCALE.name][row]))


@dataclass(frozen=True)
class Figure:
    title: str
    note: str
    panels: list[Panel]
    frame: Frame
    stem: str  # Of its file's default name.
    parts: Sequence[str] = ()  # The names of `segment`'s numbers.


def figure_of_file(given: Any, reading: Reading, dataset: Path | None, extra: Sequence[Stage] = ()) -> Figure:
    """A file, or a shape in memory, as the outputs of `dataset` would hold it, or else as the defaults would."""
    is_file = isinstance(given, str | os.PathLike)
    path = Path(given if is_file else "shape")
    up = reading.up or formats.up_of(path.name)
    note = f"{up.upper()} is {'up' if reading.up else 'taken to be up'}"
    log.info("%s: %s", path, note)
    shape = z_up(read_with_seg(path, reading.columns) if is_file else as_shape(given, reading.columns), up)
    outputs = Freshness(dataset).fresh_outputs() if dataset else []
    chains = [output.lineage.chain for output in outputs]
    first, derived = chains[0][0] if chains else Resample(), [chain for chain in chains if len(chain) > 1]
    try:
        frame, panels = _preview(shape, first, [*derived, *_added(first, derived, extra)])
    except ShapeError as error:
        raise ShapeError(f"{path}: {error}") from None
    parts = _names_for(shape, outputs[0].lineage.published_parts if outputs else {})
    return Figure(path.name, note, _in_order([_source_panel(shape), *panels]), frame, path.stem, parts)


def read_with_seg(path: Path, columns: str | None) -> Shape:
    shape = formats.read(path, columns)
    if seg := seg_beside(path):
        try:
            formats.require_within_limit(seg.stat().st_size)
            return with_labels(shape, parse_labels(seg.read_bytes()))
        except ShapeError as error:
            raise ShapeError(f"{path}: its labels are in {seg}: {error}") from None
    return shape


def _names_for(shape: Shape, published: Mapping[str, Mapping[str, int]]) -> Sequence[str]:
    """Return a dataset's names for a file's labels, if those are the parts of one of its categories."""
    labels = set(np.unique(shape.attributes.get(SEGMENT.name, ())).tolist()) - {-1} if published else set()
    return part_names(published) if any(labels <= set(parts.values()) for parts in published.values()) else ()


def figure_of_labels(title: str, points: Any, labels: Mapping[str, Any], parts: Sequence[str]) -> Figure:
    """One upright cloud, with a panel for each of its labellings."""
    shape, panels = points if isinstance(points, Shape) else Shape(points), []
    for caption, array in labels.items():
        try:
            cloud = as_shape(Shape(shape.points, shape.faces, attributes={SEGMENT.name: array}))
        except ShapeError as error:
            raise ShapeError(f"{title}, {caption}: {error}") from None
        panels.append(Panel(caption, "", cloud, GREY))
    center = cloud.points.mean(axis=0)
    frame = Frame(center, float(np.linalg.norm(cloud.points - center, axis=1).max()) or 1.0)
    return Figure(title, "", panels, frame, "labels", parts)


def figure_of_id(name: str, dataset: Path, extra: Sequence[Stage] = ()) -> Figure:
    """A shape as its dataset's outputs hold it. Without the source, the resampled points stand in for it."""
    freshness = Freshness(dataset)
    source, outputs = freshness.source, freshness.fresh_outputs()
    entries = {entry.id: entry for entry in source.entries} if source else {}
    holders = [output for output in outputs if name in output.places]
    if name not in entries and not holders:
        raise unknown_id(name, entries or {one for output in outputs for one in output.places}, dataset)
    if not (source and name in entries and source.is_present and source.container.exists()):
        if extra or not holders:
            raise InputError(f"{name} has to be read from the source of {dataset}, which is gone")
        frame, panels = _stored(name, holders, with_points=True)
        split, shard, row = holders[0].places[name]
        note = f"{holders[0].classes[shard.labels[row]]}, {split}; no source"
        return Figure(name, note, panels, frame, file_stem(name), part_names(holders[0].lineage.published_parts))
    entry = entries[name]
    try:
        frame, panels = _with_source(source, entry, holders, extra)
    except ShapeError as error:
        raise ShapeError(f"{source.container}/{entry.file}: {error}") from None
    note = f"{source.classes[entry.label]}, {entry.split}"
    return Figure(name, note, _in_order(panels), frame, file_stem(name), part_names(source.parts))


def _with_source(
    source: Source, entry: Entry, holders: list[Output], extra: Sequence[Stage]
) -> tuple[Frame, list[Panel]]:
    shape = source.member(entry).read(source.container, source.columns)
    cached = [output.lineage.chain for output in holders]
    first = cached[0][0] if cached else Resample()
    wanted = _added(first, cached, extra)
    frame, panels = _stored(entry.id, holders, with_points=False) if holders else (None, [])
    if wanted or frame is None:
        frame, previews = _preview(shape, first, wanted)
        panels += [panel._replace(note=f"{panel.note}; not cached") for panel in previews]
    return frame, [_source_panel(shape), *panels]


def _stored(name: str, holders: list[Output], with_points: bool) -> tuple[Frame, list[Panel]]:
    """The panels of what is cached. Voxels are stored without their frame, which is that of their points."""
    frames = {
        output.lineage.chain[0]: Frame.of(output.read(shard, [CENTER.name, SCALE.name]), row)
        for output in holders
        for _, shard, row in [output.places[name]]
        if CENTER.name in output.schema
    }
    first, panels = next(iter(frames.values()), Frame(np.zeros(3), 1.0)), []
    for output in holders:
        chain, (_, shard, row) = output.lineage.chain, output.places[name]
        if with_points or len(chain) > 1:
            panels.append(_panel(chain, output.read(shard), row, frames.get(chain[0], first)))
    return first, panels


def _preview(shape: Shape, first: Stage, wanted: Sequence[Chain]) -> tuple[Frame, list[Panel]]:
    """The shape's frame under the stage `first`, and the panels of what the chains in `wanted` would make of it."""
    made = replay([(first,), *wanted], shape)
    if made[first,].rejected:
        raise made[first,].rejected[0]
    panels = []
    for chain in wanted:
        if len(made[chain]) and not made[chain].rejected:
            panels.append(_panel(chain, made[chain], 0, Frame.of(made[chain[:1]])))
        else:  # The other panels help to see why.
            log.warning("Not drawing %s: %s", chain[-1].output, made[chain].rejected.get(0, "it is empty"))
    return Frame.of(made[first,]), panels


def _added(first: Stage, present: Sequence[Chain], extra: Sequence[Stage]) -> list[Chain]:
    """The chains of `extra` that are not present, and the default one of each stage that would have no panel."""
    assert isinstance(first, Resample)
    stages = [chain[-1] for chain in present]
    defaults = [Fps(min(Fps.npoint, first.points)), Voxelize()]
    lacking = [one for one in defaults if not any(type(other) is type(one) for other in (*stages, *extra))]
    return [(first, stage) for stage in dict.fromkeys([*extra, *lacking]) if stage not in stages]


def _in_order(panels: list[Panel]) -> list[Panel]:
    return sorted(panels, key=lambda panel: HUES.index(panel.hue))


def _source_panel(shape: Shape) -> Panel:
    size = counted(len(shape.points), "point") if shape.faces is None else counted(len(shape.faces), "triangle")
    return Panel("source", size, shape, GREY)


def _panel(chain: Chain, items: Items, row: int, frame: Frame) -> Panel:
    stage, grid = chain[-1], items.schema.grid
    if grid is None:
        cloud = items.shape(row)
        points = cloud.points.astype(np.float64) * frame.scale + frame.center
        attributes = {name: as_in_source(items.schema[name], array) for name, array in cloud.attributes.items()}
        hue = BLUE if len(chain) > 1 else GREY
        return Panel(stage.output, counted(len(points), "point"), Shape(points, attributes=attributes), hue)
    size = getattr(stage, "voxel_size", None) or 2 * frame.scale / grid
    occupied, attributes = _cells(items, row, grid)
    cubes = Cubes(occupied, frame.center - size * grid / 2, size, attributes)
    return Panel(stage.output, counted(int(np.count_nonzero(occupied)), "cell"), cubes, ORANGE)


def _cells(items: Items, row: int, grid: int) -> tuple[np.ndarray, Arrays]:
    """Return an item's unturned (G, G, G) grid of booleans, and the attributes of its occupied cells in their order."""
    arrays, lengths = items.arrays, items.arrays["lengths"]
    span = slice(start := lengths[:row].sum(), start + lengths[row, 0])
    cells = cells_of_runs(arrays["runs"][span]) if "runs" in arrays else arrays["cells"][span]
    occupied = np.zeros((grid, grid, grid), bool)
    occupied.reshape(-1)[cells] = True
    if not (fields := items.schema.attributes):
        return occupied, {}
    repeats = arrays["runs"][span, 1] if "runs" in arrays else 1
    rows = np.arange(span.start, span.stop).repeat(repeats)[cells.argsort(kind="stable")]
    return occupied, {field.name: as_in_source(field, arrays[field.name][rows]) for field in fields}
