"""What `show` draws of a scene: a bounded sample of its source, and of each output's blocks."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pcprep import formats
from pcprep.engine.freshness import Freshness
from pcprep.errors import InputError, ShapeError
from pcprep.fields import CENTER, SEGMENT
from pcprep.formats.memory import as_shape
from pcprep.kernels.frame import z_up
from pcprep.output import Output, unknown_id
from pcprep.parameters import Reading
from pcprep.progress import counted, file_stem
from pcprep.report.coloring import HEIGHT, OWN_COLORS, Coloring, choose_coloring, legend_palette
from pcprep.report.panels import read_with_seg
from pcprep.report.subjects import attributes_of
from pcprep.shape import Shape, joined
from pcprep.sources.files import seg_beside
from pcprep.sources.legend import Legend, read_legend
from pcprep.sources.record import Source, find_source
from pcprep.stages.blocks import OWN

MAX_DRAWN_POINTS = 1_500_000  # About twice the pixels of a view.
_SPELLINGS = {"class": SEGMENT.name, "z": HEIGHT} | dict.fromkeys(("color", "colour", "colours"), OWN_COLORS.name)


class ScenePanel(NamedTuple):
    title: str
    note: str
    cloud: Shape  # With the indices of its figure's legend as `segment`.
    outlines: Sequence[np.ndarray] = ()  # The (2, 3) corners of each block.


@dataclass(frozen=True)
class SceneFigure:
    title: str
    note: str
    panels: list[ScenePanel]
    legend: Legend
    stem: str  # Of its file's default name.

    def coloring(self, color_by: str | None) -> Coloring | None:
        """Return the coloring that is asked for, or else by class, or else by the scene's colours, or by height."""
        arrays = [values_of(panel.cloud) for panel in self.panels]
        labels = arrays[0].get(SEGMENT.name, np.zeros(1))
        usual = SEGMENT.name if labels.min() < labels.max() else OWN_COLORS.name
        name = _spelt(color_by) if color_by else usual if usual in arrays[0] else HEIGHT
        coloring = choose_coloring(arrays, name, self.title)
        if coloring is None or coloring.name != SEGMENT.name:
            return coloring
        indices = range(len(self.legend.classes) or max(int(coloring.marks[-1]), 0) + 1)
        present = indices if self.legend.classes else [int(mark) for mark in coloring.marks if mark >= 0]
        names = list(map(self.legend.name, indices))
        return replace(coloring, names=names, palette=legend_palette(self.legend, present))


def values_of(cloud: Shape) -> dict[str, np.ndarray]:
    """Return all that a scene's points can be coloured by."""
    return {HEIGHT: cloud.points[:, 2]} | attributes_of(cloud)


def is_scene(given: Any, dataset: Path | None) -> bool:
    """Whether to draw a file as a scene: beside a dataset of scenes, or if it is a survey and no dataset's object."""
    source = find_source(dataset) if dataset else None
    if not isinstance(given, str | os.PathLike):
        return bool(source and source.is_scenes)
    suffix = formats.suffix_of(os.fspath(given))
    return source.is_scenes if source and (source.is_scenes or suffix in source.formats) else suffix in formats.SURVEYS


def scene_of_file(given: Any, reading: Reading, dataset: Path | None, color_by: str | None) -> SceneFigure:
    """A file or a cloud in memory. It gets a dataset's columns if it has its format, and its legend if that fits."""
    path = Path(given if (is_file := isinstance(given, str | os.PathLike)) else "scene")
    source, suffix = find_source(dataset) if dataset else None, formats.suffix_of(path.name)
    up, is_survey = reading.up or formats.up_of(path.name), suffix in formats.SURVEYS
    columns = reading.columns or (source.reading.columns if source and suffix in source.formats else None)
    if is_survey and not seg_beside(path):
        try:
            with formats.open_survey(path) as survey:
                cloud, count = _sampled(z_up(chunk, up) for chunk in survey.chunks(_wanted(color_by)))
        except ShapeError as error:
            raise ShapeError(f"{path}: {error}") from None
    else:
        cloud, count = _sampled([z_up(read_with_seg(path, columns) if is_file else as_shape(given, columns), up)])
    legend = read_legend(Path(reading.segments)) if reading.segments else Legend(is_asprs=is_survey)
    if (numbers := cloud.attributes.get(SEGMENT.name)) is not None:
        known = source.legend if source and not reading.segments else None
        legend = known if known and known.classes and (known.indices(numbers) >= 0).mean() > 0.5 else legend
        cloud.attributes[SEGMENT.name] = legend.indices(numbers)
    note = f"{up.upper()} is {'up' if reading.up else 'taken to be up'}"
    return SceneFigure(path.name, note, [ScenePanel("source", counted(count, "point"), cloud)], legend, path.stem)


