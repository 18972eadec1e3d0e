"""The commands: options in, one library call, text out. The library is loaded on first use, and never by `--help`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import click
from click.core import ParameterSource

import pctrain
from pcprep import Reading, Up
from pcprep.toolkit import options_from, printable
from pctrain.models import MODELS
from pctrain.settings import Execution, Exporting, Hardware, Testing, Training, defaults_of

type Given = dict[str, Any]

_path = click.Path(path_type=Path)
_hardware = options_from(Hardware, "hardware")
_model = click.option("--model", metavar="FILE.py:CLASS", help="For a run of your own model: where that model is.")
_up = click.option("--up", type=click.Choice(get_args(Up)), help="The files' up axis.  [default: as in training]")
_columns = options_from(Reading, "reading", only=("columns",))
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def fit_command(words: list[str]) -> click.Command:
    """Return `fit` with the options of every registered model. Where two share a name, the one in `words` wins."""

    def fit(model: str | None, shards: str | None, out: Path | None, config: Path | None, **rest: Any) -> None:
        stopped, first, quiet, execution = map(rest.pop, ("stopped", "first", "quiet", "execution"))
        settings = {name: value for given in rest.values() for name, value in given.items()}
        if stopped:
            if out or config or first or settings:
                raise click.UsageError("--resume goes on with the run's own settings and folder, so leave those out")
            if not model and (record := pctrain.Run.open(stopped)).is_custom:
                named = replace(record, model_source=record.model_source or "file.py:Class")
                raise click.UsageError(printable(f"a run holds no code, so name its model: {named.resume_command}"))
            run = pctrain.resume(stopped, model, shards=shards, quiet=quiet, **execution)
        elif model or first:
            settings |= execution
            run = pctrain.fit(model, shards or "cache", from_run=first, out=out, recipe=config, quiet=quiet, **settings)
        else:
            raise click.UsageError(f"name a MODEL ({', '.join(MODELS)}), a run to start --from, or one to --resume")

        from pctrain.ranks import Ranks
        from pctrain.report.display import finished_text

        if Ranks.launched().is_first:  # Only its machine is sure to see the run's newest files.
            click.echo(finished_text(run))

    decorators: list[Any] = [
        click.command(
            help=f"Train MODEL: {', '.join(MODELS)}, or your own as FILE.py:CLASS.",
            epilog="Example: pctrain fit pointnet2 --shards cache/ --epochs 20",
        ),
        click.argument("model", required=False),
        click.option(
            "--shards", metavar="PLACE", help="A cache, a dataset or one output, also at s3://...  [default: cache]"
        ),
        click.option("--out", type=_path, help="The run's folder.  [default: a new one under runs/]"),
        click.option("--config", type=_path, help="A recipe, whose [train] table gives settings. Options win."),
        click.option("--resume", "stopped", type=_path, metavar="RUN", help="Go on from this run's last checkpoint."),
        click.option("--from", "first", type=_path, metavar="RUN", help="Start from this run's model and backbone."),
        click.option("--quiet", is_flag=True, help="Show no progress."),
        options_from(Training),
        options_from(Execution, "execution"),
    ]
    taken = set(defaults_of(Training, Execution))
    for name in sorted(MODELS, key=lambda name: name not in words):
        if own := defaults_of(MODELS[name]).keys() - taken:
            decorators.append(options_from(MODELS[name], f"of {name}", only=tuple(own)))
            taken |= own
    command: Any = fit
    for decorate in reversed(decorators):
        command = decorate(command)
    return command


@click.command("eval", epilog="Example: pctrain eval runs/pointnet2-1 --votes 10")
@click.argument("run", type=_path)
@click.option("--shards", metavar="PLACE", help="Other data, with classes of the run.  [default: the run's own]")
@options_from(Testing)
@_model
@_hardware
@click.option(
    "--confusion", is_flag=True, help="Also print the confusion matrix, or each part's IoU, and the worst shapes."
)
@click.option(
    "--plot", type=_path, metavar="FILE", help="Also draw the confusion matrix, or a segmenter's worst shapes."
)
@_json
def evaluate(
    run: Path,
    shards: str | None,
    given: Given,
    model: str | None,
    hardware: Given,
    confusion: bool,
    plot: Path | None,
    as_json: bool,
) -> None:
    """Score every shape of a split, overall and by class: a classifier's accuracy, or a segmenter's mean IoU."""
    if "seed" in given:
        Testing(**given).require_randomness()

    from pctrain.ranks import Ranks

    scores = pctrain.evaluate(run, shards, together=True, model=model, **given, **hardware)
    click.echo(json.dumps(scores.as_json()) if as_json else scores.text(confusion))
    if plot and Ranks.launched().is_first:
        scores.plot(plot)


@click.command(epilog="Example: pctrain predict runs/pointnet2-1 chair.off scans/")
@click.argument("run", type=_path)
@click.argument("files", type=_path, nargs=-1, required=True)
@_up
@_columns
@click.option("--top", type=click.IntRange(1), default=3, show_default=True, help="Classes to print for a file.")
@click.option("--out", type=_path, metavar="DIR", help="Segmenting: the folder that gets a labelled copy of each file.")
@click.option("--category", metavar="NAME", help="Segmenting: what the files show.  [default: found for each]")
@click.option("--confidence", is_flag=True, help="Scenes: also write each label's probability, as a field.")
@_model
@_hardware
@_json
def predict(
    run: Path,
    files: tuple[Path, ...],
    up: Up | None,
    reading: Given,
    top: int,
    model: str | None,
    hardware: Given,
    as_json: bool,
    **segmenting: Any,
) -> None:
    """Classify meshes, clouds or folders of them, or label their points. Each is prepared by the run's own recipe."""
    has_top = click.get_current_context().get_parameter_source("top") != ParameterSource.DEFAULT
    if as_json and has_top:
        raise click.UsageError("--json gives every class, so --top would have no effect")
    if (is_segmenter := pctrain.Run.open(run).task != "classify") and (has_top or not segmenting["out"]):
        advice = "--top would have no effect" if has_top else "name a folder for the labelled files with --out"
        raise click.UsageError(f"{run} labels points, so {advice}")

    def echo(answers: list[Any]) -> None:
        if as_json:
            click.echo(json.dumps([one.as_json() for one in answers]))
        elif answers:
            click.echo("\n".join(one.text() if is_segmenter else one.text(top) for one in answers))

    try:
        echo(pctrain.load(run, model, **hardware).predict(files, up=up, **reading, **segmenting))
    except pctrain.PredictionError as error:
        echo(error.predictions)
        raise


