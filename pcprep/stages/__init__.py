"""The stages by name. A new one is a file with a `Stage`, and a line here."""

from pcprep.errors import InputError
from pcprep.stage import Stage
from pcprep.stages.blocks import Blocks
from pcprep.stages.fps import Fps
from pcprep.stages.resample import Resample
from pcprep.stages.voxelize import Voxelize

STAGES: dict[str, type[Stage]] = {stage.name: stage for stage in (Resample, Fps, Voxelize, Blocks)}
"""Each comes after its parent."""


def register_stage[Declared: type[Stage]](stage: Declared) -> Declared:
    """Make a stage known to datasets, recipes, the commands and `predict`. It can be used as a decorator."""
    parents = {name: other for name, other in STAGES.items() if other is not Blocks}
    if stage.parent not in parents.values():
        raise InputError(f"the parent of {stage.name} must be a registered stage: one of {', '.join(parents)}")
    if any(stage.prefix == other.prefix for name, other in STAGES.items() if name != stage.name):
        raise InputError(f"the outputs of another stage are already named {stage.prefix}")
    STAGES[stage.name] = stage
    return stage
