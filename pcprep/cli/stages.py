"""The commands that make outputs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pcprep.cli.options import Command, options_from
from pcprep.cli.places import cache_option, dataset_option, points_option
from pcprep.parameters import DERIVED, Fetch, Resample, Stage, Work
from pcprep.store.cache import choose_dataset

Given = dict[str, Any]

_CPU_WORK = ("jobs", "format", "skip_bad", "scheduler")


def _command_of(stage: type[Stage]) -> Callable[[Command], click.Command]:
    return click.command(stage.name, help=stage.__doc__, epilog=f"Example: pcprep {stage.name} {stage.example}")


@_command_of(Resample)
@options_from(Resample)
@options_from(Work, "work", only=_CPU_WORK)
@dataset_option
@cache_option
def resample(given: Given, work: Given, dataset: str | None, cache: Path) -> None:
    from pcprep.stages import pipeline

    click.echo(pipeline.resample(choose_dataset(cache, dataset), Resample(**given), Work(**work)))


def _deriving(stage: type[Stage]) -> click.Command:
    """The command of a stage that starts from the points."""

    @_command_of(stage)
    @options_from(stage, repeat=(stage.size_name(),))
    @points_option
    @options_from(Work, "work", only=() if stage.takes_device else _CPU_WORK)
    @dataset_option
    @cache_option
    def command(given: Given, points: int | None, work: Given, dataset: str | None, cache: Path) -> None:
        from pcprep.stages.pipeline import derive

        for outcome in derive(choose_dataset(cache, dataset), stage.variants(given), points, Work(**work)):
            click.echo(outcome)

    return command


@click.command(epilog="Example: pcprep run pipelines/modelnet40.toml")
@click.argument("path", metavar="RECIPE", type=click.Path(dir_okay=False, path_type=Path))
@options_from(Fetch, "source")
@options_from(Work, "work")
@cache_option
def run(path: Path, source: Given, work: Given, cache: Path) -> None:
    """Make everything that a recipe names. Options win over the file."""
    from pcprep.recipe import load_recipe
    from pcprep.stages.run import run_recipe

    for step in run_recipe(load_recipe(path).overridden(source, work), cache):
        click.echo(step)


COMMANDS = (resample, *map(_deriving, DERIVED), run)
