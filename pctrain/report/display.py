"""Lines, tables and figures for people. Users' names stay text in each."""

import html
import io
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MethodType
from typing import Any

from pcprep import InputError
from pcprep.toolkit import counted, optional, printable, replacing
from pctrain.run import RECORD, RESULT, SCORES, Metrics, PathLike, Run, validation_score

WORST_SHOWN = 10

# What Markdown would act on. An underscore within a word is plain text, and so is an ampersand that starts no entity.
_MARKUP = re.compile(r"[\\`*\[|$~]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])")


def epoch_text(run: Run, metrics: Metrics, time_left: str) -> str:
    score, name = validation_score(metrics), "" if run.task == "classify" else "mIoU "
    validation = "" if score is None else f", validation {name}{score:.1%}"
    unit = "crops" if run.task == "scene" else "shapes"
    return (
        f"epoch {metrics['epoch']}/{run.training.epochs}: loss {metrics['loss']:.3f}, "
        f"train {metrics['train_accuracy']:.1%}{validation}, {metrics['samples_per_s']:,.0f} {unit}/s"
        + f", {time_left}"
        * bool(time_left)
    )


def finished_text(run: Run) -> str:
    history, result = run.history(), run.result()
    seconds, kept = sum(metrics["seconds"] for metrics in history), run.kept_epoch(history)
    line = printable(f"{run.folder}: {run.architecture} trained to epoch {run.training.epochs} in {seconds:,.0f} s")
    if (score := validation_score(kept)) is not None:
        which = "the last" if kept is history[-1] else "the best"
        line += f"\nkept epoch {kept['epoch']}, {which}, with {score:.2%} in validation"
    return (
        f"{line}\ntest {scores_text(run.task, result)}{_left_out_text(result.get('left_out', 0))}" if result else line
    )


def scores_text(task: str, result: Mapping[str, Any]) -> str:
    scores = ", ".join(f"{title} {result[name]:.2%}" for name, title in SCORES[task].items())
    if task == "scene":
        points = counted(result["points"], "point" if result["whole_clouds"] else "stored point")
        return f"{scores}, on {points} of {counted(result['samples'], 'scene')}"
    extent = "" if result.get("whole_clouds", True) else "the stored samples of "
    return f"{scores}, on {extent}{result['samples']:,} shapes"


def summary_lines(task: str, scores: Any) -> list[str]:
    """Return the lines with which `eval` ends."""
    line = scores_text(task, scores.as_json()) + _left_out_text(scores.left_out)
    return [line, f"voted {scores_text(task, voted.as_json())}"] if (voted := scores.voted) else [line]


def _left_out_text(shapes: int | None) -> str:
    if shapes is None:
        return ", some of which may have been trained on"
    return f"; left out {counted(shapes, 'shape')} that the run was trained on" if shapes else ""


@dataclass(frozen=True)
class Table:
    header: Sequence[object]
    rows: Sequence[Sequence[object]]

    def __str__(self) -> str:
        """The table aligned for a terminal. It is also Markdown, and neither acts on anything in a cell."""
        cells = [[escaped(str(cell)) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)

    def html(self, caption: str = "") -> str:
        """Return the table for a notebook. Its classes keep MathJax from reading a `$` in a name."""

        def tags(tag: str, cells: Sequence[object]) -> str:
            return "".join(f"<{tag}>{html.escape(printable(str(cell)))}</{tag}>" for cell in cells)

        body = "".join(f"<tr>{tags('td', row)}</tr>" for row in self.rows)
        head = f"{tags('caption', [caption] if caption else [])}<thead><tr>{tags('th', self.header)}</tr></thead>"
        return f'<table class="tex2jax_ignore mathjax_ignore">{head}<tbody>{body}</tbody></table>'


def escaped(text: str) -> str:
    """Return text on which neither a terminal nor Markdown acts."""
    return printable(_MARKUP.sub(r"\\\g<0>", text)).replace("<", "&lt;")


def figure_for(width: float, height: float) -> Any:
    """Return an empty matplotlib figure of this size in inches. A notebook shows it, with or without pyplot."""
    figure = optional("matplotlib.figure").Figure(figsize=(width, height), dpi=150, layout="constrained")
    figure._repr_png_ = MethodType(_png, figure)
    return figure


def _png(figure: Any) -> bytes:
    figure.savefig(png := io.BytesIO(), format="png", dpi=100)
    return png.getvalue()


def save_figure(figure: Any, path: PathLike | None) -> Any:
    """Write a figure to `path`, if there is one, whole or not at all, and return it. The suffix gives the format."""
    if path is not None:
        path = Path(path)
        if (suffix := path.suffix[1:].lower()) not in figure.canvas.get_supported_filetypes():
            raise InputError(f"{path}: the name of a picture must end in .png, .svg or .pdf")
        require_writable(path, "a picture")
        with replacing(path) as private:
            figure.savefig(private, format=suffix)
    return figure


def require_writable(path: Path, what: str, suffixes: Sequence[str] = ()) -> None:
    """Raise unless `what` can be saved at a path, which must have one of any `suffixes` and be no record of a run."""
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: the name of {what} must end in {', '.join(suffixes[:-1])} or {suffixes[-1]}")
    if not path.parent.is_dir() or path.is_dir():
        raise InputError(f"{path}: {what} must be a file, in a folder that exists")
    if path.name.lower() in (RECORD, RESULT) and (path.parent / RECORD).exists():
        raise InputError(f"{path} is a run's own record. Choose another --out")


def tensorboard_observer() -> Callable[[Run, Metrics], None]:
    """Return an observer for `fit`, which writes each epoch's metrics to the run's `tensorboard` folder."""
    optional("tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    def observe(run: Run, metrics: Metrics) -> None:
        with SummaryWriter(run.folder / "tensorboard") as writer:
            for name in metrics.keys() - {"epoch"}:
                writer.add_scalar(name, metrics[name], metrics["epoch"])

    return observe
