"""Learning curves, as a picture and for TensorBoard."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from pcprep.extras import optional
from pcprep.progress import printable
from pctrain.figures import figure_for, save
from pctrain.run import Run


def plot(runs: Sequence[Run], path: Path) -> None:
    """Each run's loss and accuracy by epoch. The suffix of `path` gives the format."""
    figure = figure_for(path, 10, 4)
    loss, accuracy = figure.subplots(1, 2, sharex=True)
    lines = []
    for run in runs:
        history = run.history()
        epochs = [metrics["epoch"] for metrics in history]
        lines += loss.plot(epochs, [metrics["loss"] for metrics in history], ".-")
        for name, style in ("train_accuracy", ".-"), ("val_accuracy", ".--"):
            accuracy.plot(epochs, [metrics.get(name) for metrics in history], style, color=lines[-1].get_color())
    loss.set(xlabel="epoch", title="training loss")
    accuracy.set(xlabel="epoch", title="accuracy: training (solid), validation (dashed)")
    loss.xaxis.get_major_locator().set_params(integer=True)
    for label in loss.legend(lines, [printable(run.folder.resolve().name) for run in runs]).get_texts():
        label.set_parse_math(False)
    save(figure, path)


def tensorboard_observer() -> Callable[[Run, Mapping[str, float]], None]:
    """An observer for `fit`, which writes each epoch's metrics to the run's `tensorboard` folder."""
    optional("tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    def observe(run: Run, metrics: Mapping[str, float]) -> None:
        with SummaryWriter(run.folder / "tensorboard") as writer:
            for name in metrics.keys() - {"epoch"}:
                writer.add_scalar(name, metrics[name], metrics["epoch"])

    return observe
