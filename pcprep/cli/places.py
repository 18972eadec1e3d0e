"""The options that say which cache, dataset and points a command works on."""

from pathlib import Path

import click

cache_option = click.option(
    "--cache",
    type=click.Path(file_okay=False, path_type=Path),
    default="cache",
    show_default=True,
    help="The folder of datasets and their outputs.",
)
dataset_option = click.option("--dataset", metavar="NAME", help="One dataset, where the cache has several.")
points_option = click.option(
    "--points", type=int, metavar="N", help="Start from points-N.  [default: the points that exist, or 10000]"
)
