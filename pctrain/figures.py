"""The matplotlib figure on which pictures of runs are drawn. It needs no screen, and touches no global state."""

from pathlib import Path
from typing import Any

from pcprep.errors import InputError
from pcprep.extras import optional
from pcprep.store.atomic import replacing


def figure_for(path: Path, width: float, height: float) -> Any:
    """An empty figure of this size in inches, if the suffix of `path` names a format that it can be saved in."""
    figure = optional("matplotlib.figure").Figure(figsize=(width, height), dpi=150, layout="constrained")
    if path.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise InputError(f"{path}: the name of a picture must end in .png, .svg or .pdf")
    if not path.parent.is_dir() or path.is_dir():
        raise InputError(f"{path}: a picture must be a file, in a folder that exists")
    return figure


def save(figure: Any, path: Path) -> None:
    """Write the picture whole or not at all, so that a failure leaves an earlier file as it was."""
    with replacing(path) as private:
        figure.savefig(private, format=path.suffix[1:].lower())
