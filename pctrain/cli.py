"""The `pctrain` command: options in, one library call, text out.

Each command imports the library when it runs, so that `--help` loads nothing heavy.
"""

import json
import os
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import click
from click.core import ParameterSource

from pcprep import __version__
from pcprep.cli.options import Group, options_from, set_up_process
from pcprep.parameters import Reading, Up
from pcprep.settings import from_table
from pctrain import text
from pctrain.models import MODELS
from pctrain.settings import Execution, Hardware, Testing, Training, idle_settings, refuse_idle

Given = dict[str, Any]

_path = click.Path(path_type=Path)
_hardware = options_from(Hardware, "hardware")
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class _OneVoice(Group):
    """Under torchrun every rank runs the command. The first one prints, and the first to fail gives the error."""

    def invoke(self, ctx: click.Context) -> Any:
        shorten_openmp_spin()
        if "TORCHELASTIC_RUN_ID" not in os.environ:
            return super().invoke(ctx)

        from pctrain.ranks import Ranks

        ranks = Ranks.launched()
        try:
            if ranks.is_first:
                return super().invoke(ctx)
            with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
                return super().invoke(ctx)
        except (Exception, KeyboardInterrupt) as error:
            if isinstance(error, click.exceptions.Exit) or ranks.is_first_to_fail():
                raise
            ctx.exit(1)


@click.group(cls=_OneVoice, epilog="Example: pctrain fit pointnet2 --shards cache/")
@click.version_option(__version__, prog_name="pctrain")
def main() -> None:
    """Train, test and use point and voxel classifiers, on the shards that pcprep writes."""
    set_up_process("pcprep", "pctrain")


def shorten_openmp_spin() -> None:
    """After a parallel loop torch's threads spin for milliseconds, on the cores that the fused layer needs next.

    OpenMP reads this setting when torch is imported.
    """
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")


@main.command(
    help=f"Train MODEL: {', '.join(MODELS)}.", epilog="Example: pctrain fit pointnet2 --shards cache/ --epochs 20"
)
@click.argument("model", type=click.Choice(list(MODELS)), required=False, metavar="MODEL")
@click.option("--shards", metavar="PLACE", help="A cache, a dataset or one output, also at s3://...  [default: cache]")
@click.option("--out", type=_path, help="The run's folder.  [default: a new one under runs/]")
@click.option("--config", type=_path, help="A recipe, whose [train] table gives settings. Options win.")
@click.option("--resume", "stopped", type=_path, metavar="RUN", help="Go on from this run's last checkpoint.")
@options_from(Training)
@options_from(Execution, "how")
def fit(
    model: str | None,
    shards: str | None,
    out: Path | None,
    config: Path | None,
    stopped: Path | None,
    given: Given,
    how: Given,
) -> None:
    if stopped and (out or config or given):
        raise click.UsageError("--resume goes on with the run's own settings and folder, so leave those out")
    if not (stopped or model):
        raise click.UsageError(f"name a MODEL ({', '.join(MODELS)}), or a run to --resume")
    if model:
        refuse_idle(given, model, MODELS[model].takes)

    from pcprep.recipe import load_recipe
    from pctrain import fitting
    from pctrain.ranks import Ranks
    from pctrain.run import Run

    report: list[fitting.Observer] = [lambda run, metrics: click.echo(text.epoch(run, metrics), err=True)]
    if stopped:
        run = Run.open(stopped)
        if model not in (None, run.model):
            raise click.UsageError(f"{stopped} is a run of {run.model}, not of {model}")
        fitting.resume(stopped, shards=shards, execution=replace(run.execution, **how), observers=report)
    elif model:
        recipe = load_recipe(config) if config else None
        training = from_table(Training, recipe.train, f"{config}: [train]") if recipe else Training()
        # One recipe serves several models, so what it says of the others is passed over.
        defaults = {name: getattr(Training, name) for name in idle_settings(model, MODELS[model].takes)}
        training, execution = replace(training, **defaults, **given), Execution(**how)
        run = fitting.fit(
            model, shards or "cache", training, out=out, recipe=recipe, execution=execution, observers=report
        ).run
    if Ranks.launched().is_first:  # Only its machine is sure to see the run's newest files.
        click.echo(text.finished(run))


@main.command("eval", epilog="Example: pctrain eval runs/pointnet2-1 --votes 10")
@click.argument("run", type=_path)
@click.option("--shards", metavar="PLACE", help="Other data with the same classes.  [default: the run's own]")
@options_from(Testing)
@_hardware
@click.option("--confusion", is_flag=True, help="Also print the confusion matrix and the worst-confused shapes.")
@click.option("--plot", type=_path, metavar="FILE", help="Also draw the confusion matrix into this picture.")
@_json
def test(
    run: Path, shards: str | None, given: Given, hardware: Given, confusion: bool, plot: Path | None, as_json: bool
) -> None:
    """Classify every shape of a split, and print the overall, class-mean and per-class accuracy."""
    from pctrain import evaluate, load
    from pctrain.confusion import draw
    from pctrain.ranks import Ranks

    if "seed" in given:
        Testing(**given).require_use_for_seed()
    scores = evaluate(load(run, hardware=Hardware(**hardware)), shards, Testing(**given), together=True)
    click.echo(json.dumps(scores.as_json()) if as_json else text.scores(scores, confusion))
    if plot:
        Ranks.launched().on_first(draw, scores, plot)


@main.command(epilog="Example: pctrain predict runs/pointnet2-1 chair.off scans/")
@click.argument("run", type=_path)
@click.argument("files", type=_path, nargs=-1, required=True)
@click.option("--up", type=click.Choice(get_args(Up)), help="The files' up axis.  [default: as in training]")
@options_from(Reading, "reading", only=("columns",))
@click.option("--top", type=click.IntRange(1), default=3, show_default=True, help="Classes to print for a file.")
@_hardware
@_json
def predict(
    run: Path, files: tuple[Path, ...], up: Up | None, reading: Given, top: int, hardware: Given, as_json: bool
) -> None:
    """Classify meshes, clouds or folders of them, prepared by the run's own recipe."""
    if as_json and click.get_current_context().get_parameter_source("top") != ParameterSource.DEFAULT:
        raise click.UsageError("--json gives every class, so --top would have no effect")

    from pctrain.classifier import PredictionError, load

    try:
        _print_predictions(load(run, hardware=Hardware(**hardware)).predict(*files, up=up, **reading), top, as_json)
    except PredictionError as error:
        _print_predictions(error.predictions, top, as_json)
        raise


def _print_predictions(predictions: list[Any], top: int, as_json: bool) -> None:
    listed = [{"file": one.file, "class": one.label, "probabilities": one.probabilities} for one in predictions]
    if as_json or predictions:
        click.echo(json.dumps(listed) if as_json else text.predictions(predictions, top))


@main.command(epilog="Example: pctrain compare runs/* --plot curves.png")
@click.argument("runs", type=_path, nargs=-1, required=True)
@click.option("--plot", type=_path, help="Also draw the learning curves into this picture.")
def compare(runs: tuple[Path, ...], plot: Path | None) -> None:
    """Tabulate runs: model, input, parameters, test accuracy, speed and peak memory."""
    from pctrain import curves
    from pctrain.run import Run

    opened = [Run.open(run) for run in runs]
    click.echo(text.comparison(opened))
    if plot:
        curves.plot(opened, plot)
