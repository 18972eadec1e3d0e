"""The commands that bring a dataset into the cache."""

from pathlib import Path
from typing import Any

import click

from pcprep.cli.options import options_from
from pcprep.cli.places import cache_option
from pcprep.parameters import Reading


@click.command("import")
@click.argument("path", type=click.Path(path_type=Path))
@click.option("--name", help="The dataset's name.  [default: that of PATH]")
@options_from(Reading)
@cache_option
def import_(path: Path, name: str | None, given: dict[str, Any], cache: Path) -> None:
    """Register your own folder, zip or tar.gz.

    It is laid out as <class>/<train|test>/<file>, or is a copy of modelnet40_normal_resampled,
    modelnet40_ply_hdf5_2048 or ScanObjectNN. Its files are never changed.
    """
    from pcprep.sources.register import import_source

    click.echo(import_source(path, cache, name, Reading(**given)))
    click.echo("Points, faces and normals are kept; colours and intensities are not.", err=True)


COMMANDS = (import_,)
