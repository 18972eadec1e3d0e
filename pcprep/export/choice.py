"""Which points are exported, and where they may go."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pcprep.errors import InputError
from pcprep.parameters import Fps, Resample, Work
from pcprep.stages import pipeline
from pcprep.stages.freshness import Freshness
from pcprep.stages.stored import Stored, fresh_outputs, note_built
from pcprep.store.atomic import replacing

USUAL_NPOINT = 2048


def choose_sample(dataset: Path, npoint: int | None, points: int | None, work: Work) -> tuple[Stored, int]:
    """An `fps-*` output, and how long a prefix of it to take. One is made if none is large enough.

    Args:
        npoint: By default the usual 2,048, or as many as the dataset has if that is fewer.
        points: The size of the `points-*` output that the sample must come from.
    """
    outputs = [output for output in fresh_outputs(Freshness(dataset)) if output.has_points]
    outputs = [output for output in outputs if points in (None, output.manifest.resampling.points)]
    if npoint is None:
        outputs = outputs or [
            note_built(pipeline.resample(dataset, pipeline.choose_points(dataset, _sized(points)), work))
        ]
        npoint = min(USUAL_NPOINT, max(map(_longest, outputs)))
    settings = Fps(npoint)
    if enough := [output for output in outputs if output.manifest.stage == "fps" and output.npoint >= npoint]:
        return enough[0], npoint
    return [note_built(outcome) for outcome in pipeline.derive(dataset, [settings], points, work)][-1], npoint


def _sized(points: int | None) -> Resample | None:
    return None if points is None else Resample(points)


def _longest(output: Stored) -> int:
    return max(shard.notes.get("longest", output.npoint) for shard in output.manifest.all_shards)


def require_unused(target: Path) -> None:
    """An empty folder will do, unless it is the one that the user stands in."""
    is_spare = target.is_dir() and not any(target.iterdir()) and not target.samefile(".")
    if target.exists() and not is_spare:
        raise InputError(f"{target} exists, and an export never overwrites. Remove it, or choose another --out")


@contextmanager
def creating(target: Path) -> Iterator[Path]:
    """A private path, which becomes `target` if the block succeeds and nothing has taken that name meanwhile."""
    require_unused(target)
    target.resolve().parent.mkdir(parents=True, exist_ok=True)
    with replacing(target.resolve()) as private:
        yield private
        require_unused(target)