@click.command(epilog="Example: pctrain export runs/dela-1 --out model.onnx")
@click.argument("run", type=_path)
@click.option("--out", type=_path, required=True, metavar="FILE", help="A new file, which ends in .onnx or .pt2.")
@options_from(Exporting)
@_model
def export(run: Path, out: Path, given: Given, model: str | None) -> None:
    """Write a run as one file that goes from raw points to probabilities, and runs without this package."""
    click.echo(pctrain.load(run, model, device="cpu").export(out, **given).text())


@click.command(epilog="Example: pctrain compare runs/* --plot curves.png")
@click.argument("runs", type=_path, nargs=-1, required=True)
@click.option("--group/--no-group", default=True, help="Give runs that differ only in seed one row.  [default: group]")
@click.option("--out", type=_path, metavar="FILE", help="Also write the tables to a .csv, .json, .tex or .md file.")
@click.option("--plot", type=_path, metavar="FILE", help="Also draw the learning curves into this picture.")
@_json
def compare(runs: tuple[Path, ...], group: bool, out: Path | None, plot: Path | None, as_json: bool) -> None:
    """Tabulate runs by dataset: the settings that differ, scores over seeds, speed and peak memory."""
    comparison = pctrain.compare(runs, group=group)
    click.echo(json.dumps(comparison.as_json()) if as_json else comparison)
    if out:
        comparison.save(out)
    if plot:
        comparison.plot(plot)


@click.command(epilog="Example: pctrain embed runs/dela-1 scans/ --out vectors.npz")
@click.argument("run", type=_path)
@click.argument("files", type=_path, nargs=-1, required=True)
@_up
@_columns
@click.option("--out", type=_path, metavar="FILE", help="Save them as .npz, .npy, .csv or .json.  [default: print CSV]")
@_model
@_hardware
@_json
def embed(run: Path, files: tuple[Path, ...], out: Path | None, as_json: bool, reading: Given, **rest: Any) -> None:
    """Give each shape's vector before a classifier's head, for search or clustering."""
    from pctrain.report.embeddings import Embeddings, check_destination

    if out and as_json:
        raise click.UsageError("--json prints the vectors. To save them so, give --out a name that ends in .json")
    if out:
        check_destination(out, files)

    def give(embeddings: Embeddings) -> None:
        if not out:
            click.echo(embeddings.as_json() if as_json else embeddings.as_csv(), nl=as_json)
            return
        embeddings.save(out)
        # A .npy file has no names, so these lines are all that tells its rows apart.
        click.echo("\n".join(printable(str(file)) for file, _ in embeddings.rows))

    try:
        give(pctrain.load(run, rest["model"], **rest["hardware"]).embeddings(files, up=rest["up"], **reading))
    except pctrain.PredictionError as error:
        if error.predictions:
            give(Embeddings(error.predictions))
        raise


@click.command("import-weights", epilog="Example: pctrain import-weights best_model.pth --classes modelnet40")
@click.argument("checkpoint", type=_path)
@click.option("--classes", required=True, metavar="NAMES", help="modelnet40, modelnet10, or a file with a name a line.")
@click.option("--out", type=_path, help="The run's folder.  [default: a new one under runs/]")
@click.option("--npoint", type=int, default=1024, show_default=True, help="The --num_point of its training.")
@click.option("--up", type=click.Choice(get_args(Up)), help="The up axis of its training files.  [default: y]")
@click.option("--meshes", is_flag=True, help="Make a run for ModelNet's meshes, which mirror the resampled clouds.")
def import_weights(checkpoint: Path, classes: str, **options: Any) -> None:
    """Make a run of a PointNet++ classifier's checkpoint from yanx27/Pointnet_Pointnet2_pytorch."""
    run = pctrain.import_weights(checkpoint, classes, **options)
    click.echo(
        printable(f"{run.folder}: {run.architecture}{' with normals' * bool(run.features)}, {len(run.classes)} classes")
    )
