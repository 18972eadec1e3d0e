"""From a dataset to the outputs that were asked for, by way of the points that they are made from."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pcprep.errors import InputError
from pcprep.parameters import Fps, Resample, Stage, Work
from pcprep.sources.record import Source, load_source
from pcprep.sources.scan import refresh
from pcprep.stages.devices import require_usable
from pcprep.stages.outcome import Outcome
from pcprep.stages.runner import build
from pcprep.store.cache import locked, published_outputs
from pcprep.store.manifest import load_manifest


def resample(dataset: Path, settings: Resample, work: Work) -> Outcome:
    with locked(dataset):
        return next(build(refresh(load_source(dataset)), [settings], None, work))


def derive(dataset: Path, wanted: Sequence[Stage], points: int | None, work: Work) -> Iterator[Outcome]:
    """Make outputs from `points-<points>`, or else from the only points that exist, or else from the default.

    The points are rebuilt with their own settings if they are stale. They are reported only if they were.
    """
    require_usable(work)
    with locked(dataset):
        source = refresh(load_source(dataset))
        settings = choose_points(dataset, points)
        require_enough(wanted, settings.points, f"{settings.output} has")
        stored = dataset / settings.output in published_outputs(dataset)
        [parent] = build(source, [settings], None, replace(work, format=None) if stored else work)
        if parent.seconds is not None:
            yield parent
        yield from build_from(source, parent, wanted, work)


def build_from(source: Source, parent: Outcome, wanted: Sequence[Stage], work: Work) -> Iterator[Outcome]:
    """One pass over the points, for all stages. The caller holds the lock."""
    longest = max(shard.notes["longest"] for shard in parent.manifest.all_shards)
    require_enough(wanted, longest, f"the longest cloud of {parent.output} has")
    yield from build(source, list(dict.fromkeys(wanted)), parent, work)


def choose_points(dataset: Path, points: int | None, otherwise: Resample | None = None) -> Resample:
    """The settings of the points that exist, at the size asked for if any. Or else `otherwise`, or new ones."""
    asked = None if points is None else Resample(points)
    outputs = [output for output in published_outputs(dataset) if output.name.startswith(f"{Resample.prefix}-")]
    outputs = [output for output in outputs if asked is None or output.name == asked.output]
    if len(outputs) > 1:
        choices = " or ".join(f"--{output.name.replace('-', ' ')}" for output in outputs)
        raise InputError(f"{dataset} has several sets of points to start from. Choose one with {choices}")
    return load_manifest(outputs[0]).resampling if outputs else otherwise or asked or Resample()


def require_enough(wanted: Sequence[Stage], points: int, whose: str) -> None:
    npoint = max((settings.npoint for settings in wanted if isinstance(settings, Fps)), default=0)
    if npoint > points:
        raise InputError(
            f"{npoint:,} points cannot be picked: {whose} {points:,}. "
            "Lower --npoint or, if the source has more to give, raise --points"
        )