def scene_of_id(name: str, dataset: Path, color_by: str | None) -> SceneFigure:
    """A scene of a dataset beside the blocks that each fresh output has of it, or else one block."""
    freshness = Freshness(dataset)
    source, outputs = freshness.source, freshness.fresh_outputs(blocks=True)
    entries = {entry.id: entry for entry in source.entries} if source else {}
    splits = {one: split for output in outputs for one, split in scenes_of(output).items()}
    if name not in entries:
        splits |= {block: place[0] for output in outputs for block, place in output.places.items()}
    splits |= {one: entry.split for one, entry in entries.items()}
    if name not in splits:
        raise unknown_id(name, entries or splits, dataset)
    panels = [panel for output in outputs if (panel := blocks_panel(output, name, _wanted(color_by)))]
    if source and name in entries and source.is_present and source.container.exists():
        first = _source_panel(source, name, _wanted(color_by))
        panels = [first, *(_with_intensity_as_in(first.cloud, panel) for panel in panels)]
    elif not panels:
        raise InputError(f"{name} has to be read from the source of {dataset}, which is gone")
    legend = source.legend if source and source.legend else outputs[0].lineage.legend
    return SceneFigure(name, splits[name], panels, legend or Legend(), file_stem(name))


def scenes_of(output: Output) -> dict[str, str]:
    """Return the split of each scene that an output has blocks of."""
    shards = output.manifest.shards
    return {owner: split for split in shards for shard in shards[split] for owner in shard.owners}


def blocks_panel(output: Output, name: str, wanted: Sequence[str] | None) -> ScenePanel | None:
    """Return the blocks of a scene, less their margins, or the one block with this id. Shards are read one by one."""
    fields = [one for one in output.schema if wanted is None or one in (*wanted, OWN.name, *output.schema.geometry)]
    outlines = []

    def clouds() -> Iterator[Shape]:
        for shard in output.manifest.all_shards:
            if rows := [row for row, ids in enumerate(zip(shard.ids, shard.owners, strict=True)) if name in ids]:
                items = output.read(shard, {*fields, CENTER.name})
                for row in rows:
                    block = items.shape(row)
                    block = block.take(block.attributes.pop(OWN.name) > 0)
                    points = block.points + items.arrays[CENTER.name][row]
                    outlines.append(np.stack([points.min(axis=0), points.max(axis=0)]))
                    yield replace(block, points=points)

    if name not in output.places and name not in scenes_of(output):
        return None
    cloud, count = _sampled(clouds())
    note = f"{counted(count, 'point')} in {counted(len(outlines), 'block')}"
    return ScenePanel(output.name, note, cloud, outlines if len(outlines) > 1 else ())


def _source_panel(source: Source, name: str, wanted: Sequence[str] | None) -> ScenePanel:
    member = source.member(next(entry for entry in source.entries if entry.id == name))
    try:
        if path := member.survey(source.container):
            with formats.open_survey(path) as survey:
                cloud, count = _sampled(map(member.prepared, survey.chunks(wanted)))
        else:
            cloud, count = _sampled([member.read(source.container, source.columns, wanted)])
    except ShapeError as error:
        raise ShapeError(f"{source.container}/{member.file.name}: {error}") from None
    return ScenePanel("source", counted(count, "point"), cloud)


def _with_intensity_as_in(scene: Shape, blocks: ScenePanel) -> ScenePanel:
    """Return a panel with the scene's intensities in place of the ranks that blocks hold, so that one key fits both."""
    if "intensity" not in scene.attributes or "intensity" not in (arrays := blocks.cloud.attributes):
        return blocks
    ordered = np.sort(scene.attributes["intensity"])
    values = ordered[(arrays["intensity"] * (len(ordered) - 1)).astype(np.intp)]
    return blocks._replace(cloud=replace(blocks.cloud, attributes=arrays | {"intensity": values}))


def _spelt(color_by: str) -> str:
    return _SPELLINGS.get(color_by.lower(), color_by.lower())


def _wanted(color_by: str | None) -> list[str] | None:
    """Return the attributes to read. For a name that may be a mistake that is all, which the error can then list."""
    if color_by is None:
        return [SEGMENT.name, OWN_COLORS.name]
    return [name] if (name := _spelt(color_by)) in (SEGMENT.name, HEIGHT, "none") else None


def _sampled(chunks: Iterable[Shape]) -> tuple[Shape, int]:
    """Return at most `MAX_DRAWN_POINTS` of some chunks' points, each as likely as any other, and how many there are."""
    random, share, count = np.random.default_rng(0), 1.0, 0
    kept: list[Shape] = []
    for chunk in chunks:
        count += len(chunk.points)
        cloud = Shape(chunk.points, attributes=chunk.attributes)
        kept.append(cloud if share == 1 else cloud.take(random.random(len(cloud.points), np.float32) < share))
        while sum(len(one.points) for one in kept) > MAX_DRAWN_POINTS:
            share *= 0.7
            kept = [one.take(random.random(len(one.points), np.float32) < 0.7) for one in kept]
    if count == 0:
        raise ShapeError("it has no points")
    return joined(kept), count
