"""Which points are exported."""

from pathlib import Path

from pcprep.parameters import Fps, Work
from pcprep.stages import pipeline
from pcprep.stages.freshness import Freshness
from pcprep.stages.stored import Stored, fresh_outputs, note_built

USUAL_NPOINT = 2048


def choose_sample(dataset: Path, npoint: int | None, points: int | None, work: Work) -> tuple[Stored, int]:
    """An `fps-*` output, and how long a prefix of it to take. One is made if none is large enough.

    Args:
        npoint: By default the usual 2,048, or as many as the dataset has if that is fewer.
        points: The size of the `points-*` output that the sample must come from.
    """
    freshness = Freshness(dataset)
    outputs = [output for output in fresh_outputs(freshness) if output.has_points]
    outputs = [output for output in outputs if points in (None, output.manifest.resampling.points)]
    if npoint is None:
        tells_size = any(output.manifest.stage == "resample" or output.npoint >= USUAL_NPOINT for output in outputs)
        if not outputs or (not tells_size and freshness.source and freshness.source.is_present):
            resampling = pipeline.choose_points(dataset, points)
            outputs.append(note_built(pipeline.resample(dataset, resampling, work)))
        npoint = min(USUAL_NPOINT, max(map(_longest, outputs)))
    settings = Fps(npoint)
    if enough := [output for output in outputs if output.manifest.stage == "fps" and output.npoint >= npoint]:
        return enough[0], npoint
    return [note_built(outcome) for outcome in pipeline.derive(dataset, [settings], points, work)][-1], npoint


def _longest(output: Stored) -> int:
    return max(shard.notes.get("longest", output.npoint) for shard in output.manifest.all_shards)
