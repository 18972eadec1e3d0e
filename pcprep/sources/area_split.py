"""Holding out a part of a source's only scene: a strip at one end, with a gap before it.

Points that are drawn at random would each have a neighbour in the training set, and score far too high.
"""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from pcprep.errors import InputError, ShapeError
from pcprep.formats import open_survey
from pcprep.progress import printable
from pcprep.shape import Shape
from pcprep.sources.areas import Area
from pcprep.sources.record import Source
from pcprep.store.hashing import fingerprint

_GAP_SPACINGS, _WIDEST_GAP = 100, 0.05  # The gap is so many distances between points, or this share of the length.
_MOST_READ = 4_000_000  # Of a larger survey, only the first points of some compressed chunks are read.
_CHUNK, _RUNS, _RUN = 50_000, 500, 100


def split_by_area(source: Source) -> Source:
    """Return the source with its one entry as two, of which that for testing has about `test_fraction` of the points.

    The cut runs across the scene's longer side. An even seed takes the east or north end, and an odd one the other.
    """
    [entry], share = source.entries, source.reading.test_fraction or 0
    try:
        points, count = _sample(source)
    except ShapeError as error:
        raise InputError(printable(f"{source.container / entry.file}: {error}")) from None
    low, high = np.percentile(points[:, :2], [0.5, 99.5], axis=0)  # A few strays must not decide.
    axis, is_upper = int((high - low).argmax()), (source.reading.seed or 0) % 2 == 0
    length, width = sorted(high - low, reverse=True)
    gap = min(_GAP_SPACINGS * math.sqrt(length * (width or length) / count), _WIDEST_GAP * length)
    if not gap:
        raise InputError("the one scene has no extent to split. Import it with --test-fraction 0")
    cut = float(np.quantile(points[:, axis], 1 - share if is_upper else share))
    digits = 1 - math.floor(math.log10(gap))  # Round figures can be typed into a GIS.
    cut, gap = round(cut, digits), round(float(gap), digits)
    start, end = (round(cut - gap, digits), cut) if is_upper else (cut, round(cut + gap, digits))
    below, above = (Area(east=start), Area(west=end)) if axis == 0 else (Area(north=start), Area(south=end))
    splits = {"test": above if is_upper else below, "train": below if is_upper else above}
    if empty := [split for split, area in splits.items() if not area.holds(points).any()]:
        raise InputError(f"--test-fraction {share} leaves no points of the one scene to {empty[0]} on. Give another")
    areas = {f"{entry.id}_{split}": area for split, area in splits.items()}
    note = f"Split by area: {'; '.join(f'{split} is where {area}' for split, area in splits.items())}"
    return replace(
        source,
        entries=[entry._replace(id=name, split=split) for name, split in zip(areas, splits, strict=True)],
        areas=areas,
        digest=fingerprint(source.digest, areas),
        notes=(*source.notes, f"{note}; the gap of {gap:g} between them is left out"),
    )


def _sample(source: Source) -> tuple[np.ndarray, int]:
    """Return (N, 3) upright points from all over the scene, and how many it has in all."""
    member = source.member(source.entries[0])
    if (survey := member.survey(source.container)) and (runs := _runs_of(survey)):
        return member.prepared(Shape(runs[0])).points, runs[1]
    points = member.read(source.container, source.columns, attributes=()).points
    return points, len(points)


def _runs_of(survey: Path) -> tuple[np.ndarray, int] | None:
    """Return the same for a large LAS or LAZ in its own axes, and None for one that is quickly read whole."""
    import laspy

    from pcprep.formats.library import blaming_the_file

    with open_survey(survey) as checked:
        if (count := checked.count) <= _MOST_READ:
            return None
        next(checked.records({}))  # This checks the counts and the table of chunks, which laspy would trust.
    runs = []
    with blaming_the_file("LAS"), laspy.open(survey, laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False) as reader:
        for start in range(0, count, _CHUNK * math.ceil(count / _CHUNK / _RUNS)):
            reader.seek(start)
            run = reader.read_points(_RUN)
            runs.append(np.column_stack([run.x, run.y, run.z]))
    return np.concatenate(runs), count
