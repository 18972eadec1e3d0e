"""An output's points in the layouts that other tools read."""

import os
from pathlib import Path

from pcprep.errors import InputError
from pcprep.export.modelnet import LISTED_FOLDER, export_dataset
from pcprep.export.ply import export_shape
from pcprep.output import Output
from pcprep.progress import file_stem
from pcprep.store.target import require_unused

USUAL_NPOINT = 2048


def target_for(id: str | None, out: str | os.PathLike[str] | None) -> Path:
    """Return where an export of one shape, or of all, goes. It is an error if something is there."""
    target = Path(out or (f"{file_stem(id)}.ply" if id else LISTED_FOLDER))
    if id and target.suffix.lower() != ".ply":
        raise InputError(f"--out must end in .ply, and {target} does not")
    require_unused(target)
    return target


def export(output: Output, id: str | None, npoint: int, target: Path) -> str:
    """Write the first `npoint` points of one shape, or of all, and return a line that says what was written."""
    return export_shape(output, id, npoint, target) if id else export_dataset(output, npoint, target)
