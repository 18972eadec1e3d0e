"""The `pcprep` command: options in, one library call, text out.

Each command imports the library when it runs, so that `--help` loads nothing heavy.
"""

import gc
import logging

import click

from pcprep import __version__
from pcprep.cli import sources, stages, upkeep
from pcprep.cli.options import Group


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(record.getMessage(), err=True)


@click.group(cls=Group)
@click.version_option(__version__, prog_name="pcprep")
def main() -> None:
    """Prepare 3D shapes for training: points, farthest point samples and voxels, in cached shards."""
    log = logging.getLogger("pcprep")
    log.handlers, log.propagate = [_ToStandardError()], False
    log.setLevel(logging.INFO)
    # Loading numba makes a great many objects that never die, and the collector would go through them again
    # and again. Arrays are freed without it.
    gc.set_threshold(100_000)


for module in (sources, stages, upkeep):
    for command in module.COMMANDS:
        main.add_command(command)
