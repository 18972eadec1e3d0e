"""The commands that make outputs."""

from pathlib import Path
from typing import Any

import click

from pcprep.cli.options import options_from
from pcprep.cli.places import cache_option, dataset_option
from pcprep.parameters import Fetch, Fps, Resample, Stage, Voxelize, Work
from pcprep.store.cache import choose_dataset

Given = dict[str, Any]

_cpu_work_options = options_from(Work, "work", only=("jobs", "format", "skip_bad", "scheduler"))
_points_option = click.option(
    "--points", type=int, metavar="N", help="Start from points-N.  [default: the points that exist, or 10000]"
)


@click.command(epilog="Example: pcprep resample --points 2048 --estimate-normals")
@options_from(Resample)
@_cpu_work_options
@dataset_option
@cache_option
def resample(given: Given, work: Given, dataset: str | None, cache: Path) -> None:
    """Sample each shape, and scale it into the unit sphere."""
    from pcprep.stages import pipeline

    click.echo(pipeline.resample(choose_dataset(cache, dataset), Resample(**given), Work(**work)))


@click.command(epilog="Example: pcprep fps --npoint 1024 --device cuda")
@options_from(Fps, repeat=("npoint",))
@_points_option
@options_from(Work, "work")
@dataset_option
@cache_option
def fps(given: Given, points: int | None, work: Given, dataset: str | None, cache: Path) -> None:
    """Pick points by exact farthest point sampling."""
    _derive(choose_dataset(cache, dataset), Fps.variants(given), points, Work(**work))


@click.command(epilog="Example: pcprep voxelize --grid 32 --grid 64 --mode solid")
@options_from(Voxelize, repeat=("grid",))
@_points_option
@_cpu_work_options
@dataset_option
@cache_option
def voxelize(given: Given, points: int | None, work: Given, dataset: str | None, cache: Path) -> None:
    """Make voxel grids, several sizes in one pass."""
    _derive(choose_dataset(cache, dataset), Voxelize.variants(given), points, Work(**work))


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


def _derive(dataset: Path, wanted: list[Stage], points: int | None, work: Work) -> None:
    from pcprep.stages.pipeline import derive

    for outcome in derive(dataset, wanted, points, work):
        click.echo(outcome)


COMMANDS = (resample, fps, voxelize, run)
