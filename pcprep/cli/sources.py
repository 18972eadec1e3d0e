"""The commands that bring a dataset into the cache."""

from pathlib import Path
from typing import Any

import click

from pcprep.cli.options import options_from
from pcprep.cli.places import cache_option
from pcprep.parameters import Fetch, Reading
from pcprep.sources.catalogue import CATALOGUE, look_up
from pcprep.store.cache import dataset_folder


def _list_catalogue(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        width = max(map(len, CATALOGUE))
        for name, distribution in CATALOGUE.items():
            click.echo(f"{name:{width}}  {distribution.summary}")
        context.exit()


@click.command(epilog="Example: pcprep fetch modelnet40")
@click.argument("name")
@click.option(
    "--list",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_list_catalogue,
    help="Show the catalogue.",
)
@options_from(Fetch)
@cache_option
def fetch(name: str, given: dict[str, Any], cache: Path) -> None:
    """Download and verify a dataset of the catalogue.

    An interrupted download is resumed. `demo` is generated, with no network.
    """
    from pcprep.sources.fetch import fetch

    look_up(name)
    click.echo(fetch(name, dataset_folder(cache, name), Fetch(**given)))


@click.command("import", epilog="Example: pcprep import ~/scans --test-fraction 0.2 --up y")
@click.argument("path", type=click.Path(path_type=Path))
@click.option("--name", help="The dataset's name.  [default: that of PATH]")
@options_from(Reading)
@cache_option
def import_(path: Path, name: str | None, given: dict[str, Any], cache: Path) -> None:
    """Register your own folder, zip or tar.gz.

    It is laid out as <class>/<split>/<file>, <split>/<class>/<file> or <class>/<file>, or is a copy of
    modelnet40_normal_resampled, modelnet40_ply_hdf5_2048 or ScanObjectNN. Its files are never changed.
    Importing it again keeps its --up, --test-fraction, --seed, --group-by and --columns.
    """
    from pcprep.sources.register import import_source

    found = import_source(path, cache, name, Reading(**given), remember=True)
    click.echo("Points, faces and normals are kept; colours and intensities are not.", err=True)
    click.echo(f"{found.table}\n\n{found}")


COMMANDS = (fetch, import_)
