"""What the commands print."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

from pcprep.progress import counted, printable

if TYPE_CHECKING:
    from pctrain.classifier import Prediction
    from pctrain.run import Run
    from pctrain.scores import Scores

# What Markdown would act on. An underscore within a word is plain text, and so is an ampersand that starts no entity.
_MARKUP = re.compile(r"[\\`*\[|$~]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])")


def epoch(run: "Run", metrics: Mapping[str, float]) -> str:
    validation = f", validation {metrics['val_accuracy']:.1%}" if "val_accuracy" in metrics else ""
    return (
        f"epoch {metrics['epoch']}/{run.training.epochs}: loss {metrics['loss']:.3f}, "
        f"train {metrics['train_accuracy']:.1%}{validation}, {metrics['samples_per_s']:,.0f} shapes/s"
    )


def finished(run: "Run") -> str:
    history, result = run.history(), run.result()
    seconds, kept = sum(metrics["seconds"] for metrics in history), run.kept_epoch(history)
    line = printable(f"{run.folder}: {run.model} trained to epoch {run.training.epochs} in {seconds:,.0f} s")
    if "val_accuracy" in kept:
        which = "the last" if kept is history[-1] else "the best"
        line += f"\nkept epoch {kept['epoch']}, {which}, with {kept['val_accuracy']:.2%} in validation"
    return f"{line}\ntest {_accuracy(result)}" if result else line


def scores(scores: "Scores", confusion: bool) -> str:
    counts = dict(zip(scores.classes, scores.confusion.sum(1), strict=True))
    rows = [(name, counts[name], f"{share:.1%}") for name, share in scores.per_class.items()]
    parts = [table(("class", "shapes", "accuracy"), rows)]
    if confusion:
        numbers = range(len(scores.classes))
        matrix = [(f"{row} {scores.classes[row]}", *scores.confusion[row]) for row in numbers]
        worst = [(one["id"], one["class"], one["predicted"], f"{one['margin']:.2f}") for one in scores.worst()]
        parts += [
            table(("true / predicted", *numbers), matrix),
            table(("id", "class", "predicted", "margin"), worst),
        ]
    parts.append(_accuracy(scores.as_json()))
    if scores.left_out is None:
        parts[-1] += ", some of which may have been trained on"
    elif scores.left_out:
        parts[-1] += f"; left out {counted(scores.left_out, 'shape')} that the run was trained on"
    if voted := scores.voted:
        parts[-1] += f"\nvoted {_accuracy(voted.as_json())}"
    return "\n\n".join(parts)


def predictions(predictions: Iterable["Prediction"], top: int) -> str:
    lines = (
        f"{one.file}: " + ", ".join(f"{name} {share:.1%}" for name, share in list(one.probabilities.items())[:top])
        for one in predictions
    )
    return "\n".join(map(printable, lines))


def comparison(runs: Iterable["Run"]) -> str:
    header = (
        "run",
        "model",
        "input",
        "parameters",
        "epochs",
        "accuracy",
        "class mean",
        "shapes/s",
        "peak memory",
    )
    return table(header, map(_summary, runs))


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """Aligned for a terminal, and also Markdown."""
    cells = [[_plain(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)


def _plain(text: str) -> str:
    """Escaped, so that neither a terminal nor a Markdown renderer acts on any of it."""
    return printable(_MARKUP.sub(r"\\\g<0>", text)).replace("<", "&lt;")


def _accuracy(result: Mapping[str, Any]) -> str:
    return (
        f"accuracy {result['accuracy']:.2%}, class mean {result['class_accuracy']:.2%}, on {result['samples']:,} shapes"
    )


def _summary(run: "Run") -> list[object]:
    history, result, settings = run.history(), run.result(), run.training
    points = f"{settings.npoint} points" + (" with normals" if settings.normals else "")
    accuracies = [f"{result[name]:.1%}" if result else "-" for name in ("accuracy", "class_accuracy")]
    return [
        run.folder,
        run.model,
        points if run.takes == "points" else Path(run.data.path).name,
        f"{run.parameters:,}",
        len(history),
        *accuracies,
        f"{median(metrics['samples_per_s'] for metrics in history):,.0f}" if history else "-",
        f"{max(metrics['peak_memory_bytes'] for metrics in history) / 1e9:.2f} GB" if history else "-",
    ]
